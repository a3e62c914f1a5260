"""The whole loop of waves, from a simulator to a checked posterior."""

from .result import Waves as Waves
from .waves import run_waves as run_waves
