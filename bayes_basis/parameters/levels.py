"""How a switch appears in a posterior.

ArviZ and PyMC need numbers, so the variable is ``<name>_index``, a position among the levels. The
labels are the coordinate ``<name>``, and the mean of ``<name>_probability`` is each one's chance.
"""

import numpy as np
import xarray as xr

from bayes_basis.parameters.choice import Choice
from bayes_basis.parameters.space import ParameterSpace

INDEX, PROBABILITY, LEVEL = "_index", "_probability", "_level"


def variable_names(space: ParameterSpace) -> tuple[str, ...]:
    """The variable that holds each parameter as a number."""
    return tuple(name + INDEX * (name in space.choices) for name in space.names)


def level_labels(choice: Choice) -> np.ndarray:
    """The levels as one type that a file can hold."""
    labels = choice.labels(np.arange(len(choice.levels)))
    return labels.astype(str) if labels.dtype == object else labels


def with_levels(draws: xr.Dataset, variable: str, choice: Choice) -> xr.Dataset:
    """The `draws`, with the labels and the probabilities of the switch that is in `variable`."""
    name, index, labels = variable.removesuffix(INDEX), draws[variable], level_labels(choice)
    levels = xr.DataArray(np.arange(len(labels)), {name + LEVEL: labels})
    draws = draws.assign({name + PROBABILITY: (index == levels).astype(float)})
    return draws.assign_coords({name: (index.dims, labels[index.to_numpy()])})
