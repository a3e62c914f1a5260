"""A field as a curve, a map, a scatter or a row of points, according to its coordinates.

A view picks no more cells than a picture can show, so that drawing costs nothing in ℓ.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats, Ints
from bayes_basis.data import Alignment, Layout, Observations
from bayes_basis.data.layout import Labelled
from bayes_basis.data.repeats import REPEAT, has_repeats
from bayes_basis.data.transforms import TRANSFORMS
from bayes_basis.labels.roles import Role, has_role
from bayes_basis.labels.tables import lists_names
from bayes_basis.parameters.tables import as_names
from bayes_basis.plots._style import INK, PALE, WIDTH, expect, plain, with_units

type Fields = str | Sequence[str] | None
type At = Mapping[str, Any] | None

MAX_FIELDS = 6
_MOST_CELLS = {"curve": 2000, "points": 2000, "scatter": 20_000, "map": 250}  # along each axis
_FEW = 80
_MOST_SERIES = 8  # of one field, which are drawn apart and not as the rows of a map
_EAST: tuple[Role, ...] = ("longitude", "X")
_NORTH: tuple[Role, ...] = ("latitude", "Y")


@dataclass(frozen=True, eq=False)
class View:
    """The cells of one field that are drawn. Methods take values at `cells`.

    Attributes
    ----------
    columns
        Each drawn position's place in the layout's vector, or -1 where it is masked.
    positions
        The flat position of each of `cells` in the field's template.
    coords
        The horizontal coordinate, then the vertical one for a map or a scatter.
    """

    name: str
    label: str
    transform: str
    kind: Literal["curve", "points", "map", "scatter"]
    columns: Ints
    positions: Ints
    coords: tuple[xr.DataArray, ...]

    @property
    def cells(self) -> Ints:
        """The places in the vector of the cells that are drawn."""
        return self.columns[self.columns >= 0]

    @property
    def spatial(self) -> bool:
        """Whether values are drawn as colours."""
        return self.kind in ("map", "scatter")

    @property
    def emulated_label(self) -> str:
        """The label of values on the emulated scale."""
        return self.label if self.transform == "identity" else f"{self.transform} {self.label}"

    def height(self, across: int) -> float:
        """Inches for a row of `across` panels."""
        if not self.spatial:
            return 2.5 if self.kind == "points" else 1.9
        return self._aspect * (WIDTH - 2.8) / max(across, 2) + 0.55

    def read(self, fields: Labelled, leading: int = 0) -> Floats:
        """The values at `cells` of fields labelled like the layout, after `leading` dimensions."""
        array = (fields[self.name] if isinstance(fields, xr.Dataset) else fields).to_numpy()
        return array.reshape(*array.shape[:leading], -1)[..., self.positions]

    def to_user(self, values: Floats) -> Floats:
        """Values, or the ends of intervals, in the user's units."""
        return to_user(self.transform, values)

    def lines(self, ax: Axes, values: Floats, label: str = "", **style: Any) -> None:
        """Draw each row of `values`."""
        x, y = self._along(ax, np.atleast_2d(values))
        if self.kind == "points":
            style = {
                "marker": "_",
                "markersize": 14,
                "markeredgewidth": 1.5,
                **style,
                "linestyle": "none",
            }
        elif len(x) == 1:
            style = {"marker": "_", **style}
        ax.plot(x, y.T, **style)[0].set_label(label)

    def dots(self, ax: Axes, values: Floats, label: str = "", ends: Floats | None = None) -> None:
        """Draw data: as points with error bars between `ends` if few, else as a thin line."""
        x, (y, *bars) = self._along(ax, np.array([values, *([] if ends is None else ends)]))
        few = self.kind == "points" or len(x) <= _FEW
        if few and bars:
            ax.vlines(x, *bars, color=INK, linewidth=0.7, zorder=4)
        ax.plot(x, y, "o" if few else "-", color=INK, ms=3, lw=1.1, label=label, zorder=4)

    def band(self, ax: Axes, lower: Floats, upper: Floats, colour: str, label: str = "") -> None:
        """Shade an interval at each cell."""
        x, ends = self._along(ax, np.array([lower, upper]))
        if self.kind == "points":
            width = float(np.clip(200 / len(x), 1, 10))
            ax.vlines(x, *ends, color=colour, alpha=0.3, linewidth=width, label=label)
        else:
            ax.fill_between(x, *ends, color=colour, alpha=0.25, linewidth=0, label=label)

    def maps(
        self, axes: Sequence[Axes], fields: Mapping[str, Floats], label: str, signed: bool = False
    ) -> None:
        """Draw titled fields on one colour scale, which is centred on zero if they are `signed`."""
        values = np.concatenate(list(fields.values()))
        low, high = np.nanquantile(values, [0.002, 0.998])
        if signed:
            low, high = -max(high, -low, 1e-300), max(high, -low, 1e-300)
        scale = ScalarMappable(Normalize(low, high), "RdBu_r" if signed else "viridis")
        for ax, (title, field) in zip(axes, fields.items(), strict=True):
            self.paint(ax, field, scale)
            ax.set_title(title)
        axes[0].figure.colorbar(scale, ax=list(axes), label=label, aspect=18, pad=0.02)

    def paint(self, ax: Axes, values: Floats, scale: ScalarMappable) -> None:
        """Draw one map or scatter, with masked cells grey."""
        x, y = _place(ax, "x", self.coords[0]), _place(ax, "y", self.coords[1])
        style: dict[str, Any] = {"norm": scale.norm, "cmap": scale.cmap, "rasterized": True}
        filled = self._fill(values)
        if self.kind == "map":
            rows, columns = np.argsort(y), np.argsort(x)
            ax.pcolormesh(x[columns], y[rows], filled[rows][:, columns], shading="nearest", **style)
        else:
            ax.scatter(x, y, np.clip(8000 / len(x), 1, 40), filled, linewidths=0, **style)
        ax.set_facecolor(PALE)
        place: Any = ax.get_subplotspec()
        if place.is_first_col() and place.is_last_col():  # alone, it would be stretched
            ax.set_box_aspect(self._aspect)
        if not place.is_first_col():
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)

    @property
    def _aspect(self) -> float:
        rows, columns = self.columns.shape if self.kind == "map" else (1, 1)
        return float(np.clip(rows / columns, 0.55, 1.5))

    def _fill(self, values: Floats) -> Floats:
        filled = np.full(values.shape[:-1] + self.columns.shape, np.nan)
        filled[..., self.columns >= 0] = values
        return filled

    def _along(self, ax: Axes, values: Floats) -> tuple[np.ndarray, Floats]:
        """Gaps break a curve, unless it is mostly gaps, which would leave nothing to see."""
        x, y = _place(ax, "x", self.coords[0], self.kind == "points"), self._fill(values)
        ax.locator_params("y", nbins=5)
        if self.kind == "points":
            ax.set_xlim(-0.5, len(x) - 0.5)
        if (valid := np.isfinite(np.atleast_2d(y)[0])).mean() < 0.7:
            x, y = x[valid], y[..., valid]
        order = np.argsort(x)
        return x[order], y[..., order]


def views(layout: Layout, fields: Fields = None, at: At = None) -> list[View]:
    """Views of each of `fields`, or of the first few. `at` slices the dimensions that it names."""
    names = list(layout.fields)[:MAX_FIELDS] if fields is None else as_names(fields)
    check_names(names, list(layout.fields), "fields")
    if at:
        check_names(list(at), list({d: 0 for n in names for d in layout.templates[n].dims}), "at")
    most = _MOST_SERIES if len(names) <= 2 else _MOST_SERIES // 2
    return [view for name in names for view in _views(layout, name, at or {}, most)]


def to_user(transform: str, values: Floats) -> Floats:
    """Values, or the ends of intervals, from the emulated scale to the user's units."""
    return TRANSFORMS[transform].inverse(np.maximum(values, 0 if transform == "sqrt" else -np.inf))


def experiment_of(observations: Observations, label: Any) -> tuple[pd.Series, Observations]:
    """The controls and observations of the experiment with this `label`, or of the first."""
    expect(observations, Observations, "bb.Observations")
    experiments = observations.experiments()
    if label is None:
        return experiments[0]
    labels = [setting.name for setting, _ in experiments]
    check_names([label], labels, "experiment")
    return experiments[labels.index(label)]


def entitled(figure: Figure, setting: pd.Series) -> Figure:
    """The figure, with the label and controls of its experiment if there is one."""
    if len(setting):
        controls = (
            f"{plain(k)} = {f'{v:.4g}' if isinstance(v, float) else plain(v)}"
            for k, v in setting.items()
        )
        figure.supxlabel(f"Experiment {plain(setting.name)}: {', '.join(controls)}")
    return figure


def check_names(names: Sequence[Any], known: Sequence[Any], argument: str) -> None:
    """Refuse an empty choice, or a name that is not known."""
    for name in names or [None]:
        if name not in known:
            raise ValueError(
                f"Expected `{argument}` among {listing(known)}, but got {name!r}."
                + suggestion(name, known)
            )


def observe(alignment: Alignment, view: View, values_at: Callable[[Ints], Floats]) -> Floats:
    """What `view` of the observations would show of fields, reading only the cells it needs."""
    operator = alignment.operator[view.cells]
    needed = np.unique(operator.indices).astype(np.intp)
    return np.asarray(values_at(needed)) @ operator[:, needed].T


def _views(layout: Layout, name: str, at: Mapping[str, Any], most: int) -> list[View]:
    """One view, or one for each of a few series, of which there may be `most`."""
    template = layout.templates[name]
    cells = template.copy(data=layout.columns(name).reshape(template.shape))
    label = with_units(name, template.attrs)
    for dim in [dim for dim in at if dim in cells.dims]:
        numeric = cells[dim].dtype.kind in "fiu" and dim in cells.coords
        cells = cells.sel({dim: at[dim]}, method="nearest" if numeric else None)
        label += f"\n{_where(cells[dim])}"
    if has_repeats(template) and REPEAT in cells.dims:  # the last measurement of each cell
        cells = cells.max(REPEAT)
    cells = cells.squeeze() if cells.size > 1 else cells
    while cells.ndim > 2:  # the last of the fullest slices, along a dimension that is not a map's
        other = min(cells.dims, key=lambda dim: has_role(cells[dim], *_EAST, *_NORTH))
        counts = (cells >= 0).sum(set(cells.dims) - {other}).to_numpy()
        index = len(counts) - 1 - int(counts[::-1].argmax())
        label += f"\n{_where(cells[other][index])}"
        cells = cells.isel({other: index})
    if cells.size == 1 and cells.ndim != 1:
        cells = xr.DataArray(cells.data.ravel(), {" ": [""]})
    if not (cells >= 0).any():
        raise ValueError(f"Expected `at` to pick cells where {name!r} has values, but got {at}.")
    for short in sorted(cells.dims, key=cells.sizes.__getitem__) if cells.ndim == 2 else ():
        size, place = cells.sizes[short], has_role(cells[short], *_EAST, *_NORTH)
        named = isinstance(cells[short].to_numpy()[0], str | bytes)
        if size <= most and (named or (not place and size <= 4 and cells.size >= 4 * size**2)):
            series = [each for each in cells.transpose(short, ...) if (each >= 0).any()]
            return [_view(layout, name, each, f"{label}\n{_where(each[short])}") for each in series]
    return [_view(layout, name, cells, label)]


def _view(layout: Layout, name: str, cells: xr.DataArray, label: str) -> View:
    kind: Any
    if cells.ndim == 2:
        if has_role(cells[cells.dims[0]], *_EAST, "T") or has_role(cells[cells.dims[1]], *_NORTH):
            cells = cells.T
        kind, coords = "map", [cells[dim] for dim in cells.dims[::-1]]
    elif (east := _named(cells, _EAST)) and (north := _named(cells, _NORTH)) and cells.size > 3:
        kind, coords = "scatter", [cells[east], cells[north]]
    else:
        coords = [cells[cells.dims[0]]]
        named = isinstance(coords[0].to_numpy()[0], str | bytes)
        kind = "points" if named or cells.size < 6 else "curve"

    # Each block is drawn as one of its cells that has a value, so sparse data do not vanish.
    columns, steps = cells.to_numpy(), {}
    for axis, (along, size) in enumerate(cells.sizes.items()):
        steps[along] = -(-size // _MOST_CELLS[kind])
        columns = np.maximum.reduceat(columns, np.arange(0, size, steps[along]), axis)
    thinned = tuple(coord[:: steps[coord.dims[0]]] for coord in coords)
    positions = layout.indices[name][columns[columns >= 0] - layout.fields[name].start]
    return View(name, label, layout.transforms[name], kind, columns, positions, thinned)


def _named(cells: xr.DataArray, roles: Sequence[Role]) -> str:
    found = (k for k, c in cells.coords.items() if c.ndim == 1 and has_role(c, *roles))
    return str(next(found, ""))


def _where(coord: xr.DataArray) -> str:
    value = coord.to_numpy()[()]
    if coord.dtype.kind == "M":
        value = np.datetime_as_string(value, unit="auto")
    return f"at {plain(coord.name)} = {f'{value:g}' if coord.dtype.kind == 'f' else plain(value)}"


def _place(ax: Axes, which: str, coord: xr.DataArray, categorical: bool = False) -> np.ndarray:
    """Label an axis, and return positions on it. What is not a number or a date is counted."""
    values, axis = coord.to_numpy(), getattr(ax, f"{which}axis")
    axis.set_label_text("" if lists_names(coord) else with_units(coord.name, coord.attrs))
    if values.dtype.kind == "m":
        axis.set_label_text(with_units(coord.name, {"units": "days"}))
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind in "fiuM" and not categorical:
        if values.dtype.kind != "M":
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        return values
    ticks = np.arange(0, len(values), -(-len(values) // 12))
    labels = [plain(value).removesuffix(" 00:00:00") for value in values[ticks]]
    slanted = which == "x" and sum(map(len, labels)) > 20
    axis.set_ticks(ticks, labels, **({"rotation": 35, "ha": "right"} if slanted else {}))
    return np.arange(len(values))
