"""Where the runs of `run_waves` come from: the simulator, or files that appear between calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_basis._messages import listing
from bayes_basis.data import Ensemble
from bayes_basis.io.files import open_ensemble, output_path
from bayes_basis.io.writing import PathLike
from bayes_basis.workflows.campaign import Campaign
from bayes_basis.workflows.directory import claimed
from bayes_basis.workflows.executors import Workers
from bayes_basis.workflows.results import restored
from bayes_basis.workflows.runs import Run, Simulator
from bayes_basis.workflows.stragglers import QUORUM, is_given_up

_READING = ("variables", "preprocess", "open_kwargs")


@dataclass(frozen=True)
class Source:
    """Methods take the `design` of all the waves so far, whose latest starts at row `start`."""

    simulator: Simulator | None
    workers: Workers
    retry_failed: bool
    outputs: PathLike | None
    directory: Path
    priors: Mapping[str, Any]
    chunks: Any
    options: Mapping[str, Any]

    def check(self, design: pd.DataFrame) -> None:
        """Refuse mistaken options, before anything is written."""
        campaign = self._campaign(design)
        if self.simulator is not None:
            if given := [*self._reading, *["outputs"] * (self.outputs is not None)]:
                raise TypeError(
                    f"{listing(given)} is for outputs made elsewhere, with None as the simulator. "
                    "Have the simulator, or the `read` of a Command, return what you need."
                )
            campaign.check(self.simulator)
        elif output_path(self._pattern, 0) == output_path(self._pattern, 1):
            raise ValueError(
                "Expected `outputs` as a pattern with the run's label in braces, such as "
                f"'out/speed_{{run}}.nc', got {self._pattern!r}."
            )

    def obtain(self, design: pd.DataFrame, start: int) -> pd.DataFrame | None:
        """Make the latest wave's runs. With no simulator, return those that must be waited for."""
        if self.simulator is not None:
            limits = self.workers.timeout, getattr(self.simulator, "timeout", None)
            self._campaign(design).make(
                self.simulator,
                self.workers,
                retry_failed=self.retry_failed,
                patient=limits != (None, None),
                start=start,
            )
            return None
        with claimed(self.directory, design):
            latest = design.iloc[start:]
            awaited = latest[[not self._has_ended(label) for label in latest.index]]
        return awaited if len(awaited) > (1 - QUORUM) * len(latest) else None

    def collect(self, design: pd.DataFrame) -> Ensemble:
        """Read the runs. One that is only slow is left out, lest it pass for a failure."""
        design = design[[self._has_ended(label) for label in design.index]]
        if self.simulator is not None:
            return self._campaign(design).collect(lazy=self.chunks is not None)
        default = {"preprocess": restored} if self.outputs is None and not self._reading else {}
        options = {"run_column": "run", "chunks": self.chunks, **default, **self.options}
        return open_ensemble(design, self._pattern, self.priors, **options)

    def instructions(self, label: int) -> str:
        """Say where a run's output should go."""
        return (
            f"The output of run {label} goes in {output_path(self._pattern, label)}; if the run "
            f"has failed, create {Run(label, {}, self.directory).failure} instead."
        )

    @property
    def _pattern(self) -> str:
        folder = str(self.directory).replace("{", "{{").replace("}", "}}")
        return str(Path(self.outputs or Path(folder, "run_{run}.nc")).expanduser())

    @property
    def _reading(self) -> list[str]:
        return [name for name in _READING if name in self.options]

    def _campaign(self, design: pd.DataFrame) -> Campaign:
        options = {name: value for name, value in self.options.items() if name not in _READING}
        return Campaign(design, self.directory, self.priors, options)

    def _has_ended(self, label: int) -> bool:
        run = Run(label, {}, self.directory)
        failed = run.failure.exists() and not is_given_up(run)
        return failed or output_path(self._pattern, label).exists()
