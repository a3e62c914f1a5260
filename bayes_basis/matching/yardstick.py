"""How large the two parts of I(x) are at the true parameters, going by held-out runs.

I(x) = R + a part that varies with x. A χ²_ℓ bound on the sum spends its slack on directions that
do not depend on x, and a χ²_q bound on the second part trusts the emulator's tails. So each part
is tested against what held-out runs, plus observation noise, give.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import chi2, ncx2

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry, Misfit
from bayes_basis.basis.subspace import Projector
from bayes_basis.emulator import Emulator

_DRAWS = 8000  # of observation noise, over all the held-out runs
_TAIL = 0.1
_FAR_BEYOND = 4.0  # times the worst held-out run's squared norm: twice as far
_FALSE_ALARM = 1e-4


@dataclass(frozen=True, eq=False)
class Yardstick:
    """An emulator's cross-validation as seen through one W. It does not depend on z.

    Attributes
    ----------
    outside_variance
        What a new run adds outside the span of the ensemble, as a multiple of W.
    reach
        The largest reconstruction error that is not the terminal case, before that allowance.
    quadratics
        A sample of I(x) − R at the true x.
    rank
        The degrees of freedom of I(x) − R.
    """

    projector: Projector
    outside_variance: float
    reach: float
    quadratics: Floats
    rank: int

    @classmethod
    def measure(cls, emulator: Emulator, geometry: Geometry) -> Self:
        rng = np.random.default_rng(0)  # a fixed quadrature, so that bounds are reproducible
        rows, repeats = geometry.rows, -(-_DRAWS // emulator.ensemble.n_runs)
        errors, unexplained, quadratics = [], [], []
        for fold in emulator.folds:
            projector = fold.subspace.projector(rows)
            anomalies = (rows[fold.held_out] - projector.centre) @ projector.whitening
            targets = anomalies @ projector.frame.T
            errors.append(np.sum((anomalies - targets @ projector.frame) ** 2, axis=1))
            # Unemulated directions of variance λ account for Σ λ / (1 + λ) of that error.
            unexplained.append(errors[-1] - rows.shape[1] + np.sum(projector.whitening**2))

            noise = np.linalg.qr(projector.whitening @ projector.frame.T, mode="r")
            mean, variance, targets = (
                np.repeat(array, repeats, axis=0) for array in (fold.mean, fold.variance, targets)
            )
            targets += rng.standard_normal((len(targets), len(noise))) @ noise
            quadratics.append(projector.misfit(geometry).terms(mean, variance, targets)[0])

        projector = emulator.basis.subspace.projector(rows)
        rank = min(len(projector.loadings), rows.shape[1])
        outside = max(np.concatenate(unexplained).mean(), 0.0) / max(geometry.spare, 1)
        worst = _FAR_BEYOND * np.concatenate(errors).max()
        return cls(
            projector,
            float(outside) if emulator.robust else 0.0,
            _noisy_norm(max(geometry.size - rank, 1), worst),
            np.concatenate(quadratics),
            rank,
        )

    def misfit(self, geometry: Geometry) -> Misfit:
        return self.projector.misfit(geometry, self.outside_variance)

    def overreach(self, geometry: Geometry) -> float:
        """The reconstruction error over the largest allowed: above 1 is the terminal case."""
        return self.projector.misfit(geometry).reconstruction_error / self.reach

    def bound(self, risk: float) -> float:
        """What I(x) − R exceeds at the true x with probability `risk`, and never under χ²_q.

        A hundred runs cannot show a quantile of 0.5%, so a Pareto tail is fitted to the top tenth.
        """
        start = np.quantile(self.quadratics, 1 - _TAIL)
        index = np.mean(np.log(self.quadratics[self.quadratics >= start] / start))
        return float(max(start * (_TAIL / risk) ** index, chi2.isf(risk, self.rank)))


def _noisy_norm(freedom: int, signal: float) -> float:
    """A high quantile of |s + e|², for |s|² = `signal` and standard normal e."""
    if signal > 1e8:  # beyond SciPy's series, and the noise no longer matters
        return 1.01 * (signal + freedom)
    return float(ncx2.isf(_FALSE_ALARM, freedom, max(signal, 1e-9)))
