"""Products with, and draws from, one term."""

import numpy as np

from .._types import Floats, Ints
from .terms import Term


def multiply(term: Term, vectors: Floats, rows: Ints, columns: Ints) -> Floats:
    return vectors @ term.block(rows, columns)


def draw(term: Term, n: int, rng: np.random.Generator) -> Floats:
    noise = rng.standard_normal((n, term.size))
    if not term.parts:
        return noise * term.scale
    values, vectors = np.linalg.eigh(term.block(slice(None), slice(None)))
    return (noise * np.sqrt(values.clip(0))) @ vectors.T
