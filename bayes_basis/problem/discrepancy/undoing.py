"""Simple changes to the observations that would remove their misfit: a shift, a flip, a factor."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._linalg import svd
from bayes_basis._types import Floats, Ints
from bayes_basis.data import Alignment

PATTERN = 16  # observations, below which a field has no pattern to speak of
_SHIFTS = 64  # tried along each dimension, beside the smallest
_MARGIN = 0.25  # of the runs' range along a pattern, by which the truth may lie beyond them
_LEFT = 0.03  # of the misfit, once a mistake is undone: a bias leaves much more
_MOST_LEFT = 0.2  # of the misfit, even where the basis misses as much of any run
UNUSUAL = 3.0  # times what the basis misses of the average run, as some runs leave that much
BEYOND = 2.5  # times the most that it misses of a held-out run, as a strong field may leave
_FAINT = 0.1  # times that too, as even the faintest runs leave a little
_GAIN = 2.0  # the factor, up or down, by which a simulator may be merely biased
_GAINS = _GAIN ** (np.arange(-100, 101) / 10)  # from a thousandth to a thousand


class Sample(NamedTuple):
    """Some cells of one observed field, in one experiment.

    Attributes
    ----------
    remainder, worst
        The mean square, in error sds, of what the basis misses of a new run: on average, and of
        the held-out run that it misses most.
    """

    cells: Ints
    values: Floats
    sd: Floats
    mean: Floats
    vectors: Floats
    remainder: float
    worst: float


class _Reach(NamedTuple):
    """The fields that the simulator might give, in error sds: a box along orthonormal patterns."""

    mean: Floats
    frame: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, sample: Sample, coefficients: Floats) -> Self:
        frame, triangle = np.linalg.qr((sample.vectors / sample.sd).T)
        runs = coefficients @ triangle.T
        axes = svd(runs - runs.mean(axis=0), complete=True)[2].T
        margin = _MARGIN * np.ptp(runs := runs @ axes, axis=0)
        ends = runs.min(axis=0) - margin, runs.max(axis=0) + margin
        return cls(sample.mean / sample.sd, frame @ axes, *ends)

    def residuals(self, values: Floats, gain: float = 1.0) -> Floats:
        """What `gain` times the nearest field leaves of the `values` that are known."""
        known = ~np.isnan(values)
        frame = self.frame if known.all() else self.frame[known]
        gaps = values[known] / gain - self.mean[known]
        best = gaps @ frame if known.all() else np.linalg.lstsq(frame, gaps)[0]
        return np.asarray(gain * (gaps - frame @ best.clip(self.low, self.high)))

    def excess(self, values: Floats, gain: float = 1.0) -> float:
        """The mean square of the `residuals`, beyond the error's."""
        if np.isnan(values).mean() > 0.4:
            return np.inf
        left = self.residuals(values, gain)
        return float(left @ left / (len(left) - self.frame.shape[1]) - 1)


def undoing(alignment: Alignment, name: str, sample: Sample, scores: Floats, fits: Floats) -> str:
    """Words for a change that would make the observations fit, or none if there is no such change.

    `scores` are the runs' coefficients, and `fits` the emulator's where it fits best.
    """
    if len(sample.cells) < 4 * (len(sample.vectors) + PATTERN):
        return ""
    runs, values = _Reach.of(sample, scores), sample.values / sample.sd
    chance, unmoved = 3 * np.sqrt(2 / len(values)), runs.excess(values)
    slight = max(0.5, 5 * chance, _FAINT * sample.worst)
    # The emulator may rightly reach far beyond the runs, as at the steep end of a range.
    gaps = (sample.mean + fits @ sample.vectors) / sample.sd - values
    if min(unmoved, np.mean(gaps**2, axis=1).min() - 1) < slight:
        return ""
    # An error that is overstated or smooth leaves room for a misfit, which is no sign of a fit.
    room = max(1 - chance - np.mean(np.diff(runs.residuals(values)) ** 2) / 2, 0.0)

    def allowed(before: float, gains: Floats | float = 1.0) -> Floats:
        """What may be left of the misfit `before`, once a mistake is undone."""
        usual = chance + UNUSUAL * sample.remainder * gains**2
        return np.minimum(_LEFT * before + usual, _MOST_LEFT * (before + room) - room)

    # A pulse or a margin that lies between the runs' own also fits once it is moved onto one.
    if unmoved > UNUSUAL * sample.remainder:
        moves = {words: runs.excess(z / sample.sd) for words, z in _moved(alignment, name, sample)}
        if min(moves.values(), default=np.inf) < allowed(unmoved):
            return f"they would fit if they were {min(moves, key=moves.__getitem__)}"
    reach, gains = _Reach.of(sample, np.vstack([scores, fits])), np.r_[_GAINS, -_GAINS]
    if (misfit := reach.excess(values)) < slight:
        return ""
    left = np.array([reach.excess(values, gain) for gain in gains])
    if not len(fitting := gains[left < allowed(misfit, gains)]):
        return ""
    # The strongest fields are missed most, and may look like a faint run that is scaled up.
    gain = fitting[np.abs(np.log(np.abs(fitting))).argmin()]
    return _rescaling(gain) if gain < 1 or misfit > BEYOND * sample.worst else ""


def _rescaling(gain: float) -> str:
    """Words for undoing the mildest gain that fits, unless a bias would account for it."""
    factor, changes = max(abs(gain), 1 / abs(gain)), ["of the other sign"] * bool(gain < 0)
    if factor > _GAIN:
        changes.append(f"at least {factor:.3g} times {'smaller' if abs(gain) > 1 else 'larger'}")
    return f"they would fit if they were {' and '.join(changes)}" if changes else ""


def _moved(alignment: Alignment, name: str, sample: Sample) -> Iterator[tuple[str, Floats]]:
    """Each shift or reversal of the field in words, and what it would bring to the cells."""
    template, index = alignment.layout.templates[name], alignment.layout.indices[name]
    grid = np.full(template.size, np.nan)
    grid[index] = alignment.values[alignment.fields[name]]
    grid, place = (
        grid.reshape(template.shape),
        np.unravel_index(index[sample.cells], template.shape),
    )
    for axis, (dim, size) in enumerate(template.sizes.items()):
        own, steps = place[axis], np.linspace(0, size, _SHIFTS, endpoint=False).astype(int)
        moves = {f"reversed along {dim!r}": size - 1 - own}
        for step in {*steps.tolist(), 1, 2, 3, size - 1, size - 2, size - 3} & set(range(1, size)):
            cells = min(step, step - size, key=abs)
            moves[f"moved {cells} cells along {dim!r}"] = (own - step) % size
        for words, moved in moves.items():
            yield words, grid[(*place[:axis], moved, *place[axis + 1 :])]
