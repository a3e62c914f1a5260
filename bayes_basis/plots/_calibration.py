"""Figures of the posterior of the parameters, and ArviZ's diagnostics of the chains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter1d

from bayes_basis._messages import listing
from bayes_basis._types import Floats
from bayes_basis.matching import NROY
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.levels import variable_names
from bayes_basis.parameters.space import Points, as_names
from bayes_basis.plots._lattice import (
    MARK,
    Names,
    choose,
    mark,
    read_point,
    silhouette,
    square,
    with_point,
)
from bayes_basis.plots._style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    WIDTH,
    Plot,
    expect,
    legend,
    panels,
    parameter_axis,
    plain,
    styled,
)
from bayes_basis.plots._survey import Bins, prior_mass, survey
from bayes_basis.plots._views import check_names

_MOST_POINTS = 1500
_MOST_TRACES = 16
_MOST_LABELLED = 6  # bars that have room for their numbers


@styled
def marginals(
    idata: xr.DataTree,
    nroy: NROY,
    *,
    parameters: Names = None,
    reference: Points | None = None,
    zoom: bool = True,
) -> Figure:
    """Each parameter's density under the prior, in the NROY space and under the posterior.

    The options are those of `lattice`.
    """
    space, draws, kept, shown, point = _gather(idata, nroy, parameters, reference)
    figure, axes = panels(len(shown))
    for ax, j in zip(axes, shown, strict=True):
        both = with_point(np.append(kept[:, j], draws[:, j]), point, j)
        bins = Bins.over(space, j, 200, both if zoom else None)
        (_bars if space.discrete[j] else _curves)(ax, space, bins, kept[:, j], draws[:, j])
        if point:
            ax.axvline(point[j], color=INK, linewidth=1, label="reference")
        ax.set(xlim=bins.edges[[0, -1]], ylim=(0, None), yticks=[])
        ax.set_xlabel(plain(space.names[j]) + " (zoomed)" * bins.zoomed)
        ax.spines["left"].set_visible(False)
        parameter_axis(ax, space, j, ticks=4 if len(shown) > 2 else 6)
    legend(figure)
    return figure


@styled
def pairs(
    idata: xr.DataTree,
    nroy: NROY,
    *,
    parameters: Names = None,
    reference: Points | None = None,
    zoom: bool = True,
) -> Figure:
    """Posterior draws over points of the NROY space, a pair of parameters at a time.

    The options are those of `lattice`.
    """
    space, draws, kept, shown, point = _gather(idata, nroy, parameters, reference)
    both = np.vstack([kept, draws])
    bins = [
        Bins.over(space, j, 30, with_point(both[:, j], point, j) if zoom else None) for j in shown
    ]
    figure, axes = square(space, bins, top=0.45, corner=True)
    size = 4 if len(shown) <= 6 else 2
    for values, colour in [(kept, BLUE), (draws, ORANGE)]:
        few = values[:: -(-len(values) // _MOST_POINTS), shown]
        few = few + space.discrete[shown] * np.random.default_rng(0).uniform(-0.3, 0.3, few.shape)
        for row, each in enumerate(bins):
            counts = np.histogram(values[:, each.position], each.edges)[0].astype(float)
            silhouette(
                axes[row, row], each, counts, color=colour, alpha=0.7, fill=colour == ORANGE, lw=1
            )
            for column, ax in enumerate(axes[row, :row]):
                ax.plot(*few.T[[column, row]], ".", color=colour, alpha=0.35, ms=size, mew=0)
                ax.set(facecolor="#f6f6f6", rasterized=True)
    mark(axes, bins, point)
    keys: list = [Patch(color=BLUE, label="not ruled out"), Patch(color=ORANGE, label="posterior")]
    keys += [Line2D([], [], label="reference", **MARK)] * bool(point)
    figure.legend(handles=keys, loc="upper center", ncols=3)
    return figure


@styled
def traces(idata: xr.DataTree, *, var_names: Names = None) -> Figure:
    """ArviZ's trace plot of the scalar variables, with their names kept as text."""
    from arviz_plots import plot_trace

    thin_lines: Any = {"trace": {"linewidth": 0.4, "alpha": 0.7}}
    return _from_arviz(partial(plot_trace, visuals=thin_lines), idata, var_names)


@styled
def ranks(idata: xr.DataTree, *, var_names: Names = None) -> Figure:
    """ArviZ's rank plot of the scalar variables."""
    from arviz_plots import plot_rank

    if not len(var_names := rankable(idata)[:_MOST_TRACES] if var_names is None else var_names):
        raise ValueError("Expected a continuous variable to rank, but all are discrete.")
    return _from_arviz(plot_rank, idata, var_names)


def rankable(idata: xr.DataTree) -> list[str]:
    """The scalars without ties, which ArviZ's rank plot needs."""
    posterior = posterior_of(idata)
    return [name for name in scalars(posterior) if posterior[name].dtype.kind == "f"]


def posterior_of(idata: xr.DataTree) -> xr.Dataset:
    """The posterior group, which must be there."""
    expect(idata, xr.DataTree, "bb.calibrate or bb.sample")
    if "posterior" not in idata.children:
        raise ValueError(f"Expected a group 'posterior', but got {listing(idata.children)}.")
    posterior = idata["posterior"].to_dataset()
    return posterior.assign_coords(chain=posterior["chain"], draw=posterior["draw"])


def scalars(posterior: xr.Dataset) -> list[str]:
    """The variables that are one number in each draw."""
    return [str(k) for k, each in posterior.items() if set(each.dims) == {"chain", "draw"}]


def parameter_draws(idata: xr.DataTree, space: ParameterSpace) -> Floats:
    """The (draws, d) posterior of the parameters."""
    posterior, names = posterior_of(idata), variable_names(space)
    if missing := [name for name in names if name not in scalars(posterior)]:
        raise ValueError(
            f"Expected the posterior to hold the parameters {listing(missing)}, but got "
            f"{listing(posterior.data_vars)}. Pass the calibration that goes with this NROY space."
        )
    return np.column_stack([posterior[name].to_numpy().ravel() for name in names]).astype(float)


def _gather(
    idata: xr.DataTree, nroy: NROY, parameters: Names, reference: Points | None
) -> tuple[ParameterSpace, Floats, Floats, list[int], dict[int, float]]:
    expect(nroy, NROY, "bb.history_match")
    space = nroy.space
    draws, kept = parameter_draws(idata, space), space.from_unit(survey(nroy).unit)
    shown = choose(space, parameters, draws)
    return space, draws, kept, shown, read_point(reference, space, shown)


def _curves(ax: Axes, space: ParameterSpace, bins: Bins, kept: Floats, draws: Floats) -> None:
    """The three densities of a continuous parameter."""
    log = space.log[bins.position]
    scale = np.log if log else np.asarray
    step = np.ptp(scale(bins.edges)) / len(bins.mass)
    prior = prior_mass(space, [bins])
    ax.stairs(prior / step, bins.edges, baseline=None, color=GREY, ls="--", label="prior")
    for values, colour, label in [(kept, BLUE, "not ruled out"), (draws, ORANGE, "posterior")]:
        x, density = _density(scale(values), scale(bins.edges[[0, -1]]))
        x = np.exp(x) if log else x
        ax.plot(x, density, color=colour, label=label)
    ax.fill_between(x, density, color=ORANGE, alpha=0.25, linewidth=0)


def _bars(ax: Axes, space: ParameterSpace, bins: Bins, kept: Floats, draws: Floats) -> None:
    """The three probabilities of each level."""
    left, width = bins.edges[:-1], np.diff(bins.edges)
    prior = prior_mass(space, [bins])
    ax.hlines(prior, left + 0.05 * width, left + 0.95 * width, GREY, "--", label="prior")
    for values, start, colour, label in [
        (kept, 0.12, BLUE, "not ruled out"),
        (draws, 0.5, ORANGE, "posterior"),
    ]:
        shares = np.histogram(values, bins.edges)[0] / len(values)
        bars = ax.bar(left + start * width, shares, 0.38 * width, align="edge", color=colour)
        ax.plot([], [], color=colour, label=label)
    if len(left) <= _MOST_LABELLED:
        ax.bar_label(bars, [f"{share:.0%}" for share in shares], size=8)
        ax.margins(y=0.15)


def _density(values: Floats, window: Floats) -> tuple[Floats, Floats]:
    """A kernel estimate over the values' own range, reflected at the ends of `window`."""
    width = 0.7 * max(values.std(), 1e-9 * np.ptp(window)) * len(values) ** -0.2
    ends = np.clip([values.min() - 3 * width, values.max() + 3 * width], *window)
    counts, edges = np.histogram(values, 256, tuple(ends))
    step = edges[1] - edges[0]
    return edges[:-1] + step / 2, gaussian_filter1d(counts / len(values) / step, width / step)


def _from_arviz(plot: Callable[..., Any], idata: xr.DataTree, var_names: Names) -> Figure:
    from arviz_base.labels import MapLabeller
    from matplotlib import pyplot as plt

    posterior = posterior_of(idata)
    names = scalars(posterior)[:_MOST_TRACES] if var_names is None else as_names(var_names)
    check_names(names, scalars(posterior), "var_names")
    # ArviZ gets stand-in names, so that it neither reads users' as patterns nor as mathematics.
    labels: dict[Any, Any] = {f"v{k}": plain(name) for k, name in enumerate(names)}
    groups = {
        "posterior": xr.Dataset({k: posterior[n] for k, n in zip(labels, names, strict=True)})
    }
    if "sample_stats" in idata.children:
        groups["sample_stats"] = idata["sample_stats"].to_dataset()
    rows = -(-len(names) // 4)
    columns = -(-len(names) // rows)
    size = min(WIDTH, 2.5 + 2.5 * columns), 1.7 * rows + 0.4
    options = {"figsize": size, "FigureClass": Plot, "layout": "constrained"}
    with plt.ioff():
        collection = plot(
            xr.DataTree.from_dict(groups),
            backend="matplotlib",
            labeller=MapLabeller(labels),
            col_wrap=columns,
            figure_kwargs=options,
        )
    figure = collection.viz["figure"].item()
    plt.close(figure)
    return figure
