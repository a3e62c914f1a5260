"""What a factorised covariance offers, and the simplest two."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_basis._batches import batches
from bayes_basis._types import Floats

# A cell is determined by the others if they leave it less than this share of its variance.
SINGULAR = 1e-12
# A variance below this share of the white noise may be left out.
NEGLIGIBLE_SHARE = 1e-10
# The cost of evaluating one covariance, in operations.
ENTRY_COST = 500


class Factor(ABC):
    """A covariance W, ready to be solved with.

    Attributes
    ----------
    size
        The number of cells.
    whitened_size
        The length of a whitened row, which is at least `size`.
    log_det
        log |W|.
    method
        The structure that was used, in a few words.
    """

    size: int
    whitened_size: int
    log_det: float
    method: str

    def whiten(self, rows: Floats) -> Floats:
        """Map each row z to T z, where TᵀT = W⁻¹: dot products become those under W⁻¹."""
        return self._in_batches(self._whiten, rows, self.whitened_size)

    def solve(self, rows: Floats) -> Floats:
        """Map each row z to W⁻¹ z."""
        return self._in_batches(self._solve, rows, self.size)

    @abstractmethod
    def _whiten(self, rows: Floats) -> Floats: ...

    @abstractmethod
    def _solve(self, rows: Floats) -> Floats: ...

    def _in_batches(self, apply: Callable[[Floats], Floats], rows: Floats, width: int) -> Floats:
        rows = np.asarray(rows)
        if rows.shape[-1:] != (self.size,):
            raise ValueError(f"Expected rows of {self.size} cells, got shape {rows.shape}.")
        stack = rows.reshape(int(np.prod(rows.shape[:-1])), self.size)
        result = np.empty((len(stack), width))
        for batch in batches(len(stack), width):
            result[batch] = apply(np.asarray(stack[batch], dtype=float))
        return result.reshape(*rows.shape[:-1], width)


class Diagonal(Factor):
    """W = diag(variance)."""

    method = "diagonal"

    def __init__(self, variance: Floats) -> None:
        if not variance.all():
            raise SingularError
        self.size = self.whitened_size = len(variance)
        self.log_det = float(np.log(variance).sum())
        self.sd = np.sqrt(variance)

    def _whiten(self, rows: Floats) -> Floats:
        return rows / self.sd

    def _solve(self, rows: Floats) -> Floats:
        return rows / self.sd**2


class Rescaled(Factor):
    """W = S C S, for a diagonal S of standard deviations and a factorised C."""

    def __init__(self, inner: Factor, sd: Floats) -> None:
        self.size, self.whitened_size, self.method = inner.size, inner.whitened_size, inner.method
        self.log_det = inner.log_det + 2 * float(np.log(sd).sum())
        self._inner: Factor = inner._inner if isinstance(inner, Rescaled) else inner
        self._sd: Floats = sd * inner._sd if isinstance(inner, Rescaled) else sd

    def _whiten(self, rows: Floats) -> Floats:
        return self._inner._whiten(rows / self._sd)

    def _solve(self, rows: Floats) -> Floats:
        return self._inner._solve(rows / self._sd) / self._sd


@dataclass(frozen=True)
class Plan:
    """A way to factorise, with its cost in operations (at the speed of BLAS) and stored numbers."""

    operations: float
    entries: float
    build: Callable[[], Factor]

    def then(
        self, wrap: Callable[[Factor], Factor], operations: float = 0, entries: float = 0
    ) -> Plan:
        """This plan, followed by a further step."""
        return Plan(
            self.operations + operations, self.entries + entries, lambda: wrap(self.build())
        )


class SingularError(ValueError):
    """Some combination of cells has no variance."""

    def __str__(self) -> str:
        return (
            "Expected a positive definite covariance, got one that is singular to within "
            "rounding: it claims that some combination of the observations has no error at all. "
            "Add WhiteNoise(sd=...) of the size of the independent error, with a positive sd at "
            "every observed cell."
        )
