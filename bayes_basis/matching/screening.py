"""Testing points against the rules of a space, in chunks that threads or workers share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_basis._batches import slices
from bayes_basis._progress import activity, progress
from bayes_basis._threads import stream_threads
from bayes_basis._types import Bools, Floats
from bayes_basis.data.lazy import results, shared, task
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.space import Points
from bayes_basis.problem import Rule
from bayes_basis.problem.rules import reorder

_CHUNK = 2**14  # points converted at a time


def largest_scores(
    space: ParameterSpace, rules: Sequence[Rule], values: Floats, stop: float
) -> Floats:
    """At most 1 inside. Above `stop`, a score is only a lower bound."""
    scores = space.violation(values)
    if space.failures:
        scores = np.maximum(scores, space.failures.score(values))
    for rule in rules:
        live = slice(None) if scores.max(initial=0) <= stop else scores <= stop
        own = rule.score(reorder(values[live], space.names, rule.names), stop)
        scores[live] = np.maximum(scores[live], own)
    return scores


def unit_scores(space: ParameterSpace, rules: Sequence[Rule], unit: Floats, stop: float) -> Floats:
    return largest_scores(space, rules, space.from_unit(unit), stop)


def are_kept(space: ParameterSpace, rules: Sequence[Rule], values: Floats) -> Bools:
    return space.supports(values) & (largest_scores(space, rules, values, 1.0) <= 1)


@activity("Screening")
def in_chunks(
    space: ParameterSpace, method: Callable[[Floats], np.ndarray], points: Points, client: Any
) -> np.ndarray:
    """`method` of the points' values, on the workers of a `client` if there is one."""
    read = partial(space.values, controls=False)
    chunks = [points]
    if isinstance(points, pd.DataFrame) and len(points) > _CHUNK:
        chunks = [points.iloc[part] for part in slices(len(points), _CHUNK)]
    if client is None:
        answers = stream_threads(lambda chunk: method(read(chunk)), chunks)
    elif hasattr(client, "get_executor"):
        sent = shared(method)
        answers = results([task(sent, read(chunk)) for chunk in chunks], client)
    else:
        raise TypeError(f"Expected a distributed.Client as `client`, got {type(client).__name__}.")
    if len(chunks) == 1:
        return np.concatenate([*answers])
    for number, answer in enumerate(progress(answers, "Screening", len(chunks))):
        if number == 0:
            result = np.empty(len(points), answer.dtype)
        result[number * _CHUNK :][:_CHUNK] = answer
    return result
