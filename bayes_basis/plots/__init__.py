"""Figures in the user's names and units. Each function returns a matplotlib figure.

Figures of fields take `fields`, the names of those to draw, and `at`, a dict that picks one slice
of a field, such as ``{"time": 10}``. Those that take `experiment` show the one with that label in
the observations' `settings`, or else the first.
"""

from ._basis import basis_vectors, coefficients, reconstruction, truncation
from ._calibration import marginals, pairs, ranks, traces
from ._failures import failures
from ._fields import draws, posterior_fields
from ._lattice import lattice
from ._matching import cutoff, outputs, waves
from ._methods import methods
from ._misses import misses
from ._sensitivity import main_effects, sobol
from ._validation import coverage, errors, left_out, predictions

__all__ = [
    "basis_vectors",
    "coefficients",
    "coverage",
    "cutoff",
    "draws",
    "errors",
    "failures",
    "lattice",
    "left_out",
    "main_effects",
    "marginals",
    "methods",
    "misses",
    "outputs",
    "pairs",
    "posterior_fields",
    "predictions",
    "ranks",
    "reconstruction",
    "sobol",
    "traces",
    "truncation",
    "waves",
]
