"""Choosing the cheapest factorisation that a covariance allows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.cov.factors.base import (
    ENTRY_COST,
    SINGULAR,
    Diagonal,
    Factor,
    Plan,
    Rescaled,
    SingularError,
)
from bayes_basis.cov.factors.blocks import Blocks, SmallBlocks, alike_blocks
from bayes_basis.cov.factors.cholesky import Cholesky, Envelope
from bayes_basis.cov.factors.kronecker import Rotated, constant, decouple, kronecker_plans
from bayes_basis.cov.factors.low_rank import Woodbury, expected_rank, patterns_of
from bayes_basis.cov.factors.state_space import StateSpace, markov_order
from bayes_basis.cov.factors.vecchia import vecchia_plan
from bayes_basis.cov.grid import Grid, Side
from bayes_basis.cov.limits import MAX_APPROXIMATE_CELLS, max_entries, too_large_error
from bayes_basis.cov.terms import Patterns, Stationary, Term, total_variance

# Below this many operations (a few milliseconds), looking further costs more than it saves.
_CHEAP = 2e8
# About a second.
_QUICK = 5e10
# An exact method is used if it takes this many operations, or this multiple of the approximation's.
_EXACT_OPERATIONS = 3e11
_EXACT_PREMIUM = 2
# Methods that store more numbers than this (1.4 GB) come last.
_MODEST_ENTRIES = 1.8e8
_SMALL_BLOCK = 128


def factorise(terms: Sequence[Term]) -> Factor:
    """Factorise a sum of terms."""
    plan = _plan(terms)
    if plan.entries > max_entries(terms[0].size):
        if terms[0].size > MAX_APPROXIMATE_CELLS:
            raise ValueError(
                f"This covariance has no structure that can be factorised on {terms[0].size:,} "
                f"cells: it needs {8e-9 * plan.entries:,.1f} GB, and no approximation is accurate "
                f"above {MAX_APPROXIMATE_CELLS:,} cells. On a whole grid, use ExpQuad or a product "
                "of kernels over one coordinate each, such as Matern32(x) * Matern32(y), with "
                "WhiteNoise of one sd. Otherwise use fewer cells, for example by averaging them."
            )
        raise too_large_error(plan.entries)
    return plan.build()


def _probed(factor: Factor, noise: Floats) -> Factor:
    """Refuse a triangular factor of a singular matrix, whose pivots need not be small."""
    if noise.min() < 100 * SINGULAR:
        # One step of inverse iteration gives the order of the least eigenvalue.
        probe = factor.solve(np.random.default_rng(0).standard_normal(factor.size))
        if not np.sum(probe**2) / np.sum(factor.whiten(probe) ** 2) > SINGULAR / 10:
            raise SingularError
    return factor


def _noise(terms: Sequence[Term]) -> Floats:
    return sum((term.variance() for term in terms if not term.parts), np.zeros(terms[0].size))


def _plan(terms: Sequence[Term]) -> Plan:
    """The best plan for `terms`. All that follows works on correlations, and so in any units."""
    variance = total_variance(terms)
    correlated = [term for term in terms if term.parts and term.scale.any()]
    if len(variance) < 2 or not correlated:
        diagonal = Diagonal(variance)
        return Plan(0, 0, lambda: diagonal)
    if not variance.all():
        raise SingularError
    sd = np.sqrt(variance)
    plan = _best([term.scaled(1 / sd) for term in correlated], _noise(terms) / variance)
    return plan.then(lambda factor: Rescaled(factor, sd))


def _best(correlated: list[Term], noise: Floats) -> Plan:
    white = replace(correlated[0], scale=np.sqrt(noise), parts=())
    terms = [*correlated, white]
    if (order := markov_order(correlated)) is not None:
        return Plan(
            2e4 * len(noise),
            len(noise),
            lambda: _probed(StateSpace(correlated, noise, order), noise),
        )
    free = frozenset.intersection(*(term.free_axes for term in correlated))
    if free and (blocks := Side.of(white, free)).size > 1:
        return _in_blocks(terms, Grid.on([blocks, Side.of(white, white.free_axes - free)]))

    envelope = Envelope.of(terms)
    plans = [
        Plan(
            envelope.operations, envelope.entries, lambda: _probed(Cholesky(terms, envelope), noise)
        )
    ]
    plans += _low_rank_plans(correlated, white)
    if envelope.operations < _CHEAP:
        return plans[-1]
    approximate = vecchia_plan(terms)
    budget = _exact_budget(correlated, approximate)
    # A long side's eigenvectors are costly, so they wait until the other methods are priced.
    short_sides = list(kronecker_plans(correlated, noise, min(_QUICK, _least(plans))))
    plans += short_sides
    if _least(plans) > _QUICK:
        plans += _rotated_plans(correlated, white)
        if not short_sides:
            plans += kronecker_plans(correlated, noise, min(budget, _least(plans)))
    room = max_entries(len(noise))
    if affordable := [plan for plan in plans if plan.operations <= budget and plan.entries <= room]:
        return min(affordable, key=lambda plan: (plan.entries > _MODEST_ENTRIES, plan.operations))
    return approximate or min(plans, key=lambda plan: (plan.entries > room, plan.operations))


def _least(plans: list[Plan]) -> float:
    return min(plan.operations for plan in plans)


def _exact_budget(correlated: list[Term], approximate: Plan | None) -> float:
    """The most operations worth spending to avoid the approximation."""
    if approximate is None:
        return 30 * _EXACT_OPERATIONS
    budget = max(_EXACT_OPERATIONS, _EXACT_PREMIUM * approximate.operations)
    # Near cells screen off far ones least under the squared exponential.
    parts = [part for term in correlated for part in term.parts if isinstance(part, Stationary)]
    return 5 * budget if all(part.smoothness == np.inf for part in parts) else budget


def _in_blocks(terms: list[Term], grid: Grid) -> Plan:
    """Factorise each kind of block once."""
    kinds = alike_blocks(terms, grid)
    width = grid.shape[1]
    if width <= _SMALL_BLOCK and len(kinds) > max(8, grid.shape[0] * width**2 / 5000):
        entries = grid.size * width
        return Plan(
            ENTRY_COST * entries, entries, lambda: _probed(SmallBlocks(terms, grid), _noise(terms))
        )
    plans = [_plan([term.take(cells[0]) for term in terms]) for cells in kinds]
    return Plan(
        sum(plan.operations for plan in plans),
        sum(plan.entries for plan in plans),
        lambda: Blocks([(plan.build(), cells) for plan, cells in zip(plans, kinds, strict=True)]),
    )


def _low_rank_plans(correlated: list[Term], white: Term) -> Iterator[Plan]:
    """Take out the term of least rank, and factorise the rest by whatever suits it."""
    term = min(correlated, key=expected_rank)
    rank, size, noise = expected_rank(term), term.size, white.variance()
    explicit = all(isinstance(part, Patterns) for part in term.parts)
    if rank > size / 4 or not (explicit or noise.min() > 1e-9):
        return
    rest = [other for other in correlated if other is not term] + [white]
    try:
        base = _plan(rest)
    except SingularError:
        return
    yield base.then(
        lambda factor: Woodbury(factor, patterns_of(term, noise)),
        operations=size * rank * (rank + ENTRY_COST) * (1 if explicit else 4),
        entries=2 * size * rank,
    )


def _rotated_plans(correlated: list[Term], white: Term) -> Iterator[Plan]:
    term, *others = correlated
    if others or not (constant(term.scale) and constant(white.scale)):
        return
    if found := decouple(term):
        basis, inner = found
        plan = _plan([inner.scaled(term.scale), white])
        yield plan.then(lambda factor: Rotated(basis, factor))
