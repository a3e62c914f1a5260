"""A mixture of Student t distributions, fitted to a population and used to propose points."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaln

from bayes_basis._batches import batches
from bayes_basis._types import Floats, Ints

_POINTS_PER_NUMBER = 3  # for each mean and covariance entry, which loses a sixth of a nat to noise
_MOST_NOISE = 0.6  # so that a variance under 0.16 is always taken for the data's doing
_WIDENING = 0.3  # over √d, which costs a tenth of a nat in any dimension
_MANY = 16  # dimensions from which the noise in a covariance is worth taking out
_WIDE_SHARE, _WIDE_SCALE = 0.03, 1.5  # of a component over all the points, which bounds the weights


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """Σ_k w_k t_ν(μ_k, L_k L_kᵀ) on unbounded coordinates. The last component is the wide one.

    Attributes
    ----------
    weights : (k,)
    means : (k, d)
    roots : (k, d, d)
        The lower triangular L_k.
    """

    weights: Floats
    means: Floats
    roots: Floats

    @classmethod
    def fit(
        cls,
        points: Floats,
        rng: np.random.Generator,
        start: Self | None = None,
        *,
        most: int = 16,
        iterations: int = 6,
    ) -> Self:
        """Fit by EM, with as many components as the distinct points can determine.

        The components of `start` are refined, and the heaviest are split to make up the number.
        Beyond the default `most` and `iterations`, fitting costs more than better proposals save.
        """
        n, d = points.shape
        distinct = len(np.unique(points.sum(axis=1)))
        count = int(np.clip(distinct // (_POINTS_PER_NUMBER * d * (d + 3) / 2), 1, most))
        labels = np.zeros(n, np.intp) if start is None else start._parts(points)[:-1].argmax(axis=0)
        labels = _split(points, np.unique(labels, return_inverse=True)[1], count, rng)
        mixture = cls._of(points, (labels == np.arange(labels.max() + 1)[:, None]).astype(float))
        for _ in range(iterations if labels.any() else 0):
            mixture = cls._of(points, _shares(mixture._parts(points)[:-1]))
        return mixture

    @classmethod
    def _of(cls, points: Floats, shares: Floats) -> Self:
        """The mixture whose components have these `shares`, (k, n), of the points."""
        n, d = points.shape
        sizes = shares.sum(axis=1)
        shares = np.vstack([shares[(sizes > d + 1) | (sizes == sizes.max())], np.ones(n)])
        sizes = shares.sum(axis=1)
        means, covariances = shares @ points / sizes[:, None], np.empty((len(sizes), d, d))
        for k, own in enumerate(shares):
            near = own > 1e-3
            gaps = (points[near] - means[k]) * np.sqrt(own[near, None])
            covariances[k] = gaps.T @ gaps / sizes[k]
        # A tenth of a point from the typical component keeps a few copies from collapsing one.
        typical = np.tensordot(sizes[:-1], covariances[:-1], 1) / sizes[:-1].sum()
        covariances += 0.1 * typical / sizes[:, None, None]
        covariances += np.diag(1e-12 * covariances[-1].diagonal() + 1e-28)
        if d >= _MANY:
            copies = n / len(np.unique(points.sum(axis=1)))
            for k, size in enumerate(sizes):
                covariances[k] = _cleaned(covariances[k], size / copies)
        roots = np.linalg.cholesky(covariances)
        roots[-1] *= _WIDE_SCALE
        weights = np.append((1 - _WIDE_SHARE) * sizes[:-1] / sizes[:-1].sum(), _WIDE_SHARE)
        return cls(weights, means, roots)

    def widened(self) -> Self:
        """A little wider, since a chain sticks wherever its proposals are too few."""
        return replace(self, roots=self.roots * (1 + _WIDENING / np.sqrt(self.means.shape[1])))

    @cached_property
    def freedom(self) -> float:
        """ν. It grows with d, as heavy tails waste ever more proposals in many dimensions."""
        return 4.0 + self.means.shape[1]

    @cached_property
    def inverses(self) -> Floats:
        """The inverse of each of the `roots`."""
        return np.asarray(np.linalg.inv(self.roots), float)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """Independent points."""
        chosen = rng.choice(len(self.weights), n, p=self.weights)
        noise = rng.standard_normal((n, self.means.shape[1]))
        noise *= np.sqrt(self.freedom / rng.chisquare(self.freedom, (n, 1)))
        return self.means[chosen] + by_component(self.roots, chosen, noise)

    def nudge(self, points: Floats, steps: Floats, rng: np.random.Generator) -> Floats:
        """A point near each of `points`, by a move that is reversible under this mixture.

        It is the Crank-Nicolson move within one component. A step of 1 draws afresh from it.
        """
        (n, d), chosen = points.shape, self.assign(points, rng)
        white = by_component(self.inverses, chosen, points - self.means[chosen])
        scale = (self.freedom + np.sum(white**2, axis=1)) / rng.chisquare(self.freedom + d, n)
        noise = (steps * np.sqrt(scale))[:, None] * rng.standard_normal((n, d))
        white = np.sqrt(1 - steps**2)[:, None] * white + noise
        return self.means[chosen] + by_component(self.roots, chosen, white)

    def assign(self, points: Floats, rng: np.random.Generator) -> Ints:
        """For each point, a component drawn by its share of the density there."""
        parts = self._parts(points)
        return np.asarray((parts + rng.gumbel(size=parts.shape)).argmax(axis=0))

    def log_share(self, points: Floats, chosen: Ints) -> Floats:
        """The log probability that `assign` gives these components."""
        parts = self._parts(points)
        return np.asarray(parts[chosen, np.arange(len(points))] - _log_sum(parts))

    def log_density(self, points: Floats) -> Floats:
        """The normalised log density."""
        return _log_sum(self._parts(points))

    def _parts(self, points: Floats) -> Floats:
        """The log of each component's weight times its density, (k, n)."""
        (k, d), nu = self.means.shape, self.freedom
        squares = np.empty((k, len(points)))
        for batch in batches(len(points), k * d, 2**16):
            white = (points[batch] - self.means[:, None]) @ self.inverses.mT
            squares[:, batch] = np.einsum("kpd,kpd->kp", white, white)
        heights = np.log(self.weights) - np.log(self.roots.diagonal(0, 1, 2)).sum(axis=1)
        heights += gammaln((nu + d) / 2) - gammaln(nu / 2) - d / 2 * np.log(nu * np.pi)
        return np.asarray(heights[:, None] - (nu + d) / 2 * np.log1p(squares / nu))


def by_component(matrices: Floats, chosen: Ints, vectors: Floats) -> Floats:
    """Each of `vectors` multiplied by its `chosen` one of `matrices`."""
    result = np.empty_like(vectors)
    for k, matrix in enumerate(matrices):
        own = chosen == k
        result[own] = vectors[own] @ matrix.T
    return result


def _cleaned(covariance: Floats, count: float) -> Floats:
    """The covariance with one variance along all the axes that could be standard normal by chance.

    Where coordinates are normal scores, those are the directions that the data leave free. Their
    sample variances are spread by the law of Marchenko and Pastur.
    """
    variances, axes = np.linalg.eigh(covariance)
    noise = min(np.sqrt(len(covariance) / count), _MOST_NOISE)
    free = (variances > (1 - noise) ** 2) & (variances < (1 + noise) ** 2)
    if not free.any():
        return covariance
    change = variances[free].mean() - variances[free]
    return np.asarray(covariance + (axes[:, free] * change) @ axes[:, free].T)


def _split(points: Floats, labels: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Halve the largest cluster until there are `count`, where it is least like a Gaussian."""
    for new in range(labels.max() + 1, count):
        members = np.flatnonzero(labels == np.bincount(labels).argmax())
        gaps = points[members] - points[members].mean(axis=0)
        white = np.linalg.qr(gaps)[0] * np.sqrt(len(gaps))
        # Separate modes show as low kurtosis or as skewness, and so does the bend of a ridge.
        radii = np.sum(white**2, axis=1)
        axes = np.linalg.eigh((white.T * radii) @ white)[1]
        along = np.column_stack([gaps, white @ axes, white @ (radii @ white)])
        along /= np.sqrt(np.mean(along**2, axis=0)) + 1e-300
        powers = along * along
        oddness = 4 * np.mean(powers * along, axis=0) ** 2 + (np.mean(powers**2, axis=0) - 3) ** 2
        line = along[:, (oddness + 1e-9 * rng.random(len(oddness))).argmax()]
        labels[members[line > 0]] = new
    return labels


def _shares(parts: Floats) -> Floats:
    shares = np.exp(parts - parts.max(axis=0))
    return np.asarray(shares / shares.sum(axis=0))


def _log_sum(parts: Floats) -> Floats:
    top = parts.max(axis=0)
    return np.asarray(top + np.log(np.exp(parts - top).sum(axis=0)))
