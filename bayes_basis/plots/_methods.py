"""The figure of `compare_methods`."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_basis.parameters.space import Points
from bayes_basis.plots._lattice import Names, choose, read_point, with_point
from bayes_basis.plots._style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    expect,
    legend,
    panels,
    parameter_axis,
    plain,
    styled,
)
from bayes_basis.plots._survey import Bins

if TYPE_CHECKING:
    from bayes_basis.workflows.comparison import MethodComparison

_COLOURS = (BLUE, BLUE, ORANGE, ORANGE, GREEN, GREEN)


@styled
def methods(
    comparison: "MethodComparison",  # noqa: UP037
    *,
    parameters: Names = None,
    reference: Points | None = None,
    zoom: bool = True,
) -> Figure:
    """Each method's range for each parameter, and how well it predicted the held-out cells.

    The options are those of `lattice`.
    """
    from bayes_basis.workflows.comparison import MethodComparison  # which loads PyMC

    expect(comparison, MethodComparison, "bb.compare_methods")
    table, space = comparison.table, comparison.space
    if not comparison.samples:
        raise ValueError("Every method was refused, so there is nothing to draw. See `.refusals`.")
    samples = {
        table.index.get_loc(k): space.values(v, controls=False)
        for k, v in comparison.samples.items()
    }
    pooled = np.vstack(list(samples.values()))
    shown, scored = choose(space, parameters, pooled), table["crps"].notna().any()
    point = read_point(reference, space, shown)
    figure, axes = panels(len(shown) + 2 * scored, height=2.1, sharey=True)

    for ax, j in zip(axes, shown, strict=False):
        for row, values in samples.items():
            low, lower, median, upper, high = np.percentile(values[:, j], [5, 25, 50, 75, 95])
            ax.hlines([row, row], [low, lower], [high, upper], _COLOURS[row], linewidths=[1.4, 5])
            ax.plot(median, row, "|", color="white", ms=5)
        if point:
            ax.axvline(point[j], color=INK, linewidth=1, zorder=1, label="reference")
        ends = with_point(np.quantile(pooled[:, j], [0.005, 0.995]), point, j)
        bins = Bins.over(space, j, 1, ends if zoom else None)
        ax.set(xlim=bins.edges[[0, -1]], xlabel=plain(space.names[j]) + " (zoomed)" * bins.zoomed)
        parameter_axis(ax, space, j)
    if scored:
        _scores(axes[-2], table["crps"].to_numpy(), "held-out CRPS (less is better)")
        axes[-2].set_xlim(0, 1.15 * table["crps"].max())
        _scores(axes[-1], 100 * table["coverage"].to_numpy(), "held-out cells covered (%)")
        axes[-1].axvline(90, color=GREY, linestyle="--", linewidth=1, label="nominal coverage")
        axes[-1].set_xlim(0, 104)

    axes[0].plot([], [], color=GREY, linewidth=5, label="central 50%")
    axes[0].plot([], [], color=GREY, label="central 90%")
    labels = [
        name + f" ({status})" * (name in comparison.refusals)
        for name, status in table["status"].items()
    ]
    axes[0].set_yticks(range(len(table)), labels)
    axes[0].set_ylim(len(table) - 0.5, -0.5)
    legend(figure)
    return figure


def _scores(ax: Axes, values: np.ndarray, label: str) -> None:
    ax.scatter(values, np.arange(len(values)), 22, _COLOURS, zorder=3)
    ax.set_xlabel(label)
