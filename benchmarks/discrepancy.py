"""Posteriors when the simulator is wrong, with no discrepancy stated.

    python -m benchmarks.discrepancy coverage --repeats 2

Each simulator is emulated once. A case draws true parameters, a bias and noise, hides a block and
some scattered cells, and calibrates on the rest.
"""

import argparse
import os
import resource
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter, zoom

import bayes_basis as bb
from benchmarks.simulators import synthetic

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


# The next two were made up after the method was fixed.


def step(field, rng):
    """A jump across a line, as where two instruments meet."""
    across = sum(rng.standard_normal() * each for each in places(field))
    return np.where(across > np.quantile(across, rng.uniform(0.3, 0.8)), 1.0, -0.2)


def tide(field, rng):
    """A missing wave, which dies away along the last axis."""
    phase = sum(rng.uniform(5, 25) * each for each in places(field)) + rng.uniform(0, 7)
    return np.sin(phase) * np.exp(-2 * places(field)[-1])


SIMULATORS = {each.__name__: cache(each) for each in (series, plane, globe, famous)}
KINDS = {each.__name__: each for each in (smooth, rough, patch, process, real, step, tide)}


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
    draws = table_of(idata)
    row = {
        "answered": float(sound),
        "covered": covered(draws, truth),
        "ruled out": 1.0 - nroy.contains(pd.DataFrame([truth]))[0],
        "widening": nroy.discrepancy.widening.median(),
    }
    if not size:
        perfect = posterior(setting.emulator, bb.Observations(z, observations.error, 0))[0]
        row["sd ratio"] = (draws.std() / table_of(perfect).std()).median()
    if forecast:
        fields = bb.PosteriorFields(idata, setting.emulator, observations)
        low, high = fields.sample("reality", 99, random_seed=0).quantile(
            [0.05, 0.95], "draw", method="weibull", skipna=False
        )
        held = ((low - 1e-9 < reality) & (reality < high + 1e-9)).to_numpy()
        row["forecast"] = held[hidden & field.notnull().to_numpy()].mean()
    return row


def coverage(options):
    rows = []
    plan = [("none", 0.0)] * options.unbiased
    plan += [(kind, size) for kind in options.kinds for size in options.sizes]
    for name in options.simulators:
        for i, (kind, size) in enumerate(plan * options.repeats):
            rng = np.random.default_rng([options.seed, i, *name.encode()])
            row = case(SIMULATORS[name](), kind, size, rng, i % options.forecast_every == 0)
            rows.append({"simulator": name, "kind": kind, "size": size, **row})
            if options.output:
                pd.DataFrame(rows).to_csv(options.output, index=False)
    table = pd.DataFrame(rows)
    for keys in ("simulator", "kind", "size"):
        print(table.groupby(keys).mean(numeric_only=True).round(2), end="\n\n")
    print(table.pivot_table("covered", "kind", "size").round(2))
    print(table[table["size"] > 0].mean(numeric_only=True).round(3))


def table_of(idata):
    return idata["posterior"].to_dataset().to_dataframe()


def covered(draws, truth):
    """The share of the parameters that lie in their 90% intervals."""
    truth = pd.Series(truth)[draws.columns]
    return ((draws.quantile(0.05) < truth) & (truth < draws.quantile(0.95))).mean()


def stated(options):
    """Biases from a known covariance: the cost of not knowing it, and false refusals of it."""
    rows = []
    for name, i in product(options.simulators, range(options.repeats)):
        setting, rng = SIMULATORS[name](), np.random.default_rng([options.seed, i, *name.encode()])
        _, field = setting.truth(rng)
        lengths = {k: rng.choice([0.1, 0.3]) * float(np.ptp(field[k].values)) for k in field.dims}
        if "lat" in lengths:
            lengths = {"great_circle_km": rng.choice([1500, 4000])}
        kernel = (bb.cov.Matern12, bb.cov.Matern32, bb.cov.ExpQuad)[i % 3]
        known = kernel(sd=setting.sd * rng.choice(SIZES), lengthscale=lengths) if i % 4 else 0
        error = bb.cov.WhiteNoise(sd=setting.sd)
        aligned = bb.Observations(field, error, known).align(setting.emulator.ensemble)
        z = aligned.label(aligned.values + aligned.sample_error(1, rng)[0])
        row = {"simulator": name, "refused": 0.0}
        try:
            if known and i < options.compared:
                sds = [
                    table_of(posterior(setting.emulator, bb.Observations(z, error, each))[0]).std()
                    for each in (known, None)
                ]
                row["sd ratio"] = (sds[1] / sds[0]).median()
            else:
                bb.Problem.of(setting.emulator, bb.Observations(z, error, known))
        except (bb.TerminalCaseError, bb.EmptyNROYError) as caught:
            row["refused"] = 1.0
            print(name, i, str(caught)[:150])
        rows.append(row)
    table = pd.DataFrame(rows)
    print(table.groupby("simulator").agg(["count", "mean", "median"]).round(2))
    print(table.describe().round(3))


def mistakes(options):
    """Observations that are wrong, rather than a simulator that is."""
    changes = {
        "units × 1000": lambda f, _: 1000 * f,
        "units × 3.6": lambda f, _: 3.6 * f,
        "units ÷ 10": lambda f, _: f / 10,
        "kelvin": lambda f, _: f + 273.15,
        "sign": lambda f, _: -f,
        "rolled a quarter": lambda f, _: f.roll({f.dims[-1]: f.shape[-1] // 4}),
        "shifted 2 cells": lambda f, _: f.shift({f.dims[0]: 2}),
        "reversed": lambda f, _: f.copy(data=f.values[..., ::-1]),
        "unrelated": lambda f, rng: (
            f.mean() + 0 * f + float(f.std()) * (s := smooth(f, rng)) / s.std()
        ),
        "flat": lambda f, _: f.mean() + 0 * f,
    }
    rows = []
    for name, label, i in product(options.simulators, changes, range(options.repeats)):
        setting, rng = SIMULATORS[name](), np.random.default_rng([options.seed, i, *name.encode()])
        truth, field = setting.truth(rng)
        z = changes[label](field, rng) + rng.normal(0, setting.sd, field.shape)
        row = {"simulator": name, "mistake": label, "caught": 0.0, "covered": np.nan}
        try:
            observations = bb.Observations(z, bb.cov.WhiteNoise(sd=setting.sd))
            row["covered"] = covered(table_of(posterior(setting.emulator, observations)[0]), truth)
        except bb.TerminalCaseError, bb.EmptyNROYError:
            row["caught"] = 1.0
        rows.append(row)
    print(pd.DataFrame(rows).pivot_table(["caught", "covered"], "mistake", "simulator").round(2))


def halves(options):
    """Whether the halves of a real field agree on the parameters."""
    from case_studies.data import famous, pism

    for name in options.real:
        if name == "pism":
            whole, more = pism.observations(), {"n_vectors": 12}
            ensemble = pism.ensemble(priors=pism.beta_priors())
        else:
            ensemble, whole, more = famous.map_ensemble(), famous.map_observations(), {}
        emulator, z = bb.fit_emulator(ensemble, whole, **more), whole.values
        idata = posterior(emulator, whole)[0]
        print(idata["discrepancy_of_z"].to_dataset(), idata.attrs["variance_factors_z"].round(1))
        print(table_of(idata).quantile([0.05, 0.5, 0.95]).T, flush=True)
        first, second = places(z)
        seen, overlaps = z.notnull().to_numpy(), []
        splits = [each < np.median(each[seen]) for each in (first, second)]
        for split in [*splits, (first // 0.17 + second // 0.17) % 2 == 0]:
            parts = (replace(whole, values=z.where(own)) for own in (split, ~split))
            a, b = (table_of(posterior(emulator, each)[0]).quantile([0.05, 0.95]) for each in parts)
            overlaps.append(np.maximum(a.iloc[0], b.iloc[0]) < np.minimum(a.iloc[1], b.iloc[1]))
            print(name, "overlap:", overlaps[-1].sum(), "of", len(overlaps[-1]), flush=True)


def cost(options):
    """CPU seconds from fit to posterior, on a square map."""
    design, outputs, priors = synthetic(options.runs + 1, 6, (options.side,) * 2, 0)
    ensemble = bb.Ensemble(design[1:], outputs[1:], priors)
    noise = np.random.default_rng(0).normal(0, 0.1, outputs.shape[1:])
    z = outputs.isel(run=0, drop=True) + noise
    for _, discrepancy in product(range(options.repeats), (None, 0)):
        start = time.process_time()
        observations = bb.Observations(z, bb.cov.WhiteNoise(sd=0.1), discrepancy)
        bb.calibrate(bb.fit_emulator(ensemble, observations), observations, random_seed=0)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{discrepancy=}: {time.process_time() - start:.2f} s, {peak:.2f} GiB", flush=True)


if __name__ == "__main__":
    studies = {each.__name__: each for each in (coverage, stated, mistakes, halves, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    has_data = "BAYES_BASIS_DATA" in os.environ
    parser.add_argument("--simulators", nargs="+", default=list(SIMULATORS)[: 3 + has_data])
    parser.add_argument("--kinds", nargs="*", default=[k for k in KINDS if has_data or k != "real"])
    parser.add_argument("--sizes", nargs="+", type=float, default=SIZES)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--unbiased", type=int, default=3, help="cases with no bias, a repeat")
    parser.add_argument("--compared", type=int, default=12, help="stated cases to calibrate")
    parser.add_argument("--real", nargs="+", default=["famous", "pism"])
    parser.add_argument("--side", type=int, default=100, help="of the map whose cost is measured")
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--forecast-every", type=int, default=1, help="so many cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", help="a CSV file for every case")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    studies[arguments.study](arguments)
    print(f"{time.process_time():.0f} CPU seconds")
