"""`sample` and `calibrate`: search globally, sample, check, and keep going where that helps."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp

from bayes_basis._convergence import MAX_DIVERGENT
from bayes_basis._messages import check_count
from bayes_basis._types import Floats, Seed
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference.chains import MIN_EFFICIENCY, Chains, run_nuts, run_smc
from bayes_basis.inference.graph_target import GraphTarget
from bayes_basis.inference.likelihood import FieldLikelihood
from bayes_basis.inference.parameters import Parameters
from bayes_basis.inference.results import Recorder
from bayes_basis.inference.tape_target import TapeTarget
from bayes_basis.inference.targets import STIFFNESS, Target
from bayes_basis.matching import NROY
from bayes_basis.matching.nroy import POPULATION, check_wave
from bayes_basis.search.populations import temper

_MAX_TEMPERED = 30  # dimensions in which a population can be trusted to weigh modes
_SPLIT = 1.2  # an R-hat that longer chains will not mend
_AMPLE_ESS = 1000  # at which R-hat seldom passes its limit by chance
_MAX_LENGTH = 30  # times the draws asked for


class SamplingError(RuntimeError):
    """The draws cannot be trusted.

    Attributes
    ----------
    idata
        The last attempt, for inspection.
    faults
        The checks that it failed.
    """

    def __init__(self, faults: Sequence[str], idata: xr.DataTree) -> None:
        super().__init__(faults, idata)
        self.faults, self.idata = tuple(faults), idata

    def __str__(self) -> str:
        return (
            f"Sampling failed its checks: {'; '.join(self.faults)}. The draws are in this error's "
            "`idata`. Look at az.plot_pair of them, then raise `draws` and `tune`, reparameterise "
            "your own variables, or run another wave so that the emulator is smoother there."
        )


def calibrate(
    emulator: Emulator,
    observations: Observations,
    within: NROY | None = None,
    *,
    draws: int = 1000,
    tune: int = 400,
    chains: int = 4,
    random_seed: Seed = None,
) -> xr.DataTree:
    """The posterior of the parameters, and of any error terms that have priors.

    Parameters
    ----------
    emulator, observations
    within
        Restricts the prior to an NROY space. The observations still count only once.
    draws, tune, chains, random_seed
        As for `sample`, which also describes the result.

    Raises
    ------
    TerminalCaseError, EmptyNROYError
        If no parameter values can give the observations.
    SamplingError
        If the draws fail their checks.
    """
    check_wave(emulator, Emulator, observations, within)
    name = "z"
    while {name, f"{name}_cell"} & set(emulator.ensemble.space.names):
        name += "_observed"
    with pm.Model(model=None):
        theta = Parameters(within or emulator.ensemble)
        FieldLikelihood(name, emulator, theta, observed=observations)
        return sample(draws, tune=tune, chains=chains, random_seed=random_seed)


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

    A population search finds where the posterior has mass, and NUTS starts from there. Where it
    can, NUTS follows a cheaper density, and its draws are resampled to the exact one. Where
    several modes carry mass, which chains cannot weigh, sequential Monte Carlo takes over. Every
    draw is inside the NROY space, R-hat is at most 1.01, and at most 0.5% of steps diverged.

    Parameters
    ----------
    draws, tune
        For each chain. Chains run longer and are thinned if the checks call for it.
    chains, target_accept, random_seed, model
        As for ``pm.sample``.

    Returns
    -------
    A DataTree for ArviZ, whose attributes record how it was made.

    Raises
    ------
    SamplingError
        If the draws fail their checks. It carries them.
    """
    for name, count in (("draws", draws), ("tune", tune), ("chains", chains)):
        check_count(name, count)
    if draws < 50 or not 0 < target_accept < 1:
        raise ValueError(
            "Expected at least 50 draws, so that they can be checked, and a `target_accept` "
            f"between 0 and 1, but got {draws} and {target_accept}."
        )
    if not isinstance(random_seed, int | np.integer):
        random_seed = int(np.random.default_rng(random_seed).integers(2**63))
    rng, target = np.random.default_rng(random_seed), target_of(pm.modelcontext(model))
    recorder = Recorder(target, chains * draws, int(random_seed))
    for result, faults in _attempts(target, draws, tune, chains, target_accept, rng):  # noqa: B007
        if not faults:
            break
    faults += recorder.faults(result)
    idata = recorder.tree(result, rng)
    if faults:
        raise SamplingError(faults, idata)
    return idata


def target_of(model: Any) -> Target:
    """The quickest exact way to evaluate the model."""
    if not model.free_RVs:
        raise ValueError("Expected a model with variables to sample. Add bb.Parameters(...).")
    target = TapeTarget(model)
    return target if target.is_whole_model() else GraphTarget(model)


def _attempts(
    target: Target, draws: int, tune: int, chains: int, accept: float, rng: np.random.Generator
) -> Iterator[tuple[Chains, list[str]]]:
    """Ever more careful draws, each with its faults."""
    size = max(POPULATION, 16 * min(target.size, 256))
    search = temper(target.log_weight, target.population(size, rng), rng, moves=1.5)
    population, weighable = target.points(search.unit[-1]), target.size <= _MAX_TEMPERED
    description = target.describe(population)
    if (inside := description.inside).sum() > 50:
        population, description = population[inside], description.take(inside)
    starts, guide = _spread(population, chains, rng), target.guide(population, description)
    walled = any(each.nroy for each in target.parameters)
    thinning, share, stiffness = 1.0, 0.8 if walled or guide is not target else 1.0, STIFFNESS
    for _ in range(4):
        length = int(draws * min(thinning / share, _MAX_LENGTH))
        options = {"tune": tune, "target_accept": accept, "adaptation": "low_rank"}
        result = run_nuts(guide, starts, draws, length, stiffness, rng, **options)
        rhat, ess, divergent = result.convergence
        complete = result.points.shape[1] == draws
        missed = weighable and complete and _misses(result.points, population)
        yield result, result.faults(draws) + ["the chains miss mass that the search found"] * missed
        if guide is not target and (result.efficiency < MIN_EFFICIENCY or not complete):
            guide = target
            continue
        if weighable and (missed or (complete and rhat > _SPLIT)):
            break
        if divergent > MAX_DIVERGENT:
            accept = 1 - (1 - accept) / 4
        if complete and result.convergence._replace(divergent=0.0).faults(chains * draws):
            thinning, tune = thinning * np.clip(_AMPLE_ESS / max(ess, 1), 2, 8), 2 * tune
        if walled:
            share = min(share, max(result.kept, 0.01) * (0.9 if complete else 0.7))
            stiffness *= 10 if result.kept < 0.3 else 1
    for effort in (1, 3) if weighable else ():
        size = int(effort * max(2 * draws, 2000) / max(inside.mean(), 0.1))
        result = run_smc(target, chains, draws, size, 3 * effort, rng)
        far = target.beyond_reach(result.points)
        yield result, result.faults(draws) + ["the data contradict a prior outright"] * far


def _spread(population: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Points that are far from each other, so that each mode with mass gets a chain."""
    scaled = population / (population.std(axis=0) + 1e-300)
    # Strays, and modes too light to matter, are far from their nearest fiftieth of the population.
    reach = np.quantile(cdist(scaled, scaled), 0.02, axis=1)
    typical = reach <= np.quantile(reach, 0.9)
    population, scaled = population[typical], scaled[typical]
    chosen, gaps = [int(rng.integers(len(scaled)))], np.full(len(scaled), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.sum((scaled - scaled[chosen[-1]]) ** 2, axis=1))
        chosen.append(int(gaps.argmax()))
    return population[chosen]


def _misses(points: Floats, population: Floats) -> bool:
    """Whether the search, rough as it is, disagrees with the chains about some marginal."""
    draws = points.reshape(-1, points.shape[-1])
    low, high = draws.min(axis=0), draws.max(axis=0)
    apart = (population < low - (high - low) / 8) | (population > high + (high - low) / 8)
    distance = ks_2samp(draws, population, method="asymp").statistic.max()
    return bool(apart.any(axis=1).mean() > 0.01 or distance > 0.25 + 2 / np.sqrt(len(draws)))
