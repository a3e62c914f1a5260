"""A basis written as weights on the runs, which makes it free of ℓ, W and any mask."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._linalg import whitening_of
from bayes_basis._types import Floats, Ints
from bayes_basis.basis.geometry import Geometry
from bayes_basis.basis.theorem import Misfit, build_misfit, triangularise


class Projector(NamedTuple):
    """A subspace seen through one W: Theorem 1, ready for any observed field."""

    centre: Floats
    whitening: Floats  # turns a geometry's coordinates into ones where W + Var[ε] is the identity
    frame: Floats
    loadings: Floats
    log_det: float  # what Var[ε] adds to log|W|, within the span

    def misfit(self, geometry: Geometry, outside_variance: float = 0.0) -> Misfit:
        """The misfit of z, where a new run adds `outside_variance` × W outside the span."""
        normaliser = geometry.log_det + self.log_det + geometry.size * math.log(2 * math.pi)
        normaliser += geometry.n_outside * math.log1p(outside_variance)
        anomaly = (geometry.observed - self.centre) @ self.whitening
        misfit = build_misfit(self.frame, self.loadings, anomaly, normaliser)
        error = misfit.reconstruction_error + geometry.outside / (1 + outside_variance)
        return misfit._replace(reconstruction_error=error)


@dataclass(frozen=True, eq=False)
class Subspace:
    """Basis vectors as weights on the fields of a `Span`, and the runs' coefficients on them.

    Methods take `rows`, the span's fields under any linear map: some cells, or a geometry.

    Attributes
    ----------
    runs : (m,)
        Positions of the runs that the basis was fitted to.
    weights : (q, fields)
    scores : (m, q)
    residual_scale : float
        Var[ε] over the covariance of what truncation leaves of the runs. It exceeds 1 because
        a basis fits its own runs better than a new one; 0 drops Var[ε], as the paper does.
    nearness : (m,) or None
        How much each run counts where ε is set against observations. None counts all alike.
    near_scale : float
        Takes the place of `residual_scale` there.
    """

    runs: Ints
    weights: Floats
    scores: Floats
    residual_scale: float = 1.0
    nearness: Floats | None = None
    near_scale: float = 1.0

    @classmethod
    def project(cls, runs: Ints, weights: Floats, rows: Floats) -> Self:
        """The subspace whose scores are least-squares coefficients in the metric of `rows`."""
        subspace = cls(runs, weights, np.empty(0))
        return replace(subspace, scores=subspace.coefficients(rows, rows[runs]))

    @property
    def n_vectors(self) -> int:
        return len(self.weights)

    def centre(self, rows: Floats) -> Floats:
        return np.asarray(rows[self.runs].mean(axis=0))

    def coefficients(self, rows: Floats, fields: Floats) -> Floats:
        """Equation (3), for `fields` in the same coordinates as `rows`."""
        return (fields - self.centre(rows)) @ np.linalg.pinv(self.weights @ rows)

    def reconstruct(self, rows: Floats, coefficients: Floats) -> Floats:
        """μ + Γc."""
        return self.centre(rows) + coefficients @ (self.weights @ rows)

    def residuals(self, rows: Floats) -> Floats:
        """What the basis leaves of each of its runs."""
        residuals = rows[self.runs]
        residuals -= residuals.mean(axis=0)
        residuals -= self.scores @ (self.weights @ rows)
        return residuals

    def residual_root(self, rows: Floats) -> Floats:
        """B with Var[ε] = BᵀB."""
        residuals = self.residuals(rows)
        residuals *= math.sqrt(self.residual_scale / (len(self.runs) - 1))
        return residuals

    def near_root(self, rows: Floats) -> Floats:
        """`residual_root`, going by the runs near the observations."""
        return self.residuals(rows) * self.near_factors[:, None]

    @property
    def near_factors(self) -> Floats:
        """What each of the `residuals` is multiplied by in `near_root`."""
        if self.nearness is None:
            return np.full(len(self.runs), math.sqrt(self.residual_scale / (len(self.runs) - 1)))
        return np.asarray(np.sqrt(self.near_scale * self.nearness / self.nearness.sum()))

    def on_fields(self, coefficients: Floats, residuals: Floats) -> Floats:
        """μ + Γc + a combination of the runs' `residuals`, as weights on the span's fields."""
        weights = (coefficients - residuals @ self.scores) @ self.weights
        weights[:, self.runs] += residuals + (1 - residuals.sum(axis=1, keepdims=True)) / len(
            self.runs
        )
        return np.asarray(weights)

    def turned(self, turn: Floats) -> Self:
        """The same subspace on new axes, given by the rows of an orthogonal matrix."""
        return replace(self, weights=turn @ self.weights, scores=self.scores @ turn.T)

    def projector(self, rows: Floats) -> Projector:
        """Factorise W + Var[ε] and the basis, given whitened `rows`."""
        whitening = whitening_of(self.near_root(rows))
        frame, loadings = triangularise(self.weights @ rows @ whitening)
        log_det = -2 * float(np.log(np.abs(whitening.diagonal())).sum())
        return Projector(self.centre(rows), whitening, frame, loadings, log_det)
