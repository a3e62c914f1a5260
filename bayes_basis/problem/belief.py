"""A Gaussian for the coefficients, which lets errors be judged without sampling the parameters."""

from typing import NamedTuple, Self

import numpy as np

from bayes_basis._linalg import svd
from bayes_basis._types import Floats
from bayes_basis.basis import Misfit
from bayes_basis.emulators import Emulator

_LOOSE = 2.0  # times the runs' spread, as z is often beyond them
_UNSEEN = 10.0  # times what the emulator cannot explain of it: a narrow peak may lie between runs


class Belief(NamedTuple):
    """For all the experiments, end to end. The covariance is `rootᵀ root`."""

    mean: Floats
    root: Floats

    @classmethod
    def of_runs(cls, emulator: Emulator, n_experiments: int) -> Self:
        """Anything like the runs, whatever the parameters."""
        scores = emulator.basis.subspace.scores
        spread = (scores - scores.mean(axis=0)) * _LOOSE / len(scores) ** 0.5
        unexplained = _UNSEEN * scores.std(axis=0) * np.sqrt((1 - emulator.skill).clip(0, 1))
        root = np.linalg.qr(np.vstack([spread, np.diag(unexplained)]), mode="r")
        return cls(
            np.tile(scores.mean(axis=0), n_experiments), np.kron(np.eye(n_experiments), root)
        )

    def against(self, misfit: Misfit) -> tuple[Floats, Floats, Floats]:
        """The belief's axes in the misfit's terms, its variance on each, and the gap along each."""
        _, spread, axes = svd(self.root @ misfit.loadings.T, complete=True)
        gap = axes @ (misfit.target - misfit.loadings @ self.mean)
        return axes, np.pad(spread**2, (0, len(axes) - len(spread))), gap

    def log_evidence(self, misfit: Misfit) -> float:
        """log p(z), with the coefficients integrated out."""
        _, variances, gap = self.against(misfit)
        return float(
            misfit.log_likelihood(*np.sum([gap**2 / (1 + variances), np.log1p(variances)], axis=1))
        )

    def draw_given(self, misfit: Misfit, rng: np.random.Generator) -> Floats:
        """A draw of the coefficients given z."""
        gap = misfit.target - misfit.loadings @ self.mean
        return (
            self.mean + normal_given(misfit.loadings @ self.root.T, gap[None], rng)[0] @ self.root
        )


def normal_given(matrix: Floats, targets: Floats, rng: np.random.Generator) -> Floats:
    """Standard normal u given each row of `targets` = A u + standard normal noise."""
    left, spread, right = svd(matrix)
    prior = rng.standard_normal((len(targets), matrix.shape[1]))
    residual = targets - prior @ matrix.T - rng.standard_normal(targets.shape)
    return prior + (residual @ left * (spread / (1 + spread**2))) @ right
