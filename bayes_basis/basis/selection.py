"""Which directions of the ensemble make the basis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import chi2

from bayes_basis._linalg import leading_svd
from bayes_basis._types import Floats, Ints
from bayes_basis.basis.geometry import Geometry
from bayes_basis.basis.rotation import rotate
from bayes_basis.basis.subspace import Subspace

RISK = 0.005  # the papers' nominal chance of ruling out the true parameters in one wave
_MAX_STEPS = 10
_FOLDS = 5


class Components(NamedTuple):
    """Principal components of some runs: centred rows = left · diag(spread) · axes."""

    left: Floats
    spread: Floats
    axes: Floats

    @classmethod
    def of(cls, rows: Floats) -> Components:
        return cls.about_zero(rows - rows.mean(axis=0))

    @classmethod
    def about_zero(cls, rows: Floats, count: int | None = None) -> Components:
        """Without centring. Beyond any `count`, components may be left out."""
        left, spread, axes = leading_svd(rows, count or len(rows))
        rank = min(np.count_nonzero(spread > 1e-11 * spread[0]), len(rows) - 1)
        return cls(left[:, :rank], spread[:rank], axes[:rank])

    @property
    def variances(self) -> Floats:
        return self.spread**2 / (len(self.left) - 1)

    @property
    def shares(self) -> Floats:
        return self.spread**2 / np.sum(self.spread**2)


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make a basis from any subset of the runs, so that cross-validation can repeat it.

    Attributes
    ----------
    components : (fields, r) or None
        Coordinates in which to take principal components; None uses the span's patterns.
    metric : (fields, r)
        Coordinates in which runs are projected.
    target, floors
        What to rotate towards, in the coordinates of `components`, and one floor per step.
    emphasis : (runs,)
        The weight of each run in the principal components. None counts all alike.
    """

    components: Floats | None
    metric: Floats
    n_runs: int
    target: Floats | None = None
    floors: tuple[float, ...] = ()
    emphasis: Floats | None = None

    def subspace(self, runs: Ints, n_vectors: int) -> Subspace:
        """The leading `n_vectors`, or as many as these runs span."""
        if self.components is None:
            weights = np.eye(len(self.metric) - self.n_runs, len(self.metric), self.n_runs)[
                :n_vectors
            ]
            return Subspace.project(runs, weights, self.metric)
        emphasis = np.ones(len(runs)) if self.emphasis is None else self.emphasis[runs]
        shares, roots = emphasis / emphasis.sum(), np.sqrt(emphasis)[:, None]
        centre = shares @ self.components[runs]
        count = n_vectors if self.target is None else None
        pca = Components.about_zero(roots * (self.components[runs] - centre), count)
        on_runs = (roots * pca.left / pca.spread).T
        if self.target is not None:
            anomaly = self.target - centre
            on_runs = rotate(pca.shares, pca.axes @ anomaly, self.floors) @ on_runs
        on_runs = on_runs[:n_vectors]
        weights = np.zeros((len(on_runs), len(self.metric)))
        weights[:, runs] = on_runs - on_runs.sum(axis=1, keepdims=True) * shares
        return Subspace.project(runs, weights, self.metric)

    def towards(self, run_weights: Floats, floors: Sequence[float]) -> Self:
        """The recipe rotated towards a combination of the runs."""
        target = run_weights @ self.metric[: self.n_runs]
        return replace(self, components=self.metric, target=target, floors=tuple(floors))


def vectors_for_share(shares: Floats, share: float) -> int:
    """How many leading vectors explain `share` of the variance."""
    return min(int(np.searchsorted(np.cumsum(shares), share * (1 - 1e-12))) + 1, len(shares))


def rotation_steps(
    geometry: Geometry,
    n_vectors: int | None,
    share: float,
    floors: Sequence[float] | None,
    *,
    always: bool,
) -> tuple[Sequence[float], int]:
    """The paper's selection (section 2.1.3): the floors to rotate with, and the vectors to keep.

    The basis is left alone if it reconstructs z within χ²_ℓ, or if no basis could. Otherwise
    steps are added until it does. Default floors are half of each component's share.
    """
    pca = Components.of(geometry.rows)
    target = pca.axes @ geometry.observed
    bound = chi2.isf(RISK, geometry.size) - geometry.outside
    if floors is None:
        available = list(pca.shares[: min(n_vectors or _MAX_STEPS, _MAX_STEPS)] / 2)
        options = [available[:steps] for steps in range(1, len(available) + 1)]
    else:
        options = [list(floors)]
    for steps in options if always else [[], *options]:
        turn = rotate(pca.shares, target, steps)
        q = n_vectors or max(vectors_for_share(turn**2 @ pca.shares, share), len(steps))
        if bound < 0 or np.sum((turn[q:] @ target) ** 2) < bound:
            break
    return steps, q


def run_weights(geometry: Geometry, *, denoise: bool) -> Floats:
    """z as a combination of the runs.

    With `denoise`, directions count by their signal-to-noise ratio. A basis turned towards the
    noise in z would have the emulator answer for that noise, and so rule out the truth.
    """
    pca = Components.of(geometry.rows)
    gain = pca.variances / (pca.variances + _noise(geometry)) if denoise else 1.0
    return pca.left @ (gain * (pca.axes @ geometry.observed) / pca.spread)


def added_step(
    geometry: Geometry, recipe: Recipe, subspace: Subspace, n_vectors: int | None, nearness: Floats
) -> tuple[Sequence[float], int]:
    """The default selection, with a result like that of `rotation_steps`.

    If z lies further along the unemulated directions than their variance allows, the components
    stay and a last vector adds what z needs. But z must also lie further along them than held-out
    runs near it do. Otherwise that vector is the simulator's own noise, which no parameters fit.
    """
    scaled, q = geometry.scaled(np.sqrt(_noise(geometry))), subspace.n_vectors
    error = _strain(subspace, scaled.rows, scaled.observed)
    freedom = geometry.rows.shape[1] - q
    if freedom <= 0 or (error := error - chi2.isf(RISK, freedom)) <= 0:
        return [], q
    folds = np.arange(recipe.n_runs) % _FOLDS
    for fold in range(_FOLDS):
        part, held_out = recipe.subspace(np.flatnonzero(folds != fold), q), folds == fold
        strains = _strain(part, scaled.rows, scaled.rows[: recipe.n_runs][held_out])
        if np.any(nearness[held_out] * strains > error):
            return [], q
    q = n_vectors or q + 1
    return [1.0] * (q - 1) + [0.0], q


def _strain(subspace: Subspace, rows: Floats, fields: Floats) -> Floats:
    """The squared distance of `fields` from the subspace, in the sds of W and the remainder."""
    centre, whitening, frame, *_ = subspace.projector(rows)
    anomalies = (fields - centre) @ whitening
    return np.asarray(np.sum((anomalies - anomalies @ frame.T @ frame) ** 2, axis=-1))


def _noise(geometry: Geometry) -> float:
    """The variance of z per direction that no run reaches, if that is more than W states."""
    return max(1.0, geometry.outside / max(geometry.n_outside, 1))
