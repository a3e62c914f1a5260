"""`EmulatedField`: the simulator's output as a variable of the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr

from bayes_basis._linalg import svd
from bayes_basis._messages import listing
from bayes_basis.data import Layout
from bayes_basis.emulators import Emulator
from bayes_basis.inference.process import span_at
from bayes_basis.inference.pymc.ops import Moments, stacked
from bayes_basis.inference.pymc.parameters import Theta, scalars
from bayes_basis.problem.arguments import basis_emulator

_INVERSES = {"identity": lambda y: y, "log": pt.exp, "sqrt": pt.square}
_KEPT = 0.999  # of the variance that is not emulated


def EmulatedField(
    name: str,
    emulator: Emulator,
    theta: Theta,
    *,
    field: str | None = None,
    setting: Mapping[str, float] | None = None,
    uncertainty: bool = True,
) -> Any:
    """Add the simulator's output at `theta`, labelled like a run and in its units.

    Every draw of it is stored. For large fields, and for fields that are conditioned on the
    observations, use `PosteriorFields` after sampling.

    Parameters
    ----------
    name
    emulator
    theta
        As for `FieldLikelihood`.
    field
        Which output. By default the only one, or the one called `name`.
    setting
        The value of each control input, if there are any.
    uncertainty
        Whether to include the emulator's error, through standard normal ``<name>_noise``.

    Returns
    -------
    A deterministic variable, which is NaN in masked cells.
    """
    emulator = basis_emulator(emulator)
    model, basis, layout = pm.modelcontext(None), emulator.basis, emulator.ensemble.layout
    field = _choose(layout, name, field)
    controls = emulator.ensemble.space.setting(dict(setting or {}))
    parameters = stacked(scalars(theta, emulator.ensemble.space))
    moments, q = Moments(emulator, controls)(parameters)[0], basis.n_vectors
    columns = span_at(basis.span, layout.fields[field])
    weights, patterns = moments[:q], basis.subspace.weights @ columns
    if uncertainty:
        _, spread, axes = svd(basis.subspace.residual_root(columns))
        rank = np.searchsorted(np.cumsum(spread**2), _KEPT * np.sum(spread**2)) + 1
        noise = pm.Normal(f"{name}_noise", shape=int(q + rank))
        weights = pt.concatenate([weights + pt.sqrt(moments[q:]) * noise[:q], noise[q:]])
        patterns = np.vstack([patterns, spread[:rank, None] * axes[:rank]])
    mean = basis.span.mean[layout.fields[field]] + basis.subspace.centre(columns)
    values = pytensor.shared(mean) + weights @ pytensor.shared(patterns)
    values, template = _INVERSES[layout.transforms[field]](values), layout.templates[field]
    if len(mean) < template.size:
        values = pt.full(template.size, np.nan, "float64")[layout.indices[field]].set(values)
    return pm.Deterministic(name, values.reshape(template.shape), dims=_dims(model, name, template))


def _choose(layout: Layout, name: str, field: str | None) -> str:
    field = field or (next(iter(layout.fields)) if len(layout.fields) == 1 else name)
    if field not in layout.fields:
        raise ValueError(
            f"Expected one of the fields {listing(layout.fields)}, but got {field!r}. Choose with "
            "`field=`."
        )
    return field


def _dims(model: Any, name: str, template: xr.DataArray) -> tuple[str, ...]:
    """The field's dimensions in the model, renamed where the model uses a name differently."""
    dims = []
    for dim in map(str, template.dims):
        labels = template[dim].to_numpy()
        if dim in model.named_vars or not np.array_equal(model.coords.get(dim, labels), labels):
            dim = f"{name}_{dim}"
        model.add_coord(dim, labels)
        dims.append(dim)
    return tuple(dims)
