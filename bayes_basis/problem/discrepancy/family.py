"""The forms that an unknown discrepancy may take, and their prior.

A field's discrepancy is a Matérn process along its coordinates and the controls, plus a part that
is shaped like the simulator's output: its leading patterns, each with a weight that drifts across
the field. That part is what makes separate regions prefer different parameters.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayes_basis._types import Floats

PERFECT = 0.5  # the prior probability that no field has a discrepancy
PERFECT_FIELD = 0.3  # that one field of several has none, given that some have
# Of the part that is shaped like the output, the share whose weights are the same everywhere. It
# mostly looks like a change of parameters and so leaves no residual: it is assumed, not measured.
STEADY = 0.8
EVEN, AS_ERROR, AS_SPREAD = range(3)  # what the discrepancy's sd is proportional to, over a field
_STEP = 1.15  # between sizes: about two posterior sds where the data say most


class Form(NamedTuple):
    """One covariance of one field. Lengths are shares of each axis's range.

    Attributes
    ----------
    smoothness, length
        Of the Matérn part.
    size
        The sd, as a multiple of the error's.
    axis, stretch
        The length along one axis is `stretch` times that along the others.
    amplitude
        `EVEN`, `AS_ERROR` or `AS_SPREAD`.
    white, shaped
        The shares of the variance that are uncorrelated, and shaped like the output.
    drift, control_length
        The length scales of the patterns' weights, and along the controls.
    """

    smoothness: float
    length: float
    size: float = 1.0
    axis: float = 0
    stretch: float = 1.0
    amplitude: float = EVEN
    white: float = 0.0
    shaped: float = 0.0
    drift: float = 0.5
    control_length: float = 1.0


NONE = Form(0.5, 1.0, size=0.0)

# Neighbours differ by a factor of two to four in length, which leaves their posteriors alike.
FORMS = (
    *(Form(0.5, length) for length in (0.015, 0.06, 0.25, 1.0)),
    *(Form(1.5, length) for length in (0.05, 0.12, 0.3, 0.75)),
    *(Form(np.inf, length) for length in (0.04, 0.08, 0.16, 0.32, 0.64)),
    *(Form(1.5, 0.3, shaped=1.0, drift=drift) for drift in (0.25, 0.5, 1.0, 2.0, 4.0)),
)
FEW_FORMS = (Form(0.5, 0.06), Form(1.5, 0.3), Form(1.5, 0.3, shaped=0.5))
LOOKALIKE_FORMS = (*FEW_FORMS, Form(1.5, 0.3, shaped=1.0, drift=0.25))
CHECKED_FORMS = (*FEW_FORMS, Form(np.inf, 0.2), Form(1.5, 0.3, shaped=1.0))
SCALAR_FORMS = tuple(Form(0.5, 1.0, amplitude=each) for each in (AS_ERROR, AS_SPREAD))


def variations(n_axes: int, *, uneven: bool, controls: bool) -> Iterator[list[dict[str, float]]]:
    """Changes to try on the best form so far, one kind of change at a time."""
    if controls:
        yield [{"control_length": length} for length in (0.02, 0.25, 4.0)]
    if not n_axes:
        return
    yield [{"amplitude": each} for each in (AS_SPREAD, AS_ERROR)[: 1 + uneven]]
    axes = range(n_axes) if n_axes > 1 else ()
    yield [{"axis": axis, "stretch": stretch} for axis in axes for stretch in (0.25, 4.0)]
    yield [{"shaped": share} for share in (0.15, 0.6)]
    yield [{"white": share} for share in (0.003, 0.03, 0.3)]


def sizes(n_observed: int, largest: float) -> tuple[Floats, Floats]:
    """Sizes up to `largest`, in error sds, and the log of their prior.

    They start where a bias would move a mean of the observations by its own sd. The prior is even
    in log size up to the size of the error, and falls off gently beyond it.
    """
    grid = np.exp(np.arange(np.log(min(n_observed**-0.5, 0.3)), np.log(largest), np.log(_STEP)))
    weights = 1 / np.hypot(1, grid)
    return grid, np.log(weights / weights.sum())
