"""Comparisons are scored against the dense formulas that calibration is tested with."""

from tests.inference.conftest import controlled, toy

__all__ = ["controlled", "toy"]
