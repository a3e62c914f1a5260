"""The same observations with a fixed discrepancy and with a learned one, whatever they had."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayes_basis.cov import Covariance, Matern32, Product, Scaled, WhiteNoise
from bayes_basis.cov.coordinates import scaled_coordinates
from bayes_basis.data import Observations
from bayes_basis.data.errors import median_of
from bayes_basis.emulators import Emulator
from bayes_basis.labels.roles import has_role

_LENGTH = 0.2  # of a coordinate's range
_LARGE = 2000  # cells of a map, beyond which hundreds of factorisations would take too long


def with_fixed_discrepancy(observations: Observations) -> Observations:
    """The discrepancy's unknowns, if it has any, at their prior medians."""
    unknowns = _discrepancy_unknowns(observations)
    medians = {name: median_of(prior, repr(name)) for name, prior in unknowns.items()}
    return observations.fix(medians) if medians else observations


def with_learned_discrepancy(observations: Observations, emulator: Emulator) -> Observations:
    """A fixed discrepancy gets a learned size, and a missing one becomes a smooth process."""
    if _discrepancy_unknowns(observations):
        return observations
    if given := observations.discrepancy:
        size = pm.LogNormal.dist(0, 1)
    else:
        given, size = _smooth(observations, emulator), pm.HalfNormal.dist(0.5)
    if isinstance(given, Mapping):
        by_field = {name: Scaled(each, sd=size) for name, each in given.items()}
        return replace(observations, discrepancy=by_field)
    return replace(observations, discrepancy=Scaled(given, sd=size))


def _discrepancy_unknowns(observations: Observations) -> dict[str, Any]:
    unknowns = observations.unknowns().items()
    return {name: prior for name, prior in unknowns if name.startswith("discrepancy_")}


def _smooth(observations: Observations, emulator: Emulator) -> dict[str, Covariance]:
    """For each field, a Matérn process as large as the gap between z and the ensemble's mean.

    On a large map its length scales are fixed, and it is a product over the coordinates, which a
    grid factorises exactly and quickly.
    """
    gaps: dict[str, list[float]] = {}
    ranges, large = {}, set()
    for _, experiment in observations.experiments():
        alignment = experiment.align(emulator.ensemble)
        gap = alignment.values - alignment.observe(emulator.basis.span.mean)
        for name, error in alignment.covariances().items():
            variance = gap[alignment.fields[name]] ** 2 + error.variance(alignment.cells(name))
            gaps.setdefault(name, []).append(variance.mean())
            ranges[name] = _ranges(alignment.layout.templates[name])
            large |= {name} if len(ranges[name]) > 1 and variance.size > _LARGE else set()
    lengths = {key: _LENGTH * span for each in ranges.values() for key, span in each.items()}
    if len(set(lengths.values())) == 1 and not large:  # a second would take minutes to tabulate
        lengths = dict.fromkeys(lengths, pm.LogNormal.dist(np.log(max(lengths.values())), 0.7))
    covariances: dict[str, Covariance] = {}
    for name, variances in gaps.items():
        sd, along = float(np.sqrt(np.mean(variances))), {key: lengths[key] for key in ranges[name]}
        if name in large:
            sides: list[Covariance] = [Matern32(sd=1, lengthscale={k: along[k]}) for k in along]
            covariances[name] = Scaled(reduce(Product, sides), sd=sd)
        else:
            covariances[name] = Matern32(sd=sd, lengthscale=along) if along else WhiteNoise(sd=sd)
    return covariances


def _ranges(template: xr.DataArray) -> dict[str, float]:
    """The extent of each coordinate that measures distance between cells."""
    placed = [
        name
        for name, coordinate in template.coords.items()
        if coordinate.ndim == 1 and has_role(coordinate, "longitude", "latitude", "X", "Y")
    ]
    covered = {template[name].dims[0] for name in placed}
    ranges = {}
    for name in map(str, [*placed, *(dim for dim in template.dims if dim not in covered)]):
        with suppress(ValueError):  # it holds names, so its cells stay independent
            ((_, positions, _),) = scaled_coordinates(template, {name: 1.0})
            ranges[name] = float(np.nanmax(positions.values))
    return {name: span for name, span in ranges.items() if span > 0}
