"""Figures of the fields that the posterior implies."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_basis._messages import check_count
from bayes_basis._types import Floats, Seed
from bayes_basis.data import Alignment, Observations
from bayes_basis.data.rows import Rows
from bayes_basis.data.transforms import TRANSFORMS
from bayes_basis.emulators import Emulator
from bayes_basis.plots._style import BLUE, GREEN, GREY, ORANGE, Z90, legend, stack, styled
from bayes_basis.plots._targets import Groups, intervals
from bayes_basis.plots._views import At, Fields, View, entitled, experiment_of, views

if TYPE_CHECKING:
    from bayes_basis.inference.conditioning import Kind

_DRAWN_VALUES = 2 * 10**6  # in all the draws of one kind of field
_MOST_MAPS = 4


@styled
def posterior_fields(
    idata: xr.DataTree,
    emulator: Emulator,
    observations: Observations,
    *,
    n_draws: int | None = None,
    fields: Fields = None,
    at: At = None,
    experiment: Any = None,
    random_seed: Seed = 0,
) -> Figure:
    """The calibrated simulator, the discrepancy and reality, against the observations.

    Bands and error bars hold 90%, and maps are medians. Named scalars have a panel each. Without a
    discrepancy, reality is the simulator. By default they rest on 20 to 300 draws, by the size of
    the field. Under learned errors each of the `n_draws` costs a factorisation.
    """
    source = _Source(idata, emulator, observations, experiment, random_seed)
    if n_draws is None:
        most = 60 if observations.unknowns() else 300
        n_draws = int(np.clip(_DRAWN_VALUES // emulator.ensemble.layout.size, 20, most))
    if source.alignment.scalar_names and not at:
        return entitled(intervals(source.alignment, source.seen(n_draws), fields), source.setting)
    shown = views(emulator.ensemble.layout, fields, at)
    if observations.discrepancy == 0:
        drawn = {"simulator": source.draw("simulator", n_draws, shown)}
    else:
        drawn = source.decompose(n_draws, shown)
    bands = {
        kind: [np.quantile(rows, [0.05, 0.5, 0.95], axis=0) for rows in each]
        for kind, each in drawn.items()
    }
    rows = []
    for k, view in enumerate(shown):
        levels, z = {kind: each[k] for kind, each in bands.items()}, source.observed(view)
        if not np.any(levels.get("discrepancy", 0)):  # other fields may have one
            levels = {"simulator": levels["simulator"]}
        rows.append((view, levels, levels.pop("discrepancy", None), z))
    widths = [
        (len(levels) + (z is not None) if view.spatial else 1) + (gap is not None or z is not None)
        for view, levels, gap, z in rows
    ]
    figure, axes = stack(widths, [view.height(w) for view, w in zip(shown, widths, strict=True)])
    for row, (view, levels, gap, z) in zip(axes, rows, strict=True):
        middle = TRANSFORMS[view.transform].forward(levels["simulator"][1])
        residual = None if z is None else z - middle
        if view.spatial:
            maps = {} if z is None else {"observed": view.to_user(z)}
            maps |= {kind: band[1] for kind, band in levels.items()}
            view.maps(row[: len(maps)], maps, view.label)
            if gap is not None:
                view.maps(row[-1:], {"discrepancy": gap[1]}, view.emulated_label, signed=True)
            elif residual is not None:
                view.maps(row[-1:], {"observed − simulator": residual}, view.emulated_label, True)
            continue
        for (kind, band), colour in zip(levels.items(), (BLUE, ORANGE), strict=False):
            _ribbon(view, row[0], band, colour, kind)
        row[0].set_ylabel(view.label)
        if z is not None and residual is not None:
            reach = source.reach(view)
            view.dots(row[0], view.to_user(z), "observed", view.to_user(z + reach))
            view.band(row[1], reach[0], reach[1], GREY, "observation error (90%)")
            view.dots(row[1], residual)
        else:
            source.overlay(row[0], view)
        if gap is not None:
            _ribbon(view, row[1], gap, GREEN, "discrepancy")
        for ax in row[1:]:
            ax.axhline(0, color=GREY, linewidth=0.8)
            ax.set_ylabel(f"{view.transform} ".removeprefix("identity ") + "difference")
    legend(figure)
    return entitled(figure, source.setting)


@styled
def draws(
    idata: xr.DataTree,
    emulator: Emulator,
    observations: Observations,
    kind: "Kind" = "reality",  # noqa: UP037
    *,
    n_draws: int | None = None,
    fields: Fields = None,
    at: At = None,
    experiment: Any = None,
    random_seed: Seed = 0,
) -> Figure:
    """Whole fields, each from one posterior draw, beside the observations.

    `kind` is as for `PosteriorFields.sample`: with "observations", the real ones should not stand
    out. By default there are three maps, or twenty curves.
    """
    source = _Source(idata, emulator, observations, experiment, random_seed)
    layout = source.alignment.layout if kind == "observations" else emulator.ensemble.layout
    shown = views(layout, fields, at)
    if n_draws is None:
        n_draws = _MOST_MAPS - 1 if all(view.spatial for view in shown) else 20
    check_count("n_draws", n_draws)
    rows = []
    for view, values in zip(shown, source.draw(kind, n_draws, shown), strict=True):
        z = None if kind == "discrepancy" else source.observed(view, kind == "observations")
        maps = {} if z is None else {"observed": view.to_user(z)}
        maps |= {f"draw {k + 1}": each for k, each in enumerate(values[: _MOST_MAPS - len(maps)])}
        rows.append((view, values, maps))
    widths = [len(maps) if view.spatial else 1 for view, _, maps in rows]
    figure, axes = stack(widths, [view.height(w) for view, w in zip(shown, widths, strict=True)])
    for row, (view, values, maps) in zip(axes, rows, strict=True):
        label = view.emulated_label if kind == "discrepancy" else view.label
        if view.spatial:
            view.maps(row, maps, label, signed=kind == "discrepancy")
            continue
        view.lines(row[0], values, f"draws of {kind}", color=ORANGE, alpha=0.6, linewidth=0.7)
        if "observed" in maps:
            view.dots(row[0], maps["observed"], "observed")
        row[0].set_ylabel(label)
    legend(figure)
    return entitled(figure, source.setting)


class _Source:
    """Draws and observations of one experiment, at the cells of some views."""

    def __init__(
        self,
        idata: xr.DataTree,
        emulator: Emulator,
        observations: Observations,
        experiment: Any,
        seed: Seed,
    ) -> None:
        from bayes_basis.inference import PosteriorFields  # other figures have no need of PyMC

        self._fields = PosteriorFields(idata, emulator, observations)
        self.setting, own = experiment_of(observations, experiment)
        self.alignment: Alignment = own.align(emulator.ensemble)
        self._layout, self._perfect = emulator.ensemble.layout, observations.discrepancy == 0
        self._setting = {str(name): value for name, value in self.setting.items()} or None
        self._seed = int(np.random.default_rng(seed).integers(2**63))
        operator = observations.operator
        self._tabled = isinstance(operator, Rows)
        self._indirect = (
            operator if isinstance(operator, Mapping) else self.alignment.fields if operator else ()
        )

    def draw(self, kind: Kind, n_draws: int, shown: list[View]) -> list[Floats]:
        sample = self._fields.sample(kind, n_draws, setting=self._setting, random_seed=self._seed)
        return [view.read(sample, 1) for view in shown]

    def decompose(self, n_draws: int, shown: list[View]) -> dict[str, list[Floats]]:
        kinds = self._fields.decompose(n_draws, setting=self._setting, random_seed=self._seed)
        return {kind: [view.read(each, 1) for view in shown] for kind, each in kinds.items()}

    def seen(self, n_draws: int) -> Groups:
        """Draws of the simulator, and of reality if it differs, at the observations."""
        kinds = self._fields.decompose(n_draws, setting=self._setting, random_seed=self._seed)
        colours: dict[Kind, str] = {"simulator": BLUE, "reality": ORANGE}
        return {
            kind: (self.alignment.observe(self._layout.flatten(kinds[kind])), colour)
            for kind, colour in list(colours.items())[: 1 if self._perfect else 2]
        }

    def reach(self, view: View) -> Floats:
        """The two ends of a 90% interval of the error, where `observed` has values."""
        return np.outer([-Z90, Z90], self._at(self._sd, view))

    def overlay(self, ax: Axes, view: View) -> None:
        """Draw the rows of a table that lie along a curve, at their own times or places."""
        if not self._tabled or view.name not in self.alignment.fields:
            return
        for own in views(self.alignment.layout, view.name):
            axes = [[coord.name for coord in each.coords] for each in (own, view)]
            alike = own.label == view.label and axes[0] == axes[1]
            if alike and (view.kind == "curve" or view.columns.size == 1):
                z, reach = self.alignment.values[own.cells], self.reach(own)
                own = replace(own, kind=view.kind)
                own.dots(ax, own.to_user(z), "observed", own.to_user(z + reach))

    @cached_property
    def _sd(self) -> Floats:
        return self.alignment.sd(discrepancy=False)

    def _at(self, vector: Floats, view: View) -> Floats:
        return self.alignment.layout.unmask(vector, view.name).ravel()[view.positions]

    def observed(self, view: View, own: bool = False) -> Floats | None:
        """On the emulated scale. None if they are of other cells, in a view not their `own`."""
        layout = self.alignment.layout
        if view.name not in layout.fields or (view.name in self._indirect and not own):
            return None
        values = self._at(self.alignment.values, view)
        return values if np.isfinite(values).any() else None


def _ribbon(view: View, ax: Axes, band: Floats, colour: str, label: str) -> None:
    view.band(ax, band[0], band[2], colour)
    view.lines(ax, band[1], f"{label} (90%)", color=colour)
