"""`calibrate`: the posterior of the parameters, sampled and checked."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayes_basis._progress import activity
from bayes_basis._threads import small_matrices
from bayes_basis._types import Seed
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference.observed import ObservedFields
from bayes_basis.inference.posterior import Posterior
from bayes_basis.inference.results import PRIOR_DRAWS, Result
from bayes_basis.inference.samplers import Effort, draw
from bayes_basis.inference.unknowns import in_model
from bayes_basis.matching import NROY
from bayes_basis.problem.arguments import basis_emulator, check_arguments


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
            "`idata`. Look at az.plot_pair of them, then raise `draws`, reparameterise "
            "your own variables, or run another wave so that the emulator is smoother there."
        )


@activity("Calibrating")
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

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> ensemble = bb.Ensemble(design, {"peak": 10 * design.rate}, priors)
    >>> observations = bb.Observations({"peak": 4.0}, bb.cov.WhiteNoise(sd=0.5), discrepancy=0)
    >>> emulator = bb.fit_emulator(ensemble, observations)
    >>> idata = bb.calibrate(emulator, observations, random_seed=0)
    >>> rate = idata["posterior"]["rate"]
    >>> f"{rate.mean():.2f} ± {rate.std():.2f}"
    '0.40 ± 0.05'
    """
    (effort := Effort(draws, tune, chains)).check()
    check_arguments(basis_emulator(emulator).ensemble, observations, within)
    for key, source in observations.unknowns().items():
        in_model(source, key, ())
    observed = ObservedFields.of(emulator, observations, within)
    return calibrated(Posterior(observed, within), effort, random_seed)


def calibrated(posterior: Posterior, effort: Effort, random_seed: Seed) -> xr.DataTree:
    """`calibrate`, for a posterior that has been set up."""
    name, seed = "z", whole_seed(random_seed)
    while {name, f"{name}_cell"} & set(posterior.observed.names):
        name += "_observed"
    return checked(sample_posterior(posterior, name, effort, np.random.default_rng(seed)), seed)


def sample_posterior(
    posterior: Posterior, name: str, effort: Effort, rng: np.random.Generator
) -> Result:
    """Sample, with the observations recorded under `name`."""
    with small_matrices(posterior.observed.problem.emulator.ensemble.n_runs):
        chains = draw(posterior, effort, rng)
        result = Result(chains, posterior.doubts(chains.flat))
        result.add_draws("log_prior", posterior.log_prior(chains.flat))
        result.add_prior(posterior.prior(PRIOR_DRAWS, rng))
        rows = posterior.rows(chains.flat)
        result.add_draws("log_likelihood", {name: posterior.log_likelihood(chains)})
        result.add_fields(name, posterior.observed, rows, posterior.names, rng)
        result.add_levels(posterior.space, posterior.names)
        if failures := posterior.domain.failures:
            result.add_failures(failures.note, posterior.lost_to_failures(rng))
    return result


def checked(result: Result, seed: int) -> xr.DataTree:
    """The result's DataTree, or a `SamplingError` that carries it."""
    if result.faults:
        raise SamplingError(result.faults, result.tree(seed))
    return result.tree(seed)


def whole_seed(seed: Seed) -> int:
    """A number that the result can record, and that repeats it."""
    if isinstance(seed, int | np.integer):
        return int(seed)
    return int(np.random.default_rng(seed).integers(2**63))
