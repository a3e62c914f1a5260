"""The look that all figures share, applied without touching pyplot or the user's rcParams."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from bayes_basis.parameters import ParameterSpace

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, SKY, PINK = PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7",
)  # fmt: skip
INK, GREY, PALE = "#222222", "#8c8c8c", "#bfbfbf"
BLUES = ListedColormap(mpl.colormaps["Blues"](np.linspace(0.1, 1, 256)))
ORANGES = ListedColormap(mpl.colormaps["Oranges"](np.linspace(0.75, 0.05, 256)))
WIDTH = 9.0  # inches
DPI = 120
Z90 = 1.645  # sds on each side of a 90% interval

_LONGEST_NAME = 40
_RC: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.labelsize": 9,
    "figure.titlesize": 9.5,
    "figure.labelsize": 9,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.formatter.limits": (-4, 6),
    "date.converter": "concise",
    "lines.linewidth": 1.4,
    "text.usetex": False,
    "text.parse_math": True,  # which is what turns the escapes of `plain` back into dollars
}


class Plot(Figure):
    """A figure that pyplot does not hold, so a notebook shows it once: as the cell's value."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png", dpi=DPI)
        return buffer.getvalue()


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Build a figure in the shared style."""

    @wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with mpl.rc_context(_RC):
            figure = draw(*args, **kwargs)
            for ax in figure.axes:  # ticks are made at drawing time, after the context has gone
                ax.tick_params(labelsize=8, length=2.5, color=GREY)
                for axis in (ax.xaxis, ax.yaxis):
                    axis.get_offset_text().set_fontsize(8)
            _label_once(figure)
        return figure

    return wrapper


def _label_once(figure: Figure) -> None:
    """Where a panel has the same horizontal axis as the one below it, label only the lower."""
    placed = {
        (place.rowspan.start, place.colspan): ax
        for ax in figure.axes
        if ax.get_xlabel() and (place := ax.get_subplotspec())
    }
    for (row, columns), ax in sorted(placed.items(), key=lambda item: item[0][0]):
        below = placed.get((row + 1, columns))
        if below and (ax.get_xlabel(), ax.get_xlim()) == (below.get_xlabel(), below.get_xlim()):
            ax.set_xlabel("")
            ax.tick_params(labelbottom=False)


def grid(
    rows: int, columns: int, height: float = 2.5, width: float = WIDTH, **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and a 2-D array of its axes. `height` is that of one row."""
    figure = Plot((width, rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def panels(count: int, height: float = 2.0, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, in rows of at most four."""
    rows = -(-count // 4)
    columns = -(-count // rows)
    figure, axes = grid(rows, columns, height, min(WIDTH, 2.5 + 2.5 * columns), **options)
    figure.set_layout_engine("constrained", wspace=0.05)
    for ax in axes.flat[count:]:
        ax.remove()
    return figure, list(axes.flat[:count])


def stack(widths: Sequence[int], heights: Sequence[float]) -> tuple[Figure, list[list[Axes]]]:
    """A figure whose rows each have their own number of axes and their own height."""
    figure = Plot((WIDTH, sum(heights) + 0.4), layout="constrained")
    if len(set(widths)) == 1:
        axes = figure.subplots(len(widths), widths[0], squeeze=False, height_ratios=heights)
        return figure, axes.tolist()
    # In one grid, a colour bar in one row would squeeze the panels of the others.
    rows = figure.subfigures(len(widths), squeeze=False, height_ratios=heights)[:, 0]
    return figure, [
        list(row.subplots(1, width, squeeze=False)[0])
        for row, width in zip(rows, widths, strict=True)
    ]


def wave_colour(wave: int) -> str:
    """The colour of a wave's runs, counting from 1."""
    return (GREY, ORANGE, GREEN, PINK, SKY)[(wave - 1) % 5]


def plain(name: object) -> str:
    """A user's name as matplotlib must be given it to print it as it is, not as mathematics."""
    text = " ".join(str(name).split())
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}…{text[-_LONGEST_NAME // 2 :]}"
    return text.replace("$", r"\$")


def with_units(name: object, attrs: Mapping[Any, Any]) -> str:
    """A name, followed by the units in its attributes."""
    units = str(attrs.get("units", ""))
    return plain(name) + (f" ({plain(units)})" if units not in ("", "1") else "")


def _key(handle: Any) -> Any:
    """A band as a plain patch. Older matplotlib cannot put a subfigure's band in a legend."""
    if isinstance(handle, PolyCollection):
        colours: Any = handle.get_facecolor()
        return Patch(facecolor=colours[0], linewidth=0)
    return handle


def legend(figure: Figure) -> None:
    """One legend above the panels, of everything that was drawn with a label."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        columns = min(len(entries), int(figure.get_figwidth() // 1.7))
        figure.legend(
            [*map(_key, entries.values())], entries, loc="outside upper center", ncols=columns
        )


def parameter_axis(
    ax: Axes, space: ParameterSpace, j: int, which: str = "x", ticks: int = 4
) -> None:
    """Scale and tick an axis for column `j` of `space`, with few and short labels."""
    axis: Axis = getattr(ax, f"{which}axis")
    if choice := space.choices.get(space.columns[j]):
        labels = [plain(str(level)) for level in choice.levels]
        step = -(-len(labels) // (3 * ticks))
        axis.set_ticks(range(0, len(labels), step), labels[::step])
        if which == "x" and sum(len(label) + 1 for label in labels[::step]) > 6 * ticks:
            axis.set_tick_params(labelrotation=90)
        return
    (low, high), log = axis.get_view_interval(), space.log[j]
    if log:
        ax.set(**{f"{which}scale": "log"})
        axis.set_minor_locator(NullLocator())
    wide = log and high > 30 * low
    whole = j < len(space.names) and bool(space.discrete[j])
    even = MaxNLocator(ticks + whole, steps=[1, 2, 2.5, 5, 10], integer=whole)
    axis.set_major_locator(LogLocator(numticks=ticks + 1) if wide else even)
    axis.set_major_formatter(FuncFormatter(lambda value, _: _short(value)))


def _short(value: float) -> str:
    if value and not 1e-3 <= abs(value) < 1e5:
        return np.format_float_scientific(value, 6, trim="-", exp_digits=1).replace("+", "")
    return f"{value:.7g}"


def expect(value: object, kind: Any, source: str) -> None:
    """Refuse an argument of the wrong type, saying where the right one comes from."""
    if not isinstance(value, kind):
        raise TypeError(f"Expected the result of {source}, but got {type(value).__name__}.")
