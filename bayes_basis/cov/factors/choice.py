"""Choosing a factorisation."""

from collections.abc import Sequence

import numpy as np

from ..terms import Term, total_variance
from .base import Diagonal, Factor, Rescaled, singular_error
from .cholesky import Cholesky, Envelope


def factorise(terms: Sequence[Term]) -> Factor:
    variance = total_variance(terms)
    if not len(variance) or not any(term.parts for term in terms):
        return Diagonal(variance)
    if not variance.all():
        raise singular_error()
    sd = np.sqrt(variance)
    terms = [term.scaled(1 / sd) for term in terms]
    return Rescaled(Cholesky(terms, Envelope.of(terms)), sd)
