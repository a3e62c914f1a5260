"""One field beside an estimate of it, and their difference."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from bayes_basis._types import Floats
from bayes_basis.plots._style import BLUE, GREY, legend, stack
from bayes_basis.plots._views import View

Z95 = 1.96


class Comparison(NamedTuple):
    """Values at the view's cells, on the emulated scale. `sd` is that of the difference."""

    view: View
    data: Floats
    estimate: Floats
    sd: Floats


def compare(rows: Sequence[Comparison], data: str, estimate: str, band: str) -> Figure:
    """A row for each field. The other arguments name the two fields and the 95% band."""
    spatial = [row.view.spatial for row in rows]
    figure, axes = stack([2 + each for each in spatial], [row.view.height(3) for row in rows])
    for (view, true, guess, sd), (*both, last) in zip(rows, axes, strict=True):
        title = f"{data} − {estimate}"
        if view.spatial:
            view.maps(both, {data: view.to_user(true), estimate: view.to_user(guess)}, view.label)
            view.maps([last], {title: true - guess}, view.emulated_label, signed=True)
            continue
        view.dots(both[0], view.to_user(true), data)
        view.lines(both[0], view.to_user(guess), estimate, color=BLUE)
        both[0].set_ylabel(view.label)
        view.band(last, -Z95 * sd, Z95 * sd, BLUE, band)
        view.dots(last, true - guess)
        last.axhline(0, color=GREY, linewidth=0.8)
        last.set_ylabel(f"{view.transform} ".removeprefix("identity ") + "difference")
    legend(figure)
    return figure
