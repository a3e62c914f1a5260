"""Which of an emulator's inputs are the indicators of one switch, told from the runs alone."""

import numpy as np

from bayes_basis._types import Floats, Ints


def input_sources(inputs: Floats) -> Ints:
    """A number for each input, shared by neighbours of which exactly one is on in every run.

    It is the position of the first of them.
    """
    sources, on = np.arange(inputs.shape[1]), inputs == 0.5
    binary, start = (np.abs(inputs) == 0.5).all(axis=0), 0
    while start < len(sources):
        counts = np.cumsum(on[:, start:], axis=1)
        whole = (counts == 1).all(axis=0) & np.logical_and.accumulate(binary[start:])
        stop = start + 1 + int(whole.argmax())
        sources[start:stop], start = start, stop
    return sources


def shuffled(inputs: Floats, sources: Ints, rng: np.random.Generator) -> Floats:
    """Points with the margins of `inputs`, each at one level of every switch.

    They do not depend on the order of the runs.
    """
    firsts, result = np.unique(sources), np.empty_like(inputs)
    orders = rng.permuted(np.tile(np.arange(len(inputs))[:, None], len(firsts)), axis=0)
    for first, order in zip(firsts, orders.T, strict=True):
        block = inputs[:, sources == first]
        result[:, sources == first] = block[np.lexsort(block.T)[order]]
    return result
