"""Draws from a target, and whether they can be trusted."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_basis._convergence import Convergence
from bayes_basis._messages import check_count
from bayes_basis._types import Floats
from bayes_basis.inference.samplers.target import Target

_MAX_STAY = 0.025  # share of a chain at one point, which would show as a spike in its tail
MAX_REPEATS = 0.15  # share of draws that equal the one before; more would show in plots


class Effort(NamedTuple):
    """What the user asked of the sampler."""

    draws: int
    tune: int
    chains: int
    target_accept: float = 0.8

    def check(self) -> None:
        """Refuse numbers with which the draws could not be checked."""
        for name in ("draws", "tune", "chains"):
            check_count(name, getattr(self, name))
        if self.draws < 50 or not 0 < self.target_accept < 1:
            raise ValueError(
                "Expected at least 50 draws, so that they can be checked, and a `target_accept` "
                f"between 0 and 1, but got {self.draws} and {self.target_accept}."
            )


@dataclass(frozen=True, eq=False)
class Chains:
    """Arrays of shape (chains, draws, ...).

    Attributes
    ----------
    statistics
        Those of each draw that are still true after thinning, under ArviZ's names.
    kept, divergent
        The shares, of all the steps that NUTS made, that were inside the wall and that diverged.
    doubts
        Faults that the draws alone would not show.
    densities
        The target's log density at each draw, if the sampler has it to hand.
    """

    sampler: str
    target: Target
    points: Floats
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    kept: float = 1.0
    divergent: float = 0.0
    doubts: tuple[str, ...] = ()
    densities: Floats | None = None

    @property
    def flat(self) -> Floats:
        """The points of all the chains, end to end."""
        return self.points.reshape(-1, self.target.size)

    @cached_property
    def variables(self) -> dict[str, np.ndarray]:
        """The draws as users get them."""
        return {k: self.by_chain(each) for k, each in self.target.variables(self.flat).items()}

    @property
    def repeats(self) -> float:
        """The share of draws that equal the one before."""
        return float(np.mean((np.diff(self.points, axis=1) == 0).all(axis=-1)))

    @property
    def is_smooth(self) -> bool:
        """Whether the draws have few repeats, and no chain stays long at one point."""
        moves = (np.diff(self.points, axis=1) != 0).any(axis=-1)
        longest = max(int(np.bincount(each.cumsum()).max()) for each in moves)
        return self.repeats <= MAX_REPEATS and longest <= max(_MAX_STAY * len(moves.T), 10)

    @cached_property
    def convergence(self) -> Convergence:
        """Of the `variables`. Those that are constant, as on a correlation's diagonal, are not."""
        shape = (*self.points.shape[:2], -1)
        table = np.concatenate([each.reshape(shape) for each in self.variables.values()], axis=-1)
        moving = np.ptp(table, axis=(0, 1)) > 0
        return Convergence.of(table[..., moving] if moving.any() else self.points, self.divergent)

    @property
    def faults(self) -> list[str]:
        """What stops these draws from being trusted."""
        return [*self.doubts, *self.convergence.faults(len(self.flat))]

    def by_chain(self, array: np.ndarray) -> np.ndarray:
        """An array with a row for each of `flat`, as (chains, draws, ...)."""
        return array.reshape(*self.points.shape[:2], *array.shape[1:])
