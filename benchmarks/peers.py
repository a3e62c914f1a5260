"""Fitting, prediction and screening beside scikit-learn, surmise and a SciPy script."""

import subprocess
import sys

import numpy as np
import pandas as pd
import xarray as xr

import bayes_basis as bb
from case_studies.data import pulmonary

from . import baselines
from .baselines import seconds
from .simulators import synthetic


def row(job: str, ours: float, peer: str, theirs: float, note: str = "") -> None:
    print(
        f"| {job} | {ours:.3g} s | {peer} | {theirs:.3g} s | {theirs / ours:.1f} | {note} |",
        flush=True,
    )


def setting(n: int) -> tuple[bb.Ensemble, bb.Ensemble, bb.Observations]:
    """Training runs, test runs and observations, with 11 parameters."""
    train, test = (
        bb.Ensemble(design, outputs, priors=priors)
        for design, outputs, priors in (
            synthetic(n, 11, (30, 30), 1),
            synthetic(500, 11, (30, 30), 2),
        )
    )
    noise = np.random.default_rng(0).normal(0, 0.1, (30, 30))
    z = test.outputs.isel(run=0) + noise
    return train, test, bb.Observations(z, error=bb.cov.WhiteNoise(sd=0.1))


def table_2_job() -> None:
    design, outputs, priors = synthetic(101, 11, (194, 150), 3)
    y, x = np.meshgrid(np.arange(194.0), np.arange(150.0), indexing="ij")
    radius = np.hypot((y - 97) / 1.3, x - 75)
    mask = np.argsort(np.argsort(radius, None, stable=True)).reshape(y.shape) < 8922
    fields = np.where(mask, outputs, np.nan)
    design, fields, z = design[:100], fields[:100], fields[100]
    points = pd.DataFrame(np.random.default_rng(0).random((10**6, 11)), columns=design.columns)

    def ours() -> None:
        runs = xr.DataArray(fields, dims=("run", "y", "x"), coords={"y": y[:, 0], "x": x[0]})
        ensemble = bb.Ensemble(design, runs, priors=priors)
        observations = bb.Observations(
            z, error=bb.cov.ExpQuad(sd=0.1, lengthscale={"y": 1, "x": 1})
        )
        emulator = bb.fit_emulator(ensemble, observations, n_vectors=5)
        bb.history_match(emulator, observations).implausibility(points)

    cells = np.column_stack([y[mask], x[mask]])
    arrays = design.to_numpy(), fields[:, mask], z[mask], cells, 0.1, points.to_numpy()
    script = seconds(lambda: baselines.implausibility(*arrays))
    row("Table 2 job, from raw arrays", seconds(ours), "SciPy script", script)


def fitting_and_screening(n: int) -> None:
    train, test, observations = setting(n)
    q, repeats = (5, 3 if n == 100 else 1) if n < 1000 else (1, 1)
    scores, vectors = baselines.principal_components(train.matrix, q)
    fits: dict[str, object] = {}
    ours = seconds(
        lambda: fits.update(ours=bb.fit_emulator(train, observations, q, False)), repeats
    )
    theirs = seconds(lambda: fits.update(peer=baselines.Processes(train.inputs, scores)), repeats)
    emulator, peer = fits["ours"], fits["peer"]

    # Both bases are orthonormal axes of one subspace, so densities on them can be compared.
    anomalies, length = test.matrix - train.matrix.mean(axis=0), 0.1
    mean, variance = emulator.predictor.moments(test.inputs)
    errors = anomalies @ emulator.basis.matrix.T / length - mean * length
    mean, sd = peer.predict(test.inputs)
    both = (
        log_score(errors, np.sqrt(variance) * length),
        log_score(anomalies @ vectors.T - mean, sd),
    )
    note = "held-out log score {:.2f} against {:.2f}".format(*both)
    row(f"`fit_emulator`, n = {n}, q = {q}", ours, "scikit-learn", theirs, note)
    if n > 500:
        return

    nroy, count = bb.history_match(emulator, observations), 40_000_000 // n
    unit = np.random.default_rng(0).random((count, 11))
    points = train.space.frame(unit)
    theirs = seconds(lambda: peer.predict(unit - 0.5))
    ours = seconds(lambda: nroy.implausibility(points), 3)
    square = np.ones((2000, 2000))
    rate = count * q * n**2 / ours / (2 * 2000**3 / seconds(lambda: square @ square, 3))
    job = f"{count:,} points, n = {n}"
    note = f"{rate:.0%} of the matrix-product rate"
    row(f"`implausibility`, {job}", ours, "scikit-learn", theirs, note)

    # What `contains` saves depends on z. Of six test runs as z, this is the slowest under 5%.
    found = []
    for z in test.outputs[:6] + (observations.values - test.outputs[0]).to_numpy():
        nroy = bb.history_match(emulator, bb.Observations(z, observations.error))
        if nroy.fraction < 0.05:
            found.append((seconds(lambda nroy=nroy: nroy.contains(points), 2), nroy))
    ours, nroy = max(found, key=lambda each: each[0])
    same = np.array_equal(nroy.contains(points), nroy.implausibility(points) <= nroy.threshold)
    note = f"NROY {nroy.fraction:.1%}; {'same' if same else 'DIFFERENT'} answers"
    row(f"`contains`, {job}", ours, "scikit-learn", theirs, note)


def log_score(errors: np.ndarray, sd: np.ndarray) -> float:
    return float(np.mean(np.sum(-0.5 * (errors / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)), 1)))


def pulmonary_fields() -> None:
    import surmise

    train, test, observations = (
        pulmonary.ensemble([1]),
        pulmonary.ensemble([2]),
        pulmonary.observations(),
    )
    cells = np.arange(train.layout.size)[:, None]
    surmise.set_RNG(np.random.default_rng(0))
    scores = {}

    def score(name: str, mean: np.ndarray, variance: np.ndarray) -> None:
        squares = (mean - test.matrix) ** 2
        inside = np.mean(squares < 1.96**2 * variance)
        scores[name] = f"RMSE {np.sqrt(squares.mean()):.3f}, 95% intervals cover {inside:.1%}"

    def peer() -> None:
        fit = surmise.emulator(cells, train.inputs, train.matrix.T, method="PCGP")
        prediction = fit.predict(cells, test.inputs)
        score("peer", prediction.mean().T, prediction.var().T)

    theirs = seconds(peer)
    for name, given in {"no observations": None, "weighted by W": observations}.items():
        ours = seconds(
            lambda g=given: score("ours", *bb.fit_emulator(train, g).field_moments(test.inputs))
        )
        note = "{ours}; surmise: {peer}".format(**scores)
        row(f"Pulmonary wave 1 predicts wave 2, {name}", ours, "surmise", theirs, note)


def importing() -> None:
    def cost(code: str) -> float:
        return seconds(lambda: subprocess.run([sys.executable, "-c", code], check=True), 3)

    xarray = cost("import xarray")
    row("`import bayes_basis`", cost("import bayes_basis"), "xarray", xarray)
    code = "from bayes_basis import Ensemble, fit_emulator, history_match"
    row("The same, with matching loaded", cost(code), "xarray", xarray)


def main() -> None:
    train, _, observations = setting(40)  # loads the compiled code, which is not timed
    nroy = bb.history_match(bb.fit_emulator(train, observations, 2), observations)
    nroy.implausibility(train.design)
    print("| Job | Ours | Peer | Peer's | Ratio | Notes |\n|---|---|---|---|---|---|")
    table_2_job()
    for n in map(int, sys.argv[1:] or (100, 500, 2000)):
        fitting_and_screening(n)
    pulmonary_fields()
    importing()


if __name__ == "__main__":
    main()
