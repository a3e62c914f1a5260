"""Whitened coordinates: all that later steps need from the fields, at a size free of ℓ."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from bayes_basis._batches import BATCH, batches, slices
from bayes_basis._lapack import triangularise_rows
from bayes_basis._linalg import svd
from bayes_basis._threads import map_threads, small_matrices, thread_count
from bayes_basis._types import Floats
from bayes_basis.cov import Factor
from bayes_basis.cov.factors.base import Diagonal
from bayes_basis.data import Alignment
from bayes_basis.data.lazy import convert_runs, fetch, is_lazy, map_cells

_THREAD_WORK = 2**17  # numbers below which whitening is not worth a thread
_PANEL = 4096  # cells factorised at a time, to stay in cache


def compress(rows: Floats) -> Floats:
    """Coordinates of `rows` in an orthonormal frame, keeping every inner product.

    A tall QR factorisation keeps small directions that a Gram matrix would lose to rounding.
    """
    count, size = rows.shape
    if size <= count:
        return fetch(rows)
    if is_lazy(rows):
        return _merge(map_cells(compress, rows))

    def factorise(cells: slice) -> Floats:
        panel = np.array(rows[:, cells], float, order="C")
        triangularise_rows(panel)
        return np.tril(panel[:, :count])

    with small_matrices(count):
        return compress(np.hstack(map_threads(factorise, slices(size, max(_PANEL, 16 * count)))))


def _merge(pieces: Iterator[Floats]) -> Floats:
    """`compress` of all the pieces side by side, holding few of them at a time."""
    held = []
    for piece in pieces:
        held.append(piece)
        if len(held) > 32:
            held = [compress(np.hstack(held))]
    return compress(np.hstack(held))


@dataclass(frozen=True, eq=False)
class Geometry:
    """The ensemble and z, less the ensemble mean, in coordinates where W is the identity.

    Attributes
    ----------
    rows : (n, r)
        The runs, then any patterns that the user gave, on an orthonormal frame of their span.
    observed : (r,)
        The part of z in that span.
    outside : float
        The squared norm of the rest of z: the reconstruction error of the whole ensemble.
    size, log_det
        ℓ and log|W|.
    """

    rows: Floats
    observed: Floats
    outside: float
    size: int
    log_det: float

    @property
    def n_outside(self) -> int:
        """The number of observed directions that no combination of runs reaches."""
        return self.size - self.rows.shape[1]

    def scaled(self, multiplier: float) -> Self:
        """The geometry when every error sd is `multiplier` times as large."""
        return replace(
            self,
            rows=self.rows / multiplier,
            observed=self.observed / multiplier,
            outside=self.outside / multiplier**2,
            log_det=self.log_det + 2 * self.size * float(np.log(multiplier)),
        )

    @classmethod
    def split(cls, whitened: Floats, count: int, factor: Factor) -> list[Self]:
        """One geometry for each of the `whitened` fields after the first `count`."""
        rows, targets = np.vsplit(compress(whitened), [count])
        with small_matrices(count):
            _, spread, frame = svd(rows)
            rank = np.count_nonzero(spread > 1e-11 * spread[0])  # Rounding would point the rest.
            frame = frame[: int(np.clip(rank, 1, factor.size))]
            rows, inside = rows @ frame.T, targets @ frame.T
        outside = np.sum((targets - inside @ frame) ** 2, axis=1) * (len(frame) < factor.size)
        return [
            cls(rows, observed, float(rest), factor.size, factor.log_det)
            for observed, rest in zip(inside, outside, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class Span:
    """The fields from which basis vectors are combined: centred runs, then the user's patterns.

    This is where the ensemble's matrix is read, by blocks of cells or of runs, so `runs` may be a
    Dask array.
    """

    runs: Floats
    mean: Floats
    patterns: Floats

    @classmethod
    def of(cls, runs: Floats, patterns: Floats) -> Self:
        """The span of `runs` about their mean, and of `patterns`."""
        return cls(runs, fetch(runs.mean(axis=0)), patterns)

    def __len__(self) -> int:
        return len(self.runs) + len(self.patterns)

    def cellwise(self, function: Callable[[Floats], Floats]) -> Floats:
        """`function` of the fields, (..., ℓ), where it treats each cell on its own."""
        result, start = None, 0
        for block in self.blocks(function):
            if result is None:
                result = np.empty((*block.shape[:-1], len(self.mean)))
            result[..., start : (start := start + block.shape[-1])] = block
        return np.asarray(result)

    def combine(self, weights: Floats) -> Floats:
        """Weighted sums of the fields, (k, ℓ)."""
        return self.cellwise(partial(np.matmul, weights))

    def coordinates(self, weights: Floats) -> Floats:
        """`compress` of the fields with each cell multiplied by its weight."""
        if not weights.any():
            return np.empty((len(self), 0))
        return _merge(self.blocks(_compress_weighted, weights))

    def whiten(self, alignment: Alignment, factor: Factor, targets: Floats) -> Floats:
        """The fields as observed, then `targets` less the observed mean, all whitened.

        The result is for `Geometry.split`. It may be lazy, or already compressed.
        """
        centre, cells = alignment.observe(self.mean[None]), alignment.selection
        once_each = cells is not None and len(cells) == np.sum(~alignment.unobserved)
        if isinstance(factor, Diagonal) and once_each and 2 * factor.size > len(self.mean):
            # Cells whiten alone, so no copy of the ensemble is needed.
            weights, extra = np.zeros_like(self.mean), np.zeros((len(targets), len(self.mean)))
            weights[cells], extra[:, cells] = 1 / factor.sd, targets - centre
            return replace(self, patterns=np.vstack([self.patterns, extra])).coordinates(weights)
        extra = factor.whiten(np.vstack([alignment.observe(self.patterns), targets - centre]))
        whiten = partial(_whiten_runs, alignment.observer, factor, centre)
        if is_lazy(self.runs):
            return np.vstack([convert_runs(whiten, self.runs, extra.shape[1:]), extra])
        n, size = self.runs.shape
        result = np.empty((n + len(extra), extra.shape[1]))
        result[n:] = extra

        def fill(batch: slice) -> None:
            result[batch] = whiten(self.runs[batch], batch)

        share = max(-(-n // thread_count()) * size, _THREAD_WORK)
        map_threads(fill, batches(n, size, min(share, BATCH)))
        return result

    def measure(self, alignment: Alignment, factor: Factor | None = None) -> Geometry:
        """The geometry of these fields and the observations under `factor`.

        By default that is the alignment's own, and the latest such geometry is remembered: a
        history match then reuses the whitening of the fit.
        """
        if factor is not None:
            whitened = self.whiten(alignment, factor, alignment.values[None])
            return Geometry.split(whitened, len(self), factor)[0]
        signature, latest = alignment.signature(), self._latest[:]
        if not latest or latest[0] != signature:
            self._latest[:] = latest = [signature, self.measure(alignment, alignment.factor())]
        return latest[1]

    @cached_property
    def _latest(self) -> list[Any]:
        """The signature of the last alignment that was measured, and its geometry."""
        return []

    def blocks(self, function: Callable[..., Floats], *vectors: Floats) -> Iterator[Floats]:
        """`function` of the fields and of `vectors`, at each block of cells."""
        centred = partial(_on_centred, function)
        return map_cells(centred, self.runs, self.mean, self.patterns, *vectors)


def _on_centred(
    function: Callable[..., Floats], runs: Floats, mean: Floats, patterns: Floats, *vectors: Floats
) -> Floats:
    fields = np.empty((len(runs) + len(patterns), len(mean)))
    np.subtract(runs, mean, out=fields[: len(runs)])
    fields[len(runs) :] = patterns
    return function(fields, *vectors)


def _compress_weighted(fields: Floats, weights: Floats) -> Floats:
    used = slice(None) if weights.all() else weights > 0
    return compress(fields[:, used] * weights[used])


def _whiten_runs(
    observe: Callable[[Floats], Floats], factor: Factor, centre: Floats, runs: Floats, _: slice
) -> Floats:
    return factor.whiten(observe(runs) - centre)
