"""Figures of which parameters move the field."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from bayes_basis.data.layout import Labelled
from bayes_basis.emulators import FieldEmulator
from bayes_basis.emulators.sensitivity import Controls, SobolIndices
from bayes_basis.parameters import ParameterSpace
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
from bayes_basis.plots._views import MAX_FIELDS, At, Fields, View, check_names, views

_MOST_BARS, _MOST_EFFECTS, _MOST_KEYS = 25, 4, 8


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
    first to the last. A `Choice` has a curve for each level. By default the parameters are the four
    with the largest effects.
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
    levels, space = labelled["prior_quantile"].to_numpy(), emulator.ensemble.space
    if rarest := [space.choices[names[j]].p.min() for j in chosen if names[j] in space.choices]:
        by_level = emulator.main_effects(min(int(1 / min(rarest)) + 1, 100), controls=controls)
    for view, each, row in zip(shown, effects, axes, strict=True):
        if view.spatial:
            changes = {_title(labelled, space, j): each[j, -1] - each[j, 0] for j in chosen}
            view.maps(row, changes, f"change in {view.emulated_label}", signed=True)
            continue
        for j, ax in zip(chosen, row, strict=True):
            if names[j] in space.choices:
                _level_lines(ax, view, by_level, j)
            for level, effect in zip(levels, each[j], strict=True):
                if names[j] not in space.choices:
                    view.lines(ax, effect, f"{level:.0%} quantile", color=colours.to_rgba(level))
            ax.set_title(plain(names[j]))
            if ax is not row[0]:
                ax.sharey(row[0])
                ax.tick_params(labelleft=False)
        row[0].set_ylabel(f"shift in {view.emulated_label}")
    legend(figure)
    return figure


def _title(effects: Labelled, space: ParameterSpace, j: int) -> str:
    """What a map shows the change of."""
    if (name := space.names[j]) not in space.choices:
        return plain(name)
    first, *_, last = effects["parameter_label"].to_numpy()[:, j]
    return plain(f"{name}: {first} to {last}")


def _level_lines(ax: Axes, view: View, effects: Labelled, j: int) -> None:
    """A curve for each level of a switch, with a key of its own if there is room."""
    curves = dict(
        zip(effects["parameter_label"].to_numpy()[:, j], view.read(effects, 2)[j], strict=True)
    )
    keys = []
    for k, (label, curve) in enumerate(curves.items()):
        view.lines(ax, curve, color=(colour := colormaps["tab10"](k % 10)))
        keys.append(Line2D([], [], color=colour, label=plain(label)))
    if len(keys) <= _MOST_KEYS:
        ax.legend(handles=keys, fontsize=7)
