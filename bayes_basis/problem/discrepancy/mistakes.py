"""What no discrepancy should explain: other units, a displaced grid, an unrelated pattern."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayes_basis._linalg import svd
from bayes_basis._types import Floats
from bayes_basis.data import Alignment
from bayes_basis.problem.errors import TerminalCaseError
from bayes_basis.problem.experiment import Experiment

_SAMPLE = 4000  # observations of a field that are compared
_PATTERN = 16  # observations, below which a field has no pattern to speak of
_CLEAR = 2.0  # error sds that the simulator's pattern and the misfit must both pass to be judged
_LEAST_EXPLAINED = 0.1  # of the observed pattern
_FAR, _FAR_SPREAD = 10.0, 2.5  # in sds of the error and of the runs: far only if beyond both
_ENOUGH_EXPLAINED = 0.8  # at which the simulator is plainly of the right thing, however far
_SHIFTS = 64  # tried along each dimension, beside the smallest
_MARGIN = 0.25  # of the runs' range along a pattern, by which the truth may lie beyond them
_LEFT = 0.03  # of the misfit, once a displacement is undone: a bias leaves much more


class _Field(NamedTuple):
    """A sample of one observed field, in one experiment."""

    cells: np.ndarray
    values: Floats
    sd: Floats
    mean: Floats
    vectors: Floats


def check_mistakes(experiments: Sequence[Experiment], means: Floats, variances: Floats) -> None:
    """Refuse observations that no bias would account for, given coefficients that fit them best.

    Their `means` and `variances` are (points, experiments, q).
    """
    totals: dict[str, list[Floats]] = {}
    for e, each in enumerate(experiments):
        scores = each.emulator.basis.subspace.scores
        for name, field in _fields(each):
            if words := _displacement(each.alignment, name, field, scores):
                raise _refusal(name, words, _squares(field, means[:, e], variances[:, e], scores))
            totals.setdefault(name, []).append(
                _squares(field, means[:, e], variances[:, e], scores)
            )
    for name, parts in totals.items():
        squares = np.sum(parts, axis=0)
        count, misfit, centred, observed, simulated, spread = squares / [1, *[squares[0]] * 5]
        patterned = count / len(parts) >= _PATTERN
        clear = patterned and min(centred, simulated) > _CLEAR**2
        if clear and centred > (1 - _LEAST_EXPLAINED) * observed:
            raise _refusal(name, "the best fit explains none of their pattern", squares)
        explained = patterned and misfit < (1 - _ENOUGH_EXPLAINED) * observed
        if misfit > max(_FAR**2, _FAR_SPREAD**2 * spread) and not explained:
            words = f"the best fit is {np.sqrt(misfit):.3g} error sds away, far beyond the runs"
            raise _refusal(name, words, squares)


def _fields(experiment: Experiment) -> Iterator[tuple[str, _Field]]:
    alignment, basis = experiment.alignment, experiment.emulator.basis
    for name, error in alignment.error.items():
        part, rng = alignment.fields[name], np.random.default_rng(0)
        cells = np.sort(rng.permutation(part.stop - part.start)[:_SAMPLE])
        operator = alignment.operator[part.start + cells]
        used = np.unique(operator.indices)
        seen = basis.loadings[0][:, used] @ operator[:, used].T
        sd = np.sqrt(error.variance(alignment.cells(name))[cells])
        yield name, _Field(cells, alignment.values[part][cells], sd, seen[-1], seen[:-1])


def _squares(field: _Field, means: Floats, variances: Floats, scores: Floats) -> Floats:
    """The count, then sums of squares beyond the error's, in its sds.

    They are of the least misfit, of that about its mean, of the observed and the simulated
    patterns about their means, and of the runs about theirs. Cells count alike, as a bias is no
    smaller where the measurements are precise.
    """
    unit, count = np.sqrt(np.mean(field.sd**2)), len(field.sd)
    vectors, values = field.vectors / unit, field.values / unit
    fits = field.mean / unit + np.vstack([means, scores]) @ vectors
    noise = count + variances.mean(axis=0) @ np.sum(vectors**2, axis=1)
    gaps = values - fits
    closest = gaps.var(axis=1).argmin()
    misfits = [np.mean(gaps**2, axis=1).min(), gaps[closest].var()]
    others = [values.var() - 1, fits[closest].var(), fits[len(means) :].var(axis=0).mean()]
    return np.r_[count, count * np.array(misfits) - noise, count * np.array(others)]


def _displacement(alignment: Alignment, name: str, field: _Field, scores: Floats) -> str:
    """Words for a shift or reversal of the observations that would remove their misfit, if any."""
    template, index = alignment.layout.templates[name], alignment.layout.indices[name]
    if len(field.cells) < 4 * (len(field.vectors) + _PATTERN):
        return ""
    frame, triangle = np.linalg.qr((field.vectors / field.sd).T)
    runs = scores @ triangle.T
    frame = frame @ (axes := svd(runs - runs.mean(axis=0), complete=True)[2].T)
    runs = runs @ axes
    margin = _MARGIN * np.ptp(runs, axis=0)
    low, high = runs.min(axis=0) - margin, runs.max(axis=0) + margin

    def excess(values: Floats) -> float:
        """The mean square, beyond the error's, that no coefficients like the runs' remove."""
        gaps, known = (values - field.mean) / field.sd, ~np.isnan(values)
        if known.mean() < 0.6:
            return np.inf
        own, gaps = frame[known], gaps[known]
        best = gaps @ own if known.all() else np.linalg.lstsq(own, gaps)[0]
        left = gaps - own @ best.clip(low, high)
        return float(left @ left / (len(left) - own.shape[1]) - 1)

    chance = 3 * np.sqrt(2 / len(field.cells))
    if (before := excess(field.values)) < max(0.5, 5 * chance):
        return ""
    grid = np.full(template.size, np.nan)
    grid[index] = alignment.values[alignment.fields[name]]
    grid, place = grid.reshape(template.shape), np.unravel_index(index[field.cells], template.shape)
    found = {}
    for axis, (dim, size) in enumerate(template.sizes.items()):
        own, steps = place[axis], np.linspace(0, size, _SHIFTS, endpoint=False).astype(int)
        moves = {f"reversed along {dim!r}": size - 1 - own}
        for step in {*steps.tolist(), 1, 2, 3, size - 1, size - 2, size - 3} & set(range(1, size)):
            moves[f"moved {min(step, step - size, key=abs)} cells along {dim!r}"] = (
                own - step
            ) % size
        for words, moved in moves.items():
            found[words] = excess(grid[(*place[:axis], moved, *place[axis + 1 :])])
    best = min(found, key=found.__getitem__, default="")
    fits = best and found[best] < min(_LEFT * before + chance, 0.2 * before)
    return f"they would fit if they were {best}" if fits else ""


def _refusal(name: str, words: str, squares: Floats) -> TerminalCaseError:
    count, total = squares[0], squares[0] + max(squares[1], 0.0)
    advice = (
        f"No bias of the simulator accounts for the observations of {name!r}: {words}. Check "
        "their units, their coordinates and which output they are of. If they are right, state a "
        "`discrepancy` that is large enough."
    )
    multiplier = float(np.sqrt(total / count))
    return TerminalCaseError(
        "ensemble cannot reach", total, count, multiplier, np.sqrt(multiplier**2 - 1), advice
    )
