"""Choosing the cheapest factorisation that a covariance allows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..._types import Floats
from ..grid import Grid, Side
from ..limits import MAX_DENSE_CELLS, too_large_error
from ..terms import Patterns, Term, total_variance
from .base import ENTRY_COST, SINGULAR, Diagonal, Factor, Plan, Rescaled, SingularError
from .blocks import Blocks, SmallBlocks, alike_blocks
from .cholesky import Cholesky, Envelope
from .kronecker import Rotated, constant, decouple, kronecker_plans
from .low_rank import Woodbury, expected_rank, patterns_of
from .state_space import StateSpace, markov_order
from .vecchia import vecchia_plan

# Below this many operations (a few milliseconds), looking further costs more than it saves.
_CHEAP = 2e8
# An exact method is used if it is within these bounds, or this multiple of the approximate one.
_EXACT_OPERATIONS = 3e11
_EXACT_ENTRIES = 1.8e8
_EXACT_PREMIUM = 4
_SMALL_BLOCK = 128


def factorise(terms: Sequence[Term]) -> Factor:
    """Factorise a sum of terms."""
    plan = _plan(terms)
    if plan.entries > MAX_DENSE_CELLS**2:
        raise too_large_error(plan.entries)
    return plan.build()


def _probed(factor: Factor, noise: Floats) -> Factor:
    """Refuse a triangular factor of a singular matrix, whose pivots need not be small."""
    if noise.min() < 100 * SINGULAR:
        # This estimates the mean of 1 / eigenvalue.
        probe = np.random.default_rng(0).standard_normal(factor.size)
        if not np.mean(factor.whiten(probe) ** 2) * SINGULAR < 1:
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
        return Plan(2e4 * len(noise), len(noise), lambda: _probed(StateSpace(correlated, noise, order), noise))
    free = frozenset.intersection(*(term.free_axes for term in correlated))
    if free and (blocks := Side.of(white, free)).size > 1:
        return _in_blocks(terms, Grid.on([blocks, Side.of(white, white.free_axes - free)]))

    envelope = Envelope.of(terms)
    plans = [Plan(envelope.operations, envelope.entries, lambda: _probed(Cholesky(terms, envelope), noise))]
    plans += _low_rank_plans(correlated, white)
    if envelope.operations < _CHEAP:
        return plans[-1]
    approximate = vecchia_plan(terms)
    budget = _EXACT_OPERATIONS
    if approximate:
        budget = max(budget, _EXACT_PREMIUM * approximate.operations)
    cheapest = min(*(plan.operations for plan in plans), budget if approximate else 30 * budget)
    plans += kronecker_plans(correlated, noise, cheapest)
    if min(plan.operations for plan in plans) > budget / 10:
        plans += _rotated_plans(correlated, white)

    room = max(_EXACT_ENTRIES, approximate.entries) if approximate else MAX_DENSE_CELLS**2
    best = min(plans, key=lambda plan: (plan.entries > room, plan.operations))
    return (
        approximate if approximate and (best.entries > room or best.operations > budget) else best
    )


def _in_blocks(terms: list[Term], grid: Grid) -> Plan:
    """Factorise each kind of block once."""
    kinds = alike_blocks(terms, grid)
    width = grid.shape[1]
    if width <= _SMALL_BLOCK and len(kinds) > max(8, grid.shape[0] * width**2 / 5000):
        entries = grid.size * width
        return Plan(ENTRY_COST * entries, entries, lambda: _probed(SmallBlocks(terms, grid), _noise(terms)))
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
    if rank > size / 4 or not (explicit or noise.min() > 1e-6):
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
