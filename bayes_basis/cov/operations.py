"""Products with one term, and draws from it, side by side of its grid."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpstrf

from bayes_basis._batches import batches
from bayes_basis._types import Floats, Ints
from bayes_basis.cov.factors.low_rank import patterns_of
from bayes_basis.cov.factors.state_space import StateSpace, markov_order
from bayes_basis.cov.grid import Grid, contract
from bayes_basis.cov.lattice import Lattice
from bayes_basis.cov.limits import check_dense_size
from bayes_basis.cov.terms import Patterns, Stationary, Term

# Sides of up to this many cells are handled as matrices.
_DENSE_SIDE = 3000
_WAVES = 2048


def multiply(term: Term, vectors: Floats, rows: Ints, columns: Ints) -> Floats:
    """`vectors` times the block of `term` between `rows` and `columns`."""
    grid = Grid.of([term])
    factors = [side.restrict(term) for side in grid.sides]
    steps = [
        (axis, _multiplier(factor, np.unique(side.level[rows])))
        for axis, (side, factor) in enumerate(zip(grid.sides, factors, strict=True), start=1)
        if factor.parts
    ]
    product = np.empty((len(vectors), len(columns)))
    for batch in batches(len(vectors), grid.size):
        fields = np.zeros((len(vectors[batch]), grid.size))
        fields[:, grid.slot[rows]] = vectors[batch] * term.scale[rows]
        fields = fields.reshape(-1, *grid.shape)
        for axis, apply in steps:
            fields = np.moveaxis(fields, axis, -1)
            result = apply(fields.reshape(-1, fields.shape[-1]))
            fields = np.moveaxis(result.reshape(fields.shape), -1, axis)
        product[batch] = grid.gather(fields)[:, columns] * term.scale[columns]
    return product


def _multiplier(factor: Term, sources: Ints) -> Callable[[Floats], Floats]:
    """Multiplication by `factor` of rows that are zero except at `sources`."""
    if _is_explicit(factor):
        patterns = _root(factor)
        return lambda rows: rows @ patterns.T @ patterns
    if factor.size <= _DENSE_SIDE:
        matrix = factor.block(slice(None), slice(None))
        return lambda rows: rows @ matrix
    if lattice := Lattice.of(factor):
        return lattice.multiply

    def by_blocks(rows: Floats) -> Floats:
        rows = rows[:, sources]
        pieces = batches(factor.size, 8 * len(sources))
        return np.hstack([rows @ factor.block(sources, piece) for piece in pieces])

    return by_blocks


def draw(term: Term, n: int, rng: np.random.Generator) -> Floats:
    """`n` draws from `term`: independent ones along its longest side, mixed along the others."""
    if not term.parts:
        return rng.standard_normal((n, term.size)) * term.scale
    grid = Grid.of([term])
    factors = [side.restrict(term) for side in grid.sides]
    longest = int(np.argmax([factor.size * bool(factor.parts) for factor in factors]))
    sampler = _sampler(factors[longest])
    roots = [_root(f) if f.parts and f is not factors[longest] else None for f in factors]
    others = [f.size if root is None else len(root) for f, root in zip(factors, roots, strict=True)]
    del others[longest]
    draws = np.empty((n, term.size))
    for batch in batches(n, grid.size):
        shape = (len(draws[batch]), *others)
        fields = sampler(int(np.prod(shape)), rng).reshape(*shape, -1)
        draws[batch] = grid.gather(contract(np.moveaxis(fields, -1, longest + 1), roots))
    draws *= term.scale
    return draws


def _sampler(factor: Term) -> Callable[[int, np.random.Generator], Floats]:
    if factor.size > _DENSE_SIDE and all(isinstance(part, Stationary) for part in factor.parts):
        if (order := markov_order([factor])) is not None:
            # Noise of 1e-5 of the sd lets the filter pass cells that all but coincide.
            series = StateSpace([factor], np.full(factor.size, 1e-10), order)
            return lambda n, rng: series.colour(rng.standard_normal((n, factor.size)))
        for padding in (1, 3):
            if (lattice := Lattice.of(factor, padding)) and lattice.can_draw:
                return lattice.draw
        if factor.size > 2 * _DENSE_SIDE:
            return partial(_sum_of_waves, factor)
    root = _root(factor)
    return lambda n, rng: rng.standard_normal((n, len(root))) @ root


def _root(factor: Term) -> Floats:
    """Rows R with RᵀR equal to `factor`, which may be singular."""
    if _is_explicit(factor):
        return patterns_of(factor, np.zeros(factor.size))
    check_dense_size(factor.size, factor.size)
    sd = np.sqrt(factor.variance())
    correlation = factor.scaled(1 / np.where(sd > 0, sd, 1)).block(slice(None), slice(None))
    upper, pivots, rank, _ = dpstrf(correlation.T, overwrite_a=True)
    return np.triu(upper[: max(rank, 1)])[:, np.argsort(pivots)] * sd


def _sum_of_waves(factor: Term, n: int, rng: np.random.Generator) -> Floats:
    """Sums of cosines with frequencies from the kernel's spectrum, fresh for each draw.

    Their covariance is exact. They are Gaussian only by the central limit theorem.
    """
    parts = [part for part in factor.parts if isinstance(part, Stationary)]
    points = np.hstack([part.points for part in parts]) / (2 * np.pi)
    draws = np.empty((n, factor.size))
    for field in draws:
        frequencies = np.vstack([_frequencies(part, rng) for part in parts])
        phases = rng.random(_WAVES)
        for batch in batches(factor.size, 32 * _WAVES):
            turns = points[batch] @ frequencies + phases
            turns -= np.rint(turns)
            field[batch] = np.cos(turns.astype(np.float32) * np.float32(2 * np.pi)).sum(axis=1)
    return draws * np.sqrt(2 / _WAVES)


def _frequencies(part: Stationary, rng: np.random.Generator) -> Floats:
    """Draws from the spectrum: Student's t with 2ν degrees of freedom."""
    normal = rng.standard_normal((part.points.shape[1], _WAVES))
    if part.smoothness == np.inf:
        return normal
    return normal / np.sqrt(rng.gamma(part.smoothness, 1 / part.smoothness, _WAVES))


def _is_explicit(factor: Term) -> bool:
    """Whether `factor` is made of patterns that are fewer than its cells."""
    ranks = [
        part.values.shape[1] if isinstance(part, Patterns) else np.inf for part in factor.parts
    ]
    return bool(np.prod(ranks) <= factor.size)
