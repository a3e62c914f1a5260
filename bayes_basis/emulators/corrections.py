"""The record of every correction to an emulator's variance."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayes_basis._display import Summary, number, representations

_MEANINGS = {
    "scale": "times each coefficient's variance, to match held-out errors",
    "remainder": "times the variance of what the basis leaves of the runs",
    "local": "times each coefficient's variance, to match the runs near the observations",
    "added": "times each coefficient's mean variance, added so that posteriors cover",
    "floor": "times that mean variance too, if they are beyond the runs or beside a jump",
    "outside": "times the remainder's variance, for patterns that no run has",
    "variance_factors": "times each coefficient's variance, to meet the observations",
}


def _summary(corrections: Corrections) -> Summary:
    facts = {}
    for name, meaning in _MEANINGS.items():
        if (value := getattr(corrections, name)) is None:
            facts[name] = "to be estimated"
        else:
            ends = dict.fromkeys(map(number, (np.min(value), np.max(value))))
            facts[name] = f"{' to '.join(ends)} {meaning}"
    return Summary("Corrections of variance", facts)


@dataclass(frozen=True, eq=False, kw_only=True)
class Corrections:
    """How far the emulator's own variances are raised, and why.

    Read them from ``emulator.corrections`` or ``nroy.corrections``. Each is estimated unless you
    give `fit_emulator` a number for it, so ``Corrections(added=0)`` switches one off. Predictions
    use the first two. History matching and calibration use them all.

    Attributes
    ----------
    scale
        Multiplies each coefficient's variance, so that held-out errors have unit size. 1 is off.
    remainder
        Multiplies the variance of what the basis leaves of its own runs, which it fits better
        than a new one. 1 is off, and 0 ignores that variance.
    local
        Multiplies each coefficient's variance again, so that errors have unit size among the runs
        whose fields are nearest the observations. Those runs then set the remainder, the
        corrections below and the bound too. 1 is off, and lets every run count alike.
    added
        This multiple of each coefficient's mean variance is added everywhere. It is the least at
        which the posteriors of held-out runs cover their true parameters. 0 is off.
    floor
        A further multiple of that mean variance. It is large only if the observations lie beyond
        every run along a poorly emulated pattern, or if a run near them is predicted far worse
        than the rest, as beyond a jump. 0 is off.
    outside
        What a new run adds outside the span of the others, as a multiple of the remainder's
        variance. There is one for each experiment. 0 is off.
    variance_factors
        Multiply each coefficient's variance, where the observations lie beyond the runs along a
        poorly emulated pattern. 1 is off.
    """

    scale: Any = None
    remainder: Any = None
    local: Any = None
    added: Any = None
    floor: Any = None
    outside: Any = None
    variance_factors: Any = None

    summary = _summary
    __repr__, _repr_html_ = representations(_summary)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            numbers = np.asarray(1.0 if value is None else value)
            least = 1e-300 if each.name in ("scale", "local", "variance_factors") else 0
            if numbers.dtype.kind not in "fiu" or not np.all(
                (numbers >= least) & (numbers < np.inf)
            ):
                raise ValueError(
                    f"Expected None or a {'positive' if least else 'non-negative'} number as "
                    f"`{each.name}`, but got {value!r}. Switch it off with {int(least > 0)}."
                )


NO_CORRECTIONS = Corrections(
    scale=1.0, remainder=0.0, local=1.0, added=0.0, floor=0.0, outside=0.0, variance_factors=1.0
)
"""The papers' recipe."""
