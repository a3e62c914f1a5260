"""Which runs failed or blew up, and which cells the others all have."""

from collections.abc import Container, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.data.lazy import fetch, map_runs

INCOMPLETE = 0.1
"""The share of a field's usual cells that a run may lack before it counts as failed."""

RARE = 0.1
"""The share of the runs that may go because they are −∞ where most runs are finite."""

CHEAPER = 5
"""Runs with gaps go if the share of cells that they would mask is this many times their own."""


class _Survey(NamedTuple):
    """One run's largest finite magnitude, whether it holds +∞, and bits for its gaps and −∞."""

    peak: float
    overflowed: bool
    gap: Any
    underflow: Any


def screen(
    fields: Mapping[str, Any], limits: Mapping[str, float | None], known: Mapping[int, str]
) -> tuple[dict[int, str], dict[str, Ints], int]:
    """Screen arrays with a run on each row, reading one row at a time.

    `limits` gives the magnitude at which each field has blown up, or None to use `blown_up`.
    `known` says which runs must go for other reasons.

    Returns
    -------
    reasons
        Why each run that must go does so, by position.
    indices
        For each field, the flat positions of the cells that all other runs have.
    n_patchy
        The number of masked cells that only some of those runs lack.
    """
    reasons = dict(known)
    surveys = {name: map_runs(_survey, runs) for name, runs in fields.items()}
    gaps = {k: {i: s.gap for i, s in enumerate(surveys[k]) if s.gap is not None} for k in fields}
    for name, runs in fields.items():
        for i, reason in _incomplete(gaps[name], len(runs), runs[0].size).items():
            reasons.setdefault(i, f"{name!r} {reason}")
    for name in fields:
        peaks = _peaks(surveys[name], reasons)
        limit = limits[name]
        for i in np.flatnonzero(blown_up(peaks) if limit is None else peaks >= limit).tolist():
            usual = np.nanmedian(peaks)
            reasons[i] = f"{name!r} blew up to {peaks[i]:.2g}, where {usual:.2g} is usual"
    for name, runs in fields.items():
        left = {i: survey for i, survey in enumerate(surveys[name]) if i not in reasons}
        reasons |= {i: f"{name!r} {why}" for i, why in _costly(left, runs[0].size).items()}

    indices, n_patchy = {}, 0
    for name, runs in fields.items():
        kept = [gap for i, gap in gaps[name].items() if i not in reasons]
        lacking = _count(kept, runs[0].size)
        indices[name] = np.flatnonzero(lacking == 0)
        n_patchy += int(np.count_nonzero(lacking[lacking < len(runs) - len(reasons)]))
    return reasons, indices, n_patchy


def blown_up(peaks: Floats) -> Bools:
    """Flag the runs whose largest magnitude is orders above the rest. NaN is never flagged.

    On a log scale, a flagged run lies over a hundred times beyond Tukey's far fence
    (Q₃ + 3 IQR), and an empty decade parts it from the runs that stay. Outputs that span many
    orders by nature have a wide IQR or no such gap, and so keep their largest runs.
    """
    positive = np.sort(peaks[(peaks > 0) & np.isfinite(peaks)])
    if positive.size < max(4, int((peaks == 0).sum())):
        return np.isinf(peaks)
    decades = np.log10(positive)
    low, high = np.quantile(decades, [0.25, 0.75], method="lower")
    beyond = (decades[1:] > high + 3 * (high - low) + 2) & (np.diff(decades) > 1)
    return peaks >= (positive[1:][beyond].min() if beyond.any() else np.inf)


def dominant(rows: Floats, times: float = 50) -> Bools:
    """Flag the rows that lie many `times` farther from a typical row than three quarters do."""
    typical = fetch(rows[np.argsort(map_runs(np.sum, rows))[len(rows) // 2]])
    distances = np.array(map_runs(partial(_distance, typical), rows))
    usual = np.quantile(distances, 0.75, method="lower")
    return (distances > times * usual) & (len(rows) >= 8)


def _distance(typical: Floats, row: Floats) -> float:
    return float(np.linalg.norm(row - typical))


def _survey(run: Any) -> _Survey:
    run, gap, underflow = np.ravel(run), None, None
    top, bottom, overflowed = float(run.max()), float(run.min()), False
    if not np.isfinite([top, bottom]).all():
        finite = np.isfinite(run)
        gap, overflowed = np.packbits(~finite), bool(np.fmax.reduce(run) == np.inf)
        underflow = np.packbits(run == -np.inf) if np.fmin.reduce(run) == -np.inf else None
        top = bottom = float(np.abs(run[finite]).max(initial=0))
    return _Survey(max(abs(top), abs(bottom)), overflowed, gap, underflow)


def _peaks(surveys: list[_Survey], skip: Container[int]) -> Floats:
    """Return each run's largest magnitude, or NaN for those to `skip`.

    Minus infinity, the log of zero, is a gap rather than a blow-up. So is infinity, if most runs
    have it.
    """
    kept = np.array([i not in skip for i in range(len(surveys))])
    peaks = np.where(kept, [survey.peak for survey in surveys], np.nan)
    overflowed = kept & [survey.overflowed for survey in surveys]
    return np.where(overflowed, np.inf, peaks) if overflowed.mean() < 0.5 else peaks


def _count(gaps: list[Any], size: int) -> Any:
    lacking = np.zeros(size, dtype=np.int32)
    for gap in gaps:
        lacking += np.unpackbits(gap, count=size)
    return lacking


def _costly(surveys: Mapping[int, _Survey], size: int) -> dict[int, str]:
    """Find the few runs whose gaps would mask, for all, cells that the rest have."""
    gaps = {i: survey.gap for i, survey in surveys.items() if survey.gap is not None}
    if not gaps:
        return {}
    lacking = _count(list(gaps.values()), size)
    usual = 2 * lacking < len(surveys)
    packed = np.packbits(usual)
    patchy = [i for i, gap in gaps.items() if (gap & packed).any()]
    infinite = [
        i
        for i in patchy
        if surveys[i].underflow is not None and (surveys[i].underflow & packed).any()
    ]
    reasons = {}
    if CHEAPER * len(patchy) * usual.sum() <= np.count_nonzero(lacking[usual]) * len(surveys):
        reasons = dict.fromkeys(patchy, "lacks cells that nearly all other runs have")
    if len(infinite) <= max(1, RARE * len(surveys)):
        reasons |= dict.fromkeys(infinite, "is -inf where most runs are finite")
    return reasons


def _incomplete(gaps: Mapping[int, Any], n_runs: int, size: int) -> dict[int, str]:
    """Find the runs that lack every cell, or many of those that most other runs have."""
    empty = {i for i, gap in gaps.items() if np.bitwise_count(gap).sum() == size}
    reasons = dict.fromkeys(sorted(empty), "has no finite values")
    patchy = {i: gap for i, gap in gaps.items() if i not in empty}
    usual = 2 * _count(list(patchy.values()), size) < n_runs - len(empty)
    packed, n_usual = np.packbits(usual), np.count_nonzero(usual)
    for i, gap in patchy.items():
        if (lacking := int(np.bitwise_count(gap & packed).sum())) > INCOMPLETE * n_usual:
            reasons[i] = f"lacks {lacking} of the {n_usual} cells that most runs have"
    return reasons
