"""Markov moves for a population of points in the prior's unit cube.

Each half of the population proposes for the other, so that no point shapes its own proposal.
There are three kinds of proposal, and the one that has lately gained most is used most.
Independent draws from a mixture renew a simple shape in a few steps. Nudges within that mixture
cost nothing along directions that the data leave free, however many. Differential evolution (ter
Braak 2006) follows thin and curved shapes, and jumps between pieces.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_basis._types import Bools, Floats
from bayes_basis.search.cube import EDGE
from bayes_basis.search.mixture import StudentMixture

type Evaluate = Callable[[Floats], Floats]

_MAX_SWEEPS_PER_MOVE = 12
_MAX_COMPONENTS = 6  # the mixtures are fitted afresh for every few sweeps, so they must be cheap
_INDEPENDENT, _NUDGE, _DIFFERENCE = range(3)


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture in the normal scores of the cube, as a distribution on the cube."""

    mixture: StudentMixture

    @classmethod
    def fit(cls, unit: Floats, rng: np.random.Generator) -> Self:
        return cls(StudentMixture.fit(ndtri(unit), rng, most=_MAX_COMPONENTS, iterations=2))

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return _in_cube(self.mixture.draw(n, rng))

    def nudge(self, unit: Floats, steps: Floats, rng: np.random.Generator) -> Floats:
        return _in_cube(self.mixture.nudge(ndtri(unit), steps, rng))

    def log_density(self, unit: Floats) -> Floats:
        scores = ndtri(unit)
        return self.mixture.log_density(scores) + 0.5 * np.sum(
            scores**2 + np.log(2 * np.pi), axis=1
        )


def _in_cube(scores: Floats) -> Floats:
    return np.asarray(ndtr(scores).clip(EDGE, 1 - EDGE))


@dataclass(eq=False)
class Tuning:
    """For each kind of proposal, its step and the share of a long move that a sweep gained."""

    steps: Floats = field(default_factory=lambda: np.array([1.0, 0.6, 0.4]))
    gains: Floats = field(default_factory=lambda: np.array([1.0, 0.2, 0.2]))
    sweeps: int = 0
    least_moves: float = np.inf  # that any one call of `move` achieved

    def choose(self) -> int:
        """The best kind, and every fourth time one of the others in turn."""
        self.sweeps += 1
        ranked = np.argsort(-self.gains)
        return int(ranked[0 if self.sweeps % 4 else 1 + self.sweeps // 4 % 2])

    def learn(self, kind: int, acceptance: float, gain: float) -> None:
        """Steps go towards the best acceptance of a random walk."""
        self.gains[kind] = 0.3 * self.gains[kind] + 0.7 * gain
        self.steps[kind] = min(self.steps[kind] * np.exp(2 * (acceptance - 0.27)), 1.0)


def move(
    unit: Floats,
    values: Floats,
    evaluate: Evaluate,
    log_target: Evaluate,
    rng: np.random.Generator,
    moves: float,
    tuning: Tuning | None = None,
) -> tuple[Floats, Floats]:
    """Metropolis steps until the points have made about `moves` long moves each.

    The target's density on the cube is exp(log_target(evaluate(u))), and `values` holds
    `evaluate(unit)`. Copies of one point should be neighbours, as `resample` leaves them. One
    `tuning` can serve a sequence of similar targets.
    """
    unit, values, tuning, n = unit.copy(), values.copy(), tuning or Tuning(), len(unit)
    halves = [slice(0, n // 2), slice(n // 2, n)]
    others = [unit[half].copy() for half in reversed(halves)]
    mixtures = list(zip((Proposal.fit(points, rng) for points in others), halves, strict=True))

    def log_density(points: Floats) -> Floats:
        return np.concatenate([mixture.log_density(points[half]) for mixture, half in mixtures])

    done, logs = 0.0, np.array(log_target(values))
    for _ in range(int(_MAX_SWEEPS_PER_MOVE * moves)):
        kind = tuning.choose()
        steps = np.minimum(tuning.steps[kind] * rng.lognormal(0, 0.5, n), 1.0)
        if kind == _INDEPENDENT:
            proposal = np.vstack([m.draw(half.stop - half.start, rng) for m, half in mixtures])
            lengths = np.ones(n)
        elif kind == _NUDGE:
            proposal = np.vstack([m.nudge(unit[half], steps[half], rng) for m, half in mixtures])
            lengths = 1 - np.sqrt(1 - steps**2)
        else:
            pairs = [
                points[rng.integers(len(points), size=(2, half.stop - half.start))]
                for points, half in zip(others, halves, strict=True)
            ]
            first, second = np.concatenate(pairs, axis=1)
            steps[rng.random(n) < 0.1] = 1.0  # which carries a point from one piece to another
            proposal = ((unit + steps[:, None] * (first - second)) % 1).clip(EDGE, 1 - EDGE)
            lengths = steps**2
        odds = 0.0 if kind == _DIFFERENCE else log_density(unit) - log_density(proposal)
        proposed = evaluate(proposal)
        proposed_logs = log_target(proposed)
        accept = -rng.standard_exponential(n) < proposed_logs - logs + odds
        unit[accept], values[accept] = proposal[accept], proposed[accept]
        logs[accept] = proposed_logs[accept]
        tuning.learn(kind, accept.mean(), gain := np.mean(accept * lengths))
        if (done := done + gain) >= moves:
            break
    tuning.least_moves = min(tuning.least_moves, done)
    return unit, values


def resample(weights: Floats | Bools, n: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: ascending positions, each about n × its share of the weight."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(n) + rng.random()) / n * cumulative[-1])
