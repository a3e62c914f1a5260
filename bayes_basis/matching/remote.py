"""Screening points on the workers of a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.data import Ensemble
from bayes_basis.data.lazy import results, shared, task
from bayes_basis.matching.wave import BasisWave, Wave


def on_workers(
    function: Callable[[Floats], np.ndarray], batches: Sequence[Floats], client: Any
) -> Iterator[np.ndarray]:
    """`function` of each batch, in order."""
    if not hasattr(client, "get_executor"):
        raise TypeError(f"Expected a distributed.Client as `client`, got {type(client).__name__}.")
    sent = shared(function)
    return results([task(sent, batch) for batch in batches], client)


def without_fields(wave: Wave) -> Wave:
    """A copy of `wave` that can only score points, and whose size is free of ℓ where it can be."""
    if not isinstance(wave, BasisWave):
        return wave
    nothing: Any = None
    whole = wave.emulator.ensemble
    ensemble = Ensemble.from_parts(whole.space, nothing, whole.design, nothing, {})
    basis = replace(wave.emulator.basis, ensemble=ensemble, span=nothing)
    emulator = replace(wave.emulator, basis=basis, folds=(), observations=None)
    matches = tuple(tuple(replace(m, emulator=emulator) for m in row) for row in wave.matches)
    return replace(wave, emulator=emulator, observations=nothing, matches=matches)
