"""`sample`: search globally, sample a PyMC model, and check the draws."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata

from bayes_basis._progress import activity
from bayes_basis._types import Seed
from bayes_basis.emulators.prediction import MAX_VALUES
from bayes_basis.inference.calibration import checked, sample_posterior, whole_seed
from bayes_basis.inference.pymc.model_target import ModelTarget
from bayes_basis.inference.pymc.ops import arguments_of
from bayes_basis.inference.pymc.structure import Structure, evaluate
from bayes_basis.inference.results import PRIOR_DRAWS, Result
from bayes_basis.inference.samplers import Effort, draw


@activity("Sampling the model")
def sample(
    draws: int = 1000,
    *,
    tune: int = 400,
    chains: int = 4,
    target_accept: float = 0.8,
    random_seed: Seed = None,
    model: Any = None,
) -> xr.DataTree:
    """Sample the current PyMC model, and check the draws.

    A population of walkers finds where the posterior has mass, and a mixture is fitted to them.
    Metropolis-Hastings chains then take their proposals from it. Where that mixture fits badly,
    NUTS or the walkers themselves take over. Every draw is inside the NROY space, R-hat is at most
    1.01, and at most 0.5% of steps diverged.

    Parameters
    ----------
    draws
        For each chain. Chains run longer and are thinned if the checks call for it.
    tune, target_accept
        For NUTS, if it is needed. The other samplers warm up until they have settled.
    chains, random_seed, model
        As for ``pm.sample``.

    Returns
    -------
    A DataTree for ArviZ, whose attributes record how it was made.

    Raises
    ------
    SamplingError
        If the draws fail their checks. It carries them.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> ensemble = bb.Ensemble(design, {"peak": 10 * design.rate}, priors)
    >>> observations = bb.Observations({"peak": 4.0}, bb.cov.WhiteNoise(sd=0.5), discrepancy=0)
    >>> emulator = bb.fit_emulator(ensemble, observations)
    >>> import pymc as pm
    >>> with pm.Model():
    ...     theta = bb.Parameters(ensemble)
    ...     _ = bb.FieldLikelihood("z", emulator, theta, observed=observations)
    ...     _ = pm.Normal("measured_rate", theta["rate"], 0.05, observed=0.6)
    ...     idata = bb.sample(random_seed=0)
    >>> round(idata["posterior"]["rate"].mean().item(), 2)
    0.5
    """
    (effort := Effort(draws, tune, chains, target_accept)).check()
    structure, seed = Structure(pm.modelcontext(model)), whole_seed(random_seed)
    coords, dims = coords_and_dims_for_inferencedata(structure.model)
    others = [v for v in structure.model.unobserved_RVs if v not in structure.sampled]
    for variable in others:
        size = np.prod([len(coords.get(dim, "?")) for dim in dims.get(variable.name, ())])
        if size * chains * draws > MAX_VALUES:
            raise ValueError(
                f"{chains * draws:,} draws of {variable.name!r} pass the limit of {MAX_VALUES:,} "
                "values. Leave it out, and use bb.PosteriorFields after sampling."
            )
    rng = np.random.default_rng(seed)
    if structure.posterior:
        result = sample_posterior(
            structure.posterior, next(iter(structure.fields)).name, effort, rng
        )
    else:
        result = _sample_model(structure, effort, rng)
    result.coords, result.dims = {**coords, **result.coords}, {**dims, **result.dims}
    _add_the_rest(result, structure, others, rng)
    return checked(result, seed)


def _sample_model(structure: Structure, effort: Effort, rng: np.random.Generator) -> Result:
    target = ModelTarget(structure)
    result = Result(chains := draw(target, effort, rng, nuts=True))
    for (variable, node), rows in zip(
        structure.fields.items(), target.rows(chains.flat), strict=True
    ):
        result.add_draws("log_likelihood", {variable.name: node.op.observed.log_likelihood(rows)})
        result.add_fields(variable.name, node.op.observed, rows, structure.names(node), rng)
    for node in structure.walls.values():
        nroy = node.op.nroy
        result.add_levels(nroy.space, [each.name for each in arguments_of(node) or []])
        if failures := nroy.space.failures:
            result.add_failures(failures.note, nroy.lost_to_failures, "prior")
    prior, points = structure.forward(PRIOR_DRAWS, rng)
    if len(points) > PRIOR_DRAWS / 10:
        result.add_prior(prior)
    return result


def _add_the_rest(
    result: Result, structure: Structure, others: list[Any], rng: np.random.Generator
) -> None:
    """Add the variables that were not sampled, and the densities of the user's own variables."""
    model, count = structure.model, len(result.chains.flat)
    given = {v: np.concatenate(result.chains.variables[v.name]) for v in structure.sampled}
    drawn = evaluate(others, given, count, rng)
    result.add_draws("posterior", {v.name: each for v, each in zip(others, drawn, strict=True)})
    given |= {v: each for v, each in zip(others, drawn, strict=True) if v in model.free_RVs}
    free = [v for v in model.free_RVs if not (structure.posterior and v in structure.sampled)]
    observed = [v for v in model.observed_RVs if v not in structure.fields]
    result.add("observed_data", {v.name: structure.data(v) for v in observed})
    terms = structure.log_densities([*free, *observed])
    mode = "FAST_COMPILE" if structure.posterior else None
    for v, each in zip([*free, *observed], evaluate(terms, given, count, rng, mode), strict=True):
        result.add_draws("log_prior" if v in free else "log_likelihood", {v.name: each})
