"""`FieldLikelihood`: the density of observed fields, with emulator and errors integrated out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.basic import Constant
from pytensor.raise_op import Assert
from pytensor.tensor.random.op import RandomVariable

from bayes_basis._types import Floats
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference.learning import Learned, learn
from bayes_basis.inference.parameters import Parameters, Theta, moments_at, scalars, settings_of
from bayes_basis.inference.process import FieldProcess
from bayes_basis.inference.steps import Call, Step, run_in_python
from bayes_basis.inference.unknowns import Unknown, find_unknowns
from bayes_basis.matching import NROY
from bayes_basis.matching.history import wave_for_likelihood
from bayes_basis.matching.match import Match
from bayes_basis.matching.nroy import check_wave

MAX_JOINT = 2000  # experiments × vectors


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """What `sample` needs to know of one `FieldLikelihood`.

    Attributes
    ----------
    call
        Its log density.
    variables
        The parameters, in the emulator's order, then the learned error terms.
    match
        The same density for batches, where there is one experiment with fixed errors.
    """

    process: FieldProcess
    call: Call
    variables: tuple[Any, ...]
    learned: Learned | None
    match: Match | None


def FieldLikelihood(name: str, emulator: Emulator, theta: Theta, *, observed: Observations) -> Any:
    """Add z ~ N(μ + Γ m(θ), Γ V(θ) Γᵀ + Var[ε] + Σ_e + Σ_η) to the model.

    The emulator's mean m and variance V give the coefficients on the basis Γ, and ε is what it
    does not emulate. A step of the sampler costs nothing in the number of cells.

    Parameters
    ----------
    name
    emulator
    theta
        `Parameters`, a dict of scalar tensors by name, or a vector in the order of the priors.
    observed
        Each ``pm.X.dist(...)`` in its errors becomes a variable, named like ``error_sd``. A
        scalar from your own model may stand there too.

    Returns
    -------
    The observed variable: the observed cells of each experiment, end to end.

    Raises
    ------
    TerminalCaseError, EmptyNROYError
        If no parameter values can give the observations.
    """
    check_wave(emulator, Emulator, observed, None)
    model, space = pm.modelcontext(None), emulator.ensemble.space
    parameters, count = scalars(theta, space), len(observed.experiments())
    if count * emulator.basis.n_vectors > MAX_JOINT:
        raise ValueError(
            f"{count} experiments on {emulator.basis.n_vectors} vectors pass the limit of "
            f"{MAX_JOINT:,} coefficients. Average the replicates, or lower `n_vectors`."
        )
    unknowns = find_unknowns(observed)
    within = theta.nroy if isinstance(theta, Parameters) else None
    if within and set(within.space.columns) != set(space.columns):
        within = None
    wave = wave_for_likelihood(emulator, _with_priors(observed, unknowns, within), within)
    process = FieldProcess.of(emulator, observed, unknowns, wave.variance_factors)
    inputs, learned, errors = moments_at(theta, emulator, settings_of(wave)), None, ()
    if unknowns:
        learned = learn(wave, within, process.alignments, unknowns)
        errors = tuple(_variable(unknown, name, model) for unknown in unknowns)
        process = replace(
            process, variance_factors=learned.variance_factors, outside=learned.outside
        )
        step = Step.likelihood(learned.variance_factors, count)
        inputs = [*inputs, Call(learned.step, errors)]
    else:
        step = Step.likelihood(
            process.variance_factors, count, [row[0].misfit for row in wave.matches]
        )
    match = wave.match if count == 1 and not unknowns else None
    evidence = Evidence(process, Call(step, tuple(inputs)), (*parameters, *errors), learned, match)

    dimension = f"{model.name_for(name)}_cell"
    model.add_coord(dimension, np.arange(len(process.values)))
    _, variable = FieldRV(evidence=evidence)(
        pt.stack(evidence.variables),
        evidence.call.output[0],
        rng=pt.random.shared_rng(seed=None),
        return_next_rng=True,
    )
    return model.register_rv(variable, name, observed=process.values, dims=(dimension,))


def _with_priors(
    observations: Observations, unknowns: list[Unknown], within: NROY | None
) -> Observations:
    """The observations with a prior in place of each of the model's expressions."""
    if within and any(wave.observations is observations for wave in within.waves):
        return observations
    priors = {id(u.source): u.prior.distribution() for u in unknowns if u.in_model}

    def swap(errors: Any) -> Any:
        if isinstance(errors, dict):
            return {field: swap(each) for field, each in errors.items()}
        return errors and errors._map(lambda owner, name, value: priors.get(id(value), value))

    error, discrepancy = swap(observations.error), swap(observations.discrepancy)
    return replace(observations, error=error, discrepancy=discrepancy) if priors else observations


def _variable(unknown: Unknown, likelihood: str, model: Any) -> Any:
    """The model's variable for an unknown. Likelihoods that share a prior object share it."""
    if unknown.in_model:
        if not any(each in model.root.basic_RVs for each in rvs_in_graph(unknown.source)):
            raise ValueError(
                f"{unknown.names[0]!r} is a variable of another model. Call FieldLikelihood inside "
                "that model, or give a prior such as pm.HalfNormal.dist(1)."
            )
        return unknown.source
    for variable in model.free_RVs:
        if getattr(variable.tag, "source", None) is unknown.source:
            return variable
    name = unknown.names[0]
    name = f"{likelihood}_{name}" if model.name_for(name) in model.named_vars else name
    variable = model.register_rv(unknown.prior.distribution(), name)
    variable.tag.source, variable.tag.prior = unknown.source, unknown.prior
    return variable


class FieldRV(RandomVariable):
    """Observed fields, given the variables they depend on and the log density of the data."""

    __props__ = (*RandomVariable.__props__, "evidence")
    name, signature, dtype = "field_likelihood", "(p),()->(n)", "float64"
    _print_name = ("FieldLikelihood", r"\operatorname{FieldLikelihood}")

    def __init__(self, *, evidence: Evidence, **options: Any) -> None:
        super().__init__(**options)
        self.evidence = evidence

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        return (len(self.evidence.process.values),)

    def rng_fn(self, rng: np.random.Generator, values: Floats, density: Any, size: Any) -> Floats:
        rows = values.reshape(-1, values.shape[-1])
        return self.evidence.process.replicate(rows, rng).reshape(*values.shape[:-1], -1)


@_logprob.register(FieldRV)
def _log_density(op: FieldRV, values: Any, *inputs: Any, **kwargs: Any) -> Any:
    (value,), density, observed = values, inputs[-1], op.evidence.process.values
    if isinstance(value, Constant) and np.array_equal(value.data, observed):
        return density
    message = "A FieldLikelihood has a density only at its own observations. Build another."
    return Assert(message)(density, pt.eq(value, observed).all())


run_in_python(FieldRV)
