"""How far each of the simulator's own runs is from the observations."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from bayes_basis.matching import NROY, match_runs
from bayes_basis.parameters.tables import as_names
from bayes_basis.plots._style import GREY, Plot, expect, legend, plain, styled, wave_colour
from bayes_basis.plots._targets import MAX_TARGETS
from bayes_basis.plots._views import Fields, check_names

_LINEAR = 3.0  # sds, beyond which the axis is logarithmic


def misses(nroy: NROY, *, targets: Fields = None) -> Figure:
    """Each run's miss in sds, by target and wave, as `match_runs` gives it.

    Named values have signed misses, and fields a root mean square. A run matches if it is inside
    every band. `targets` names the columns to draw: by default all, or the 24 missed most often.
    """
    expect(nroy, NROY, "bb.history_match")
    return draw_misses(match_runs(nroy.emulator.ensemble, nroy.observations), nroy, targets)


@styled
def draw_misses(table: pd.DataFrame, nroy: NROY, targets: Fields = None) -> Figure:
    """`misses`, from the `table` of the last wave's runs."""
    limits = pd.Series(table.attrs["limits"])
    often = table[limits.index].abs().gt(limits).sum().nlargest(MAX_TARGETS).index
    shown = [k for k in limits.index if k in often] if targets is None else as_names(targets)
    check_names(shown, list(limits.index), "targets")
    compared = table[limits.index].notna().any(axis=1)
    waves = list(table[compared].groupby(nroy.wave_of_run))
    kinds = [[k for k in shown if (k in table.attrs["fields"]) == rms] for rms in (False, True)]
    parts = [(names, rms) for names, rms in zip(kinds, (False, True), strict=True) if names]

    heights = [0.6 + len(names) * (0.22 + 0.09 * len(waves)) for names, _ in parts]
    figure = Plot((8, sum(heights) + 0.6), layout="constrained")
    axes = figure.subplots(len(parts), squeeze=False, height_ratios=heights)[:, 0]
    for ax, (names, rms) in zip(axes, parts, strict=True):
        rows, reach = np.arange(len(names)), limits[names].to_numpy()
        left = 0 * reach if rms else -reach
        ax.barh(rows, reach - left, 0.9, left, color=GREY, alpha=0.2, label="allowed")
        for k, (wave, runs) in enumerate(waves):
            lane = (k + np.linspace(0.2, 0.8, len(runs))[:, None]) / len(waves) - 0.5
            x, y = runs[names].to_numpy().ravel(), (rows + 0.85 * lane).ravel()
            label = f"wave {wave}: {runs['matches'].sum()} of {len(runs)} match"
            ax.plot(x, y, ".", color=wave_colour(int(str(wave))), ms=6, mew=0, label=label)
        ax.set_yticks(rows, list(map(plain, names)))
        ax.set_ylim(len(names) - 0.5, -0.5)
        _miss_axis(ax, float(table[names].abs().max().max()), rms)
    legend(figure)
    return figure


def _miss_axis(ax: Axes, largest: float, rms: bool) -> None:
    end = 1.2 * max(largest, _LINEAR)
    ax.set_xscale("symlog", linthresh=_LINEAR, linscale=0.6)
    decades = 10.0 ** np.arange(1, np.log10(end))
    ticks = [_LINEAR, *decades[:: -(-len(decades) // 4) or 1], *[30.0] * (30 < end < 1000)]
    ax.set_xticks([0, 1, *ticks] if rms else [0, *ticks, *np.negative(ticks)])
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("-", "−")))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(0 if rms else -end, end)
    ax.set_xlabel("root mean square miss (sds)" if rms else "run − observed (sds)")
