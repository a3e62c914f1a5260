"""`run_waves`: from a simulator to a checked posterior in one call."""

import inspect
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_basis._types import Seed
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.lazy import require_dask
from bayes_basis.emulators import fit_emulator
from bayes_basis.io.writing import PathLike
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.designs import check_run_count
from bayes_basis.parameters.widening import check_succession, same_prior, widest
from bayes_basis.sequential.loop import Loop
from bayes_basis.sequential.plan import Plan
from bayes_basis.sequential.records import Records
from bayes_basis.sequential.result import Waves
from bayes_basis.sequential.source import Source
from bayes_basis.workflows.directory import claimed
from bayes_basis.workflows.executors import Workers
from bayes_basis.workflows.runs import Simulator

if TYPE_CHECKING:
    from distributed import Client

_TRIAL_ROWS = 20  # in a design that is never run, on which the options and templates are tried


def run_waves(
    simulator: Simulator | None,
    priors: Mapping[str, Any],
    observations: Observations,
    directory: PathLike,
    *,
    max_runs: int,
    ensemble: Ensemble | None = None,
    wave_size: int | None = None,
    tolerance: float = 0.08,
    emulator_options: Mapping[str, Any] | None = None,
    outputs: PathLike | None = None,
    report: bool = True,
    progress: bool = True,
    random_seed: Seed = None,
    executor: "Executor | Client | None" = None,  # noqa: UP037
    n_workers: int | None = None,
    timeout: float | None = None,
    retry_failed: bool = False,
    chunks: Any = None,
    **options: Any,
) -> Waves:
    """Design, run, fit, match and repeat, until the posterior has settled or `max_runs` is spent.

    Each wave's runs test the emulator of the wave before. After any interruption, or with a larger
    budget, the same call goes on from where it was and repeats no finished run.

    Parameters
    ----------
    simulator
        A function or a `Command`, as for `run_simulator`. With None, the call writes the next
        design and returns; call it again when the outputs are there.
    priors
        As for `Ensemble`.
    observations
    directory
        Receives each wave's design, the runs, the table of waves, the posterior and the report.
    max_runs
        The most runs to make in the directory, over all calls. Failed runs count, and those of
        `ensemble` do not.
    ensemble
        Runs that you already have, from all over the priors. They stand in for the first wave.
        If `priors` are wider than theirs, or free a parameter, the first wave fills what is new.
    wave_size
        The runs in each wave. Set it to the number that you can make at once, if that is more than
        the default of about three a parameter.
    tolerance
        The posterior has settled when fresh runs show that its probabilities, such as that of a
        parameter being below some value, are off by less than this.
    emulator_options
        Passed to `fit_emulator`, such as ``{"regressor": ...}``.
    outputs
        With no simulator, a pattern for the runs' files, as for `open_ensemble`. By default it is
        ``<directory>/runs/run_{run}.nc``.
    report
        Keep ``report.html`` up to date.
    progress
        Write a line to standard error after each wave.
    random_seed
        It is read by the first call only, and kept in the directory.
    executor, n_workers, timeout, retry_failed, chunks
        As for `run_simulator`. With no `timeout`, a run that takes far longer than the others is
        given up; ``math.inf`` waits for every run.
    **options
        Passed to `Ensemble`, such as `constraints`. With no simulator, they may include
        `open_ensemble`'s `variables`, `preprocess` and `open_kwargs`.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> def simulator(point):
    ...     return {"peak": 10 * point["rate"]}
    >>> observations = bb.Observations({"peak": 4.0}, bb.cov.WhiteNoise(sd=0.5), discrepancy=0)
    >>> result = bb.run_waves(simulator, priors, observations, "peak", max_runs=30, random_seed=0)
    >>> round(result.idata["posterior"]["rate"].mean().item(), 1)
    0.4
    """
    space = ParameterSpace.from_priors(priors, constraints=options.get("constraints", ()))
    emulator_options = emulator_options or {}
    _check(observations, ensemble, space)
    inspect.signature(fit_emulator).bind(ensemble, observations, **emulator_options)
    if chunks is not None:
        require_dask("chunks")
    settings = observations.settings
    controls = [] if settings is None else list(settings)
    options = {"controls": controls} | options
    columns, n_given = [*space.names, *controls], ensemble.n_runs if ensemble else 0
    plan = Plan(space, settings, len(columns), ensemble, max_runs, wave_size, tolerance)
    check_run_count(n_given + max_runs)

    directory = Path(directory).expanduser().resolve()
    workers = Workers(executor, n_workers, timeout)
    runs = directory / "runs"
    source = Source(simulator, workers, retry_failed, outputs, runs, priors, chunks, options)
    source.check(plan.design(None, None, _TRIAL_ROWS, np.random.default_rng(0)))
    with claimed(directory):
        records = Records.open(directory, space, columns, n_given, random_seed)
        given = observations, ensemble, emulator_options
        return Loop(source, plan, records, *given, report=report, progress=progress).run()


def _check(observations: object, ensemble: object, space: ParameterSpace) -> None:
    if not isinstance(observations, Observations):
        raise TypeError(
            f"Expected bb.Observations(z, error) as `observations`, got "
            f"{type(observations).__name__}."
        )
    if ensemble is None:
        return
    if not isinstance(ensemble, Ensemble):
        raise TypeError(
            "Expected the runs that you have as a bb.Ensemble, or from bb.open_ensemble, got "
            f"{type(ensemble).__name__}."
        )
    check_succession(ensemble.space, space)
    if not same_prior(pooled := widest([ensemble.space, space]), space):
        raise ValueError(
            "Expected `priors` and `constraints` that allow all that those of `ensemble` do, which "
            f"are {dict(ensemble.space.priors)} and {list(ensemble.space.constraints)}. Pass "
            "those, or wider ones."
        )
    for name in set(pooled.names) - {*ensemble.design, *ensemble.unlisted}:
        raise ValueError(
            f"Expected the same parameters in `ensemble`, but it has no {name!r}. If that was held "
            "fixed, make the ensemble from a design with a column that gives its value."
        )
