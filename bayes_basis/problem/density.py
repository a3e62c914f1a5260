"""Theorem 1 for several experiments at once, at a batch of points."""

from collections.abc import Sequence

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.basis import Misfit

type Moments = Sequence[tuple[Floats, Floats]]  # means and variances, for each experiment


def independent_log_likelihood(misfits: Sequence[Misfit], moments: Moments) -> Floats:
    """log p(z | x) up to a constant, as if the emulator's errors were unrelated between them."""
    terms = [misfit.terms(*each) for misfit, each in zip(misfits, moments, strict=True)]
    return -0.5 * np.sum(terms, axis=(0, 1))
