"""What `run_waves` returns."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xarray as xr

from bayes_basis._display import Summary, count, representations
from bayes_basis.data import Ensemble
from bayes_basis.emulators import Emulator
from bayes_basis.matching import NROY


def _summary(result: Waves) -> Summary:
    facts = {"stopped": result.stopped, "directory": str(result.directory)}
    table = result.waves if len(result.waves) else None
    return Summary(f"Calibration in {count(len(result.waves), 'wave')}", facts, table)


@dataclass(frozen=True, eq=False)
class Waves:
    """The result of `run_waves`.

    Attributes
    ----------
    idata, nroy, emulator, ensemble
        The posterior, the space that is not ruled out, the emulator and all the usable runs, as of
        the latest wave. They are None only while the first wave's outputs are awaited.
    waves
        A row for each wave: its number of `runs`, how many of them are `unusable`, the `total` of
        usable runs so far, roughly the share of the prior that is `not_ruled_out`, the posterior's
        `width`
        as a share of the prior's, and the check's `error_ratio` and `shift`.
    stopped
        Why the call returned, and what to do next.
    settled
        Whether fresh runs have confirmed that more of them would barely move the posterior.
    design
        With no simulator, the runs whose outputs are awaited. Otherwise None.
    directory
    """

    idata: xr.DataTree | None
    nroy: NROY | None
    emulator: Emulator | None
    ensemble: Ensemble | None
    waves: pd.DataFrame
    stopped: str
    settled: bool
    design: pd.DataFrame | None
    directory: Path

    __repr__, _repr_html_ = representations(_summary)
