"""Theorem 1 for all the experiments at once, averaged over some values of the discrepancy.

Each value is a node, with a misfit of its own to the coefficients of every experiment, laid end
to end. Where the discrepancy is stated there is one node.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from bayes_basis._compiled import compiled
from bayes_basis._types import Floats, Ints
from bayes_basis.basis.theorem import Misfit, _point_terms, differentiate
from bayes_basis.problem.joint import diagonal_terms, joint_terms
from bayes_basis.problem.tiled import TILE, tiled_terms

_WIDE_BAND = 3  # sub-diagonals of H from which tiles of points are quicker than single ones
_FULL_BAND = 120  # and from which LAPACK is quicker than either


class Slopes(NamedTuple):
    """log p(z | x) at one point, and its derivatives by all that it is made from."""

    value: float
    mean: Floats
    variance: Floats  # or by the covariance, (q, experiments, experiments)
    loadings: Floats
    targets: Floats
    shares: Floats  # each node's probability given x, which is −2 ∂/∂(its R or normaliser)


class Mixture(NamedTuple):
    """The fields of `Misfit`, with a first axis for the nodes, and each node's prior weight.

    Methods take the coefficients' `mean`, (points, experiments × q), and their `variance`. That
    has the same shape, or is a covariance, (points, q, experiments, experiments). For a stochastic
    simulator it is full, (points, experiments × q, experiments × q), and has no `slopes`.

    Under learned errors, the loadings, targets, reconstruction errors and normalisers may have an
    axis for the points before that for the nodes.
    """

    loadings: Floats
    targets: Floats
    variance_factors: Floats
    reconstruction_errors: Floats
    normalisers: Floats
    bands: Ints
    log_weights: Floats

    @classmethod
    def of(cls, nodes: Sequence[Misfit], log_weights: Floats | None = None) -> Self:
        loadings, targets, factors, errors, normalisers, bands = map(
            np.array, zip(*nodes, strict=True)
        )
        weights = np.zeros(len(nodes)) if log_weights is None else np.array(log_weights, float)
        return cls(loadings, targets, factors[0], errors, normalisers, bands, weights)

    def take(self, nodes: Ints) -> Self:
        """Some of the nodes."""
        parts = self._asdict().items()
        return self._replace(**{k: each[nodes] for k, each in parts if k != "variance_factors"})

    def terms(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """I(x) − R and log|S|, both (points, nodes)."""
        if self.loadings.ndim == 4:
            return self._own_terms(mean, variance)
        if variance.ndim == 2 and self.bands.max() > _FULL_BAND:
            scaled = variance * self.variance_factors
            quadratic, log_det = diagonal_terms(self.loadings, self.targets, mean, scaled)
            return quadratic, log_det
        if variance.ndim == 2 and len(mean) >= TILE // 2 and self.bands.min() >= _WIDE_BAND:
            given = (
                np.ascontiguousarray(mean),
                np.ascontiguousarray(variance * self.variance_factors),
            )
            nodes = zip(np.ascontiguousarray(self.loadings), self.targets, self.bands, strict=True)
            quadratic, log_det = np.stack([tiled_terms(*each, *given) for each in nodes], axis=-1)
            return quadratic, log_det
        if variance.ndim == 2:
            return _terms(self, np.ascontiguousarray(mean), np.ascontiguousarray(variance))
        if variance.ndim == 3:
            scaled = variance * np.sqrt(np.outer(self.variance_factors, self.variance_factors))
        else:
            scaled = variance * self.variance_factors[: variance.shape[1], None, None]
        quadratic, log_det = joint_terms(self.loadings, self.targets, mean, scaled)
        return quadratic, log_det

    def log_joint(self, mean: Floats, variance: Floats, beta: float = 1.0) -> Floats:
        """log p(z, node | x), (points, nodes), with the errors' covariance divided by `beta`.

        What does not vary with x is raised to the power `beta`, so that the result starts from the
        prior at zero.
        """
        quadratic, log_det = self.terms(mean, variance if beta == 1 else beta * variance)
        constants = self.reconstruction_errors + self.normalisers
        return self.log_weights - 0.5 * (beta * (quadratic + constants) + log_det)

    def log_density(self, mean: Floats, variance: Floats, beta: float = 1.0) -> Floats:
        """log p(z | x): `log_joint`, summed over the nodes."""
        return np.logaddexp.reduce(self.log_joint(mean, variance, beta), axis=1)

    def slopes(self, mean: Floats, variance: Floats) -> Slopes:
        """`log_density` and its derivatives, at one point with no axis for it."""
        if variance.ndim == 1:
            return Slopes(*_slopes(self, mean, variance))
        h, (q, count, _) = self.loadings, variance.shape
        total = self._total(variance[None])[0]
        residual = self.targets - h @ mean
        both = np.linalg.solve(total, np.concatenate([residual[..., None], h], axis=2))
        solved, solved_loadings = both[..., 0], both[..., 1:]
        logs = np.sum(residual * solved, axis=1) + np.linalg.slogdet(total)[1]
        logs = self.log_weights - 0.5 * (logs + self.reconstruction_errors + self.normalisers)
        shares = np.exp(logs - (value := np.logaddexp.reduce(logs)))
        pull, full = np.einsum("ji,jik->jk", solved, h), self._full(variance[None])[0]
        by_full = pull[:, :, None] * pull[:, None] - h.mT @ solved_loadings
        by_full = np.tensordot(shares / 2, by_full, 1) * self.variance_factors
        by_loadings = solved[:, :, None] * (mean + pull @ full)[:, None] - solved_loadings @ full
        return Slopes(
            value,
            shares @ pull,
            np.einsum("ekfk->kef", by_full.reshape(count, q, count, q)),
            shares[:, None, None] * by_loadings,
            -shares[:, None] * solved,
            shares,
        )

    def _own_terms(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """`terms`, where each point has misfits of its own."""
        if variance.ndim == 2 and self.bands.max() <= _FULL_BAND:
            given = map(np.ascontiguousarray, (self.loadings, self.targets, mean, variance))
            return _paired_terms(self.variance_factors, *given)
        each = [
            self._replace(loadings=h, targets=y).terms(mean[p : p + 1], variance[p : p + 1])
            for p, (h, y) in enumerate(zip(self.loadings, self.targets, strict=True))
        ]
        quadratic, log_det = np.concatenate(each, axis=1)
        return quadratic, log_det

    def _full(self, covariance: Floats) -> Floats:
        """V as a matrix for each point, with the variance factors."""
        full = np.einsum("pkef,kl->pekfl", covariance, np.eye(covariance.shape[1]))
        return full.reshape(len(full), *self.loadings.shape[1:]) * self.variance_factors

    def _total(self, covariance: Floats) -> Floats:
        """S for each point and node."""
        h = self.loadings
        return h @ self._full(covariance)[:, None] @ h.mT + np.eye(h.shape[1])


def joined(misfits: Sequence[Misfit]) -> Misfit:
    """One misfit for experiments whose errors are independent."""
    return Misfit(
        block_diag(*(each.loadings for each in misfits)),
        np.concatenate([each.target for each in misfits]),
        np.concatenate([each.variance_factors for each in misfits]),
        sum(each.reconstruction_error for each in misfits),
        sum(each.normaliser for each in misfits),
        max(each.band for each in misfits),
    )


@compiled()
def node(mixture: Mixture, j: int) -> Misfit:
    """The misfit of one node."""
    return Misfit(
        mixture.loadings[j],
        mixture.targets[j],
        mixture.variance_factors,
        mixture.reconstruction_errors[j],
        mixture.normalisers[j],
        mixture.bands[j],
    )


@compiled()
def _terms(mixture: Mixture, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    count, q = mixture.targets.shape
    quadratic, log_det = np.empty((len(mean), count)), np.empty((len(mean), count))
    work = np.empty((q + 1, q))
    for j in range(count):
        misfit = node(mixture, j)
        for p in range(len(mean)):
            quadratic[p, j], log_det[p, j] = _point_terms(misfit, mean[p], variance[p], work)
    return quadratic, log_det


@compiled()
def _paired_terms(
    factors: Floats, loadings: Floats, targets: Floats, mean: Floats, variance: Floats
) -> tuple[Floats, Floats]:
    points, count, q = targets.shape
    quadratic, log_det = np.empty((points, count)), np.empty((points, count))
    work = np.empty((q + 1, q))
    for p in range(points):
        for j in range(count):
            misfit = Misfit(loadings[p, j], targets[p, j], factors, 0.0, 0.0, q)
            quadratic[p, j], log_det[p, j] = _point_terms(misfit, mean[p], variance[p], work)
    return quadratic, log_det


@compiled()
def _slopes(
    mixture: Mixture, mean: Floats, variance: Floats
) -> tuple[float, Floats, Floats, Floats, Floats, Floats]:
    (count, q), factors = mixture.targets.shape, mixture.variance_factors
    points = [differentiate(node(mixture, j), mean, variance) for j in range(count)]
    logs = mixture.log_weights - 0.5 * (mixture.reconstruction_errors + mixture.normalisers)
    for j, point in enumerate(points):
        logs[j] -= 0.5 * (point.quadratic + point.log_det)
    shares = np.exp(logs - logs.max())
    value = logs.max() + np.log(shares.sum())
    shares /= shares.sum()
    by_mean, by_variance = np.zeros(q), np.zeros(q)
    by_loadings, by_targets = np.empty((count, q, q)), np.empty((count, q))
    for j, point in enumerate(points):
        for k in range(q):
            pull, spread = point.pull[k], factors[k] * variance[k]
            by_mean[k] += shares[j] * pull
            by_variance[k] += 0.5 * shares[j] * factors[k] * (pull**2 - point.information[k])
            by_targets[j, k] = -shares[j] * point.solved[k]
            for i in range(q):
                by_loadings[j, i, k] = shares[j] * (
                    point.solved[i] * (mean[k] + spread * pull)
                    - point.solved_loadings[i, k] * spread
                )
    return value, by_mean, by_variance, by_loadings, by_targets, shares
