from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import bayes_basis as bb
from bayes_basis.basis import Geometry
from bayes_basis.inference.conditioning import Conditioner
from bayes_basis.inference.process import FieldProcess
from bayes_basis.problem import Problem
from bayes_basis.problem.discrepancy.lookalike import left_out_misses, spread_by_cell
from bayes_basis.problem.discrepancy.products import Products
from bayes_basis.problem.discrepancy.reweighing import Reweigher
from bayes_basis.problem.experiment import experiments_of
from benchmarks import discrepancy as study
from benchmarks.exact.records import PROBLEMS
from benchmarks.exact.run import labelled

TRUTH = np.array([1.1, 1.4])
NOISE, FINE = bb.cov.WhiteNoise(sd=0.05), bb.cov.WhiteNoise(sd=0.01)
PLUME = PROBLEMS["plume"]


def noisy(field, sd=0.05, seed=0):
    return field + np.random.default_rng(seed).normal(0, sd, field.shape)


def bias_covariances(learned, e=None):
    """For each node, between the cells of all the experiments, by the definition."""
    evidence, cells = learned.evidence, np.arange(learned.emulator.ensemble.layout.size)
    for node in learned.nodes:
        root = evidence.root(node)
        fields = np.hstack([learned.fields((each @ root).T, cells) for each in evidence.mixings])
        yield fields.T @ fields


@pytest.fixture(scope="module", params=["one", "three", "learned sd"])
def problem(request, emulator, controlled, simulate):
    z, settings = simulate(*TRUTH), None
    if request.param == "three":
        emulator, settings = controlled
        z = xr.concat([simulate(*TRUTH, load) for load in settings["load"]], "experiment")
    error = NOISE
    if request.param == "learned sd":
        error = bb.cov.WhiteNoise(sd=pm.LogNormal.dist(np.log(0.1), 1))
    z = noisy(z + 0.1 * np.cos(11 * z["time"]))
    return Problem.of(emulator, bb.Observations(z, error, settings=settings))


def test_the_likelihood_is_the_dense_mixture(problem, moments):
    errors = dict.fromkeys(problem.likelihood.unknowns, 0.06)
    residual, total = moments(problem, TRUTH, errors)
    logs = [
        multivariate_normal(cov=total + each).logpdf(residual)
        for each in bias_covariances(problem.discrepancy)
    ]
    found = problem.log_likelihood({"a": TRUTH[0], "b": TRUTH[1], **errors})
    assert found == pytest.approx(logsumexp(logs + problem.discrepancy.log_weights), abs=1e-3)
    assert problem.discrepancy.probability > 0.99


def test_draws_of_the_bias_have_the_dense_mean_and_sd(problem, moments):
    learned, count = problem.discrepancy, 600
    residual, total = moments(problem, TRUTH, learned.errors)
    means, variances, logs = [], [], []
    for each in bias_covariances(learned):
        gain = np.linalg.solve(total + each, each).T
        means.append(gain @ residual), variances.append((each - gain @ each).diagonal())
        logs.append(multivariate_normal(cov=total + each).logpdf(residual))
    shares = softmax(logs + learned.log_weights)
    mean = shares @ means
    sd = np.sqrt(shares @ (variances + np.square(means)) - mean**2)

    process = FieldProcess.of_problem(problem)
    factors = [each.factor(learned.errors) for each in process.alignments]
    rows, conditioner = np.tile(TRUTH, (count, 1)), Conditioner(process, process.settings[0])
    given = rows, learned.errors, factors, np.random.default_rng(0)
    (drawn,) = conditioner.draw(["discrepancy"], *given)
    assert np.abs((drawn.mean(axis=0) - mean[:40]) / sd[:40]).max() < 4 / np.sqrt(count)
    np.testing.assert_allclose(drawn.std(axis=0), sd[:40], rtol=0.15)


def test_a_saved_problem_gives_the_same_likelihood(problem, tmp_path):
    point = {"a": 1.0, "b": 1.5} | dict.fromkeys(problem.likelihood.unknowns, 0.06)
    bb.save(problem, tmp_path / "problem.nc")
    loaded = bb.load(tmp_path / "problem.nc")
    assert loaded.log_likelihood(point) == pytest.approx(problem.log_likelihood(point), abs=1e-5)
    pd.testing.assert_frame_equal(loaded.discrepancy.table, problem.discrepancy.table)


@pytest.fixture(scope="module")
def plane():
    setting, rng = study.plane((30, 24)), np.random.default_rng(3)
    truth, field = setting.truth(rng)
    bias = study.smooth(field, rng)
    return setting.emulator, pd.Series(truth), field, 0.05 * bias / np.sqrt(np.mean(bias**2))


def draws(emulator, observations):
    idata = bb.calibrate(emulator, observations, draws=250, random_seed=0)
    return idata, idata["posterior"].to_dataset().to_dataframe()


def test_a_bias_is_measured_and_widens_the_posterior_enough(plane):
    emulator, truth, field, bias = plane
    observations = bb.Observations(noisy(field + bias).where(field["x"] < 0.85), NOISE)
    idata, table = draws(emulator, observations)
    assert (abs(table.mean() - truth) < 3 * table.std()).all()
    report = idata["discrepancy_of_z"]
    assert 0.025 < report["sd"].item() < 0.1
    assert (report["widening"] > 3).all()
    forecast = bb.PosteriorFields(idata, emulator, observations).predict("reality", 60)
    scores = (forecast.mean - field - bias) / forecast.sd
    assert 0.4 < float(np.sqrt((scores**2).mean())) < 1.6


def test_no_bias_costs_little(plane):
    emulator, _, field, _ = plane
    observations = bb.Observations(noisy(field), NOISE)
    perfect = draws(emulator, replace(observations, discrepancy=0))[1]
    assert (draws(emulator, observations)[1].std() / perfect.std()).median() < 1.25


def test_a_learned_white_sd_does_not_hide_a_bias(plane):
    emulator, truth, field, bias = plane
    error = bb.cov.WhiteNoise(sd=pm.HalfNormal.dist(0.3))
    observations = bb.Observations(noisy(field + 2 * bias), error)
    table = draws(emulator, observations)[1]
    truth = pd.concat([truth, pd.Series({"error_sd": 0.05})])
    assert (abs(table.mean() - truth) < 3 * table.std()).all()
    with pytest.raises(bb.TerminalCaseError, match="pattern"):
        bb.history_match(emulator, replace(observations, discrepancy=0))


def test_a_wrong_statement_is_refused_with_a_covariance_that_fits(plane):
    emulator, truth, field, bias = plane
    z = noisy(field + 0.5 * bias)
    with pytest.raises(bb.TerminalCaseError, match="pass discrepancy=") as caught:
        bb.history_match(emulator, bb.Observations(z, NOISE, 0))
    pasted = eval(str(caught.value).split("pass discrepancy=")[1])
    for discrepancy in (pasted, caught.value.discrepancy):
        nroy = bb.history_match(emulator, bb.Observations(z, NOISE, discrepancy))
        assert nroy.contains(truth.to_dict())


def test_noise_that_is_understated_becomes_an_uncorrelated_part(plane):
    emulator, _, field, _ = plane
    learned = bb.history_match(emulator, bb.Observations(noisy(field, 0.13), NOISE)).discrepancy
    assert learned.table["white sd"].item() == pytest.approx(0.12, rel=0.15)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda z: 1000 * z, "units"),
        (lambda z: 10 * z, "times smaller"),
        (lambda z: -z, "of the other sign"),
        (lambda z: z + 273.15, "error sds away"),
        (lambda z: z.roll(x=3), "moved -3 cells along 'x'"),
        (lambda z: z.copy(data=z.values[:, ::-1]), "reversed along 'y'"),
        (lambda z: 0 * z + np.sin(17 * z["x"] * z["y"]), "none of their pattern"),
    ],
)
def test_mistakes_are_not_learned(plane, change, words):
    emulator, _, field, _ = plane
    with pytest.raises(bb.TerminalCaseError, match=words):
        bb.history_match(emulator, bb.Observations(noisy(change(field)), NOISE))


def test_a_moderate_gain_is_a_bias_and_no_mistake(plane):
    emulator, _, field, _ = plane
    assert Problem.of(emulator, bb.Observations(noisy(1.4 * field), NOISE)).discrepancy


def test_a_bias_that_experiments_share_is_forecast_at_a_new_setting(controlled, simulate):
    emulator, settings = controlled
    bias = 0.2 * np.cos(25 * simulate(*TRUTH)["time"])
    z = xr.concat([simulate(*TRUTH, load) + bias for load in settings["load"]], "experiment")
    observations = bb.Observations(noisy(z), NOISE, settings=settings)
    fields = bb.PosteriorFields(draws(emulator, observations)[0], emulator, observations)
    forecast = fields.predict("discrepancy", 50, setting={"load": 1.3}, random_seed=0)
    assert np.corrcoef(forecast.mean, bias)[0, 1] > 0.8
    assert (abs(forecast.mean - bias) < 3 * forecast.sd).all()


def test_each_named_value_has_a_discrepancy_in_its_own_units():
    priors, units = {"a": (0, 1)}, pd.Series([1.0, 1e3, 1e6], ["metres", "mm", "microns"])
    design = bb.design(priors, 10, random_seed=0)
    runs = bb.Ensemble(
        design, pd.DataFrame(np.outer(design["a"], units), columns=units.index), priors
    )
    observations = bb.Observations(units * [0.4, 0.5, 0.45], bb.cov.WhiteNoise(sd=0.01 * units))
    table = bb.history_match(bb.fit_emulator(runs, observations), observations).discrepancy.table
    assert (table["sd"] / units).between(0.02, 0.15).all()
    assert "output (metres, mm, microns)" in repr(runs)


def test_a_reversal_is_caught_though_the_basis_could_describe_it():
    priors, east = {"size": (1, 2), "phase": (0, 1)}, np.linspace(0, 2 * np.pi, 200)
    design = bb.design(priors, 20, random_seed=0)
    waves = [size * np.sin(2 * east + phase) for size, phase in [*design.to_numpy(), (1.5, 0.3)]]
    ensemble = bb.Ensemble(design, xr.DataArray(waves[:-1], {"x": east}, ("run", "x")), priors)
    z = waves[-1][::-1] + np.random.default_rng(0).normal(0, 0.3, 200)
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=0.3))
    with pytest.raises(bb.TerminalCaseError, match="would fit if they were"):
        bb.history_match(bb.fit_emulator(ensemble, observations), observations)


@pytest.mark.parametrize("cells", [3, 40])
def test_left_out_misses_are_those_of_a_ridge_regression_on_the_other_rows(cells):
    rows = np.random.default_rng(0).normal(5, 3, (12, cells))
    for i, miss in enumerate(left_out_misses(rows)):
        others = np.delete(rows, i, axis=0)
        gap, others = rows[i] - others.mean(axis=0), others - others.mean(axis=0)
        np.testing.assert_allclose(miss, np.linalg.solve(np.eye(cells) + others.T @ others, gap))


def dome(a, b, c, d):
    x, y = study.axis("x", 0, 1, 25), study.axis("y", 0, 1, 20)
    inside = 1 - ((x - 0.3 - 0.4 * c) ** 2 + (y - 0.5) ** 2 / (0.5 + d)) / (0.1 + 0.3 * b) ** 2
    return (2 + a) * np.sqrt(inside.clip(0))


@pytest.fixture(scope="module")
def domes():
    return study.analytic(dome, "abcd", 40, 0.05).emulator


def test_a_margin_that_no_run_has_is_not_taken_for_a_bias(domes):
    sds = []
    for truth in [(0.9, 0.9, 0.85, 0.2), (0.95, 0.5, 0.98, 0.1), (0.5, 0.95, 0.1, 0.95)]:
        observations = bb.Observations(noisy(dome(*truth)), NOISE)
        sds.append(Problem.of(domes, observations).discrepancy.table["sd"].item())
    assert max(sds) < 0.5  # the dome is about 3 high


@pytest.mark.parametrize("change", [lambda z: -z, lambda z: z / 20, lambda z: z.roll(y=6)])
def test_a_rough_emulator_does_not_hide_mistakes(domes, change):
    with pytest.raises(bb.TerminalCaseError, match="would fit if they were"):
        Problem.of(domes, bb.Observations(noisy(change(dome(0.5, 0.8, 0.5, 0.5)), 0.01), FINE))


@pytest.mark.parametrize("stated", [0.05, 0.12])
def test_a_pulse_where_no_run_has_one_is_not_taken_for_a_shifted_grid(stated):
    def pulse(a, b, c):
        x = study.axis("x", 0, 1, 400)
        return (2 + a) * np.exp(-(((x - 0.2 - 0.6 * c) / (0.02 + 0.05 * b)) ** 2))

    emulator = study.analytic(pulse, "abc", 25, 0.05).emulator
    for truth in [(0.9, 0.9, 0.4), (0.95, 0.35, 0.0), (1.0, 1.0, 0.97)]:
        observations = bb.Observations(noisy(pulse(*truth)), bb.cov.WhiteNoise(sd=stated))
        assert bb.history_match(emulator, observations).contains(
            dict(zip("abc", truth, strict=True))
        )


def test_a_field_fainter_or_stronger_than_the_runs_is_not_taken_for_other_units():
    def fading(a, b, c, d):
        x = study.axis("x", 0, 1, 400)
        return 10 * a * d * np.exp(-(((x - 0.3 - 0.4 * c) / (0.04 + 0.1 * b)) ** 2))

    emulator = study.analytic(fading, "abcd", 30, 0.05).emulator
    for truth in [(0.01, 0.3, 0.85, 1.0), (0.9, 0.9, 0.4, 1.0), (0.95, 0.35, 0.0, 1.0)]:
        nroy = bb.history_match(emulator, bb.Observations(noisy(fading(*truth)), NOISE))
        assert nroy.contains(dict(zip("abcd", truth, strict=True)))


def test_a_slight_bias_shows_where_no_run_is_missed(domes):
    observations = bb.Observations(noisy(dome(0.5, 0.5, 0.5, 0.5) + 0.04), NOISE)
    learned = Problem.of(domes, observations).discrepancy
    assert learned.evidence.misses[0] > 10  # which would hide it, if they were spread evenly
    assert learned.probability > 0.95 and 0.02 < learned.table["sd"].item() < 0.15


@pytest.mark.parametrize("discrepancy", [0, None])
def test_a_rough_emulator_does_not_swallow_a_learned_error(domes, discrepancy):
    error = bb.cov.WhiteNoise(sd=pm.HalfNormal.dist(0.1))
    truth = dict(zip("abcd", (0.3, 0.3, 0.7, 0.2), strict=True))
    problem = Problem.of(domes, bb.Observations(noisy(dome(**truth)), error, discrepancy))
    assert problem.error_fit.values["error_sd"] == pytest.approx(0.05, rel=0.2)
    points = pd.DataFrame(truth | {"error_sd": np.linspace(0.005, 0.1, 20)})
    assert 0.035 <= points["error_sd"][problem.log_likelihood(points).argmax()] <= 0.065
    assert discrepancy == 0 or problem.discrepancy.probability < 0.8


def test_a_correlated_error_that_the_misses_hide_stays_uncertain(domes):
    error = bb.cov.Matern12(sd=pm.HalfNormal.dist(0.1), lengthscale={"x": 0.01, "y": 0.01})
    fit = Problem.of(domes, bb.Observations(noisy(dome(0.3, 0.3, 0.7, 0.2)), error, 0)).error_fit
    assert abs(fit.mode[0] - np.log(0.05)) < 2 * fit.sd[0]


def test_misses_by_cell_give_the_inner_products_of_a_larger_error(domes):
    z, by_cell = noisy(dome(0.5, 0.5, 0.5, 0.5)), np.random.default_rng(0).random(500)
    (experiment,) = experiments_of(domes, bb.Observations(z, NOISE))
    added = 3 * spread_by_cell(experiment, by_cell)
    found, _ = Reweigher(experiment, experiment.alignment, (), added).at({})
    variance = 0.05**2 * (1 + 3 * by_cell / by_cell.mean())
    runs, mean = domes.ensemble.matrix, domes.basis.span.mean
    expected = (runs - mean) / variance @ (z.values.ravel() - mean)
    np.testing.assert_allclose(found.rows[:40] @ found.observed, expected, atol=1e-5)
    square = np.sum((z.values.ravel() - mean) ** 2 / variance)
    assert found.observed @ found.observed + found.outside == pytest.approx(square)
    assert found.log_det == pytest.approx(np.log(variance).sum())


def test_a_widened_geometry_has_the_dense_inner_products():
    rng, size, r, misses = np.random.default_rng(0), 30, 6, 2.5
    *axes, outside = np.linalg.qr(rng.normal(size=(size, r + 1)))[0].T
    rows, observed, features = (
        rng.normal(size=(8, r)),
        rng.normal(size=r),
        rng.normal(size=(5, size)),
    )
    fields, root = np.vstack([axes, 3 * outside, features]), rng.normal(size=(5, 4))
    base, vectors = Geometry(rows, observed, 9.0, size, 0.0), rng.normal(size=(2, r))
    found = Products(fields @ fields.T, {}).geometry(base, root, vectors, misses)

    off_basis = np.eye(size) - np.linalg.pinv(vectors @ axes) @ vectors @ axes
    total = np.eye(size) + misses * off_basis + features.T @ root @ root.T @ features
    whole = np.vstack([rows @ axes, observed @ axes + 3 * outside])
    compact = np.block([[found.rows, np.zeros((8, 1))], [found.observed, found.outside**0.5]])
    np.testing.assert_allclose(compact @ compact.T, whole @ np.linalg.solve(total, whole.T))
    assert found.log_det == pytest.approx(np.linalg.slogdet(total)[1])


def test_a_rough_emulator_of_a_perfect_simulator_still_rules_out_most_of_the_prior():
    priors, (truth, z) = {f"x{i}": (0, 1) for i in range(PLUME.d)}, PLUME.observe(1)
    design = bb.design(priors, 60, random_seed=1)
    ensemble = bb.Ensemble(design, labelled(PLUME, PLUME.simulate(design.to_numpy())), priors)
    observations = bb.Observations(labelled(PLUME, z)[0], bb.cov.WhiteNoise(sd=PLUME.sd))
    nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations)
    assert nroy.contains(dict(zip(priors, truth, strict=True))).all() and nroy.fraction < 0.3


def test_fields_are_drawn_without_another_pass_over_the_cells(plane, monkeypatch):
    emulator, _, field, bias = plane
    observations = bb.Observations(noisy(field + bias), NOISE)
    idata = draws(emulator, observations)[0]
    monkeypatch.delattr(Products, "_measure")
    drawn = bb.PosteriorFields(idata, emulator, observations).sample("discrepancy", 20)
    assert np.corrcoef(drawn.mean("draw").values.ravel(), np.ravel(bias))[0, 1] > 0.5


def test_threads_give_the_same_gradients(problem, monkeypatch):
    points = TRUTH + np.random.default_rng(0).normal(0, 0.02, (5, 2))
    errors = np.full((5, len(problem.likelihood.unknowns)), 0.06)
    whole = problem.likelihood.with_gradient(points, errors)
    monkeypatch.setattr("bayes_basis.problem.likelihood._THREAD_WORK", 0)
    monkeypatch.setattr("bayes_basis.problem.likelihood.thread_count", lambda: 2)
    for found, expected in zip(
        problem.likelihood.with_gradient(points, errors), whole, strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
