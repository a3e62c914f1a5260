"""What no discrepancy should explain: other units, a displaced grid, an unrelated pattern."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.problem.discrepancy.undoing import BEYOND, PATTERN, UNUSUAL, Sample, undoing
from bayes_basis.problem.errors import TerminalCaseError
from bayes_basis.problem.experiment import Experiment

_SAMPLE = 4000  # observations of a field that are compared
_CLEAR = 2.0  # error sds that the simulator's pattern and the misfit must both pass to be judged
_LEAST_EXPLAINED = 0.1  # of the observed pattern
_FAR, _FAR_SPREAD = 10.0, 2.5  # in sds of the error and of the runs: far only if beyond both
_ENOUGH_EXPLAINED = 0.8  # at which the simulator is plainly of the right thing, however far


def check_mistakes(experiments: Sequence[Experiment], means: Floats, variances: Floats) -> None:
    """Refuse observations that no bias would account for, given coefficients that fit them best.

    Their `means` and `variances` are (points, experiments, q).
    """
    totals: dict[str, list[Floats]] = {}
    for e, each in enumerate(experiments):
        scores = each.emulator.basis.subspace.scores
        for name, field in _fields(each):
            squares = _squares(field, means[:, e], variances[:, e], scores)
            if words := undoing(each.alignment, name, field, scores, means[:, e]):
                raise _refusal(name, words, squares)
            totals.setdefault(name, []).append(squares)
    for name, parts in totals.items():
        squares = np.sum(parts, axis=0)
        count = squares[0]
        misfit, centred, observed, simulated, spread, usual, worst = squares[1:] / count
        patterned = count / len(parts) >= PATTERN
        clear = patterned and min(centred, simulated) > _CLEAR**2
        if clear and centred > max((1 - _LEAST_EXPLAINED) * observed, UNUSUAL * usual):
            raise _refusal(name, "the best fit explains none of their pattern", squares)
        explained = patterned and misfit < (1 - _ENOUGH_EXPLAINED) * observed
        if misfit > max(_FAR**2, _FAR_SPREAD**2 * spread, BEYOND * worst) and not explained:
            words = f"the best fit is {np.sqrt(misfit):.3g} error sds away, far beyond the runs"
            raise _refusal(name, words, squares)


def _worst_over_usual(experiment: Experiment) -> float:
    """The most that the basis misses of a held-out run, over what it misses of the average one."""
    emulator, rows, worst = experiment.emulator, experiment.geometry.rows, 0.0
    for fold in emulator.folds:
        subspace, runs = fold.subspace, rows[fold.held_out]
        misses = runs - subspace.reconstruct(rows, subspace.coefficients(rows, runs))
        worst = max(worst, np.sum(misses**2, axis=1).max())
    return float(worst / (np.sum(emulator.basis.subspace.residual_root(rows) ** 2) + 1e-9))


def _fields(experiment: Experiment) -> Iterator[tuple[str, Sample]]:
    alignment, basis = experiment.alignment, experiment.emulator.basis
    ratio = _worst_over_usual(experiment)
    for name, error in alignment.error.items():
        part, rng = alignment.fields[name], np.random.default_rng(0)
        cells = np.sort(rng.permutation(part.stop - part.start)[:_SAMPLE])
        operator = alignment.operator[part.start + cells]
        used = np.unique(operator.indices)
        seen = basis.loadings[0][:, used] @ operator[:, used].T
        sd = np.sqrt(error.variance(alignment.cells(name))[cells])
        remainder = float(np.mean(operator.power(2) @ basis.loadings[1, -1] / sd**2))
        values = alignment.values[part][cells]
        yield name, Sample(cells, values, sd, seen[-1], seen[:-1], remainder, ratio * remainder)


def _squares(field: Sample, means: Floats, variances: Floats, scores: Floats) -> Floats:
    """The count, then sums of squares beyond the error's, in its sds.

    They are of the least misfit, of that about its mean, of the observed and the simulated
    patterns about their means, of the runs about theirs, and of the basis's usual and worst
    miss. Cells count alike, as a bias is no smaller where the measurements are precise.
    """
    unit, count = np.sqrt(np.mean(field.sd**2)), len(field.sd)
    vectors, values = field.vectors / unit, field.values / unit
    fits = field.mean / unit + np.vstack([means, scores]) @ vectors
    noise = count + variances.mean(axis=0) @ np.sum(vectors**2, axis=1)
    gaps = values - fits
    closest = gaps.var(axis=1).argmin()
    misfits = [np.mean(gaps**2, axis=1).min(), gaps[closest].var()]
    others = [values.var() - 1, fits[closest].var(), fits[len(means) :].var(axis=0).mean()]
    return np.r_[
        count,
        count * np.array(misfits) - noise,
        count * np.r_[others, field.remainder, field.worst],
    ]


def _refusal(name: str, words: str, squares: Floats) -> TerminalCaseError:
    count, total = squares[0], squares[0] + max(squares[1], 0.0)
    advice = (
        f"No bias of the simulator accounts for the observations of {name!r}: {words}. Check "
        "their units, their coordinates and which output they are of. If they are right, add "
        "runs that are more like them, or state a `discrepancy` that is large enough."
    )
    multiplier = float(np.sqrt(total / count))
    return TerminalCaseError(
        "ensemble cannot reach", total, count, multiplier, np.sqrt(multiplier**2 - 1), advice
    )
