import io

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayes_basis as bb
from bayes_basis.inference.process import FieldProcess
from bayes_basis.workflows import comparison as module
from bayes_basis.workflows.alternatives import with_fixed_discrepancy, with_learned_discrepancy
from bayes_basis.workflows.scoring import Split, score_errors

X = np.linspace(0, 1, 40)
PRIORS = {"a": (0.0, 2.0), "<b> $x$": (0.0, 2.0)}
PATTERNS = np.array([np.sin(6 * X), X])
TRUTH, NOISE = np.array([1.2, 0.8]), bb.cov.WhiteNoise(sd=0.1)
SMOOTH = bb.cov.Matern32(sd=0.05, lengthscale={"x": 0.2})
FIXED = ["NROY", "weighted NROY", "fixed discrepancy", "fixed, after a wave"]
LEARNED = ["learned discrepancy", "learned, after a wave"]


def observed(bias=0.0):
    noise = np.random.default_rng(0).normal(0, 0.1, len(X))
    return xr.DataArray(TRUTH @ PATTERNS + bias + noise, {"x": X})


@pytest.fixture(scope="module")
def linear():
    """An exact emulator, under which every method has a closed form."""
    design = bb.design(PRIORS, 15, random_seed=0)
    outputs = xr.DataArray(design.to_numpy() @ PATTERNS, {"x": X}, ("run", "x"), name="y")
    return bb.fit_emulator(bb.Ensemble(design, outputs, priors=PRIORS))


@pytest.fixture(scope="module")
def agreeing(linear):
    observations = bb.Observations(observed(), NOISE, SMOOTH)
    nroy = bb.history_match(linear, observations)
    return bb.compare_methods(linear, observations, nroy, random_seed=0)


@pytest.fixture(scope="module")
def biased(linear):
    observations = bb.Observations(observed(np.cos(11 * X)), NOISE, discrepancy=0)
    return bb.compare_methods(linear, observations, held_out=0, random_seed=0)


def test_each_method_has_its_closed_form(agreeing, linear):
    w = (NOISE + SMOOTH).dense(linear.ensemble.layout.cells("y"))
    covariance = np.linalg.inv(PATTERNS @ np.linalg.solve(w, PATTERNS.T))
    mean, sd = (
        covariance @ PATTERNS @ np.linalg.solve(w, observed().data),
        covariance.diagonal() ** 0.5,
    )
    limit = agreeing.nroy.waves[-1].rule.tolerances[0][0].threshold
    # Uniform on an ellipse, then exp(−I), which counts the data twice, then exp(−I / 2).
    for method, variance in zip(FIXED, [limit / 4, 0.5, 1, 1], strict=True):
        draws, row = agreeing.samples[method], agreeing.table.loc[method]
        np.testing.assert_allclose((draws.mean() - mean) / sd, 0, atol=0.15)
        np.testing.assert_allclose(draws.std(), sd * variance**0.5, rtol=0.08)
        assert row["a contraction"] == pytest.approx(1 - 3 * variance * sd[0] ** 2, abs=0.002)
    ends = agreeing.table.loc["fixed discrepancy", ["a 5%", "a 95%"]].astype(float)
    np.testing.assert_allclose(ends, stats.norm(mean[0], sd[0]).interval(0.9), atol=0.2 * sd[0])


def test_the_table_is_whole_and_a_given_wave_is_not_counted_twice(agreeing):
    table = agreeing.table
    assert list(table.index) == FIXED + LEARNED and (table["status"] == "ok").all()
    assert table.notna().all(axis=None) and (table["seconds"] > 0).all()
    assert len(agreeing.nroy.waves) == 1 and agreeing.n_held_out == 8
    assert (table["outside_nroy"].iloc[[0, 1, 3]] == 0).all()
    kept = agreeing.nroy.contains(agreeing.samples["learned discrepancy"])
    assert table.loc["learned discrepancy", "outside_nroy"] == pytest.approx(1 - kept.mean())
    assert table["crps"].between(0.25, 1).all() and (table["coverage"] > 0.6).all()
    assert "discrepancy_sd" in agreeing.posteriors["learned discrepancy"]["posterior"]


def test_a_refused_method_is_a_row(biased):
    table = biased.table
    assert (table.loc[FIXED, "status"] == "terminal case").all() and biased.nroy is None
    assert table.loc[FIXED].drop(columns="status").isna().all(axis=None)
    assert isinstance(biased.refusals["NROY"], bb.TerminalCaseError)
    assert list(biased.samples) == LEARNED and table["crps"].isna().all()
    assert (table.loc[LEARNED, "a 5%"] < 1.2).all() and (table.loc[LEARNED, "a 95%"] > 1.2).all()
    assert "terminal case" in repr(biased) and "multiply every sd" in biased._repr_html_()


def test_earlier_waves_stay_and_failed_sampling_is_a_row(linear, monkeypatch):
    def fail(*args, **kwargs):
        raise bb.SamplingError(["R-hat is 2"], xr.DataTree())

    monkeypatch.setattr(module, "calibrated", fail)
    first = bb.history_match(linear, bb.Observations(observed().where(X < 0.5), NOISE))
    observations = bb.Observations(observed().where(X >= 0.5), NOISE, SMOOTH)
    result = bb.compare_methods(linear, observations, first, held_out=0, random_seed=0)
    assert list(result.table["status"]) == ["ok"] * 2 + ["sampling failed"] * 4
    assert len(result.nroy.waves) == 2 and first.contains(result.samples["weighted NROY"]).all()


def test_observations_that_nothing_can_reach(linear):
    far = bb.Observations(observed(1e3 * np.cos(40 * X)), NOISE, SMOOTH)
    result = bb.compare_methods(linear, far, random_seed=0)
    assert len(result.refusals) == 6 and "terminal case" in repr(result)
    with pytest.raises(ValueError, match="Every method was refused"):
        bb.plots.methods(result)


@pytest.mark.parametrize("options", [{"held_out": 20}, {"held_out": None}, {"draws": 0}])
def test_bad_options_are_named(linear, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        bb.compare_methods(linear, bb.Observations(observed(), NOISE), **options)


def test_the_figure_draws_the_table_and_names_stay_text(agreeing, biased):
    figure = bb.plots.methods(agreeing, reference=dict(zip(PRIORS, TRUTH, strict=True)))
    drawn = [lines.get_segments()[0][:, 0] for lines in figure.axes[0].collections]
    np.testing.assert_allclose(drawn, agreeing.table[["a 5%", "a 95%"]])
    np.testing.assert_allclose(
        figure.axes[2].collections[0].get_offsets()[:, 0], agreeing.table.crps
    )
    assert figure.axes[1].get_xlabel().startswith(r"<b> \$x\$")
    assert "<b>" not in agreeing._repr_html_()
    figure = bb.plots.methods(biased)
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    assert figure.axes[0].get_yticklabels()[0].get_text() == "NROY (terminal case)"
    with pytest.raises(TypeError, match="compare_methods"):
        bb.plots.methods(agreeing.table)


def test_a_learned_discrepancy_is_fixed_at_its_medians(linear):
    learned = bb.cov.Matern32(sd=pm.Uniform.dist(0, 0.1), lengthscale={"x": 0.2})
    observations = bb.Observations(observed(), bb.cov.WhiteNoise(sd=pm.Gamma.dist(2, 9)), learned)
    fixed = with_fixed_discrepancy(observations)
    assert list(fixed.unknowns()) == ["error_sd"] and fixed.discrepancy.sd == pytest.approx(0.05)
    assert with_learned_discrepancy(observations) is observations


@given(st.floats(0, 0.5), st.sampled_from(["reversed", "plain", "dataset"]))
def test_the_same_cells_are_hidden_in_any_form(toy, share, form):
    z = {"reversed": toy.z[::-1], "plain": toy.z.to_numpy(), "dataset": toy.z.to_dataset()}[form]
    observations = bb.Observations(z, NOISE)
    split = Split.of(observations, toy.ensemble, share)
    assert split.size == int(share * 34)
    np.testing.assert_array_equal(
        split.hidden, Split.of(toy.observations, toy.ensemble, share).hidden
    )
    visible = split.hide(observations).align(toy.ensemble).values
    np.testing.assert_array_equal(visible, toy.z.dropna("x")[~split.hidden[0]])


@pytest.mark.parametrize("form", ["kernel", "matrix of the observed cells", "experiments"])
def test_hidden_cells_are_predicted_by_dense_conditioning(toy, controlled, form):
    error = NOISE + bb.cov.Matern12(sd=0.2, lengthscale={"x": 0.3})
    if form == "matrix of the observed cells":
        error = bb.cov.Matrix(error.dense(toy.observations.align(toy.ensemble).cells("y")))
    emulator, observations = toy.emulator, bb.Observations(toy.z, error, SMOOTH)
    if form == "experiments":
        emulator, observations = controlled.emulator, controlled.observed(error, SMOOTH)
    split = Split.of(observations, emulator.ensemble, 0.25)

    def process(each):
        return FieldProcess.of(emulator, each, np.ones(emulator.basis.n_vectors), np.zeros(3))

    whole, hidden = process(observations), np.concatenate(split.hidden)
    joint = toy.dense(whole, toy.truth)
    gain = np.linalg.solve(joint.total[~hidden][:, ~hidden], joint.total[~hidden][:, hidden]).T
    prior = joint.observe @ joint.mean
    mean = prior[hidden] + gain @ (whole.values - prior)[~hidden]
    sd = np.diag(joint.total[hidden][:, hidden] - gain @ joint.total[~hidden][:, hidden]) ** 0.5
    visible, rows = process(split.hide(observations)), np.tile(toy.truth, (1000, 1))
    rng = np.random.default_rng(0)
    draws = np.hstack([split.predict(visible, e, rows, rng) for e in range(len(split.whole))])
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.13)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.09)


@pytest.mark.parametrize("sd", [1.0, 0.3])
def test_scores_match_those_of_a_normal_forecast(sd):
    rng = np.random.default_rng(0)
    scores = score_errors(rng.normal(0, sd, (20, 20_000)) - rng.standard_normal(20_000))
    assert scores["crps"] == pytest.approx((np.sqrt(2 + 2 * sd**2) - sd) / np.pi**0.5, rel=0.02)
    if sd == 1:
        assert scores["coverage"] == pytest.approx(0.9, abs=0.01)
    else:
        assert scores["coverage"] < 0.5
