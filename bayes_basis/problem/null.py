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
from bayes_basis.basis import Geometry, Misfit, Subspace
from bayes_basis.basis.subspace import Projector
from bayes_basis.emulators import Emulator
from bayes_basis.emulators.held_out import HeldOut

_DRAWS = 8000  # of observation noise, over all the held-out runs
_TAIL = 0.1
_LEAST_FREEDOM = 4.0  # with less, the errors' variance has no mean to speak of
_HEAVY = 20  # runs at which each counts a half: errors have heavy tails, which a few seldom show
_FAR_BEYOND = 4.0  # times the worst held-out run's squared norm: twice as far
_RELEVANT = 1e-3  # the nearness of a run three times as far from z as those that count in full
_FALSE_ALARM = 1e-4


@dataclass(frozen=True, eq=False)
class NullDistribution:
    """An emulator's cross-validation as seen through one W.

    Attributes
    ----------
    outside, remainder
        Their product is what a new run adds outside the span of the runs, as a multiple of W.
    most_reconstruction_error
        The largest reconstruction error that is not the terminal case, before that allowance.
    quadratics : (runs, draws)
        A sample of I(x) − R at the true x, in which each run has one of the `weights`.
    rank
        The degrees of freedom of I(x) − R.
    shrinkage
        What the added variance multiplies I(x) − R by, on average, if its variances are right.
    """

    projector: Projector
    outside: float
    remainder: float
    most_reconstruction_error: float
    quadratics: Floats
    weights: Floats
    rank: int
    shrinkage: float

    @classmethod
    def measure(cls, emulator: Emulator, geometry: Geometry) -> Self:
        nearness = emulator.nearness
        held_out = [HeldOut.measure(fold, geometry.rows, nearness) for fold in emulator.near_folds]
        weights = np.concatenate([runs.weights for runs in held_out])
        projector = emulator.basis.subspace.projector(geometry.rows)
        rank = min(len(projector.loadings), geometry.rows.shape[1])
        unexplained = np.average(
            np.concatenate([runs.unexplained for runs in held_out]), 0, weights
        )
        remainder, added = (
            remainder_size(emulator.basis.subspace, geometry),
            emulator.corrections.added,
        )
        if (outside := emulator.corrections.outside) is None:
            outside = max(float(unexplained), 0.0) / max(geometry.n_outside, 1) / remainder
        missed = np.concatenate([runs.reconstruction_errors for runs in held_out])
        worst = _FAR_BEYOND * missed[weights > _RELEVANT].max()

        rng = np.random.default_rng(0)  # a fixed quadrature, so that bounds are reproducible
        repeats = -(-_DRAWS // emulator.ensemble.n_runs)
        # A few runs give the size of the errors only roughly, so it varies as in Student's t.
        spare = max(weights.sum() - emulator.ensemble.inputs.shape[1] - 1, 1.0)
        freedom = max(spare / (1 + (_HEAVY / spare) ** 2), _LEAST_FREEDOM)
        quadratics, expected = [], []
        for errors, _, noise, spread in (runs.standardised(added) for runs in held_out):
            draws = noise @ rng.standard_normal((len(noise), noise.shape[2], repeats))
            sizes = np.sqrt(freedom / rng.chisquare(freedom, (len(errors), 1, repeats)))
            quadratics.append(np.sum((sizes * errors[..., None] + draws) ** 2, axis=1))
            total = np.sum(noise**2, axis=(1, 2)) + np.sum(spread**2, axis=(1, 2))
            expected.append(total / min(noise.shape[1:]))
        most = _noisy_norm(max(geometry.size - rank, 1), worst)
        shrinkage = float(np.average(np.concatenate(expected), 0, weights)) if added else 1.0
        return cls(
            projector,
            float(outside),
            remainder,
            most,
            np.concatenate(quadratics),
            weights,
            rank,
            shrinkage,
        )

    def misfit(self, geometry: Geometry) -> Misfit:
        return self.projector.misfit(geometry, self.outside * self.remainder)

    def reconstruction_ratio(self, geometry: Geometry) -> float:
        """The reconstruction error over the largest allowed: above 1 is the terminal case."""
        return self.projector.misfit(geometry).reconstruction_error / self.most_reconstruction_error

    def threshold(self, risk: float) -> float:
        """What I(x) − R exceeds at the true x with probability `risk`, and never under χ²_q."""
        floor = float(self.shrinkage * chi2.isf(risk, self.rank))
        weights = np.broadcast_to(self.weights[:, None], self.quadratics.shape)
        return max(floor, tail_quantile(self.quadratics, risk, weights))


def remainder_size(subspace: Subspace, geometry: Geometry) -> float:
    """The trace of Var[ε] over W, for each direction outside the span. It is never zero."""
    rows = geometry.rows
    trace = np.sum(subspace.near_root(rows) ** 2) + 1e-20 * np.sum(rows**2) / len(rows)
    return float(trace + 1e-150) / max(geometry.n_outside, 1)


def tail_quantile(sample: Floats, risk: float, weights: Floats | None = None) -> float:
    """What is exceeded with probability `risk`.

    A hundred runs cannot show a quantile of 0.5%, so the top tenth gets an exponential tail.
    """
    weights = np.ones_like(sample) if weights is None else weights
    start = np.quantile(sample, 1 - _TAIL, weights=weights, method="inverted_cdf")
    excess = np.average(sample[sample >= start] - start, weights=weights[sample >= start])
    return float(start + excess * np.log(_TAIL / risk))


def _noisy_norm(freedom: int, signal: float) -> float:
    """A high quantile of |s + e|², for |s|² = `signal` and standard normal e."""
    if signal > 1e8:  # beyond SciPy's series, and the noise no longer matters
        return 1.01 * (signal + freedom)
    return float(ncx2.isf(_FALSE_ALARM, freedom, max(signal, 1e-9)))
