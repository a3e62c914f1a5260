"""Volcanic ash from Raikoke in 2019: 1,000 runs, each under one of 18 weather forecasts."""

import numpy as np
import pandas as pd
import pymc as pm
import rdata

import bayes_basis as bb

from ._shared import locate

SOURCE = (
    "The files are those of applications/raikoke/data/ in https://github.com/JSalter90/UQ at "
    "commit b463f5e (James Salter and the Exeter team)."
)
PRIORS = {
    "H": (9, 17),
    "DFAF": (0.5, 20),
    "MER.F": (0.33, 3),
    "rho": (1350, 2500),
    "Length": (9, 15),
    "sigU": pm.math.exp(pm.Uniform.dist(np.log(0.0025), np.log(2.75))),
    "tauU": (100, 900),
    "m_sigU": (0.27, 1.74),
    "MET": bb.Choice(range(18)),
}
TIMES = ["T1", "T3", "T5"]
LOGGED = ("DFAF", "MER.F", "sigU")


def load() -> tuple[pd.DataFrame, pd.DataFrame, pd.Index]:
    """Return the design, the log of total ash at three times, and the authors' training runs."""
    design = pd.DataFrame(_read("design")[list(PRIORS)].to_numpy(float), columns=list(PRIORS))
    totals = {time: _read(f"tData{time}")["LogTotal"].to_numpy() for time in TIMES}
    training = pd.Index(np.asarray(_read("train_inds"), int) - 1)
    return design.astype({"MET": int}), pd.DataFrame(totals) + np.log(0.95), training


def targets() -> pd.DataFrame:
    """Return the log of the ash that a satellite saw at those times, with its sd."""
    table = _read("obs").set_index("Type").rename(index=str).loc[TIMES]
    return pd.DataFrame({"value": table["Mean"], "sd": np.sqrt(table["Var"])}).rename_axis(None)


def _read(name: str) -> pd.DataFrame:
    return rdata.read_rds(locate(f"raikoke/{name}.rds", SOURCE))
