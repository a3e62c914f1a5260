"""What a posterior keeps of each likelihood, so that fields can be drawn from it later."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis._types import Floats
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference.observed import ObservedFields
from bayes_basis.inference.process import FieldProcess
from bayes_basis.inference.unknowns import Unknowns
from bayes_basis.problem import Problem
from bayes_basis.problem.discrepancy.learned import LearnedDiscrepancy
from bayes_basis.problem.experiment import experiments_of
from bayes_basis.problem.fingerprint import fingerprint

GROUP = "likelihood_of_"  # followed by the likelihood's name
_OLD_KEY = "fingerprint_"  # version 0.1 kept its record in attributes
_OLD_TOLERANCE = 0.1  # in log density: it interpolated learned errors to about 0.02


def record_of(
    observed: ObservedFields, rows: Floats, variables: Sequence[str | None]
) -> xr.Dataset:
    """The corrections of variance, and the variable of the posterior that each argument was.

    If some argument was no variable, the `rows` of arguments, (chain, draw, argument), are kept.
    """
    problem, process = observed.problem, observed.process
    same = observed.observations is problem.observations
    digest = problem.fingerprint if same else fingerprint(problem.emulator, observed.observations)
    record = xr.Dataset(
        {
            "variance_factors": ("vector", process.variance_factors),
            "outside": ("experiment", process.outside),
            "variable": ("argument", [name or "" for name in variables]),
        },
        {"argument": list(observed.names)},
        {"fingerprint": digest},
    )
    if problem.discrepancy is not None:
        record = record.merge(problem.discrepancy.to_dataset(), combine_attrs="override")
    if all(variables):
        return record
    labels = {"chain": np.arange(rows.shape[0]), "draw": np.arange(rows.shape[1])}
    return record.assign(value=(("chain", "draw", "argument"), rows)).assign_coords(labels)


def read_record(
    idata: xr.DataTree, emulator: Emulator, observations: Observations, name: str | None
) -> tuple[FieldProcess, Floats]:
    """The process that the likelihood `name` was sampled under, and its arguments in each draw."""
    name = _likelihood_name(idata, name)
    if GROUP + name not in idata.children:
        return _read_old_record(idata, emulator, observations, name)
    record = idata[GROUP + name]
    if record.attrs["fingerprint"] != fingerprint(emulator, observations):
        raise _others(name)
    if "value" in record.data_vars:
        rows = record["value"].to_numpy().reshape(-1, record.sizes["argument"])
    else:
        rows = _columns(idata, record["variable"].to_numpy().tolist(), name)
    factors, outside = record["variance_factors"].to_numpy(), record["outside"].to_numpy()
    learned = None
    if observations.discrepancy is None:
        learned = LearnedDiscrepancy.from_dataset(
            record.to_dataset(), emulator.near(observations), observations
        )
    return FieldProcess.of(emulator, observations, factors, outside, learned), rows


def _read_old_record(
    idata: xr.DataTree, emulator: Emulator, observations: Observations, name: str
) -> tuple[FieldProcess, Floats]:
    """Its digest left out the errors, so the stored log likelihood is checked instead."""
    attrs, d = idata.attrs, len(emulator.ensemble.space.names)
    rows, unknowns = (
        _columns(idata, attrs[f"variables_{name}"].split("/"), name),
        Unknowns.of(observations),
    )
    factors = np.atleast_1d(attrs[f"variance_factors_{name}"])
    if (rows.shape[1], len(factors)) != (d + len(unknowns.sources), emulator.basis.n_vectors):
        raise _others(name)
    known = observations.fix(unknowns.named(rows[0, d:]))
    known = replace(known, discrepancy=known.discrepancy or 0)  # it learned none unless asked
    experiments = experiments_of(emulator, known)
    outside = np.array([each.null.outside for each in experiments])
    if (learned := attrs.get(f"outside_variance_{name}")) is not None:  # for each direction outside
        outside = np.resize(learned, len(outside)) * [e.geometry.n_outside for e in experiments]
    corrections = replace(emulator.corrections, outside=outside, variance_factors=factors)
    problem = Problem(emulator, known, corrections, (experiments,), np.empty((0, d)))
    stored = idata["log_likelihood"][name].to_numpy().flat[0]
    if not abs(problem.likelihood(rows[:1, :d])[0] - stored) < _OLD_TOLERANCE:
        raise _others(name)
    observations = replace(observations, discrepancy=observations.discrepancy or 0)
    return FieldProcess.of(emulator, observations, factors, outside), rows


def _columns(idata: xr.DataTree, variables: Sequence[str], name: str) -> Floats:
    posterior = idata["posterior"]
    if missing := [each for each in variables if each not in posterior.data_vars]:
        raise ValueError(
            f"Expected the posterior to hold each parameter and error term of {name!r}, but it "
            f"lacks {listing(missing)}. Pass the whole result."
        )
    return np.column_stack([posterior[each].to_numpy().ravel() for each in variables])


def _likelihood_name(idata: xr.DataTree, name: str | None) -> str:
    names = [
        key.removeprefix(prefix)
        for prefix, keys in ((GROUP, "children"), (_OLD_KEY, "attrs"))
        for key in getattr(idata, keys, ())
        if key.startswith(prefix)
    ]
    if not names:
        raise ValueError(
            "Expected the result of bb.calibrate, or of bb.sample on a model with a "
            "FieldLikelihood. Other samplers do not record the variance factors."
        )
    if name in names or (name is None and len(names) == 1):
        return str(name or names[0])
    raise ValueError(f"Expected `name` to be one of {listing(names)}, but got {name!r}.")


def _others(name: str) -> ValueError:
    return ValueError(
        f"Expected the emulator, observations and errors that {name!r} was sampled with, but got "
        "others. Pass those, or calibrate again."
    )
