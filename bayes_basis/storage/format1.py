"""Format 1 as today's objects, which give the answers that were saved.

`BUILDERS` lists the classes whose stored form has changed since. The rest are built as in `schema`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import h5py
import numpy as np
from scipy.linalg import solve_triangular

from bayes_basis._types import Floats
from bayes_basis.basis import Basis, Misfit, Span
from bayes_basis.data import Observations
from bayes_basis.emulators import CellEmulator, Corrections, Emulator
from bayes_basis.emulators.corrections import NO_CORRECTIONS
from bayes_basis.emulators.process import constant_variance
from bayes_basis.emulators.processes import Process, Processes
from bayes_basis.matching.wave import BasisWave
from bayes_basis.problem import Problem, TerminalCaseError
from bayes_basis.problem.diagnosis import reachable
from bayes_basis.problem.experiment import credible_errors, experiments_of
from bayes_basis.problem.rules import FieldRule, Tolerance, screening_order
from bayes_basis.storage.outputs import StoredMatrix
from bayes_basis.storage.schema import RECORDS

_LEAST_PRECISION = math.exp(-50)  # of the trend: the bound under which format 1 was fitted


def array(
    variable: h5py.Dataset, dtype: str, transposed: bool, checksum: bytes, *, lazy: bool
) -> Any:
    """Return one of the numbered arrays. Only an ensemble's matrix may be `lazy`."""
    if lazy:
        path, (rows, columns) = Path(variable.file.filename), variable.shape
        stored = StoredMatrix(path, checksum, rows, [variable.name], [np.arange(columns)]).lazily()
    else:
        stored = variable[...].view(dtype)
    return stored.T if transposed else stored


def _processes(kernel: Any, inputs: Floats, outputs: Floats) -> Processes:
    """Return the processes that were packed into `kernel`."""
    precisions = [_trend_precision(triangle, inputs) for triangle in kernel.triangle]
    found = np.log(np.column_stack([kernel.scale, kernel.nugget, np.reciprocal(precisions)]))
    constant = constant_variance(inputs.shape[1])  # Fits that failed are known by these numbers.
    found[np.isclose(found[:, :-1], constant[:-1]).all(axis=1)] = constant
    parts = map(Process.alone, found, range(len(found)), kernel.variance, strict=True)
    return Processes.of(inputs, outputs, list(parts))


def _trend_precision(triangle: Floats, inputs: Floats) -> float:
    """Return 1 / λ, which was not stored, from a triangle that holds L⁻¹ and R⁻¹.

    The diagonal of R Rᵀ is 1 / λ plus that of (L⁻¹H)ᵀ L⁻¹H, which had a jitter of one part in 10¹³.
    The input with the least entry loses the fewest digits in the subtraction.
    """
    n, d = inputs.shape
    root = solve_triangular(triangle[n:, n:], np.eye(d + 1), lower=True)
    whole = np.sum(root[1:] ** 2, axis=1)
    from_runs = np.sum((triangle[:n, :n] @ inputs) ** 2, axis=0) * (1 + 1e-13)
    return max(float((whole - from_runs)[whole.argmin()]), _LEAST_PRECISION)


def _emulator(basis: Basis, kernel: Any, caution: float, robust: bool, **same: Any) -> Emulator:
    """Return the emulator. Its variances include their scale, so that correction reads as 1."""
    corrections = replace(
        Corrections() if robust else NO_CORRECTIONS,
        scale=np.ones(basis.n_vectors),
        remainder=basis.subspace.residual_scale,
        local=1.0,
        floor=0.0,
        added=caution,
    )
    predictor = _processes(kernel, basis.ensemble.inputs, basis.subspace.scores)
    return Emulator(basis=basis, predictor=predictor, corrections=corrections, **same)


def _basis_wave(
    emulator: Emulator, observations: Observations, bound: Any, matches: Any
) -> BasisWave:
    """Return the wave, whose rule has the stored misfits and thresholds."""
    tolerances = tuple(tuple(Tolerance(each.misfit, each.limit) for each in row) for row in matches)
    order = screening_order(
        tolerances[0][0],
        emulator.basis.subspace.scores,
        emulator.mean_variance + emulator.widened.added,
    )
    controls = np.array([row[0].setting for row in matches])
    rule = FieldRule(emulator.ensemble.space, emulator.widened, controls, tolerances, order)
    return BasisWave(_problem(emulator, observations, bound, rule), bound, rule)


def _problem(
    emulator: Emulator, observations: Observations, bound: Any, rule: FieldRule
) -> Problem:
    """Return the problem behind `rule`. The ends of its search were not stored, so it has none."""
    alternatives = [
        experiments_of(emulator, observations.fix(errors))
        for errors in credible_errors(observations)
    ]
    if min(map(len, rule.tolerances)) < len(alternatives):  # Some were the terminal case.
        try:
            alternatives = reachable(alternatives, bound)
        except TerminalCaseError:  # Format 1 let each experiment pass under errors of its own.
            alternatives = alternatives[:1]
    factors = [each.misfit.variance_factors for row in rule.tolerances for each in row]
    corrections = replace(
        emulator.corrections,
        outside=np.array([each.null.outside for each in alternatives[0]]),
        variance_factors=np.max(factors, axis=0),
    )
    best_fits = np.empty((0, len(rule.names)))
    return Problem(emulator, observations, corrections, tuple(alternatives), best_fits)


BUILDERS: dict[str, Callable[..., Any]] = {
    "Observations": lambda discrepancy, **same: Observations(discrepancy=discrepancy or 0, **same),
    "Span": Span,
    "Kernel": SimpleNamespace,
    "Emulator": _emulator,
    "CellEmulator": CellEmulator,
    "Misfit": lambda inflation, **same: Misfit(variance_factors=inflation, **same),
    "Match": SimpleNamespace,
    "BasisWave": _basis_wave,
    "CellWave": lambda cutoff, **same: RECORDS["CellWave"].put_together(threshold=cutoff, **same),
}
