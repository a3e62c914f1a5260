"""Emulators of fields: regressions on a basis or on cells, and their cross-validation."""

from .cells import CellEmulator, fit_cell_emulator
from .corrections import Corrections
from .emulator import Emulator
from .fitting import fit_emulator
from .model import Prediction
from .prediction import FieldEmulator
from .regressors import Regressor
from .sensitivity import SobolIndices
from .validation import Validation

__all__ = [
    "CellEmulator",
    "Corrections",
    "Emulator",
    "FieldEmulator",
    "Prediction",
    "Regressor",
    "SobolIndices",
    "Validation",
    "fit_cell_emulator",
    "fit_emulator",
]
