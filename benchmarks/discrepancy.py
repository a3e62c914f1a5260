"""Posteriors when the simulator is wrong, with no discrepancy stated.

    python -m benchmarks.discrepancy coverage --repeats 2

Each simulator is emulated once. A case draws true parameters, a bias and noise, hides a block and
some scattered cells, and calibrates on the rest.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter, zoom

import bayes_basis as bb

SIZES = (0.15, 0.3, 0.5, 2.0, 5.0)


@dataclass
class Setting:
    """An emulator, a source of true fields, and the sd of the noise."""

    emulator: bb.Emulator
    truth: Callable[[np.random.Generator], tuple[dict[str, float], xr.DataArray]]
    sd: float


def analytic(simulate, names, n_runs, sd):
    priors = dict.fromkeys(names, (0, 1))
    design = bb.design(priors, n_runs, random_seed=0)
    outputs = xr.concat([simulate(**row) for row in design.to_dict("records")], "run")
    ensemble = bb.Ensemble(design, outputs, priors)
    weights = bb.Observations(outputs.mean("run"), bb.cov.WhiteNoise(sd=sd), 0)

    def truth(rng):
        values = {name: rng.uniform(0.05, 0.95) for name in names}
        return values, simulate(**values)

    return Setting(bb.fit_emulator(ensemble, weights), truth, sd)


def axis(name, start, stop, count):
    return xr.DataArray(values := np.linspace(start, stop, count), {name: values})


def series():
    t = axis("time", 0, 10, 300)

    def simulate(a, b, c):
        return (1 + a) * np.exp(-(0.1 + 0.2 * b) * t) * np.sin((1.5 + 0.3 * c) * t)

    return analytic(simulate, "abc", 50, 0.04)


def plane(shape=(50, 40), n_runs=40):
    x, y = axis("x", 0, 1, shape[0]), axis("y", 0, 1, shape[1])

    def simulate(a, b, c):
        return (1 + a) * np.sin(3 * x + b) + c * np.cos(2 * y) * (1 + 0.5 * a * x)

    return analytic(simulate, "abc", n_runs, 0.06)


def globe():
    north, east = np.radians(axis("lat", -85, 85, 30)), np.radians(axis("lon", 0, 352.5, 48))

    def simulate(a, b, c, d):
        jet = np.exp(-(((abs(north) - 0.6 - 0.3 * b) / 0.3) ** 2))
        wave = (1 + 2 * c) * np.cos(north) ** 2 * np.sin(2 * east + d)
        return (10 + 4 * a) * np.cos(north) + 3 * jet + wave

    return analytic(simulate, "abcd", 60, 0.3)


def famous():
    """Twenty real runs take turns as the truth."""
    from case_studies.data import famous as data

    whole = data.map_ensemble()
    kept = np.arange(whole.n_runs) % 5 > 0
    error = data.stated_error(0.6)
    weights = bb.Observations(whole.outputs.mean("run"), error, 0)

    def truth(rng):
        run = rng.choice(np.flatnonzero(~kept))
        return whole.design.iloc[run].to_dict(), whole.outputs.isel(run=run, drop=True)

    return Setting(bb.fit_emulator(whole.select(kept), weights), truth, 0.03)


def places(field):
    return np.meshgrid(*(np.linspace(0, 1, size) for size in field.shape), indexing="ij")


def smooth(field, rng, length=0.2):
    padded = rng.standard_normal(3 * np.array(field.shape))
    blurred = gaussian_filter(padded, length / np.sqrt(2) * np.array(field.shape), mode="wrap")
    return blurred[tuple(map(slice, field.shape))]


def rough(field, rng):
    parts = [smooth(field, rng, length) for length in (0.01, 0.03, 0.09)]
    return sum(part / part.std() for part in parts)


def patch(field, rng):
    return rng.choice([-1, 1]) * np.exp(-sum((p - rng.random()) ** 2 for p in places(field)) / 0.02)


def process(field, rng):
    """A missing process: a loss or gain that grows with the output, and along the first axis."""
    return rng.choice([-1, 1]) * field * (rng.uniform(0, 0.5) + places(field)[0]) ** 2


@cache
def famous_misfit():
    from case_studies.data import famous as data

    ensemble = data.map_ensemble()
    aligned = data.map_observations().align(ensemble)
    gaps = aligned.values - aligned.observe(ensemble.matrix)
    return aligned.label(gaps[np.argmin(np.sum(gaps**2, axis=1))]).fillna(0).to_numpy()


def real(field, rng):
    """What the best run of FAMOUS misses of the observed forests, stretched over the field."""
    misfit = famous_misfit()
    if field.shape != misfit.shape:
        misfit = np.roll(misfit, rng.integers(misfit.shape[1]), axis=1)
        misfit = misfit[rng.integers(14, 24)] if field.ndim == 1 else misfit
    return rng.choice([-1, 1]) * zoom(misfit, np.divide(field.shape, misfit.shape), order=1)


SIMULATORS = {each.__name__: cache(each) for each in (series, plane, globe, famous)}
KINDS = {each.__name__: each for each in (smooth, rough, patch, process, real)}


def posterior(emulator, observations, within=None):
    try:
        return bb.calibrate(emulator, observations, within, draws=250, random_seed=0), True
    except bb.SamplingError as error:
        return error.idata, False


def case(setting, kind, size, rng, forecast=True):
    """One row of results."""
    truth, field = setting.truth(rng)
    bias = KINDS[kind](field.to_numpy(), rng) + 0 * field if size else 0 * field
    reality = field + size * setting.sd * bias / max(float(np.sqrt((bias**2).mean())), 1e-300)
    first = places(field)[0] - rng.uniform(0, 0.9)
    hidden = (rng.random(field.shape) < 0.05) | ((first > 0) & (first < 0.1))
    z = (reality + rng.normal(0, setting.sd, field.shape)).where(~hidden)
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=setting.sd))
    try:
        nroy = bb.history_match(setting.emulator, observations)
    except (bb.TerminalCaseError, bb.EmptyNROYError) as error:
        return {"answered": 0.0, "refusal": str(error)[:130]}
    # The posterior is over the whole prior, so that matching cannot help it.
    idata, sound = posterior(setting.emulator, observations)
    draws = idata["posterior"].to_dataset().to_dataframe()[list(truth)]
    inside = (draws.quantile(0.05) < pd.Series(truth)) & (pd.Series(truth) < draws.quantile(0.95))
    row = {
        "answered": float(sound),
        "covered": inside.mean(),
        "ruled out": 1.0 - nroy.contains(pd.DataFrame([truth]))[0],
        "widening": nroy.discrepancy.widening.median(),
    }
    if not size:
        perfect = posterior(setting.emulator, bb.Observations(z, observations.error, 0))[0]
        others = perfect["posterior"].to_dataset().to_dataframe()[list(truth)]
        row["sd ratio"] = (draws.std() / others.std()).median()
    if forecast:
        fields = bb.PosteriorFields(idata, setting.emulator, observations)
        low, high = fields.sample("reality", 99, random_seed=0).quantile(
            [0.05, 0.95], "draw", method="weibull", skipna=False
        )
        held = ((low < reality) & (reality < high)).to_numpy()
        row["forecast"] = held[hidden & field.notnull().to_numpy()].mean()
    return row


def coverage(options):
    rows = []
    plan = [("none", 0.0)] * options.unbiased
    plan += [(kind, size) for kind in options.kinds for size in options.sizes]
    for name in options.simulators:
        for i, (kind, size) in enumerate(plan * options.repeats):
            rng = np.random.default_rng([options.seed, i, *name.encode()])
            row = case(SIMULATORS[name](), kind, size, rng)
            rows.append({"simulator": name, "kind": kind, "size": size, **row})
            if options.output:
                pd.DataFrame(rows).to_csv(options.output, index=False)
    table = pd.DataFrame(rows)
    for keys in ("simulator", "kind", "size"):
        print(table.groupby(keys).mean(numeric_only=True).round(2), end="\n\n")
    print(table.pivot_table("covered", "kind", "size").round(2))
    print(table[table["size"] > 0].mean(numeric_only=True).round(3))


if __name__ == "__main__":
    studies = {each.__name__: each for each in (coverage,)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    has_data = "BAYES_BASIS_DATA" in os.environ
    parser.add_argument("--simulators", nargs="+", default=list(SIMULATORS)[: 3 + has_data])
    parser.add_argument("--kinds", nargs="*", default=[k for k in KINDS if has_data or k != "real"])
    parser.add_argument("--sizes", nargs="+", type=float, default=SIZES)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--unbiased", type=int, default=3, help="cases with no bias, a repeat")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", help="a CSV file for every case")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    studies[arguments.study](arguments)
    print(f"{time.process_time():.0f} CPU seconds")
