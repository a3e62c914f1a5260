"""Calibration in PyMC: model components, checked sampling and posterior fields."""

from .emulated import EmulatedField
from .fields import PosteriorFields
from .likelihood import FieldLikelihood
from .parameters import Parameters
from .sampling import SamplingError, calibrate, sample

__all__ = [
    "EmulatedField",
    "FieldLikelihood",
    "Parameters",
    "PosteriorFields",
    "SamplingError",
    "calibrate",
    "sample",
]
