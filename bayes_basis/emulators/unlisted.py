"""Columns of the design that are no parameters, but explain what the emulator cannot."""

import numpy as np
import pandas as pd
from scipy import stats

from bayes_basis._display import percent
from bayes_basis._messages import warn
from bayes_basis._types import Floats
from bayes_basis.emulators.model import FieldModel

_FALSE_ALARMS = 1e-3  # for an ensemble, over all its columns and quantities
_LEAST_SHARE = 0.05  # of the emulator's squared error; with thousands of runs, less is significant
_QUANTITIES = 5  # those with the largest errors


def warn_of_unlisted[E: FieldModel](emulator: E) -> E:
    """Return the emulator, after warning of any `unlisted_note`."""
    if note := unlisted_note(emulator):
        warn(note)
    return emulator


def unlisted_note(emulator: FieldModel) -> str:
    """Return sentences that name each such column, or nothing if there is none."""
    table = emulator.ensemble.unlisted
    if not (names := [name for name in table if table[name].nunique() > 1]):
        return ""
    checked = emulator.check(emulator.ensemble)
    errors = checked.true - checked.predicted
    errors = errors[:, np.argsort(-errors.var(axis=0))[:_QUANTITIES]]
    errors, found = errors - errors.mean(axis=0), []
    # Ranks keep one wild run from deciding the test.
    scores = stats.norm.ppf(stats.rankdata(errors, axis=0) / (len(errors) + 1))
    for name in names:
        axes = _axes(table[name])
        n, k = axes.shape
        if n <= k + 2 or not errors.any():
            continue
        explained = np.sum((axes.T @ scores) ** 2, axis=0) / np.sum(scores**2, axis=0).clip(1e-300)
        chance = stats.beta.sf(explained.max(), k / 2, (n - k - 1) / 2)
        share = np.sum((axes.T @ errors) ** 2) / np.sum(errors**2)
        if chance * len(names) * errors.shape[1] < _FALSE_ALARMS and share > _LEAST_SHARE:
            found.append(
                f"The design's column {name!r} is not among the priors, but it varies and explains "
                f"{percent(share)} of the emulator's error on left-out runs."
            )
    advice = (
        "The emulator takes that for noise. If the simulator read it, give it a prior or list it "
        "in `controls`; if it is a result of the runs, drop it from the design."
    )
    return " ".join([*found, advice]) if found else ""


def _axes(column: pd.Series) -> Floats:
    """Orthonormal, centred functions of a column: its levels, or a cubic in its ranks."""
    levels = column.nunique()
    if column.dtype.kind != "f" or levels <= max(4, len(column) // 10):
        functions = pd.get_dummies(column).to_numpy(float)[:, 1:]
    else:
        functions = (stats.rankdata(column) / len(column) - 0.5)[:, None] ** [1, 2, 3]
    return np.linalg.qr(functions - functions.mean(axis=0))[0]
