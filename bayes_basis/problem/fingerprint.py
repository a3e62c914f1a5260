"""Telling equal emulators and observations from others, even after copying or saving."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis.cov import Covariance
from bayes_basis.cov.arguments import is_unknown
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.parameters import Prior


def fingerprint(emulator: Emulator, observations: Observations) -> str:
    """A digest of the emulator's fit and corrections, and of z, H and the errors."""
    ensemble = emulator.ensemble
    parts: list[Any] = [
        emulator.basis.subspace.scores,
        emulator.mean_variance,
        emulator.left_out.requested if emulator.left_out else emulator.corrections,
    ]
    for controls, experiment in observations.experiments():
        aligned = experiment.align(ensemble)
        parts += [ensemble.space.setting(controls), aligned.values]
        parts += [aligned.operator.data, aligned.operator.indices]
        parts += [aligned.error, aligned.discrepancy]
    parts += [list(observations.unknowns()), observations.discrepancy is None]
    parts += [observations.realisations] * (observations.realisations != 1)
    digest = hashlib.sha256()
    for piece in _pieces(parts):
        digest.update(piece)
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[bytes]:
    if is_unknown(value):
        value = _described(value)
    if isinstance(value, pd.Series | pd.DataFrame):
        value = xr.DataArray(value)
    if isinstance(value, xr.DataArray):
        value = [value.dims, value.values, {k: c.values for k, c in value.coords.items()}]
    elif is_dataclass(value) and not isinstance(value, Covariance):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    elif isinstance(value, Covariance):
        public = {key: each for key, each in vars(value).items() if not key.startswith("_")}
        value = [type(value).__name__, public]
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        for each in value:
            yield from _pieces(each)
    elif isinstance(value, Real | np.ndarray) and np.asarray(value).dtype.kind in "fiub":
        yield np.asarray(value, float).tobytes()
    else:
        yield str(value.tolist() if isinstance(value, np.ndarray) else value).encode()


def _described(unknown: Any) -> Any:
    """A prior by its numbers, and anything that belongs to a model by the names in it."""
    from pymc.pytensorf import rvs_in_graph

    named = sorted(variable.name for variable in rvs_in_graph(unknown) if variable.name)
    return named or Prior(unknown, "an error term").to_dict()
