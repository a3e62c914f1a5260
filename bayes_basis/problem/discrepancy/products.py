"""One pass over an experiment's cells: inner products of the runs, z and the features."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from bayes_basis._batches import batches
from bayes_basis._threads import stream_threads
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis import Geometry, Span
from bayes_basis.cov import Factor
from bayes_basis.cov.factors.base import Diagonal
from bayes_basis.data.lazy import is_lazy
from bayes_basis.problem.discrepancy.features import Features
from bayes_basis.problem.experiment import Experiment

_HELD = 2**25  # numbers (256 MB) of whole fields at a time, where the errors are correlated
_LATEST: WeakKeyDictionary[Geometry, tuple[Sequence[Features], Products]] = WeakKeyDictionary()


class _Reader:
    """Weighted sums of a span's fields, at some of the `wanted` cells.

    Runs that are not in memory are read by blocks of cells, once if they are asked for in order.
    """

    def __init__(self, span: Span, weights: Floats, wanted: Bools) -> None:
        self.span, self._weights, self._wanted = span, weights, wanted
        self._blocks: Iterator[Floats] = iter(())
        self._start = self._stop = len(wanted)
        self._cells, self._held = np.empty(0, np.intp), np.empty((len(weights), 0))

    def __call__(self, columns: Ints) -> Floats:
        span, first, last = self.span, columns[0], columns[-1]
        if not is_lazy(span.runs):
            part = slice(first, last + 1) if last - first + 1 == len(columns) else columns
            runs = span.runs[:, part] - span.mean[part]
            return self._weights @ np.vstack([runs, span.patterns[:, part]])
        if first < self._start:
            self._blocks, self._stop = span.blocks(partial(np.matmul, self._weights)), 0
            self._cells, self._held = self._cells[:0], self._held[:, :0]
        self._start, kept = first, self._cells >= first
        cells, parts = [self._cells[kept]], [self._held[:, kept]]
        while self._stop <= last:
            block = next(self._blocks)
            own = np.arange(self._stop, self._stop + block.shape[1])
            kept, self._stop = self._wanted[own] & (own >= first), self._stop + len(own)
            cells.append(own[kept])
            parts.append(block[:, kept])
        self._cells, self._held = np.concatenate(cells), np.hstack(parts)
        return self._held[:, self._cells.searchsorted(columns)]

    def __reduce__(self) -> tuple[type, tuple[Span, Floats, Bools]]:
        return _Reader, (self.span, self._weights, self._wanted)


@dataclass(frozen=True, eq=False)
class Fields:
    """The r axes of an experiment's geometry, the part of z outside them, then some features."""

    experiment: Experiment
    features: Sequence[Features]

    @property
    def count(self) -> int:
        return int(self._ends[-1])

    def rows(self, name: str) -> Ints:
        """Those that are not zero throughout the observed field `name`."""
        ends = self._ends
        return np.r_[: ends[0], *(slice(ends[g], ends[g + 1]) for g in self._touched[name])]

    def gram(self, name: str, factor: Factor) -> Floats:
        """The inner products of those `rows` over that field, under its `factor`."""
        alignment, count = self.experiment.alignment, len(self.rows(name))
        part, used = alignment.fields[name], [self.features[g] for g in self._touched[name]]
        fields = partial(self._at, used)
        given = alignment.operator[part], alignment.values[part], len(self._axes)
        each = map if is_lazy(self._reader.span.runs) else stream_threads
        return _gram(partial(_observed, fields, count, *given), count, factor, each)

    def _at(self, features: Sequence[Features], columns: Ints) -> Floats:
        """The axes, the point among them nearest to z, and `features`, at some cells of a run."""
        mean, inside = self.experiment.emulator.basis.span.mean, self._reader(columns)
        parts = [inside, mean[columns] + self.experiment.geometry.observed @ inside]
        for each in features:
            places = each.columns.searchsorted(columns).clip(max=len(each.columns) - 1)
            parts.append(each.at(places) * (each.columns[places] == columns))
        return np.vstack(parts)

    @cached_property
    def _reader(self) -> _Reader:
        span, wanted = self.experiment.emulator.basis.span, ~self.experiment.alignment.unobserved
        return _Reader(span, self._axes, wanted)

    @cached_property
    def _axes(self) -> Floats:
        """As weights on the span's fields."""
        frame, upper = np.linalg.qr(rows := self.experiment.geometry.rows)
        return solve_triangular(upper, frame.T) if rows.any() else rows.T

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum([len(self._axes) + 1, *(each.count for each in self.features)])

    @cached_property
    def _touched(self) -> dict[str, list[int]]:
        """For each observed field, the features of the simulator's fields that it is made from."""
        alignment = self.experiment.alignment
        used = {name: alignment.operator[part].indices for name, part in alignment.fields.items()}
        return {
            name: [g for g, each in enumerate(self.features) if np.isin(cells, each.columns).any()]
            for name, cells in used.items()
        }


@dataclass(frozen=True, eq=False)
class Products:
    """Inner products of an experiment's `Fields` under W⁻¹.

    Attributes
    ----------
    gram
    leftovers
        For each observed field, the squared norm of what the runs and the features together leave
        of z, its degrees of freedom, and the mean of the diagonal of W⁻¹.
    is_white
        Whether W is known to be diagonal.
    """

    gram: Floats
    leftovers: dict[str, tuple[float, int, float]]
    is_white: bool = False

    @classmethod
    def of(cls, experiment: Experiment, features: Sequence[Features]) -> Products:
        """The latest for each geometry are remembered, so that fields and reports need no pass."""
        known, products = _LATEST.get(experiment.geometry, ((), None))
        if not (
            products
            and len(known) == len(features)
            and all(map(_alike, known, features, strict=True))
        ):
            products = cls._measure(experiment, features)
            _LATEST[experiment.geometry] = features, products
        return products

    @classmethod
    def _measure(cls, experiment: Experiment, features: Sequence[Features]) -> Self:
        alignment, fields = experiment.alignment, Fields(experiment, features)
        r, leftovers, is_white = len(experiment.geometry.observed), {}, True
        gram = np.zeros((fields.count, fields.count))
        for name, covariance in alignment.covariances().items():
            factor = covariance.factor(alignment.cells(name))
            gram[np.ix_(*[fields.rows(name)] * 2)] += (own := fields.gram(name, factor))
            probe = factor.whiten(np.sign(np.random.default_rng(0).normal(size=factor.size)))
            leftovers[name] = *_leftover(own, r, factor.size), float(probe @ probe / factor.size)
            is_white &= isinstance(factor, Diagonal)
        return cls(gram, leftovers, is_white)

    def geometry(self, base: Geometry, root: Floats, vectors: Floats, misses: float) -> Geometry:
        """The geometry once the features' weights, of covariance `root rootᵀ`, count as error.

        So does a variance of `misses` × W in every direction that the `vectors` do not span.
        """
        r = base.rows.shape[1]
        along = self.gram[:, :r] @ np.linalg.qr(vectors.T)[0]
        gram = (self.gram + misses * along @ along.T) / (1 + misses)
        gram, log_det = marginalised(gram, r + 1, root)
        log_det += (base.size - along.shape[1]) * math.log1p(misses)
        lower = firm_cholesky(gram)
        observed = base.observed @ lower[:r, :r] + lower[r, :r]
        outside = float(lower[r, r]) ** 2 * bool(base.n_outside)
        rows = base.rows @ lower[:r, :r]
        return Geometry(rows, observed, outside, base.size, base.log_det + log_det)


def marginalised(gram: Floats, kept: int, root: Floats) -> tuple[Floats, float]:
    """The inner products of the first `kept` fields once the others join the error.

    Their weights have the covariance `root rootᵀ`. Also returns what that adds to log|W|.
    """
    if not root.size:
        return gram[:kept, :kept], 0.0
    lower = firm_cholesky(root.T @ gram[kept:, kept:] @ root + np.eye(root.shape[1]))
    taken = solve_triangular(lower, root.T @ gram[kept:, :kept], lower=True, check_finite=False)
    return gram[:kept, :kept] - taken.T @ taken, 2 * float(np.log(lower.diagonal()).sum())


def firm_cholesky(gram: Floats) -> Floats:
    """The lower root of a matrix that rounding may have left short of positive definite."""
    try:
        return np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        scale = np.sqrt(np.abs(gram.diagonal()).clip(1e-14))
        values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
        upper = np.linalg.qr((vectors * np.sqrt(values.clip(1e-14))).T * scale, mode="r")
        return np.asarray(upper.T * np.sign(upper.diagonal()))


def _alike(one: Features, other: Features) -> bool:
    """Whether two sets of features, of one ensemble, are the same functions."""
    parts = "columns", "knots", "n_coarse", "patterns"
    return all(np.array_equal(getattr(one, name), getattr(other, name)) for name in parts)


def _observed(
    fields: Callable[[Ints], Floats],
    count: int,
    operator: sparse.csr_array,
    values: Floats,
    r: int,
    part: slice,
) -> Floats:
    """The `count` fields of `Products`, at some of the observations."""
    operator = operator[part]
    columns = np.unique(operator.indices)
    if len(columns) == operator.shape[0] == operator.nnz and (operator.data == 1).all():
        result = fields(columns)
        if not np.array_equal(columns, operator.indices):
            result = result[:, columns.searchsorted(operator.indices)]
    else:
        pieces = (columns[piece] for piece in batches(len(columns), count))
        result = np.asarray(sum(fields(piece) @ operator[:, piece].T for piece in pieces))
    result[r] = values[part] - result[r]
    return result


def _gram(
    observe: Callable[[slice], Floats],
    count: int,
    factor: Factor,
    each: Callable[..., Iterator[Floats]],
) -> Floats:
    """Inner products under W⁻¹ of `count` fields, in memory that does not grow with both sizes.

    `each` maps a function over pieces of the cells.
    """
    pieces = batches(factor.size, 4 * count)
    if isinstance(factor, Diagonal):

        def square(piece: slice) -> Floats:
            whitened = observe(piece) / factor.sd[piece]
            return np.asarray(whitened @ whitened.T)

        return sum(each(square, pieces), np.zeros((count, count)))
    if count * factor.size <= _HELD:
        whole = factor.whiten(np.hstack([*each(observe, pieces)]))
        return whole @ whole.T
    gram = np.zeros((count, count))
    for rows in batches(count, factor.size, 2 * _HELD):
        solved = factor.solve(np.hstack([observe(piece)[rows].copy() for piece in pieces]))
        gram[rows] = sum(solved[:, piece] @ observe(piece).T for piece in pieces)
    return (gram + gram.T) / 2


def _leftover(gram: Floats, r: int, size: int) -> tuple[float, int]:
    """The least-squares residual of field `r` on all the others, and its degrees of freedom."""
    others = np.delete(np.arange(len(gram)), r)
    scale = np.sqrt(gram.diagonal()[others]).clip(1e-6)
    scaled = gram[np.ix_(others, others)] / np.outer(scale, scale)
    lower, pivots, rank, _ = dpstrf(scaled, 1e-10, lower=1)
    target = (gram[others, r] / scale)[pivots[:rank] - 1]
    taken = solve_triangular(lower[:rank, :rank], target, lower=True) if rank else target
    return float(gram[r, r] - taken @ taken), size - rank
