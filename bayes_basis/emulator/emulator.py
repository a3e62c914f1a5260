"""The basis emulator."""

from dataclasses import dataclass

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.basis import Basis
from bayes_basis.data import Ensemble, Observations
from bayes_basis.emulator.coefficients import Fold
from bayes_basis.emulator.kernel import Kernel
from bayes_basis.emulator.prediction import FieldEmulator


@dataclass(frozen=True, eq=False)
class Emulator(FieldEmulator):
    """A basis for the fields, and a Gaussian process for each coefficient. See `fit_emulator`.

    Attributes
    ----------
    basis
    kernel
        The processes, packed for the compiled code.
    skill : (q,)
        Each coefficient's R² when runs are left out. Zero means it is a constant variance.
    folds
        Predictions of each run by an emulator that never saw it.
    robust
        False under `method="paper"`.
    observations
        Those that weighted the basis, if any did.
    """

    basis: Basis
    kernel: Kernel
    skill: Floats
    folds: tuple[Fold, ...]
    robust: bool
    observations: Observations | None

    @property
    def ensemble(self) -> Ensemble:
        """The runs that the emulator was fitted to."""
        return self.basis.ensemble

    def field_moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Equation (6), cell by cell."""
        mean, variance = self.kernel.moments(inputs)
        return self.basis.fields(
            mean
        ), variance @ self.basis.matrix**2 + self.basis.residual_variance

    def field_draws(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        """Equation (12), plus a draw of what is not emulated."""
        mean, variance = self.kernel.moments(inputs)
        return self.basis.fields(rng.normal(mean, np.sqrt(variance)), rng)
