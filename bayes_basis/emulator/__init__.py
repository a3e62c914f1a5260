"""Gaussian-process emulators of fields."""

from .emulator import Emulator
from .fitting import fit_emulator
from .prediction import FieldEmulator, Prediction

__all__ = ["Emulator", "FieldEmulator", "Prediction", "fit_emulator"]
