"""Which runs failed or blew up, and which cells the others all have."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from .._types import Bools, Floats, Ints

INCOMPLETE = 0.1
"""The share of a field's usual cells that a run may lack before it counts as failed."""


def screen(
    fields: Mapping[str, Any], limits: Mapping[str, float | None]
) -> tuple[dict[int, str], dict[str, Ints], int]:
    """Screen arrays with a run on each row, reading one row at a time.

    `limits` gives the magnitude at which each field has blown up, or None to use `blown_up`.

    Returns
    -------
    reasons
        Why each run that must go does so, by position.
    indices
        For each field, the flat positions of the cells that all other runs have.
    n_patchy
        The number of masked cells that only some of those runs lack.
    """
    reasons: dict[int, str] = {}
    gaps = {name: _gaps(runs) for name, runs in fields.items()}
    for name, runs in fields.items():
        for i, reason in _incomplete(gaps[name], len(runs), runs[0].size).items():
            reasons.setdefault(i, f"{name!r} {reason}")
    for name, runs in fields.items():
        peaks = _peaks(runs, reasons)
        limit = limits[name]
        for i in np.flatnonzero(blown_up(peaks) if limit is None else peaks >= limit).tolist():
            usual = np.nanmedian(peaks)
            reasons[i] = f"{name!r} blew up to {peaks[i]:.2g}, where {usual:.2g} is usual"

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


def dominant(rows: Floats) -> Bools:
    """Flag the rows that lie 50 times farther from a typical row than three quarters of them do."""
    typical = rows[np.argsort([row.sum() for row in rows])[len(rows) // 2]]
    distances = np.array([np.linalg.norm(row - typical) for row in rows])
    usual = np.quantile(distances, 0.75, method="lower")
    return (distances > 50 * usual) & (len(rows) >= 8)


def _peaks(runs: Any, skip: Container[int]) -> Floats:
    """Return each run's largest magnitude, or NaN for those to `skip`.

    Minus infinity, the log of zero, is a gap rather than a blow-up. So is infinity, if most runs
    have it.
    """
    peaks, overflowed = np.full(len(runs), np.nan), np.zeros(len(runs), dtype=bool)
    for i in (i for i in range(len(runs)) if i not in skip):
        run = np.asarray(runs[i])
        top, bottom = np.fmax.reduce(run, axis=None), np.fmin.reduce(run, axis=None)
        overflowed[i] = top == np.inf
        if np.isinf(top) or np.isinf(bottom):
            top = bottom = np.abs(run[np.isfinite(run)]).max()
        peaks[i] = max(abs(float(top)), abs(float(bottom)))
    return np.where(overflowed, np.inf, peaks) if overflowed.mean() < 0.5 else peaks


def _gaps(runs: Any) -> dict[int, Any]:
    """Return, for the runs that lack any cell, one bit a cell that says whether it is lacking."""
    masks = (~np.isfinite(np.asarray(run)).ravel() for run in runs)
    return {i: np.packbits(mask) for i, mask in enumerate(masks) if mask.any()}


def _count(gaps: list[Any], size: int) -> Any:
    lacking = np.zeros(size, dtype=np.int32)
    for gap in gaps:
        lacking += np.unpackbits(gap, count=size)
    return lacking


def _incomplete(gaps: Mapping[int, Any], n_runs: int, size: int) -> dict[int, str]:
    """Find the runs that lack every cell, or many of those that most other runs have."""
    empty = {i for i, gap in gaps.items() if np.bitwise_count(gap).sum() == size}
    reasons = dict.fromkeys(sorted(empty), "has no finite values")
    partial = {i: gap for i, gap in gaps.items() if i not in empty}
    usual = 2 * _count(list(partial.values()), size) < n_runs - len(empty)
    packed, n_usual = np.packbits(usual), np.count_nonzero(usual)
    for i, gap in partial.items():
        if (lacking := int(np.bitwise_count(gap & packed).sum())) > INCOMPLETE * n_usual:
            reasons[i] = f"lacks {lacking} of the {n_usual} cells that most runs have"
    return reasons
