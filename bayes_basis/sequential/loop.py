"""The loop itself. Whatever it finds in the directory it takes as done."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from numbers import Integral
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from bayes_basis._messages import warn
from bayes_basis.data import Ensemble, Observations
from bayes_basis.emulators import fit_emulator
from bayes_basis.matching import history_match
from bayes_basis.plots.report import write_report
from bayes_basis.problem.errors import MismatchError
from bayes_basis.sequential.plan import Plan
from bayes_basis.sequential.records import Records
from bayes_basis.sequential.refuting import unrefuted
from bayes_basis.sequential.result import Waves
from bayes_basis.sequential.source import Source
from bayes_basis.sequential.stage import Stage
from bayes_basis.storage import save


@dataclass
class Loop:
    """One call of `run_waves`. `given` holds the runs that the user had before."""

    source: Source
    plan: Plan
    records: Records
    observations: Observations
    given: Ensemble | None
    emulator_options: Mapping[str, Any]
    report: bool
    progress: bool
    _designs: list[pd.DataFrame] = field(default_factory=list)
    _warnings: list[warnings.WarningMessage] = field(default_factory=list)

    def run(self) -> Waves:
        """Go through the waves that have designs, and then add more."""
        self._check_budget()
        stage, ensemble = None, self.given
        refusals: list[MismatchError] = []
        for number in count(1):
            if (design := self.records.design(number)) is None:
                if refusals:
                    self._forgive(number - 1, refusals)
                elif stage is not None:
                    self._publish(stage)
                    if stopped := self._reason_to_stop(stage):
                        return self._result(stage, stopped)
                design = self._add_design(number, stage, ensemble)
            if design is not None:
                start = self._n_spent
                self._designs.append(design)
                if (awaited := self.source.obtain(pd.concat(self._designs), start)) is not None:
                    return self._result(stage, self._waiting(number, awaited), awaited)
            self._warnings, n_runs = [], 0 if design is None else len(design)
            with self._working():
                ensemble, fresh = self._gather(design)
            try:
                with self._working():
                    stage, refusals = self._fit(number, n_runs, ensemble, fresh, stage), []
            except MismatchError as error:
                refusals.append(error)
                unusable = n_runs - (fresh.n_runs if fresh else 0)
                row = {"runs": n_runs, "unusable": unusable, "total": ensemble.n_runs}
                self.records.add_row(number, row)
        raise AssertionError("unreachable")

    @property
    def _n_spent(self) -> int:
        return sum(map(len, self._designs))

    def _check_budget(self) -> None:
        if (n_designed := self.records.n_designed()) > self.plan.max_runs:
            raise ValueError(
                f"Expected `max_runs` of at least {n_designed}, the runs that are already designed "
                f"in {self.records.directory}, got {self.plan.max_runs}. It counts those too."
            )

    def _forgive(self, number: int, refusals: list[MismatchError]) -> None:
        """Allow one more wave, as a few runs can miss a pattern that the simulator does make."""
        if len(refusals) > 1 or self._n_spent >= self.plan.max_runs:
            raise refusals[-1]
        self._say(f"Wave {number} found no fit, so one more is tried. {refusals[-1]}")

    def _add_design(
        self, number: int, stage: Stage | None, existing: Ensemble | None
    ) -> pd.DataFrame | None:
        """Return the design as a later call will read it, or None if the given runs will do."""
        size = self.plan.next_size(stage, self._n_spent) if number > 1 else self.plan.first_size()
        if not size or self.records.design_path(number + 1).exists():
            return None
        labels = [*self.given.design.index, *self.given.dropped] if self.given else []
        first = max((int(x) + 1 for x in labels if isinstance(x, Integral)), default=0)
        design = self.plan.design(stage, existing, size, self.records.rng(number, "design"))
        self.records.add_design(number, design.set_axis(design.index + first + self._n_spent))
        return self.records.design(number)

    def _gather(self, design: pd.DataFrame | None) -> tuple[Ensemble, Ensemble | None]:
        """Return all the usable runs so far, and those of the latest `design`."""
        if design is None and self.given:
            return self.given, None
        own = self.source.collect(pd.concat(self._designs))
        latest = own.design.index.isin(self._designs[-1].index)
        fresh = own.select(latest) if latest.any() else None
        return self.given.pool(own) if self.given else own, fresh

    def _fit(
        self,
        number: int,
        n_runs: int,
        ensemble: Ensemble,
        fresh: Ensemble | None,
        last: Stage | None,
    ) -> Stage:
        """Fit an emulator, and rule out what it can."""
        emulator = fit_emulator(ensemble, self.observations, **self.emulator_options)
        rng, within = self.records.rng(number, "match"), last.nroy if last else None
        nroy = unrefuted(history_match(emulator, self.observations, within, random_seed=rng), rng)
        return Stage(number, n_runs, fresh, emulator, self.observations, nroy, last, self.records)

    def _say(self, line: str) -> None:
        if self.progress:
            tqdm.write(line, file=sys.stderr)

    def _publish(self, stage: Stage) -> None:
        """Sample and check the latest wave, and put the results in the directory."""
        directory = self.records.directory
        with self._working():
            self.records.add_row(stage.number, stage.row())
        self._say(stage.news())
        idata, fault = stage.posterior
        if fault is None:
            save(idata, directory / "posterior.nc")
        if self.report:
            title = f"Calibration after wave {stage.number}"
            note = stage.verdict(self.plan.tolerance)
            try:
                write_report(directory / "report.html", stage.nroy, idata, title=title, note=note)
            except Exception as error:  # Days of runs should not wait on a figure.
                warn(f"No report was written for wave {stage.number}: {error!r}")

    def _reason_to_stop(self, stage: Stage) -> str:
        plan, verdict = self.plan, stage.verdict(self.plan.tolerance)
        if stage.is_settled(plan.tolerance):
            return f"The posterior has settled, after {self._n_spent} runs. {verdict}"
        if stage.n_runs and not stage.n_fresh:
            return (
                f"The posterior has not settled: no run of wave {stage.number} was usable. See "
                f"why in {self.source.directory}, and call again with retry_failed=True."
            )
        if self._n_spent >= plan.max_runs:
            return (
                f"The posterior has not settled, and all {plan.max_runs} runs are spent. {verdict} "
                "To go on, call again with a larger `max_runs`."
            )
        return ""

    def _waiting(self, number: int, awaited: pd.DataFrame) -> str:
        return (
            f"Waiting for {len(awaited)} of the {len(self._designs[-1])} runs in "
            f"{self.records.design_path(number)}. {self.source.instructions(awaited.index[0])} "
            "Then call again."
        )

    def _result(
        self, stage: Stage | None, stopped: str, awaited: pd.DataFrame | None = None
    ) -> Waves:
        ending = self.records.table(), stopped
        if stage is None:
            return Waves(None, None, None, None, *ending, False, awaited, self.records.directory)
        with self._working():
            idata, fault = stage.posterior
            if fault and awaited is None:
                fault.add_note(stopped)
                raise fault
        for caught in self._warnings:
            warnings.warn_explicit(caught.message, caught.category, caught.filename, caught.lineno)
        fitted = None if fault else idata, stage.nroy, stage.emulator, stage.emulator.ensemble
        settled = awaited is None and stage.is_settled(self.plan.tolerance)
        return Waves(*fitted, *ending, settled, awaited, self.records.directory)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Hold back warnings, which each wave would repeat, and say that an error costs no run."""
        try:
            with warnings.catch_warnings(record=True) as caught:
                yield
        except Exception as error:
            error.add_note(
                f"The runs are safe in {self.source.directory}. Call again, with other "
                "observations, errors or options if need be, and none of them is repeated."
            )
            raise
        self._warnings += caught
