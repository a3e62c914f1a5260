"""The compiled kernel: the moments of all the coefficients, for large batches of points."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from bayes_basis._batches import slices
from bayes_basis._compiled import compiled
from bayes_basis._threads import map_threads, thread_count
from bayes_basis._types import Floats, Ints
from bayes_basis.basis.theorem import Misfit, absorb
from bayes_basis.emulators.correlation import correlate
from bayes_basis.emulators.tiles import TILE, multiply_tile
from bayes_basis.emulators.warp import bend_each

MAX_ENTRIES = 10**9
_BLOCK = 20 * TILE  # points that go through the processes together
_CHUNK_WORK = 2e9  # multiplications in one task, so that an interrupt is heard within a moment
_FEATURE_WORK = 100  # multiplications that one correlation is worth
_THREAD_WORK = 2e7  # and below this, starting threads costs more than it saves
_MOST_STRETCH = 100.0  # of a variance beyond its reach: ten times the sd


class Kernel(NamedTuple):
    """G Gaussian processes on the same n runs of d inputs, packed for prediction.

    Each adds one term to the mean and variance of some of the q coefficients. Features have length
    n + 1 + d; `bayes_basis.emulators.process` defines the symbols. The variance goes by the last
    m of the runs, which is all of them unless there are very many.
    """

    warps: Floats  # (G, 4, d): each `Warp.table`
    metric: Floats  # (G, d, d): A
    anchors: Floats  # (G, n, d + 2): rows [−2u, 1, |u|²] for the runs
    triangle: Floats  # (G, m + 1 + d, m + 1 + d): T
    nugget: Floats  # (G,): g
    curvature: Floats  # (G,): γ
    roughness: Floats  # (G,): ρ
    reach: Floats  # (G,): see `stretch`
    first: Ints  # (G + 1,): where each process's terms start
    columns: Ints  # (terms,): the coefficient that each term adds to
    weights: Floats  # (terms, features): the term of the mean is weights · φ
    variance: Floats  # (terms,): σ², or 0 where a process gives only means
    added: Floats  # (q,): a variance that all points share

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Mean and variance of each coefficient, both (points, q)."""
        mean, variance = np.empty((2, len(inputs), len(self.added)))
        self._share(lambda x, part: _moments(self, x, mean[part], variance[part]), inputs)
        return mean, variance

    def means(self, inputs: Floats) -> Floats:
        """The means alone, which cost n operations each where a variance costs n²."""
        empty = np.empty((len(self.nugget), 0, 0))
        return self._replace(triangle=empty).moments(inputs)[0]

    def quadratic(self, misfit: Misfit, order: Ints, inputs: Floats, stop: float) -> Floats:
        """I(x) − R, for a misfit to the coefficients in this `order`.

        A point's sum stops once it passes `stop`, and is then a lower bound.
        """
        result = np.empty(len(inputs))
        needed = np.minimum.reduceat(np.argsort(order)[self.columns], self.first[:-1])
        self._share(
            lambda x, part: _quadratic(self, misfit, order, needed, x, stop, result[part]), inputs
        )
        return result

    def _share(self, task: Callable[[Floats, slice], None], inputs: Floats) -> None:
        count = len(inputs)
        work = self.triangle.size + _FEATURE_WORK * len(self.nugget) * self.weights.shape[1]
        step = max(_BLOCK, int(_CHUNK_WORK / work))
        if count * work > _THREAD_WORK:
            step = min(step, -(-count // thread_count()))

        def run(part: slice) -> None:
            task(np.require(inputs[part], float, ["C", "W"]), part)

        map_threads(run, slices(count, step))


def check_size(n_runs: int, n_vectors: int) -> None:
    """Refuse a kernel that would not fit in memory, before any of it is fitted."""
    if n_vectors * n_runs**2 > MAX_ENTRIES:
        raise ValueError(
            f"{n_vectors} vectors on {n_runs:,} runs pass the limit of {MAX_ENTRIES:,} for "
            f"vectors × runs². Use at most {MAX_ENTRIES // n_runs**2} vectors, or fewer runs."
        )


@njit(inline="always", error_model="numpy")
def stretch(relative: float, reach: float) -> tuple[float, float]:
    """The factor on a variance of σ² × `relative`, and its derivative.

    Left-out runs test σ² only up to their own relative variances, which set `reach`. Further from
    the runs than that, nothing has shown the simulator to be as smooth, so the variance is raised.
    """
    excess = relative / reach
    damping = 1 / (1 + excess / _MOST_STRETCH)
    return 1 + excess * damping, damping**2 / reach


@register_jitable
def _scratch(kernel: Kernel) -> Floats:
    """Room for a tile's φ, T φ, lifted inputs and terms."""
    rows = 2 * kernel.weights.shape[1] + kernel.anchors.shape[2] + len(kernel.added)
    return np.zeros((rows, TILE))


@register_jitable(error_model="numpy", fastmath={"contract"})
def _add_process(
    kernel: Kernel,
    g: int,
    inputs: Floats,
    live: Ints,
    scratch: Floats,
    mean: Floats,
    variance: Floats,
) -> None:
    """Add the terms of process g at the `live` rows, a tile of points at a time."""
    d, size = inputs.shape[1], kernel.weights.shape[1]
    n, first, last = size - 1 - d, kernel.first[g], kernel.first[g + 1]
    features, products = scratch[:size], scratch[size : 2 * size]
    lifted, totals = scratch[2 * size : 2 * size + d + 2], scratch[2 * size + d + 2 :]
    squares, values = products.reshape(-1), features[:n].reshape(-1)
    anchors, curvature, width = kernel.anchors[g], kernel.curvature[g], kernel.triangle.shape[1]
    signs, warp = np.empty((1, width)), np.empty((4, d * TILE))
    features[n], lifted[d + 1], uncertain = 1.0, 1.0, False
    for i in range(width):
        signs[0, i] = -1.0 if i < width - 1 - d else 1.0
    for i in range(4 * d * TILE):
        warp[i % 4, i // 4] = kernel.warps[g, i % 4, i // (4 * TILE)]
    for t in range(first, last):
        uncertain |= kernel.variance[t] > 0
    for start in range(0, len(live), TILE):
        rows = live[start : start + TILE]
        for p in range(len(rows)):
            for j in range(d):
                features[n + 1 + j, p] = inputs[rows[p], j]
        bend_each(warp, features[n + 1 :].reshape(-1))
        multiply_tile(kernel.metric[g].T, features[n + 1 :], lifted, False)
        lifted[d] = 0.0
        for j in range(d):
            for p in range(TILE):
                lifted[d, p] += lifted[j, p] ** 2
        multiply_tile(anchors, lifted, features, False)
        correlate(values, kernel.roughness[g], None)
        if curvature > 0:
            multiply_tile(anchors[:, :d], lifted, products, False)
            for i in range(len(values)):
                values[i] += 0.25 * curvature * squares[i] ** 2
        multiply_tile(kernel.weights[first:last], features, totals, False)
        for p in range(len(rows)):
            for t in range(first, last):
                mean[rows[p], kernel.columns[t]] += totals[t - first, p]
        if width == 0 or not uncertain:
            continue
        multiply_tile(kernel.triangle[g], features[size - width :], products, True)
        for i in range(width * TILE):
            squares[i] *= squares[i]
        multiply_tile(signs, products, totals, False)
        for p in range(len(rows)):
            # Rounding must not take the variance below the nugget.
            relative = max(1 + curvature * lifted[d, p] ** 2 + totals[0, p], 0.0) + kernel.nugget[g]
            relative *= stretch(relative, kernel.reach[g])[0]
            for t in range(first, last):
                variance[rows[p], kernel.columns[t]] += kernel.variance[t] * relative


@register_jitable
def _reset(kernel: Kernel, mean: Floats, variance: Floats) -> None:
    for p in range(len(mean)):
        for k in range(len(kernel.added)):
            mean[p, k], variance[p, k] = 0.0, kernel.added[k]


@compiled()
def _moments(kernel: Kernel, inputs: Floats, mean: Floats, variance: Floats) -> None:
    scratch, live = _scratch(kernel), np.arange(len(inputs))
    _reset(kernel, mean, variance)
    for start in range(0, len(inputs), _BLOCK):
        for g in range(len(kernel.nugget)):
            _add_process(kernel, g, inputs, live[start : start + _BLOCK], scratch, mean, variance)


@compiled()
def _quadratic(
    kernel: Kernel,
    misfit: Misfit,
    order: Ints,
    needed: Ints,
    inputs: Floats,
    stop: float,
    result: Floats,
) -> None:
    """Each process is evaluated at the step when it is first `needed`, for the points left."""
    q, scratch = len(order), _scratch(kernel)
    mean, variance = np.empty((_BLOCK, q)), np.empty((_BLOCK, q))
    m, v, work = np.empty((_BLOCK, q)), np.empty((_BLOCK, q)), np.empty((_BLOCK, q + 1, q))
    for start in range(0, len(inputs), _BLOCK):
        block, totals = inputs[start : start + _BLOCK], result[start : start + _BLOCK]
        live, totals[:] = np.arange(len(block)), 0.0
        _reset(kernel, mean, variance)
        for k in range(q):
            for g in range(len(needed)):
                if needed[g] == k:
                    _add_process(kernel, g, block, live, scratch, mean, variance)
            kept = 0
            for p in live:
                m[p, k], v[p, k] = mean[p, order[k]], variance[p, order[k]]
                totals[p] += absorb(misfit, k, m[p], v[p], work[p])
                if totals[p] <= stop:
                    live[kept] = p
                    kept += 1
            live = live[:kept]
            if kept == 0:
                break
