"""A test for local bias, which overall coverage hides (Salter and Williamson 2022, Figure 1).

For each quantity and input, the runs in a window of that input are compared with the rest by the
normal scores of their standardised errors (van der Waerden's test). Ranks keep heavy tails from
raising alarms, and Bonferroni's correction covers every window, input and quantity at once.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from bayes_basis._types import Floats, Ints

FALSE_ALARM = 0.01
_NARROWEST = 4  # runs in a window
# Neighbouring errors of a sound emulator are correlated too, so a bias must also be large:
_LEAST_SHIFT = 1.0  # in predictive sds
_LEAST_SHARE = 0.01  # and in sds of the quantity itself


def local_bias(
    design: pd.DataFrame, true: pd.DataFrame, errors: Floats, sd: Floats, groups: Ints
) -> pd.DataFrame:
    """The most biased window of each input for each column of `true`. A group counts as one run."""

    def by_group(values: Floats) -> Floats:
        return pd.DataFrame(values).groupby(groups).mean().to_numpy()

    shifts, sizes = by_group(errors / sd), by_group(errors)
    n, count = shifts.shape
    scores = ndtri((rankdata(shifts, axis=0) - 0.5) / n)
    scores -= scores.mean(axis=0)
    spread = np.sqrt(np.sum(scores**2, axis=0)).clip(1e-300)
    windows, tables = _windows(n), {}
    for name, values in zip(design, by_group(design.to_numpy()).T, strict=True):
        lower, upper = np.sort(values)[windows.T]
        inside = (values >= lower[:, None]) & (values <= upper[:, None])
        m = inside.sum(axis=1, keepdims=True)
        statistic = inside @ scores / spread * np.sqrt(n * (n - 1) / (m * (n - m)).clip(1))
        p_value = 2 * ndtr(-np.abs(statistic)) * len(windows) * design.shape[1] * count
        shift = inside @ shifts / m
        flagged = (p_value < FALSE_ALARM) & (shift * np.sign(statistic) > _LEAST_SHIFT)
        flagged &= np.abs(inside @ sizes / m) > _LEAST_SHARE * true.std(ddof=0).to_numpy()
        worst = (p_value - flagged).argmin(axis=0)
        chosen = worst, np.arange(count)
        tables[name] = pd.DataFrame(
            {
                "lower": lower[worst],
                "upper": upper[worst],
                "mean_error": shift[chosen],
                "p_value": p_value[chosen].clip(max=1.0),
                "flagged": flagged[chosen],
            },
            true.columns,
        )
    return pd.concat(tables, names=["input"]).swaplevel()


def _windows(n: int) -> Ints:
    """First and last rank of each window: many widths at the ends, and two between them."""
    widths = {max(round(n / 2 ** (k / 2)), min(_NARROWEST, n)) for k in range(2, 11)}
    starts = {(start, width) for width in widths for start in (0, n - width)}
    for width in (n // 3, n // 6):
        if width >= _NARROWEST:
            starts |= {(start, width) for start in range(0, n - width, width // 2)}
    return np.array([(start, start + width - 1) for start, width in sorted(starts)])
