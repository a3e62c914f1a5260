"""Fitting, predicting and drawing, with a basis and cell by cell."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import multivariate_normal, norm

import bayes_basis as bb
from bayes_basis.emulators import cell_processes
from bayes_basis.emulators.processes import Process, Processes

PRIORS = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
S = np.linspace(0, 1, 12)
DESIGN, POINTS = (bb.design(PRIORS, n, random_seed=n) for n in (30, 25))
FITS = {
    "basis": bb.fit_emulator,
    "shared": bb.fit_cell_emulator,
    "separate": partial(bb.fit_cell_emulator, shared=False),
}
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


def wave(a, b):
    return np.sin(3 * S + 2 * a) + b * np.cos(5 * S * b)


def run(design, simulator=wave):
    return simulator(*design[["a", "b"]].to_numpy().T[..., None])


ENSEMBLE = bb.Ensemble(DESIGN, run(DESIGN), PRIORS)
Z = bb.Observations(wave(0.4, 0.7), error=bb.cov.WhiteNoise(sd=0.02 + 0.1 * S))
AWKWARD = {
    "one cell": lambda a, b: np.sin(3 * a) + b,
    "linear": lambda a, b: a * S - b * S**2,
    "rank one": lambda a, b: np.exp(a + b) * S,
    "constant cells": lambda a, b: np.where(S < 0.5, 0.1, wave(a, b)),
    "huge": lambda a, b: 1e16 * wave(a, b),
    "tiny": lambda a, b: 1e-12 * wave(a, b),
    "offset": lambda a, b: 1e6 + wave(a, b),
}


@every_fit
@pytest.mark.parametrize("simulator", AWKWARD.values(), ids=AWKWARD)
def test_awkward_outputs_are_predicted(fit, simulator):
    emulator = fit(bb.Ensemble(DESIGN, run(DESIGN, simulator), PRIORS))
    true, found = run(POINTS, simulator), emulator.predict(POINTS)
    spread = true.std(axis=0).max()
    assert np.sqrt(np.mean((found.mean - true) ** 2)) < 0.03 * spread
    assert np.mean(abs(found.mean - true) <= 3 * found.sd + 1e-9 * spread) > 0.9
    assert emulator.validate().field_skill > 0.98


@every_fit
def test_one_parameter_in_any_units(fit):
    def prediction(unit):
        ensemble = bb.Ensemble(DESIGN * unit, wave(DESIGN[["a"]].values, 0.5), {"a": (0, unit)})
        return fit(ensemble).predict(POINTS * unit).mean

    for unit in (1.0, 1e16, 1e-12):
        np.testing.assert_allclose(prediction(unit), wave(POINTS[["a"]].values, 0.5), atol=0.02)


@every_fit
@pytest.mark.parametrize("noise", [0.0, 0.1], ids=["duplicates", "replicates"])
def test_repeated_points_inform_the_nugget(fit, noise):
    design = pd.concat([DESIGN, DESIGN], ignore_index=True)
    outputs = run(design) + np.random.default_rng(0).normal(0, noise, (60, len(S)))
    found = fit(bb.Ensemble(design, outputs, PRIORS)).predict(POINTS)
    assert np.sqrt(np.mean((found.mean - run(POINTS)) ** 2)) < 0.02 + 0.7 * noise
    assert 0.8 * noise < found.sd.mean() < 0.03 + 1.6 * noise


@every_fit
def test_draws_have_the_predicted_moments(fit):
    emulator = fit(ENSEMBLE)
    found, draws = emulator.predict(POINTS[:2]), emulator.sample(POINTS[:2], 4000, random_seed=0)
    assert abs((draws.mean("draw") - found.mean) / found.sd).max() < 0.07
    np.testing.assert_allclose(draws.std("draw"), found.sd, rtol=0.05)


@every_fit
def test_nothing_to_emulate(fit):
    with pytest.raises(ValueError, match="nothing to emulate"):
        fit(bb.Ensemble(DESIGN, np.ones((30, 3)), PRIORS))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "paper"},
        {"basis": "l2", "n_vectors": 5},
        {"basis": "l2", "projection": "l2", "n_vectors": 5},
        {"basis": S ** np.arange(6)[:, None]},
        {"rotate": True, "n_vectors": 5},
        {"variance_floors": [0.3, 0.05], "rotate": True, "n_vectors": 5},
        {"variance_explained": 0.999, "rotate": False},
    ],
)
def test_options_project_in_their_norm_and_predict(options):
    emulator = bb.fit_emulator(ENSEMBLE, Z, **options)
    assert emulator.basis.rotated or options.get("rotate") is not True
    assert emulator.basis.n_vectors == options.get("n_vectors", emulator.basis.n_vectors)
    assert emulator.validate().field_skill > 0.9
    # The same runs, offered as new ones, must come back with their own coefficients.
    again = emulator.validate(ENSEMBLE.select(np.arange(30))).coefficients["true"]
    np.testing.assert_allclose(again, emulator.basis.coefficients, atol=1e-6 * float(again.std()))


def test_paper_method_keeps_its_share_and_floors():
    plain = bb.fit_emulator(ENSEMBLE, Z, method="paper", rotate=False).basis
    shares = np.linalg.svd((ENSEMBLE.matrix - plain.span.mean) / (0.02 + 0.1 * S)).S ** 2
    assert plain.n_vectors == 1 + np.argmax(np.cumsum(shares) >= 0.95 * shares.sum())
    assert not plain.moments(*np.zeros((2, 1, plain.n_vectors)))[1].any()
    turned = bb.fit_emulator(ENSEMBLE, Z, method="paper", rotate=True, variance_floors=[0.4]).basis
    assert turned.truncation(Z)["variance_explained"][1] >= 0.4 - 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_vectors": 0.95}, "variance_explained"),
        ({"n_vectors": 30}, "from 1 to 29"),
        ({"variance_explained": 95}, "share"),
        ({"rotate": "yes"}, "rotate"),
        ({"rotate": True}, "needs observations"),
        ({"method": "fast"}, "method"),
        ({"basis": "pca"}, "basis"),
        ({"basis": np.array([S, 2 * S])}, "independent"),
        ({"observations": S}, "bb.Observations"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bb.fit_emulator(ENSEMBLE, **options)


def test_limits_and_clashes_are_named():
    outputs = xr.DataArray(run(DESIGN), dims=("run", "parameter"))
    emulator = bb.fit_cell_emulator(bb.Ensemble(DESIGN, outputs, PRIORS))
    with pytest.raises(ValueError, match="rename"):
        emulator.sobol(16)
    with pytest.raises(ValueError, match="limit"):
        emulator.sample(POINTS, 10**8)


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_exceedance_example_of_section_3_2(correlation):
    """Two N(0, 1) cells both pass 1.5 ten times as often if their correlation is 0.9."""
    covariance = np.array([[1, correlation], [correlation, 1]])
    vectors, outputs = np.linalg.cholesky(covariance).T, run(DESIGN)[:, :2]
    ensemble = bb.Ensemble(DESIGN, outputs - outputs.mean(axis=0), PRIORS)
    fitted = bb.fit_emulator(ensemble, basis=vectors, method="paper")
    point = POINTS[:1]
    flat = replace(fitted.predictor, outputs=0 * fitted.predictor.outputs)
    standard = flat.scaled(1 / flat.moments(ensemble.space.inputs(point.values))[1][0])
    found = replace(fitted, predictor=standard).probability(
        point, lambda field: (field > 1.5).all(field.dims[-1]), 200_000, random_seed=0
    )
    exact = multivariate_normal.cdf([-1.5, -1.5], cov=covariance)
    assert found.item() == pytest.approx(exact, abs=norm.isf(1e-4) * np.sqrt(exact / 200_000))


@pytest.mark.parametrize("shared", [True, False])
def test_each_cell_is_an_ordinary_process_whether_or_not_triangles_are_kept(shared, monkeypatch):
    monkeypatch.setattr(cell_processes, "_KEPT", 0)
    emulator, inputs = bb.fit_cell_emulator(ENSEMBLE, shared=shared), POINTS.values - 0.5
    processes = emulator.processes
    settings = np.broadcast_to(processes.settings, (len(S), 4))
    parts = [*map(Process.alone, settings, range(len(S)), processes.variance, strict=True)]
    expected = Processes.of(ENSEMBLE.inputs, ENSEMBLE.matrix, parts).moments(inputs)
    mean, variance = emulator.field_moments(inputs, np.array([7, 2]))
    np.testing.assert_allclose(mean, expected[0][:, [7, 2]], atol=1e-5)
    np.testing.assert_allclose(variance, expected[1][:, [7, 2]], rtol=1e-6, atol=1e-11)
