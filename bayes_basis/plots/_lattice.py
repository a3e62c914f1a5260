"""The NROY space, a pair of parameters at a time."""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from bayes_basis._display import percent
from bayes_basis._types import Floats
from bayes_basis.matching import NROY
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.spread import variance_left
from bayes_basis.parameters.tables import Points, as_names, read_columns
from bayes_basis.plots._style import (
    BLUE,
    BLUES,
    INK,
    ORANGES,
    PALE,
    RED,
    Plot,
    expect,
    grid,
    legend,
    parameter_axis,
    plain,
    styled,
)
from bayes_basis.plots._survey import MOST_PROFILED, Bins, least_scores, shares, survey
from bayes_basis.plots._views import check_names
from bayes_basis.search.cube import EDGE

type Names = str | Sequence[str] | None

MAX_PARAMETERS = 12
MARK: dict[str, Any] = {
    "marker": "o",
    "ls": "none",
    "color": INK,
    "mec": "white",
    "ms": 6,
    "clip_on": False,
}


@styled
def lattice(
    nroy: NROY, *, parameters: Names = None, reference: Points | None = None, zoom: bool = True
) -> Figure:
    """The share not ruled out below the diagonal, and the least implausibility above it.

    The diagonal gives the share along each parameter. In grey cells, a search over the other
    parameters found no point that is kept. With over six parameters, only the shares are drawn.

    Parameters
    ----------
    parameters
        Those to show. By default all, or the twelve that are most constrained.
    reference
        A point to mark, such as the default settings, as a dict or a one-row table.
    zoom
        Whether to close in on a parameter of which under a third of the range is left.
    """
    expect(nroy, NROY, "bb.history_match")
    space, unit = nroy.space, survey(nroy).unit
    shown = choose(space, parameters, values := space.from_unit(unit))
    point = read_point(reference, space, shown)
    count = 20 if len(shown) <= 4 else 16 if len(shown) <= 7 else 12
    bins = [
        Bins.over(space, j, count, with_point(values[:, j], point, j) if zoom else None)
        for j in shown
    ]
    if len(space.names) == 1 and not space.discrete[0]:
        return _profile(nroy, bins[0], point)

    corner = len(space.names) > MOST_PROFILED
    figure, axes = square(space, bins, top=1.0, corner=corner)
    pairs = {
        (a, b): (shares(nroy, [bins[a], bins[b]]), least_scores(nroy, bins[a], bins[b]))
        for a, b in combinations(range(len(bins)), 2)
    }
    peaks = [float(share.max()) for share, _ in pairs.values()] or [1.0]
    most, alike = max(peaks), max(peaks) < 4 * min(peaks)
    lower = ScalarMappable(Normalize(0, most) if alike else LogNorm(most / 300, most), BLUES)
    upper = ScalarMappable(Normalize(0, 1), ORANGES)
    for (a, b), (share, least) in pairs.items():
        out, x, y = least > 1, bins[a].edges, bins[b].edges
        share, least = (np.ma.masked_where(out, each) for each in (share.clip(1e-300), least))
        axes[b, a].pcolormesh(x, y, share.T, norm=lower.norm, cmap=BLUES, rasterized=True)
        axes[b, a].set_facecolor(PALE)
        if not corner:
            axes[a, b].pcolormesh(y, x, least, norm=upper.norm, cmap=ORANGES, rasterized=True)
            axes[a, b].set_facecolor(PALE)
    for ax, each in zip(axes.diagonal(), bins, strict=True):
        silhouette(ax, each, shares(nroy, [each]), color=BLUE, alpha=0.45, fill=True)
    mark(axes, bins, point)

    height = figure.get_figheight()
    for scale, left, label in [
        (lower, 0.58 if corner else 0.13, "below: " * (not corner) + "share not ruled out"),
        (upper, 0.58, "above: least implausibility (cutoff = 1)"),
    ][: 2 - corner]:
        box = figure.add_axes((left, 1 - 0.7 / height, 0.36, 0.1 / height))
        figure.colorbar(scale, box, orientation="horizontal")
        box.set_title(label, fontsize=9)
        if scale is lower:
            if isinstance(lower.norm, LogNorm):
                box.xaxis.set_major_locator(LogLocator())
            else:
                box.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
            box.xaxis.set_major_formatter(FuncFormatter(lambda value, _: percent(value)))
            box.xaxis.set_minor_locator(NullLocator())
    keys: list = [Patch(color=PALE, label="ruled out")]
    keys += [Line2D([], [], label="reference", **MARK)] * bool(point)
    title = f"{percent(nroy.fraction)} of the prior is left"
    figure.legend(handles=[Patch(alpha=0, label=title), *keys], loc="upper center", ncols=3)
    return figure


def choose(space: ParameterSpace, parameters: Names, values: Floats) -> list[int]:
    """The positions of the named parameters, or else of those in which `values` vary least."""
    if parameters is None:
        return sorted(np.argsort(variance_left(space, values))[:MAX_PARAMETERS].tolist())
    names = list(dict.fromkeys(as_names(parameters)))
    check_names(names, space.names, "parameters")
    if len(names) > 2 * MAX_PARAMETERS:
        raise ValueError(
            f"Expected at most {2 * MAX_PARAMETERS} `parameters` in one figure, but got "
            f"{len(names)}. Show them a few at a time."
        )
    return [space.names.index(name) for name in names]


def read_point(point: Points | None, space: ParameterSpace, shown: list[int]) -> dict[int, float]:
    """The reference's values by the parameters' positions: none, if there is no reference."""
    if point is None:
        return {}
    values = read_columns(point, [space.names[j] for j in shown], space.choices)
    if len(values) != 1:
        raise ValueError(f"Expected one point as `reference`, but got {len(values)}.")
    if (values[0, space.log[shown]] <= 0).any():
        raise ValueError("Expected positive values of log-scaled parameters in `reference`.")
    return dict(zip(shown, values[0], strict=True))


def with_point(values: Floats, point: dict[int, float], j: int) -> Floats:
    """Values of parameter j, and the reference's, which zooming must keep in sight."""
    return np.append(values, point[j]) if point else values


def square(
    space: ParameterSpace, bins: Sequence[Bins], top: float, corner: bool = False
) -> tuple[Figure, np.ndarray]:
    """Axes for every pair, or for the lower `corner`, under `top` inches that are left free.

    They are laid out by hand, since a layout engine takes seconds over a hundred panels.
    """
    n, margin = len(bins), 1.15
    side = float(np.clip(1.8 * n, 4.6, max(8.0, 0.9 * n)))
    width, height = side + margin + 0.25, side + margin + top
    figure = Plot((width, height))
    figure.set_layout_engine("none")
    box = {"left": margin / width, "right": 1 - 0.25 / width, "top": 1 - top / height}
    cells = figure.add_gridspec(n, n, bottom=margin / height, wspace=0.08, hspace=0.08, **box)
    axes = np.full((n, n), None)
    for row, column in zip(
        *(np.tril_indices(n) if corner else np.indices((n, n)).reshape(2, -1)), strict=True
    ):
        ax = axes[row, column] = figure.add_subplot(cells[row, column])
        ax.spines[:].set_visible(False)
        for which, each, outer in [("x", bins[column], row == n - 1), ("y", bins[row], not column)]:
            axis, name = getattr(ax, f"{which}axis"), plain(space.names[each.position])
            if which == "y" and row == column:
                ax.set_ylim(0, 1.3)
            else:
                ax.set(**{f"{which}lim": each.edges[[0, -1]]})
                parameter_axis(ax, space, each.position, which, _ticks(space, each, n))
                if not space.discrete[each.position]:
                    _clear_ends(axis)
            if outer and (which == "x" or row):
                axis.set_label_text(_fit(name, side / n) + "\n(zoomed)" * each.zoomed, size=8.5)
            else:
                axis.set_visible(False)
        ax.tick_params("x", labelrotation=90 if n > 7 else 45 if n > 1 else 0)
        if row == column:
            ax.spines["bottom"].set_visible(True)
            ax.text(0.5, 0.97, _fit(name, side / n), ha="center", va="top", transform=ax.transAxes)
    figure.align_labels([*axes[-1], *axes[1:-1, 0]])
    return figure, axes


def _ticks(space: ParameterSpace, bins: Bins, n_panels: int) -> int:
    """A switch labels three levels for each tick, which small panels have no room for."""
    return 5 if n_panels <= 5 else 2 if space.names[bins.position] in space.choices else 4


def silhouette(ax: Axes, bins: Bins, heights: Floats, **style: Any) -> None:
    """A histogram on the diagonal, scaled to fill it."""
    ax.stairs(heights / max(heights.max(), 1e-300), bins.edges, **style)


def mark(axes: np.ndarray, bins: Sequence[Bins], point: dict[int, float]) -> None:
    """Mark the reference in every panel, where it lies within the axes."""
    inside = {
        k: point[each.position]
        for k, each in enumerate(bins)
        if point and each.edges[0] <= point[each.position] <= each.edges[-1]
    }
    for (row, column), ax in np.ndenumerate(axes):
        if ax is None or row not in inside or column not in inside:
            continue
        if row == column:
            ax.axvline(inside[row], ymax=0.78, color=INK, linewidth=1)
        else:
            ax.plot(inside[column], inside[row], **MARK)


def _clear_ends(axis: Axis) -> None:
    """Keep ticks off the ends of an axis, where they would run into those of the next panel."""
    ends, scale = axis.get_view_interval(), axis.get_transform()
    low, high = scale.transform(ends)
    for ticks in (axis.get_majorticklocs(), MaxNLocator(5).tick_values(*ends)):
        ticks = np.array([tick for tick in ticks if ends[0] < tick < ends[1]])
        ticks = ticks[np.abs((scale.transform(ticks) - low) / (high - low) - 0.5) < 0.45]
        if len(ticks) > 1:
            break
    axis.set_major_locator(FixedLocator(list(ticks)))


def _fit(name: str, inches: float) -> str:
    """A name from `plain`, broken into lines no wider than a panel."""
    letters, step = name.replace(r"\$", "$"), max(int(inches * 13), 8)
    lines = re.findall(rf".{{1,{step}}}$|.{{1,{step - 1}}}[ _-]|.{{{step}}}", letters)
    return "\n".join(map(plain, lines))


def _profile(nroy: NROY, bins: Bins, point: dict[int, float]) -> Figure:
    """With one parameter there is nothing to project: the implausibility itself is drawn."""
    space = nroy.space
    unit = np.linspace(bins.quantiles[0], bins.quantiles[-1], 600).clip(EDGE, 1 - EDGE)
    unit = np.sort(np.append(unit, survey(nroy).unit[:600]))[:, None]
    x, scores = space.from_unit(unit)[:, 0], nroy.region.score(unit, np.inf)
    figure, ((ax,),) = grid(1, 1, 3, 7)
    whole = ax.get_xaxis_transform()
    ax.fill_between(
        x, 0, 1, scores > 1, color=PALE, alpha=0.5, lw=0, transform=whole, label="ruled out"
    )
    ax.plot(x, scores, color=BLUE)
    ax.axhline(1, color=RED, linestyle="--", label="cutoff")
    if point:
        ax.axvline(point[0], color=INK, linewidth=1, label="reference")
    ax.set(xlim=bins.edges[[0, -1]], ylim=(0, 1.05 * np.clip(scores.max(), 1.2, 6)))
    ax.set_xlabel(plain(space.names[0]) + " (zoomed)" * bins.zoomed)
    ax.set_ylabel("implausibility (cutoff = 1)")
    parameter_axis(ax, space, 0, ticks=7)
    legend(figure)
    return figure
