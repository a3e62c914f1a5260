"""Named scalars: each target beside what the runs of every wave gave for it."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from bayes_basis._types import Floats
from bayes_basis.data import Alignment
from bayes_basis.data.rows import INTERVAL_SDS
from bayes_basis.data.transforms import TRANSFORMS
from bayes_basis.parameters.tables import as_names
from bayes_basis.plots._style import GREY, INK, legend, panels, with_units
from bayes_basis.plots._views import Fields, check_names

MAX_TARGETS = 24


def targets(
    alignment: Alignment,
    groups: Mapping[str, tuple[Floats, str]],
    fields: Fields,
) -> Figure:
    """A panel for each name. `groups` has (members, ℓ_obs) values and a colour, by label."""
    names, layout = np.array(alignment.scalar_names), alignment.layout
    owners = np.repeat(list(layout.fields), [len(index) for index in layout.indices.values()])
    known = list(dict.fromkeys(names.tolist()))
    shown: Sequence[str] = known[:MAX_TARGETS]
    if fields is not None and list(as_names(fields)) != list(layout.fields):
        check_names(shown := as_names(fields), known, "fields")
    variances = [w.variance(alignment.cells(k)) for k, w in alignment.covariances().items()]
    reach = INTERVAL_SDS * np.sqrt(np.concatenate(variances))
    figure, axes = panels(len(shown), 1.7)
    for ax, name in zip(axes, shown, strict=True):
        cells = np.flatnonzero(names == name)
        transform, z = layout.transforms[owners[cells[0]]], alignment.values[cells]
        ends = np.array([(z - reach[cells]).min(), (z + reach[cells]).max()])

        def to_user(values: Floats, transform: str = transform) -> Floats:
            return TRANSFORMS[transform].inverse(values.clip(0) if transform == "sqrt" else values)

        ax.axhspan(*to_user(ends), color=GREY, alpha=0.25, linewidth=0, label="target ± 3 sd")
        for value in to_user(z):
            ax.axhline(value, color=INK, linewidth=0.8)
        for k, (label, (values, colour)) in enumerate(groups.items()):
            x, y = k + np.linspace(-0.3, 0.3, len(values)), to_user(values[:, cells[0]])
            ax.plot(x, y, ".", color=colour, ms=2.5, label=label)
        ax.set(xticks=[], xlim=(-0.6, len(groups) - 0.4))
        ax.set_title(with_units(name, layout.templates[owners[cells[0]]].attrs))
        ax.locator_params("y", nbins=4)
    legend(figure)
    return figure
