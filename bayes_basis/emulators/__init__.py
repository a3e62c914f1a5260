"""Gaussian-process emulators of fields."""

from .cells import CellEmulator, fit_cell_emulator
from .emulator import Emulator
from .fitting import fit_emulator
from .prediction import FieldEmulator, Prediction
from .sensitivity import SobolIndices
from .validation import Validation

__all__ = [
    "CellEmulator",
    "Emulator",
    "FieldEmulator",
    "Prediction",
    "SobolIndices",
    "Validation",
    "fit_cell_emulator",
    "fit_emulator",
]
