"""Markov moves for a population of points in the prior's unit cube.

Each half of the population proposes for the other, so that no point shapes its own proposal.
Two proposals alternate. Independent draws from a Gaussian mixture renew a simple shape in a few
steps; differential evolution (ter Braak 2006) follows curved ones and jumps between pieces.
"""

import warnings
from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import ndtr, ndtri

from bayes_basis._types import Bools, Floats
from bayes_basis.search.cube import EDGE

type Evaluate = Callable[[Floats], Floats]

_MAX_SWEEPS_PER_MOVE = 12
_POINTS_PER_COMPONENT, _MAX_COMPONENTS = 30, 8  # points for each dimension


class Mixture:
    """Gaussians in the normal scores of the cube, given lower triangular `roots` of covariances."""

    def __init__(self, weights: Floats, means: Floats, roots: Floats) -> None:
        self.weights, self.means, self.roots = weights, means, roots
        self.inverses = np.linalg.inv(roots)

    @classmethod
    def fit(cls, unit: Floats, rng: np.random.Generator) -> Self:
        """One Gaussian for each cluster of these points, and a wide one that covers them all."""
        scores = ndtri(unit)
        n, d = scores.shape
        count = min(n // (_POINTS_PER_COMPONENT * d), _MAX_COMPONENTS)
        clusters = [scores]
        if count > 1:
            with warnings.catch_warnings(action="ignore"):  # an empty cluster is dropped below
                _, labels = kmeans2(scores, count, iter=5, minit="points", rng=rng)
            clusters = [scores[labels == k] for k in range(count) if np.sum(labels == k) > 3 * d]
        sizes = np.array([len(cluster) for cluster in clusters])
        return cls(
            np.append(0.9 * sizes / sizes.sum(), 0.1),
            np.array([cluster.mean(axis=0) for cluster in [*clusters, scores]]),
            np.array([*map(_root, clusters), 1.5 * _root(scores)]),
        )

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((n, self.means.shape[1]))
        chosen = rng.choice(len(self.weights), n, p=self.weights)
        for k, root in enumerate(self.roots):
            noise[chosen == k] = self.means[k] + noise[chosen == k] @ root.T
        return np.asarray(ndtr(noise).clip(EDGE, 1 - EDGE))

    def log_density(self, unit: Floats) -> Floats:
        """On the unit cube."""
        scores = ndtri(unit)
        white = (scores - self.means[:, None]) @ self.inverses.mT
        heights = np.log(self.weights) + np.log(self.inverses.diagonal(0, 1, 2)).sum(axis=1)
        parts = heights[:, None] - 0.5 * np.einsum("kpd,kpd->kp", white, white)
        top = parts.max(axis=0)
        return top + np.log(np.exp(parts - top).sum(axis=0)) + 0.5 * np.sum(scores**2, axis=1)


def _root(scores: Floats) -> Floats:
    covariance = np.atleast_2d(np.cov(scores.T))
    return np.linalg.cholesky(covariance + np.diag(1e-9 * covariance.diagonal() + 1e-24))


def move(
    unit: Floats,
    values: Floats,
    evaluate: Evaluate,
    log_target: Evaluate,
    rng: np.random.Generator,
    moves: float,
) -> tuple[Floats, Floats]:
    """Metropolis steps until the points have made about `moves` long moves each.

    The target's density on the cube is exp(log_target(evaluate(u))), and `values` holds
    `evaluate(unit)`. Copies of one point should be neighbours, as `resample` leaves them.
    """
    unit, values = unit.copy(), values.copy()
    n, d = unit.shape
    halves = [slice(0, n // 2), slice(n // 2, n)]
    others = [unit[half].copy() for half in reversed(halves)]
    mixtures = [Mixture.fit(points, rng) for points in others]
    sizes = [half.stop - half.start for half in halves]
    step, done, rates, logs = 1.7 / np.sqrt(d), 0.0, [1.0, 0.0], np.array(log_target(values))

    for sweep in range(int(_MAX_SWEEPS_PER_MOVE * moves)):
        independent = sweep % 2 == 0 or (rates[0] > 0.25 and sweep % 4 != 3)
        if independent:
            proposal = np.vstack([m.draw(k, rng) for m, k in zip(mixtures, sizes, strict=True)])
            correction = np.concatenate(
                [
                    mixture.log_density(unit[half]) - mixture.log_density(proposal[half])
                    for mixture, half in zip(mixtures, halves, strict=True)
                ]
            )
        else:
            pairs = [
                o[rng.integers(len(o), size=(2, k))] for o, k in zip(others, sizes, strict=True)
            ]
            first, second = np.concatenate(pairs, axis=1)
            lengths = np.where(rng.random(n) < 0.1, 1.0, step * rng.lognormal(0, 0.5, n))
            proposal = ((unit + lengths[:, None] * (first - second)) % 1).clip(EDGE, 1 - EDGE)
            correction = np.zeros(n)
        proposed = evaluate(proposal)
        proposed_logs = log_target(proposed)
        accept = -rng.standard_exponential(n) < proposed_logs - logs + correction
        unit[accept], values[accept] = proposal[accept], proposed[accept]
        logs[accept] = proposed_logs[accept]
        rates[not independent] = rate = accept.mean()
        if independent:
            done += rate
        else:
            done += rate * min(1.0, step**2)
            step *= np.exp(2 * (rate - 0.25))
        if done >= moves:
            break
    return unit, values


def resample(weights: Floats | Bools, n: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: ascending positions, each about n × its share of the weight."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(n) + rng.random()) / n * cumulative[-1])
