"""How large the two parts of I(x) are at the true parameters, going by held-out runs.

I(x) = R + a part that varies with x. A χ²_ℓ bound on the sum spends its slack on directions that
do not depend on x, and a χ²_q bound on the second part trusts the emulator's tails. So each part
is tested against what held-out runs, plus observation noise, give.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.stats import chi2, ncx2

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry, Misfit
from bayes_basis.basis.subspace import Projector
from bayes_basis.emulator import Emulator
from bayes_basis.matching.held_out import HeldOut

_DRAWS = 8000  # of observation noise, over all the held-out runs
_TAIL = 0.1
_INTERVAL, _SLACK, _LARGEST_INFLATION = 0.9, 1e-6, 30.0
_FAR_BEYOND = 4.0  # times the worst held-out run's squared norm: twice as far
_FALSE_ALARM = 1e-4


@dataclass(frozen=True, eq=False)
class Yardstick:
    """An emulator's cross-validation as seen through one W. It does not depend on z.

    Attributes
    ----------
    outside_variance
        What a new run adds outside the span of the ensemble, as a multiple of W.
    inflation
        The factor on every coefficient's variance that makes posterior intervals cover.
    reach
        The largest reconstruction error that is not the terminal case, before that allowance.
    quadratics
        A sample of I(x) − R at the true x.
    rank
        The degrees of freedom of I(x) − R.
    shrinkage
        What `inflation` multiplies I(x) − R by, on average, if the emulator is exactly right.
    """

    projector: Projector
    outside_variance: float
    inflation: float
    reach: float
    quadratics: Floats
    rank: int
    shrinkage: float

    @classmethod
    def measure(cls, emulator: Emulator, geometry: Geometry) -> Self:
        held_out = [HeldOut.measure(emulator, fold, geometry) for fold in emulator.folds]
        projector = emulator.basis.subspace.projector(geometry.rows)
        rank = min(len(projector.loadings), geometry.rows.shape[1])
        unexplained = np.concatenate([runs.unexplained for runs in held_out]).mean()
        outside = float(max(unexplained, 0.0) / max(geometry.spare, 1)) if emulator.robust else 0.0
        worst = _FAR_BEYOND * max(runs.reconstruction_errors.max() for runs in held_out)
        inflation = _covering_inflation(held_out) if emulator.robust else 1.0

        rng = np.random.default_rng(0)  # a fixed quadrature, so that bounds are reproducible
        repeats = -(-_DRAWS // emulator.ensemble.n_runs)
        samples = [runs.quadratics(inflation, repeats, rng) for runs in held_out]
        quadratics, ideal = np.concatenate(samples, axis=1)
        reach = _noisy_norm(max(geometry.size - rank, 1), worst)
        return cls(projector, outside, inflation, reach, quadratics, rank, ideal.mean())

    def misfit(self, geometry: Geometry) -> Misfit:
        misfit = self.projector.misfit(geometry, self.outside_variance)
        return misfit._replace(inflation=self.inflation * misfit.inflation)

    def overreach(self, geometry: Geometry) -> float:
        """The reconstruction error over the largest allowed: above 1 is the terminal case."""
        return self.projector.misfit(geometry).reconstruction_error / self.reach

    def bound(self, risk: float) -> float:
        """What I(x) − R exceeds at the true x with probability `risk`, and never under χ²_q.

        A hundred runs cannot show a quantile of 0.5%, so the top tenth gets an exponential tail.
        """
        start = np.quantile(self.quadratics, 1 - _TAIL)
        excess = np.mean(self.quadratics[self.quadratics >= start] - start)
        floor = self.shrinkage * chi2.isf(risk, self.rank)
        return float(max(start + excess * np.log(_TAIL / risk), floor))


def _covering_inflation(held_out: list[HeldOut]) -> float:
    """The least factor at which the held-out runs' 90% intervals cover 90%.

    An emulator's error tends to look like a shift in the parameters, in all the coefficients at
    once. Each variance can then be right while the posterior counts the same error q times over.
    """

    def shortfall(log_factor: float) -> float:
        covered = [runs.coverage(np.exp(log_factor), _INTERVAL) for runs in held_out]
        return _INTERVAL - _SLACK - float(np.concatenate(covered).mean())

    top = np.log(_LARGEST_INFLATION)
    if shortfall(0.0) <= 0:
        return 1.0
    return float(np.exp(top if shortfall(top) > 0 else brentq(shortfall, 0.0, top, xtol=0.02)))


def _noisy_norm(freedom: int, signal: float) -> float:
    """A high quantile of |s + e|², for |s|² = `signal` and standard normal e."""
    if signal > 1e8:  # beyond SciPy's series, and the noise no longer matters
        return 1.01 * (signal + freedom)
    return float(ncx2.isf(_FALSE_ALARM, freedom, max(signal, 1e-9)))
