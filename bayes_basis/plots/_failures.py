"""The figure of where the simulator fails."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayes_basis._types import Floats
from bayes_basis.data import Ensemble
from bayes_basis.matching import NROY
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.failures import SAFE, SURE, Failures
from bayes_basis.parameters.tables import as_names
from bayes_basis.plots._lattice import Names
from bayes_basis.plots._style import (
    BLUE,
    GREY,
    INK,
    RED,
    expect,
    grid,
    legend,
    parameter_axis,
    plain,
    styled,
)
from bayes_basis.plots._views import check_names

_STEPS, _OTHERS = 80, 24  # along an axis, and runs at which the other parameters are held


@styled
def failures(source: Ensemble | NROY, *, parameters: Names = None) -> Figure:
    """The runs that failed and those that did not, over the chance of failure that they show.

    The chance is averaged over the parameters that are not shown.

    Parameters
    ----------
    source
        An NROY space has the runs of all its waves.
    parameters
        One or two. By default, those that failures depend on most.
    """
    expect(source, Ensemble | NROY, "bb.Ensemble or bb.history_match")
    space, learned = source.space, source.space.failures
    if learned:
        values, failed = learned.values, learned.failed
    else:
        ensemble = source if isinstance(source, Ensemble) else source.emulator.ensemble
        values = np.vstack([ensemble.values, space.values(ensemble.failed)])
        failed = np.arange(len(values)) >= ensemble.n_runs
    names = (
        as_names(parameters) if parameters else (learned.names if learned else space.columns)[:2]
    )
    check_names(names, space.columns, "parameters")
    if len(shown := space.positions(names)) > 2:
        raise ValueError(f"Expected one or two `parameters`, but got {len(names)}.")

    figure, ((ax,),) = grid(1, 1, 3.2 if len(shown) == 1 else 4.4, 6.2)
    axes = [_axis(space, j, values[:, j]) for j in shown]
    risk = _risk(learned, shown, axes) if learned else np.zeros([len(each) for each in axes])
    levels = np.array([name in space.choices for name in names])
    points = values[:, shown] + levels * np.random.default_rng(0).uniform(
        -0.3, 0.3, (len(values), len(shown))
    )
    if len(shown) == 1:
        ax.plot(axes[0], risk, color=RED, drawstyle="steps-mid", label="chance of failure")
        ax.axhline(SURE, color=GREY, linewidth=0.8, label="ruled out above")
        ax.axhline(SAFE, color=GREY, linewidth=0.8, linestyle="--", label="new runs below")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        points = np.column_stack([points, np.where(failed, 1.06, -0.06)])
    else:
        mesh = ax.pcolormesh(*axes, risk.T, cmap="Reds", vmin=0, vmax=1.4, rasterized=True)
        bar = figure.colorbar(mesh, label="chance of failure", format=PercentFormatter(1))
        bar.ax.set_ylim(0, 1)
        ax.set_ylabel(plain(names[1]))
        parameter_axis(ax, space, shown[1], "y", 6)
    ax.plot(*points[~failed].T, ".", color=BLUE, clip_on=False, label="ran")
    ax.plot(*points[failed].T, "x", color=INK, ms=5, clip_on=False, label="failed")
    ax.set_xlabel(plain(names[0]))
    parameter_axis(ax, space, shown[0], "x", 6)
    legend(figure)
    return figure


def _axis(space: ParameterSpace, j: int, runs: Floats) -> Floats:
    """The values of column `j` at which the chance is drawn."""
    low, high = space.working_range(j)
    if space.columns[j] in space.choices:
        return np.arange(round(high) + 1.0)
    low, high = min(low, runs.min()), max(high, runs.max())
    return (np.geomspace if space.log[j] else np.linspace)(low, high, _STEPS)


def _risk(learned: Failures, shown: list[int], axes: list[Floats]) -> Floats:
    mesh = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    others = np.random.default_rng(0).permutation(learned.values)[:_OTHERS]
    points = np.tile(others, (*mesh.shape[:-1], 1, 1))
    points[..., shown] = mesh[..., None, :]
    return (
        learned.risk(points.reshape(-1, others.shape[1])).reshape(points.shape[:-1]).mean(axis=-1)
    )
