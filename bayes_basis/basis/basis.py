"""The basis as users see it: labelled vectors, projection and reconstruction error."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pandas as pd
from scipy.linalg import orth

from bayes_basis._display import Summary, count, representations
from bayes_basis._linalg import svd
from bayes_basis._types import Floats, Ints
from bayes_basis.basis.geometry import Span
from bayes_basis.basis.selection import Components
from bayes_basis.basis.subspace import Subspace
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.layout import Labelled

type Metric = Literal["weighted", "l2"]


def _summary(basis: Basis) -> Summary:
    """Its size, and whether it was rotated."""
    ensemble = basis.ensemble
    facts = {
        "from": f"{count(ensemble.n_runs, 'run')} of {count(ensemble.layout.size, 'cell')}",
        "rotated": "towards the observations" if basis.rotated else "no",
    }
    return Summary(f"Basis of {count(basis.n_vectors, 'vector')}", facts)


@dataclass(frozen=True, eq=False)
class Basis:
    """Fields as f = μ + Γc + ε, for q vectors Γ and a remainder ε of constant variance.

    Attributes
    ----------
    rotated : bool
        Whether the basis was turned towards the observations.
    """

    ensemble: Ensemble
    span: Span
    subspace: Subspace
    rotated: bool

    summary = _summary
    __repr__, _repr_html_ = representations(_summary)

    @property
    def n_vectors(self) -> int:
        """q."""
        return self.subspace.n_vectors

    @property
    def matrix(self) -> Floats:
        """Γ, one vector a row, on the emulated scale."""
        return self.loadings[0, :-1]

    @cached_property
    def loadings(self) -> Floats:
        """The rows Γ and μ, which give a mean, and the rows Γ² and diag Var[ε], for a variance."""
        loadings = self.span.cellwise(partial(_loadings, self.subspace))
        loadings[0, -1] += self.span.mean
        return loadings

    @property
    def vectors(self) -> Labelled:
        """Γ, labelled like the outputs with a `vector` dimension."""
        return self.ensemble.layout.label(self.matrix, ["vector"], {"vector": self._index})

    @property
    def coefficients(self) -> pd.DataFrame:
        """The coefficients of each run."""
        return pd.DataFrame(self.subspace.scores, self.ensemble.design.index, self._index)

    def fields(self, coefficients: Floats, rng: np.random.Generator | None = None) -> Floats:
        """μ + Γc for each row of `coefficients`, plus a draw of ε if `rng` is given."""
        if rng is None or not self.subspace.residual_scale:
            return self.span.mean + coefficients @ self.matrix
        count = len(self.subspace.runs)
        noise = rng.standard_normal((len(coefficients), count))
        noise *= np.sqrt(self.subspace.residual_scale / (count - 1))
        fields = self.span.combine(self.subspace.on_fields(coefficients, noise))
        fields += self.span.mean
        return fields

    def moments(
        self, mean: Floats, variance: Floats, cells: Ints | slice = slice(None)
    ) -> tuple[Floats, Floats]:
        """Each cell's mean and variance, from those of independent coefficients."""
        return cell_moments(self.loadings[:, :, cells], mean, variance)

    def project(self, observations: Observations) -> pd.Series:
        """The coefficients that come closest to the observations in the W norm (equation 3)."""
        alignment = observations.align(self.ensemble)
        geometry = self.span.measure(alignment)
        return pd.Series(self.subspace.coefficients(geometry.rows, geometry.observed), self._index)

    def reconstruct(self, observations: Observations) -> Labelled:
        """The field of `project`, in the user's units, unobserved cells included."""
        layout = self.ensemble.layout
        return layout.label(layout.to_user(self.fields(self.project(observations).to_numpy())))

    def reconstruction_error(self, observations: Observations) -> float:
        """R_W(Γ, z) of equation (7): the squared W norm of what `project` misses."""
        geometry = self.span.measure(observations.align(self.ensemble))
        coefficients = self.subspace.coefficients(geometry.rows, geometry.observed)
        missed = geometry.observed - self.subspace.reconstruct(geometry.rows, coefficients)
        return float(geometry.outside + missed @ missed)

    def truncation(self, observations: Observations) -> pd.DataFrame:
        """Reconstruction error and share of variance explained, both in the W norm, against q.

        The principal components within this basis come first, then those of what it leaves.
        """
        alignment = observations.align(self.ensemble)
        geometry = self.span.measure(alignment)
        runs, vectors = geometry.rows[self.subspace.runs], self.subspace.weights @ geometry.rows
        own = orth(vectors.T / np.linalg.norm(vectors, axis=1).clip(1e-300))
        own = svd(runs @ own, complete=True)[2] @ own.T
        rest = Components.of(runs - runs @ own.T @ own).axes
        frame = np.linalg.qr(np.vstack([own, rest]).T).Q
        target = geometry.observed @ frame
        floor = geometry.outside + np.sum((geometry.observed - frame @ target) ** 2)
        table = pd.DataFrame(
            {
                "reconstruction_error": floor + np.append(np.cumsum(target[:0:-1] ** 2)[::-1], 0),
                "variance_explained": np.cumsum(np.sum((runs @ frame) ** 2, 0)) / np.sum(runs**2),
            },
            index=range(1, len(target) + 1),
        )
        index = pd.RangeIndex(1, max(len(target), self.n_vectors) + 1, name="n_vectors")
        return table.reindex(index, method="ffill")

    def coefficient_implausibility(
        self, ensemble: Ensemble, observations: Observations, *, projection: Metric = "weighted"
    ) -> pd.Series:
        """Equation (13) for the runs of `ensemble`, which have no emulator variance.

        Only the weighted projection keeps Theorem 1; "l2" is there to show the difference.
        """
        check_metric("projection", projection)
        alignment = observations.align(self.ensemble)
        factor, vectors = alignment.factor(), alignment.observe(self.matrix)
        fields = alignment.observe(self.ensemble.layout.flatten(ensemble.outputs))
        # The projection is an invertible map of `dual`, and (13) does not change under such maps.
        if projection == "weighted":
            dual, weighted = factor.solve(vectors), vectors
        else:
            blocks = [
                w.multiply(vectors[:, alignment.fields[name]], *[alignment.cells(name)] * 2)
                for name, w in alignment.covariances().items()
            ]
            dual, weighted = vectors, np.hstack(blocks)
        differences, covariance = (fields - alignment.values) @ dual.T, weighted @ dual.T
        distances = np.sum(differences @ np.linalg.pinv(covariance) * differences, axis=1)
        return pd.Series(distances, ensemble.design.index, name="implausibility")

    @property
    def _index(self) -> pd.Index:
        return pd.RangeIndex(1, self.n_vectors + 1, name="vector")


def cell_moments(loadings: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """`Basis.moments`, given its `loadings`."""
    ones = np.ones((len(mean), 1))
    return np.hstack([mean, ones]) @ loadings[0], np.hstack([variance, ones]) @ loadings[1]


def _loadings(subspace: Subspace, fields: Floats) -> Floats:
    """`Basis.loadings` less the span's mean. That of a fold's runs is not quite the same."""
    vectors, root = subspace.weights @ fields, subspace.residual_root(fields)
    residual_variance = np.einsum("ij,ij->j", root, root)
    return np.array([[*vectors, subspace.centre(fields)], [*vectors**2, residual_variance]])


def check_metric(argument: str, value: object) -> None:
    if value not in ("weighted", "l2"):
        raise ValueError(f'`{argument}` must be "weighted" or "l2", but got {value!r}.')
