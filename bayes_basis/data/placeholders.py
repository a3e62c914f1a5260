"""Finding numbers such as −999 that stand for a missing observation."""

from collections.abc import Callable

import numpy as np

from bayes_basis._types import Floats, Ints

_NINES = [99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999]
_CODES = np.array([*_NINES, 888, 8888, 32767, 32768, 65535, 2**31], dtype=np.float32)
_HUGE = 1e19  # Fill values for floats start at 1e20.
_SAMPLE = 200


def placeholders(written: Floats, values: Floats, simulate: Callable[[Ints], Floats]) -> Ints:
    """Return the positions of observations that are a usual code for "missing", and absurd.

    A value is absurd if it misses the runs by over half of its own size, by ten times their range,
    and by ten times as much as the other observations do. So neither a real outlier nor a field
    in the wrong units is taken for a code.

    Parameters
    ----------
    written, values
        The observations as they were given, and in the units of the runs.
    simulate
        Gives what each run has for the observations at some positions, a run on each row.
    """
    large = np.flatnonzero((written >= 99) | (written <= -99))
    size = np.abs(written[large]).clip(max=_HUGE)
    suspects = large[(size == _HUGE) | np.isin(size.astype(np.float32), _CODES)]
    if not suspects.size:
        return suspects
    others = np.delete(np.arange(values.size), suspects)
    looked = np.concatenate([suspects[:_SAMPLE], others[:: others.size // _SAMPLE + 1]])
    runs, count = simulate(looked), min(suspects.size, _SAMPLE)
    low, high, z = runs.min(axis=0), runs.max(axis=0), values[looked]
    miss = np.maximum(low - z, z - high).clip(0)
    usual = np.quantile(miss[count:], 0.9) if others.size else 0.0
    absurd = miss > np.maximum(np.abs(z) / 2, 10 * np.maximum(high - low, usual))
    return suspects[:count][absurd[:count]]
