"""Figures of the progress of history matching."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from bayes_basis._display import percent
from bayes_basis._types import Floats, Ints
from bayes_basis.data import Alignment, Ensemble, Observations
from bayes_basis.data.lazy import fetch
from bayes_basis.matching import NROY
from bayes_basis.matching.runs import runs_at
from bayes_basis.plots._style import (
    BLUE,
    RED,
    Z90,
    expect,
    grid,
    legend,
    stack,
    styled,
    wave_colour,
)
from bayes_basis.plots._survey import share_by_cutoff, survey
from bayes_basis.plots._targets import targets
from bayes_basis.plots._views import At, Fields, entitled, experiment_of, observe, views

_MOST_RUNS = 40  # drawn from each wave


@styled
def waves(nroy: NROY) -> Figure:
    """The share of the prior that is left after each wave, with two standard errors."""
    expect(nroy, NROY, "bb.history_match")
    numbers = range(1, len(nroy.waves) + 1)
    left, errors = np.transpose([(1.0, 0.0), *(nroy.up_to(k).volume for k in numbers)])
    figure, ((ax,),) = grid(1, 1, 2.6, 6)
    ax.errorbar(range(len(left)), left, 2 * errors, fmt="o-", color=BLUE, markersize=5)
    for k in numbers:
        ax.annotate(percent(left[k]), (k, left[k]), (6, 6), textcoords="offset points")
    ax.set_xticks(range(len(left)), ["prior", *(f"wave {k}" for k in numbers)])
    ax.set_xlim(-0.3, len(left) - 0.5)
    _share_axis(ax, left)
    return figure


@styled
def cutoff(nroy: NROY) -> Figure:
    """The share of the prior that would be left, were every wave's cutoff multiplied.

    A steep curve means that the size of the space rests on the choice of bound and errors.
    """
    expect(nroy, NROY, "bb.history_match")
    multiples, left = share_by_cutoff(nroy)
    figure, ((ax,),) = grid(1, 1, 2.6, 6)
    ax.plot(multiples, left, color=BLUE)
    ax.plot(1, nroy.fraction, "o", color=RED, label=f"as matched: {percent(nroy.fraction)}")
    ax.set(xscale="log", xlabel="multiple of the cutoff")
    ticks = [tick for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10) if tick >= multiples[0]]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.xaxis.set_minor_formatter(NullFormatter())
    _share_axis(ax, left)
    ax.legend(loc="lower right")
    return figure


@styled
def outputs(nroy: NROY, *, fields: Fields = None, at: At = None, experiment: Any = None) -> Figure:
    """Each wave's new runs, and the emulator's mean over the NROY space, against the observations.

    Maps show the mean of each, less the observations. Named scalars have a panel each. Error bars
    hold 90%. A wave that has no runs at the experiment's controls shows those at any.
    """
    expect(nroy, NROY, "bb.history_match")
    emulator, space = nroy.emulator, nroy.space
    setting, observations = experiment_of(nroy.observations, experiment)
    alignment = observations.align(emulator.ensemble)
    values = space.from_unit(survey(nroy).unit[:_MOST_RUNS])
    inputs = space.inputs(values, space.setting(setting))

    ensembles = list(_new_runs(nroy, setting, observations, alignment))
    if alignment.scalar_names and not at:
        groups = {
            f"wave {k} runs": (
                seen.observe(fetch(ensemble.matrix[rows])),
                wave_colour(k),
            )
            for k, ensemble, rows, seen in ensembles
        }
        kept = alignment.observe(emulator.field_moments(inputs)[0])
        groups["not ruled out (emulated)"] = kept, BLUE
        return entitled(targets(alignment, groups, fields), setting)
    reach = np.outer([-Z90, Z90], alignment.sd(discrepancy=False))
    shown = views(alignment.layout, fields, at)
    widths = [min(len(ensembles), 2) + 2 if view.spatial else 1 for view in shown]
    figure, axes = stack(widths, [v.height(w) for v, w in zip(shown, widths, strict=True)])
    for view, row in zip(shown, axes, strict=True):
        z, most = alignment.values[view.cells], None if view.spatial else _MOST_RUNS
        runs = {
            number: observe(seen, view, partial(_read, ensemble, rows[:most]))
            for number, ensemble, rows, seen in ensembles
        }
        kept = observe(alignment, view, lambda cells: emulator.field_moments(inputs, cells)[0])
        if view.spatial:
            ends = [k for k in runs if k in (min(runs), max(runs))]
            means = {f"wave {k} runs": runs[k] for k in ends} | {"not ruled out": kept}
            view.maps(row[:1], {"observed": view.to_user(z)}, view.label)
            biases = {title: each.mean(axis=0) - z for title, each in means.items()}
            view.maps(row[1:], biases, "mean − observed", signed=True)
            continue
        for number, each in runs.items():
            colour = wave_colour(number)
            view.lines(row[0], view.to_user(each), color=colour, alpha=0.4, linewidth=0.6)
            row[0].plot([], [], color=colour, label=f"wave {number} runs")
        view.lines(row[0], view.to_user(kept), color=BLUE, alpha=0.4, linewidth=0.6)
        row[0].plot([], [], color=BLUE, label="not ruled out (emulated)")
        view.dots(row[0], view.to_user(z), "observed", view.to_user(z + reach[:, view.cells]))
        row[0].set_ylabel(view.label)
    legend(figure)
    return entitled(figure, setting)


def _new_runs(
    nroy: NROY, setting: pd.Series, observations: Observations, target: Alignment
) -> Iterator[tuple[int, Ensemble, Ints, Alignment]]:
    """For each wave that has the cells of `target`: its number, and the runs no earlier one had."""
    seen: set[tuple[object, ...]] = set()
    designs = [wave.emulator.ensemble.design for wave in nroy.waves]
    shared = [name for name in designs[0] if all(name in each for each in designs)]
    last = nroy.emulator.ensemble
    for number, wave in enumerate(nroy.waves, 1):
        ensemble = wave.emulator.ensemble
        try:
            alignment = target if ensemble is last else observations.align(ensemble)
        except ValueError:  # an earlier wave may have emulated other outputs
            continue
        cells = [
            (each.transforms, *map(np.ndarray.tobytes, each.indices.values()))
            for each in (alignment.layout, target.layout)
        ]
        if cells[0] != cells[1]:
            continue
        keys = list(ensemble.design[shared].itertuples(index=False, name=None))
        if rows := [i for i, key in enumerate(keys) if key not in seen]:
            alike = ensemble.space.controls == last.space.controls
            own = np.intersect1d(rows, runs_at(ensemble, setting)) if alike else np.array(rows)
            yield number, ensemble, np.array(own if len(own) else rows), alignment
        seen.update(keys)


def _read(ensemble: Ensemble, rows: Ints, cells: Ints) -> Floats:
    return ensemble.matrix[:, cells][rows]


def _share_axis(ax: Axes, left: Floats) -> None:
    wide = left.max() > 40 * left.min()
    ax.set(ylabel="share of the prior left", yscale="log" if wide else "linear")
    if not wide:
        ax.set_ylim(0, 1.1 * left.max())
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: percent(value)))
    ax.yaxis.set_minor_formatter(NullFormatter())
