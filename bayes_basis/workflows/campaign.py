"""Running a simulator over a design, so that no finished run is ever lost or redone."""

import inspect
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._progress import progress
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.lazy import require_dask
from bayes_basis.data.runs import check_unique, labelled_design
from bayes_basis.io.files import assemble
from bayes_basis.io.writing import PathLike
from bayes_basis.parameters.designs import check_run_count
from bayes_basis.workflows.command import Command
from bayes_basis.workflows.directory import Keeper, claimed, lacking, read_all, read_one
from bayes_basis.workflows.executors import Workers
from bayes_basis.workflows.runs import Run, Simulator
from bayes_basis.workflows.stragglers import Patience

if TYPE_CHECKING:
    from distributed import Client


def run_simulator(
    simulator: Simulator,
    design: pd.DataFrame,
    directory: PathLike,
    priors: Mapping[str, Any],
    *,
    executor: "Executor | Client | None" = None,  # noqa: UP037
    n_workers: int | None = None,
    timeout: float | None = None,
    retry_failed: bool = False,
    chunks: Any = None,
    **options: Any,
) -> Ensemble:
    """Run `simulator` on each row of `design` that `directory` does not hold yet.

    Each result is written as it arrives, so after any interruption the same call resumes. A run
    that raises, crashes or times out is recorded as failed, and the rest go on.

    Parameters
    ----------
    simulator
        Takes a dict of one row of the design. Returns a number, an array, a Series, a DataFrame,
        a DataArray or a Dataset, or a dict or tuple of them by field. Or a `Command`.
    directory
        Receives ``design.csv``, and ``run_<label>.nc`` or ``run_<label>.failed`` for each run.
    priors
        As for `Ensemble`.
    executor
        Any `concurrent.futures.Executor` or a `distributed.Client`, which is left open. By default,
        each of `n_workers` local processes (one a core) takes a run at a time.
    timeout
        The seconds that a run may take, after which it is ended with all that it started.
    retry_failed
        Make again the runs that failed before, and those whose files are damaged. Failed runs are
        always tried again if no run has succeeded.
    chunks
        Anything but None leaves the outputs in their files, as for `open_ensemble`.
    **options
        Passed to `Ensemble`.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> def simulator(point):
    ...     return {"peak": 10 * point["rate"]}
    >>> bb.run_simulator(simulator, design, "wave_1", priors, n_workers=1).n_runs
    10
    """
    if chunks is not None:
        require_dask("chunks")
    workers = Workers(executor, n_workers, timeout)
    campaign = Campaign(design, directory, priors, options)
    campaign.check(simulator)
    campaign.make(simulator, workers, retry_failed=retry_failed)
    return campaign.collect(lazy=chunks is not None)


class Campaign:
    """A design, the directory of its runs, and the options of the `Ensemble` that they will form.

    All its state is in the directory, so `make` and `collect` may be called by different processes.
    """

    def __init__(
        self,
        design: pd.DataFrame,
        directory: PathLike,
        priors: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        inspect.signature(Ensemble).bind(design, None, priors, failures=None, **options)
        self.design, self.priors, self.options = labelled_design(design), priors, options
        check_run_count(len(self.design))
        check_unique(self.design.index.astype(str).str.casefold(), "the design's index")
        by_field = [options.get(keyword) for keyword in ("transform", "blow_up")]
        names = [name for option in by_field if isinstance(option, Mapping) for name in option]
        like = xr.Dataset(dict.fromkeys(names or ["output"], ("run", [0.0])))
        self.varied = list(self._rehearse(like).design.columns)
        self.directory = Path(directory).expanduser().resolve()
        rows = zip(self.design.index.tolist(), self.design.to_dict("records"), strict=True)
        self.runs = [Run(label, point, self.directory) for label, point in rows]

    def check(self, simulator: Simulator) -> None:
        """Refuse a simulator that cannot make these runs."""
        if not callable(simulator):
            raise TypeError(
                f"Expected the simulator as a function, got {type(simulator).__name__}. For a "
                "program, use Command([...])."
            )
        if isinstance(simulator, Command):
            simulator.check(self.runs, self.varied)

    def make(
        self,
        simulator: Simulator,
        workers: Workers,
        *,
        retry_failed: bool = False,
        patient: bool = True,
        start: int = 0,
    ) -> None:
        """Make the runs that the directory lacks, from the row at position `start` on.

        Unless `patient`, runs that take far longer than the others are given up.
        """
        with claimed(self.directory, self.design):
            if not (todo := lacking(self.runs[start:], retry_failed=retry_failed)):
                return
            keeper, stop = Keeper(self.directory), Event()
            patience = None if patient else Patience(self.runs[start:])
            give_up = patience.give_up if patience else None
            first, mistake = None, None
            try:
                with closing(workers.outcomes(simulator, todo, stop, give_up)) as outcomes:
                    for run, outcome in progress(outcomes, "Running the simulator", len(todo)):
                        keeper.keep(run, outcome)
                        if patience and outcome.seconds is not None:
                            patience.record(run, outcome.seconds)
                        if first is None and (first := read_one(run)) is not None:
                            mistake = self._mistake(first)
                        if mistake or keeper.problem or keeper.refused:
                            stop.set()
            finally:
                keeper.check()
        if mistake:
            mistake.add_note("Finished runs are stored. Call again to make the rest.")
            raise mistake

    def collect(self, *, lazy: bool = False) -> Ensemble:
        """Return the runs that have finished so far. The others are listed in its `dropped`."""
        fields, failures = read_all(self.runs, lazy=lazy)
        return assemble(self.design, fields, failures, self.priors, self.options)

    def _mistake(self, first: xr.Dataset) -> Exception | None:
        """Return what the first result shows to be wrong, such as a misspelt field in an option."""
        try:
            self._rehearse(first)
        except (ValueError, TypeError) as error:
            return error
        return None

    def _rehearse(self, like: xr.Dataset) -> Ensemble:
        """Have `Ensemble` judge the design and options now, on made-up runs named as in `like`."""
        corner = like.isel(dict.fromkeys(like.dims, slice(1))).isel(run=0, drop=True)
        harmless = xr.DataArray(np.linspace(1e-30, 2e-30, len(self.design)), dims="run")
        outputs = xr.ones_like(corner, dtype=float) * harmless
        with warnings.catch_warnings(action="ignore"):
            return Ensemble(self.design, outputs, self.priors, **self.options)
