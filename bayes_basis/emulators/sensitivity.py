"""Which parameters move the field: Sobol indices and main effects of an emulator's mean.

A cell's value is γᵀc(x), for its loadings γ on the q coefficients. Each partial variance of it is
a quadratic form γᵀCγ, and C follows from the partial variances of the sums cᵢ + cⱼ. So the
Monte Carlo work does not grow with the number of cells.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import sobol_indices

from bayes_basis._types import Floats, Seed
from bayes_basis.data.layout import Labelled
from bayes_basis.data.lazy import fetch
from bayes_basis.emulators.model import FieldModel
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.space import fill_cube

type Controls = Mapping[str, float] | None


@dataclass(frozen=True, eq=False)
class SobolIndices:
    """Shares of the variance under the priors, on the emulated scale.

    A first-order index is the share that a parameter explains alone. A total index adds its
    interactions: near zero, the parameter can be fixed.

    Attributes
    ----------
    first_order, total
        A row for each parameter and a column for each field, whose cells count by their variance.
    first_order_by_cell, total_by_cell
        Labelled like the outputs, with a `parameter` dimension. NaN where a cell does not vary.
    """

    first_order: pd.DataFrame
    total: pd.DataFrame
    first_order_by_cell: Labelled
    total_by_cell: Labelled


def sobol(emulator: FieldModel, n: int, controls: Controls, seed: Seed) -> SobolIndices:
    """See `FieldEmulator.sobol`."""
    space, layout = emulator.ensemble.space, emulator.ensemble.layout
    d, n = len(space.names), 2 ** int(np.ceil(np.log2(n)))
    a, b = np.hsplit(fill_cube(n, 2 * d, np.random.default_rng(seed)), 2)
    unit = np.vstack([a, b, *(np.where(np.arange(d) == j, b, a) for j in range(d))])
    inputs = _inputs(space, unit, controls)

    parts = np.zeros((2 * d + 1, layout.size))
    for cells, features, loadings in emulator.mean_parts(len(inputs)):
        values = np.ascontiguousarray(features(inputs).T).reshape(-1, d + 2, n)
        if loadings is None:
            parts[:, cells] = _partial_variances(values)
            continue
        scale = values.std(axis=(1, 2)).clip(1e-150)
        forms = _quadratic_forms(values / scale[:, None, None]) * np.outer(scale, scale)
        for part, form in zip(parts, forms, strict=True):
            part[cells] = np.einsum("ij,ij->j", form @ loadings, loadings)
    parts[:, fetch(np.ptp(emulator.ensemble.matrix, axis=0)) == 0] = 0.0

    sums = np.column_stack([parts[:, part].sum(axis=1) for part in layout.fields.values()])
    names = pd.Index(space.names, name="parameter")
    first, total = (pd.DataFrame(s, names, list(layout.fields)) for s in _shares(sums))
    by_cell = (emulator.label(share, parameter=names.to_numpy()) for share in _shares(parts))
    return SobolIndices(first, total, *by_cell)


def main_effects(
    emulator: FieldModel, n_values: int, n: int, controls: Controls, seed: Seed
) -> Labelled:
    """See `FieldEmulator.main_effects`."""
    space, d = emulator.ensemble.space, len(emulator.ensemble.space.names)
    levels, base = (
        (np.arange(n_values) + 0.5) / n_values,
        fill_cube(n, d, np.random.default_rng(seed)),
    )
    unit = [np.where(np.arange(d) == j, level, base) for j in range(d) for level in levels]
    inputs = _inputs(space, np.vstack([base, *unit]), controls)

    effects = np.zeros((d * n_values, emulator.ensemble.layout.size))
    for cells, features, loadings in emulator.mean_parts(len(inputs)):
        means = features(inputs).reshape(len(effects) + 1, len(base), -1).mean(axis=1)
        shifts = means[1:] - means[0]
        effects[:, cells] = shifts if loadings is None else shifts @ loadings
    labelled = emulator.label(
        effects.reshape(d, n_values, -1), parameter=np.array(space.names), prior_quantile=levels
    )
    values = space.from_unit(np.repeat(levels[:, None], d, axis=1))
    return labelled.assign_coords(parameter_value=(("prior_quantile", "parameter"), values))


def _partial_variances(values: Floats) -> Floats:
    """Rows for the variance, then each first-order and each total part, of (k, A B AB…, n)."""
    count, blocks, _ = values.shape
    variance = values[:, :2].var(axis=(1, 2))
    # SciPy works in place, and cannot take a single output of a single parameter.
    values = values[[*range(count), 0]]
    samples = {"f_A": values[:, 0], "f_B": values[:, 1], "f_AB": values[:, 2:].swapaxes(0, 1)}
    with np.errstate(invalid="ignore", divide="ignore"):
        indices = sobol_indices(func=samples, n=values.shape[-1])
    shares = (
        np.reshape(s, (-1, blocks - 2))[:count] for s in (indices.first_order, indices.total_order)
    )
    return np.column_stack([np.ones(count), *shares]).T * variance


def _quadratic_forms(values: Floats) -> Floats:
    """A matrix C for each of `_partial_variances`: Cᵢⱼ = (V[cᵢ + cⱼ] − V[cᵢ] − V[cⱼ]) / 2."""
    own = _partial_variances(values)
    forms = np.empty((len(own), len(values), len(values)))
    for i, row in enumerate(values):
        crossed = _partial_variances(row + values[i:]) - own[:, [i]] - own[:, i:]
        forms[:, i, i:] = forms[:, i:, i] = crossed / 2
    return forms


def _shares(parts: Floats) -> list[Floats]:
    return np.vsplit(parts[1:] / np.where(parts[0] > 0, parts[0], np.nan), 2)


def _inputs(space: ParameterSpace, unit: Floats, controls: Controls) -> Floats:
    if set(controls or ()) != set(space.controls):
        raise ValueError(
            f"Expected `controls` to give a value for each of the ensemble's controls, "
            f"{list(space.controls)}, but got {controls!r}."
        )
    return space.inputs(space.from_unit(unit), space.setting(controls or {}))
