"""What `run_waves` keeps in its directory beside the runs: the seed, the designs and the table.

No fitted object is read back. A call that resumes fits each wave again from its runs, with the same
seeds, so it arrives where an unbroken call would, and takes in any run that has come late.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_basis._messages import listing
from bayes_basis._types import Seed
from bayes_basis.io.pairing import index_by_run
from bayes_basis.io.tables import read_design, write_design
from bayes_basis.io.writing import write_atomically
from bayes_basis.parameters import ParameterSpace

COLUMNS = ["runs", "unusable", "total", "not_ruled_out", "width", "error_ratio", "shift"]
_START, _TABLE, _DESIGNS = "waves.json", "waves.csv", "wave_*[0-9].csv"
_OUR_NAMES = ("runs", _TABLE, _DESIGNS, "posterior.nc", "report.html")


@dataclass(frozen=True)
class Records:
    """A directory of waves. `columns` are those of its designs."""

    directory: Path
    seed: int
    columns: Sequence[str]
    space: ParameterSpace

    @classmethod
    def open(
        cls,
        directory: Path,
        space: ParameterSpace,
        columns: Sequence[str],
        n_given: int,
        random_seed: Seed,
    ) -> Self:
        """Start the records, or check that this call is about the same problem as they are."""
        quantiles = space.from_unit(np.outer([0.01, 0.3, 0.99], np.ones(len(space.names))))
        priors = dict(zip(space.names, quantiles.T.tolist(), strict=True))
        levels = {name: list(choice.levels) for name, choice in space.choices.items()}
        rest = [levels, sorted(map(str, space.constraints))]
        if not (path := directory / _START).exists():
            if taken := [found.name for name in _OUR_NAMES for found in directory.glob(name)]:
                raise FileExistsError(
                    f"{directory} holds {listing(taken)}, which run_waves did not write and would "
                    "replace. Use a new directory, and pass any earlier runs as `ensemble`."
                )
            seed = int(np.random.default_rng(random_seed).integers(2**63))
            start = {"seed": seed, "given_runs": n_given, "prior_quantiles": priors}
            start["levels_and_constraints"] = rest
            write_atomically(path, json.dumps(start, indent=1).encode())
        start = json.loads(path.read_bytes())
        if changed := _changed(priors, start["prior_quantiles"]):
            raise ValueError(
                f"The waves in {directory} were designed under another prior for "
                f"{listing(changed)}. Pass the same priors, or use a new directory. To widen a "
                "prior and keep the runs, pass them there as `ensemble`."
            )
        if start["levels_and_constraints"] != rest:
            raise ValueError(
                f"The waves in {directory} were designed under the levels and constraints "
                f"{start['levels_and_constraints']}. Pass the same, or use a new directory."
            )
        if start["given_runs"] != n_given:
            raise ValueError(
                f"The waves in {directory} started from an `ensemble` of {start['given_runs']} "
                f"runs, but this call gives {n_given}. Pass the same, or use a new directory."
            )
        return cls(directory, start["seed"], columns, space)

    def rng(self, wave: int, step: str) -> np.random.Generator:
        """Return random numbers that do not depend on which other steps this call has made."""
        return np.random.default_rng([self.seed, wave, *step.encode()])

    def design_path(self, wave: int) -> Path:
        return self.directory / f"wave_{wave}.csv"

    def design(self, wave: int) -> pd.DataFrame | None:
        """Return a wave's design, if it has one yet."""
        if not (path := self.design_path(wave)).exists():
            return None
        table = self._read(path)
        table = index_by_run(table, self.columns, "run", "", lambda _: False, has_index=False)
        own = self.space.frame(self.space.values(table)).set_axis(table.index)
        return own.join(table[list(self.columns[own.shape[1] :])])

    def n_designed(self) -> int:
        """Count the runs in all the designs."""
        return sum(len(self._read(path)) for path in self.directory.glob(_DESIGNS))

    def add_design(self, wave: int, design: pd.DataFrame) -> None:
        write_design(design, self.design_path(wave))

    def table(self) -> pd.DataFrame:
        """Return a row for each wave, as it was judged when it was the latest."""
        if not (path := self.directory / _TABLE).exists():
            return pd.DataFrame(columns=COLUMNS, index=pd.Index([], int, name="wave"))
        return pd.read_csv(path, index_col="wave")

    def add_row(self, wave: int, row: Mapping[str, float]) -> None:
        rows = self.table().to_dict("index") | {wave: row}
        table = pd.DataFrame.from_dict(rows, orient="index").sort_index().rename_axis("wave")
        text = table.reindex(columns=COLUMNS).to_csv()
        write_atomically(self.directory / _TABLE, text.encode())

    def _read(self, path: Path) -> pd.DataFrame:
        controls = self.columns[len(self.space.names) :]
        return read_design(path, self.columns, list(self.space.choices), controls)


def _changed(now: Mapping[str, Any], before: Mapping[str, Any]) -> list[str]:
    """Name the parameters whose quantiles differ by more than rounding."""
    return [
        name
        for name in {**before, **now}
        if name not in now
        or name not in before
        or not np.allclose(now[name], before[name], rtol=0, atol=1e-6 * np.ptp(before[name]))
    ]
