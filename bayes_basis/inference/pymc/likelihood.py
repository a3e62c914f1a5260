"""`FieldLikelihood`: the density of observed fields, with emulator and errors integrated out."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import floatX, rvs_in_graph
from pytensor.raise_op import Assert
from scipy.special import ndtri

from bayes_basis._progress import activity
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference.observed import ObservedFields
from bayes_basis.inference.pymc.ops import LogLikelihood, Replicate, arguments_of, stacked
from bayes_basis.inference.pymc.parameters import Parameters, Theta, scalars
from bayes_basis.inference.unknowns import Unknowns, in_model, negative
from bayes_basis.parameters import Prior
from bayes_basis.problem.arguments import basis_emulator, check_arguments

OTHER_DATA = "A FieldLikelihood has a density only at its own observations. Build another."
_DRAWS = 2000  # of an expression, to find its central 99%


@activity("Setting up the likelihood")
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
    emulator, model = basis_emulator(emulator), pm.modelcontext(None)
    check_arguments(emulator.ensemble, observed, None)
    parameters = scalars(theta, space := emulator.ensemble.space)
    within = theta.nroy if isinstance(theta, Parameters) else None
    if within and set(within.space.columns) != set(space.columns):
        within = None
    sources = Unknowns.of(observed).sources
    own = {
        key: source
        for key, source in sources.items()
        if in_model(source, key, model.root.basic_RVs)
    }
    fields = ObservedFields.of(emulator, observed, within, _with_priors(observed, own))
    errors = [own[k] if k in own else _variable(k, sources[k], name, model) for k in sources]
    arguments, data = stacked([*parameters, *errors]), fields.process.values

    def replicate(arguments: Any, density: Any, size: Any) -> Any:
        return Replicate(fields)(pt.concatenate([arguments, pm.Uniform.dist(0, 1, size=1)]))[0]

    def log_density(value: Any, arguments: Any, density: Any) -> Any:
        return Assert(OTHER_DATA)(density, pt.eq(value, floatX(data)).all())

    model.add_coord(dimension := f"{model.name_for(name)}_cell", np.arange(len(data)))
    return pm.CustomDist(
        name,
        arguments,
        LogLikelihood(fields)(arguments)[0][0],
        dist=replicate,
        logp=log_density,
        signature="(p),()->(n)",
        class_name="FieldLikelihood",
        observed=data,
        dims=dimension,
    )


def field_likelihoods(model: Any) -> dict[Any, Any]:
    """The `LogLikelihood` node of each observed variable that `FieldLikelihood` made."""
    found = {}
    for variable in model.observed_RVs:
        for given in variable.owner.inputs:
            whole = given.owner.inputs[0] if given.owner and given.owner.inputs else given
            if whole.owner and isinstance(whole.owner.op, LogLikelihood):
                found[variable] = whole.owner
    return found


def _with_priors(observations: Observations, expressions: dict[str, Any]) -> Observations:
    """The observations with a prior in place of each of the model's expressions."""
    priors = {id(each): _marginal(each, name).distribution() for name, each in expressions.items()}

    def swap(errors: Any) -> Any:
        if isinstance(errors, dict):
            return {field: swap(each) for field, each in errors.items()}
        return errors and errors.map_hyperparameters(lambda _, __, old: priors.get(id(old), old))

    if not priors:
        return observations
    error, discrepancy = swap(observations.error), swap(observations.discrepancy)
    return replace(observations, error=error, discrepancy=discrepancy)


def _marginal(source: Any, name: str) -> Prior:
    """Its prior or, for an expression, a log-normal one with the same central 99%."""
    if rvs_in_graph(source) == {source}:
        return Prior(source, repr(name))
    draws = pm.draw(source, _DRAWS, random_seed=0, mode="FAST_COMPILE")
    if not (draws > 0).all():
        raise negative(name)
    low, high = np.log(np.quantile(draws, [0.005, 0.995]))
    return Prior(pm.LogNormal.dist((low + high) / 2, (high - low) / (2 * ndtri(0.995))))


def _variable(name: str, source: Any, likelihood: str, model: Any) -> Any:
    """The model's variable for a prior. Likelihoods that share the prior object share it."""
    for node in field_likelihoods(model.root).values():
        sources, arguments = node.op.observed.unknowns.sources.values(), arguments_of(node) or []
        for other, variable in zip(reversed(sources), reversed(arguments), strict=False):
            if other is source:
                return variable
    name = f"{likelihood}_{name}" if model.name_for(name) in model.named_vars else name
    return model.register_rv(Prior(source, repr(name)).distribution(), name)
