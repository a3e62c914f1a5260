"""Validation against dense sums, and its test for local bias both ways."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import bayes_basis as bb
from bayes_basis.emulators.bias import local_bias
from bayes_basis.emulators.process import constant_variance
from bayes_basis.emulators.processes import Process

PRIORS, S = dict.fromkeys("abc", (0.0, 1.0)), np.linspace(0, 1, 15)
W = 0.01 * np.exp(-abs(S - S[:, None]) / 0.2)
Z = bb.Observations(np.zeros(15), error=bb.cov.Matrix(W))


def ensemble(n, seed, shift=0.0):
    design = bb.design(PRIORS, n, random_seed=seed)
    a, b, c = design[list(PRIORS)].to_numpy().T[..., None]
    noise = np.random.default_rng(seed).normal(0, 0.05, (n, 15))
    fields = np.sin(3 * S + a) + b * S + c + noise + shift * (a < 0.07)
    return bb.Ensemble(design, fields, PRIORS)


@pytest.fixture(scope="module")
def emulator():
    return bb.fit_emulator(ensemble(60, 0), Z)


@pytest.mark.parametrize("fit", [partial(bb.fit_emulator, observations=Z), bb.fit_cell_emulator])
@pytest.mark.parametrize("new", [None, ensemble(20, 1)], ids=["left out", "new"])
def test_errors_are_those_of_the_predicted_fields(fit, new):
    found = fit(ensemble(30, 0)).validate(new, Z)
    fields = [found.field(run) for run in found.runs.index]
    errors = found.ensemble.matrix - [field.mean for field in fields]
    inside = abs(errors) <= norm.ppf(0.975) * np.array([field.sd for field in fields])
    np.testing.assert_allclose(found.runs["rmse"], np.sqrt(np.mean(errors**2, axis=1)))
    np.testing.assert_allclose(
        found.runs["w_error"], np.mean(errors @ np.linalg.inv(W) * errors, 1)
    )
    np.testing.assert_allclose(found.runs["coverage"], inside.mean(axis=1))
    assert 0.045 < found.runs["rmse"].median() < 0.08  # no fit can predict the noise


def test_left_out_coefficients_are_projections_of_left_out_fields():
    emulator = bb.fit_emulator(ensemble(30, 0), Z, method="paper")
    found = emulator.validate()
    projected = emulator.basis.project(replace(Z, values=found.field(4).mean))
    np.testing.assert_allclose(found.coefficients["predicted"].sel(run=4), projected)


def test_a_sound_emulator_passes(emulator):
    for found in (emulator.validate(), emulator.validate(ensemble(100, 1))):
        assert found.ok and "w_error" in found.runs
        assert abs(found.coverage_curve - found.coverage_curve.index).max() < 0.15


def test_local_bias_is_flagged_where_coverage_looks_fine(emulator):
    found = emulator.validate(ensemble(100, 1, shift=0.15))
    assert found.coverage > 0.88
    assert len(found.problems) == 1 and found.problems[0].startswith("Where a is between")


@pytest.mark.parametrize("shift", [0.0, 4.0])
def test_alarms_over_many_vectors_and_inputs(shift):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(60):
        design, errors = pd.DataFrame(rng.random((100, 6))), rng.standard_t(5, (100, 10))
        errors[design[2].argsort()[:10], 3] += shift
        table = local_bias(design, pd.DataFrame(errors), errors, np.ones(1), np.arange(100))
        alarms.append(table["flagged"].loc[3, 2] if shift else table["flagged"].any())
    assert sum(alarms) >= 54 if shift else sum(alarms) <= 2


def test_overconfidence_and_fallbacks_are_named(emulator):
    narrow = replace(emulator, predictor=emulator.predictor.scaled(1 / 9))
    assert "overconfident" in narrow.validate(ensemble(100, 1)).problems[0]
    first = emulator.predictor.parts[0].hyperparameters
    settings = [constant_variance(3) if k == 1 else first for k in range(emulator.basis.n_vectors)]
    parts = tuple(Process.alone(each, k, 1.0) for k, each in enumerate(settings))
    failed = replace(emulator, predictor=replace(emulator.predictor, parts=parts))
    assert "vector 2, which fell back" in failed.validate().problems[0]


def test_bad_arguments_are_named(emulator):
    with pytest.raises(TypeError, match="keyword"):
        emulator.validate(Z)
    with pytest.raises(ValueError, match="label"):
        emulator.validate().field("nowhere")
    other = ensemble(10, 1)
    masked = bb.Ensemble(other.design, np.where(S > 0.5, np.nan, other.matrix), PRIORS)
    with pytest.raises(ValueError, match="lack 7"):
        emulator.validate(masked)
