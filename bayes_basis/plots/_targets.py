"""Named scalars, each in a panel and units of its own."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_basis._types import Floats, Ints
from bayes_basis.data import Alignment
from bayes_basis.data.rows import INTERVAL_SDS
from bayes_basis.parameters.tables import as_names
from bayes_basis.plots._style import GREY, INK, Z90, legend, panels, with_units
from bayes_basis.plots._views import Fields, check_names, to_user

MAX_TARGETS = 24

type Groups = Mapping[str, tuple[Floats, str]]
"""By label, (members, ℓ_obs) values on the emulated scale, and a colour."""


def targets(alignment: Alignment, groups: Groups, fields: Fields) -> Figure:
    """Every member of each group, over the target."""
    reach = INTERVAL_SDS * alignment.sd()
    for ax, cells, scale in _panels(alignment, fields):
        z, user = alignment.values[cells], partial(to_user, scale)
        ends = np.array([(z - reach[cells]).min(), (z + reach[cells]).max()])
        ax.axhspan(*user(ends), color=GREY, alpha=0.25, linewidth=0, label="target ± 3 sd")
        for value in user(z):
            ax.axhline(value, color=INK, linewidth=0.8)
        for k, (label, (values, colour)) in enumerate(groups.items()):
            x, y = k + np.linspace(-0.3, 0.3, len(values)), user(values[:, cells[0]])
            ax.plot(x, y, ".", color=colour, ms=2.5, label=label)
        ax.set_xlim(-0.6, len(groups) - 0.4)
    return _finished(ax)


def intervals(alignment: Alignment, groups: Groups, fields: Fields) -> Figure:
    """The median and 90% interval of each group, beside those of the measurement."""
    reach = Z90 * alignment.sd(discrepancy=False)
    for ax, cells, scale in _panels(alignment, fields):
        z, user = alignment.values[cells], partial(to_user, scale)
        x = np.linspace(-0.3, 0.3, len(cells) + 2)[1:-1]
        _bars(ax, x, user(z + np.outer([-1, 0, 1], reach[cells])), INK, "observed")
        for k, (label, (values, colour)) in enumerate(groups.items(), 1):
            levels = np.quantile(values[:, cells[:1]], [0.05, 0.5, 0.95], axis=0)
            _bars(ax, np.array([k]), user(levels), colour, label)
        ax.set_xlim(-0.8, len(groups) + 0.8)
    return _finished(ax)


def _bars(ax: Axes, x: Floats, levels: Floats, colour: str, label: str) -> None:
    ax.vlines(x, levels[0], levels[2], colour)
    ax.plot(x, levels[1], "o", color=colour, ms=4.5, label=f"{label} (90%)")


def _panels(alignment: Alignment, fields: Fields) -> Iterator[tuple[Axes, Ints, str]]:
    """For each name: its titled axes, its entries of z, and its transform."""
    names, layout = np.array(alignment.scalar_names), alignment.layout
    owners = np.repeat(list(layout.fields), [len(index) for index in layout.indices.values()])
    known = list(dict.fromkeys(names.tolist()))
    shown: Sequence[str] = known[:MAX_TARGETS]
    if fields is not None and list(as_names(fields)) != list(layout.fields):
        check_names(shown := as_names(fields), known, "fields")
    for ax, name in zip(panels(len(shown), 1.7)[1], shown, strict=True):
        cells = np.flatnonzero(names == name)
        ax.set(xticks=[], title=with_units(name, layout.templates[owners[cells[0]]].attrs))
        ax.locator_params("y", nbins=4)
        yield ax, cells, layout.transforms[owners[cells[0]]]


def _finished(ax: Axes) -> Figure:
    figure: Figure = ax.figure  # type: ignore[assignment]
    legend(figure)
    return figure
