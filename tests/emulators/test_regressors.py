"""Other regressors, rules of the user's own, and the record of corrections."""

from dataclasses import fields, replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import bayes_basis as bb

PRIORS, TRUTH = {"a": (0.0, 1.0), "b": (1.0, 2.0)}, {"a": 0.6, "b": 1.3}
X = np.linspace(0, 1, 12)


def simulate(a, b):
    return np.multiply.outer(b, X) + np.sin(np.multiply.outer(a, 3 * X) + 1)


DESIGN = bb.design(PRIORS, 40, random_seed=0)
ENSEMBLE = bb.Ensemble(DESIGN, simulate(*DESIGN.to_numpy().T), PRIORS)
Z = simulate(**TRUTH) + np.random.default_rng(0).normal(0, 0.05, len(X))
OBSERVED = bb.Observations(Z, bb.cov.WhiteNoise(sd=0.05), discrepancy=0)


def exact_moments():
    a, b = np.meshgrid(np.linspace(0, 1, 300), np.linspace(1, 2, 300))
    weights = np.exp(-0.5 * np.sum((simulate(a, b) - Z) ** 2, axis=-1) / 0.05**2).ravel()
    points = np.column_stack([a.ravel(), b.ravel()])
    return weights @ points / weights.sum(), np.sqrt(np.cov(points.T, aweights=weights).diagonal())


def posterior_of(emulator):
    nroy = bb.history_match(emulator, OBSERVED)
    assert nroy.contains(TRUTH).all()
    assert nroy.contains(nroy.design(5, random_seed=0)).all()
    idata = bb.calibrate(emulator, OBSERVED, nroy, random_seed=0)
    return idata, idata.posterior.to_dataset().to_dataframe()[list(PRIORS)].to_numpy()


@pytest.mark.parametrize("kind", ["ridge", "cells"])
def test_an_accurate_regressor_gives_the_exact_posterior(kind):
    ridge = make_pipeline(PolynomialFeatures(4), Ridge(1e-8))
    fit = {
        "ridge": lambda: bb.fit_emulator(ENSEMBLE, OBSERVED, regressor=ridge),
        "cells": lambda: bb.fit_cell_emulator(ENSEMBLE),
    }
    draws, (mean, sd) = posterior_of(fit[kind]())[1], exact_moments()
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.2)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.12)


def test_a_forest_is_as_wide_as_its_errors_and_is_not_saved(tmp_path):
    forest = RandomForestRegressor(10, random_state=0)
    emulator = bb.fit_emulator(ENSEMBLE, OBSERVED, 2, regressor=forest)
    assert emulator.validate().coverage > 0.85
    (idata, draws), (mean, sd) = posterior_of(emulator), exact_moments()
    assert np.all(draws.std(axis=0) > sd)
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 2.5 * draws.std(axis=0))
    forecast = bb.PosteriorFields(idata, emulator, OBSERVED).predict("reality", random_seed=0)
    assert np.mean(np.abs(forecast.mean - simulate(**TRUTH)) < 3 * forecast.sd) > 0.9
    with pytest.raises((TypeError, ValueError), match=r"RandomForestRegressor.*pickle"):
        bb.save(emulator, tmp_path / "forest.nc")


def test_a_class_in_place_of_a_regressor_is_named():
    with pytest.raises(TypeError, match="fit\\(X, y\\)"):
        bb.fit_emulator(ENSEMBLE, regressor=Ridge)


def test_a_rule_of_the_users_restricts_the_space():
    class Below:
        names = ("b",)

        def score(self, values, stop=np.inf):
            return values[:, 0] / 1.3

    nroy = bb.history_match(bb.fit_emulator(ENSEMBLE, OBSERVED), OBSERVED)
    share = np.mean(nroy.sample(2000, random_seed=0)["b"] <= 1.3)
    assert 0.1 < share < 0.9
    assert nroy.restrict(Below()).fraction == pytest.approx(share * nroy.fraction, rel=0.2)
    assert nroy.restrict(Below()).sample(50, random_seed=0)["b"].max() <= 1.3


def test_with_every_correction_off_calibration_uses_the_variance_of_predictions():
    off = bb.Corrections(
        scale=1, remainder=1, local=1, added=0, floor=0, outside=0, variance_factors=1
    )
    emulator = bb.fit_emulator(ENSEMBLE, OBSERVED, corrections=off)
    problem = bb.Problem.of(emulator, OBSERVED)
    for each in fields(off):
        assert np.all(getattr(problem.corrections, each.name) == getattr(off, each.name))
    points = bb.design(PRIORS, 20, random_seed=1)
    new = bb.Ensemble(points, simulate(*points.to_numpy().T), PRIORS)
    plain = emulator.validate(new).coefficients["sd"]
    np.testing.assert_allclose(problem.validate(new).coefficients["sd"], plain)
    fourfold = bb.fit_emulator(ENSEMBLE, OBSERVED, corrections=replace(off, local=4))
    wider = bb.Problem.of(fourfold, OBSERVED).validate(new).coefficients["sd"]
    np.testing.assert_allclose(wider, 2 * plain)
