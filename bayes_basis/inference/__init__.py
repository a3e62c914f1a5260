"""Calibration: checked sampling and posterior fields. The components for PyMC are in `pymc`."""

from .calibration import SamplingError, calibrate
from .fields import PosteriorFields

__all__ = ["PosteriorFields", "SamplingError", "calibrate"]
