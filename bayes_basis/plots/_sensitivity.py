"""Figures of which parameters move the field."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayes_basis.emulators import FieldEmulator
from bayes_basis.emulators.sensitivity import Controls, SobolIndices
from bayes_basis.parameters.tables import as_names
from bayes_basis.plots._style import (
    BLUE,
    SKY,
    WIDTH,
    expect,
    grid,
    legend,
    plain,
    stack,
    styled,
)
from bayes_basis.plots._views import MAX_FIELDS, At, Fields, check_names, views

_MOST_BARS, _MOST_EFFECTS = 25, 4


@styled
def sobol(indices: SobolIndices, *, fields: Fields = None) -> Figure:
    """First-order and total Sobol indices of each field. The gap between them is interaction."""
    expect(indices, SobolIndices, "emulator.sobol()")
    known = list(indices.total.columns)
    names = known[:MAX_FIELDS] if fields is None else list(as_names(fields))
    check_names(names, known, "fields")
    order = indices.total[names].mean(axis=1).nlargest(_MOST_BARS).index
    width = min(WIDTH, 3 + 3 * len(names))
    figure, (axes,) = grid(1, len(names), 0.9 + 0.25 * len(order), width, sharex=True, sharey=True)
    y = -np.arange(len(order))
    for ax, name in zip(axes, names, strict=True):
        ax.barh(y, indices.total.loc[order, name].clip(0), 0.75, color=SKY, label="total")
        ax.barh(y, indices.first_order.loc[order, name].clip(0), 0.4, color=BLUE, label="alone")
        ax.set_title(plain(name))
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes[0].set_yticks(y, map(plain, order))
    figure.supxlabel("share of the variance under the priors")
    legend(figure)
    return figure


@styled
def main_effects(
    emulator: FieldEmulator,
    *,
    parameters: Fields = None,
    fields: Fields = None,
    at: At = None,
    controls: Controls = None,
) -> Figure:
    """How each field shifts with a parameter, the others being averaged over their priors.

    Curves are drawn at five of its prior quantiles, 10% to 90%, and a map is the change from the
    first to the last. By default the parameters are the four with the largest effects.
    """
    expect(emulator, FieldEmulator, "bb.fit_emulator")
    names, shown = emulator.ensemble.space.names, views(emulator.ensemble.layout, fields, at)
    if parameters is not None:
        check_names(as_names(parameters), names, "parameters")
    labelled = emulator.main_effects(5, controls=controls)
    effects = [view.read(labelled, 2) for view in shown]
    sizes = [np.sum(each**2, axis=(1, 2)) / (np.sum(each**2) + 1e-300) for each in effects]
    chosen = list(np.argsort(-np.sum(sizes, axis=0))[:_MOST_EFFECTS])
    if parameters is not None:
        chosen = [names.index(name) for name in dict.fromkeys(as_names(parameters))]

    figure, axes = stack([len(chosen)] * len(shown), [view.height(len(chosen)) for view in shown])
    colours = ScalarMappable(Normalize(0, 1), "cividis")
    levels = labelled["prior_quantile"].to_numpy()
    for view, each, row in zip(shown, effects, axes, strict=True):
        if view.spatial:
            changes = {plain(names[j]): each[j, -1] - each[j, 0] for j in chosen}
            view.maps(row, changes, f"change in {view.emulated_label}", signed=True)
            continue
        for j, ax in zip(chosen, row, strict=True):
            for level, effect in zip(levels, each[j], strict=True):
                label = f"{level:.0%} quantile"
                view.lines(ax, effect, label, color=colours.to_rgba(level))
            ax.set_title(plain(names[j]))
            if ax is not row[0]:
                ax.sharey(row[0])
                ax.tick_params(labelleft=False)
        row[0].set_ylabel(f"shift in {view.emulated_label}")
    legend(figure)
    return figure
