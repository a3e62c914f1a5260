"""Gaussian-process emulators of fields."""

from .emulator import Emulator
from .fitting import fit_emulator
from .prediction import FieldEmulator, Prediction
from .validation import Validation

__all__ = ["Emulator", "FieldEmulator", "Prediction", "Validation", "fit_emulator"]
