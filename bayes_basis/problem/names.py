"""Naming the targets that stand in the way of a match."""

import numpy as np

from bayes_basis.data.lazy import fetch
from bayes_basis.problem.errors import MismatchError
from bayes_basis.problem.experiment import Experiment

_NAMED = 3  # targets; the rest would bury them


def with_names[E: MismatchError](error: E, experiment: Experiment) -> E:
    """`error`, with the worst misses of the closest run if the observations are named scalars."""
    alignment = experiment.alignment
    if not (names := alignment.scalar_names):
        return error
    runs = alignment.observe(fetch(experiment.emulator.ensemble.matrix))
    misses = np.abs(runs - alignment.values) / alignment.sd()
    closest = misses[misses.sum(axis=1).argmin()]
    worst = (f"{names[i]!r} by {closest[i]:.3g} sds" for i in np.argsort(-closest)[:_NAMED])
    error.detail = f"The closest run misses {', '.join(worst)}."
    return error
