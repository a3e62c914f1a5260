"""The components among a user's own variables, and under PyMC's own functions."""

import gc

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy.stats import ks_2samp

import bayes_basis as bb
from bayes_basis.inference.pymc.ops import VectorFunction

pytestmark = pytest.mark.filterwarnings("ignore:The effect of Potentials")
QUIET = {"progressbar": False, "random_seed": 0}


def table(idata):
    return idata.posterior.to_dataset()[["a", "taux d'été"]].to_dataframe()


@pytest.fixture(scope="module")
def model(toy):
    with pm.Model() as model:
        theta = bb.Parameters(toy.nroy)
        bb.FieldLikelihood("z", toy.emulator, theta, observed=toy.observations)
    return model


@pytest.fixture(scope="module")
def reference(model):
    return bb.sample(model=model, random_seed=0)


@pytest.mark.parametrize("sampler", ["nutpie", "smc"])
def test_pymcs_samplers_agree_and_stay_inside(toy, model, reference, sampler):
    if sampler == "smc":
        idata = pm.sample_smc(1000, chains=1, cores=1, model=model, **QUIET)
    else:
        idata = pm.sample(chains=2, nuts_sampler=sampler, model=model, **QUIET)
    assert toy.nroy.contains(table(idata)).all()
    assert ks_2samp(table(idata), table(reference)).statistic.max() < 0.12


def test_pymcs_other_functions(toy, model, reference):
    with model:
        best = pm.find_MAP(progressbar=False, jitter=False, return_inferencedata=False)
        terms = pm.compute_log_likelihood(reference, extend_inferencedata=False, progressbar=False)
        some = reference.isel(draw=slice(50))
        replicates = pm.sample_posterior_predictive(some, **QUIET).posterior_predictive["z"]
        before = pm.sample_prior_predictive(300, random_seed=0)
    draws, z = table(reference), toy.z.dropna("x").to_numpy()
    assert abs(best["a"] - draws["a"].mean()) < draws["a"].std()
    np.testing.assert_allclose(terms["z"], reference.log_likelihood["z"], rtol=1e-8)
    assert (
        0.4
        < np.std((z - replicates.mean(("chain", "draw"))) / replicates.std(("chain", "draw")))
        < 1.3
    )
    prior = before.prior.to_dataset().to_dataframe()[draws.columns]
    assert toy.nroy.contains(prior).all()
    assert ks_2samp(prior, toy.nroy.sample(2000, random_seed=0)).pvalue.min() > 1e-3
    assert before.prior_predictive["z"].std("draw").mean() > replicates.std("draw").mean()
    assert "a -> z" in pm.model_to_graphviz(model).source


def test_other_data_are_refused(toy, model):
    with pytest.raises(AssertionError, match="own observations"):
        pm.logp(model["z"], np.zeros(34)).eval(
            dict.fromkeys(model.free_RVs, 1.0), mode="FAST_COMPILE"
        )


def test_a_users_variables_and_likelihoods_join_in(toy):
    error = bb.cov.WhiteNoise(sd=pm.LogNormal.dist(-2, 0.5))
    plain = bb.calibrate(toy.emulator, bb.Observations(toy.z, error, 0), toy.nroy, random_seed=0)
    with pm.Model():
        theta, log_sd = bb.Parameters(toy.nroy), pm.Normal("log_sd", -2, 0.5)
        error = bb.cov.WhiteNoise(sd=pm.Deterministic("error_sd", pm.math.exp(log_sd)))
        bb.FieldLikelihood("z", toy.emulator, theta, observed=bb.Observations(toy.z, error, 0))
        pm.Normal("count", pm.Normal("rate", shape=2), observed=[2.0, -2.0])
        idata = bb.sample(random_seed=0)
    for name in ("a", "error_sd"):
        draws = (each.posterior[name].to_numpy().ravel() for each in (idata, plain))
        assert ks_2samp(*draws).statistic < 0.08
    np.testing.assert_allclose(idata.posterior["rate"].mean(("chain", "draw")), [1, -1], atol=0.06)
    assert toy.nroy.contains(table(idata)).all()


def test_an_emulated_field_carries_the_emulators_uncertainty(toy):
    with pm.Model():
        theta = bb.Parameters(toy.nroy)
        bb.FieldLikelihood("z", toy.emulator, theta, observed=toy.observations)
        bb.EmulatedField("curve", toy.emulator, theta)
        bb.EmulatedField("mean", toy.emulator, theta, uncertainty=False)
        idata = bb.sample(random_seed=0)
    expected = toy.emulator.predict(table(idata))
    curve, mean = (idata.posterior[name].to_numpy().reshape(-1, 40) for name in ("curve", "mean"))
    np.testing.assert_allclose(mean, expected.mean, atol=1e-9)
    np.testing.assert_array_equal(idata.posterior["x"], toy.x)
    assert 0.9 < np.std((curve - mean) / expected.sd.to_numpy()) < 2


def test_discrete_variables_are_refused(toy):
    with pm.Model(), pytest.raises(ValueError, match=r"discrete.*pm\.sample"):
        pm.Normal("y", bb.Parameters(toy.ensemble)["a"] + pm.Poisson("k", 1), observed=1.0)
        bb.sample()


def test_a_copy_of_a_model_gives_the_same_result(model, reference):
    xr.testing.assert_identical(reference, bb.sample(model=model.copy(), random_seed=0))


def test_a_parameter_can_be_set_by_do(toy, model):
    idata = bb.sample(model=pm.do(model, {"a": 0.6}), random_seed=0)
    grid = toy.nroy.space.frame(np.column_stack([np.full(2000, 0.6), np.linspace(1, 3, 2000)]))
    weights = np.exp(toy.nroy.problem.log_likelihood(grid)) * toy.nroy.contains(grid)
    expected = grid.sample(4000, replace=True, weights=weights, random_state=0)["taux d'été"]
    assert ks_2samp(idata.posterior["taux d'été"].to_numpy().ravel(), expected).statistic < 0.06
    curve = toy.emulator.predict(grid.assign(**{"taux d'été": expected.mean()})[:1]).mean[0]
    replicates = idata.posterior_predictive["z"].mean(("chain", "draw")).to_numpy()
    assert abs(replicates - curve[toy.z.notnull()]).mean() < 0.04
    fields = bb.PosteriorFields(idata, toy.emulator, toy.observations)
    assert abs(fields.predict(n_draws=50, random_seed=0).mean - toy.z).mean() < 0.12


def test_a_transform_holds_where_the_data_say_nothing(toy):
    with pm.Model():
        bb.FieldLikelihood("z", toy.emulator, bb.Parameters(toy.nroy), observed=toy.observations)
        pm.Normal(
            "cuts", shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1]
        )
        pm.Normal("idle")
        idata = bb.sample(random_seed=0)
    for group in (idata.posterior, idata.prior):
        assert (np.diff(group["cuts"]) > 0).all()
    means = idata.posterior["cuts"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, [-0.846, 0, 0.846], atol=0.06)  # of three sorted normals
    for name in ("cuts", "idle"):
        expected = -0.5 * (idata.posterior[name].to_numpy() ** 2 + np.log(2 * np.pi))
        np.testing.assert_allclose(idata.log_prior[name], expected.reshape(4, 1000, -1).sum(-1))


def test_pymcs_jittered_starts_lie_inside_a_tiny_space(toy, reference):
    bound = float(np.quantile(toy.nroy.implausibility(table(reference)), 0.02))
    nroy = bb.history_match(toy.emulator, toy.observations, bound=bound)
    with pm.Model() as model:
        bb.Parameters(nroy)
    density, rng = model.compile_logp(mode="FAST_COMPILE"), np.random.default_rng(0)
    start = model.initial_point()
    starts = [{k: v + rng.uniform(-1, 1) for k, v in start.items()} for _ in range(40)]
    assert nroy.fraction < 1e-3 and np.isfinite([*map(density, starts)]).mean() > 0.7


def test_single_precision_works_with_a_second_likelihood(toy, reference):
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        bb.FieldLikelihood("z", toy.emulator, bb.Parameters(toy.nroy), observed=toy.observations)
        pm.Normal("count", pm.Normal("rate"), observed=2.0)
        idata = bb.sample(random_seed=0)
    assert float(idata.posterior["rate"].mean()) == pytest.approx(1, abs=0.06)
    assert ks_2samp(table(idata), table(reference)).statistic.max() < 0.06


def test_waves_may_differ_in_order_and_priors_may_be_anything(toy):
    priors = {"a": pm.Truncated.dist(pm.Logistic.dist(0.5, 0.2), 0, 1), "taux d'été": (1.0, 3.0)}
    first = bb.Ensemble(toy.ensemble.design, toy.ensemble.outputs, priors=priors)
    nroy = bb.history_match(bb.fit_emulator(first, n_vectors=3), toy.observations)
    design, priors = nroy.sample(20, random_seed=0), dict(reversed(priors.items()))
    outputs = toy.label(toy.simulate(design.to_numpy()), "run")
    second = bb.Ensemble(design, outputs, priors=priors, log_parameters=["taux d'été"])
    emulator = bb.fit_emulator(second, toy.observations)
    nroy = bb.history_match(emulator, toy.observations, within=nroy)
    with pm.Model() as model:
        bb.FieldLikelihood("z", emulator, bb.Parameters(nroy), observed=toy.observations)
        draws = table(bb.sample(random_seed=0))
    assert nroy.contains(draws).all()
    assert (abs(draws.mean() - toy.truth) < 4 * draws.std()).all()
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


def test_compiled_code_calls_an_operation_itself_and_no_copy():
    class Doubling(VectorFunction):
        size, calls = 2, 0

        def evaluate(self, x):
            self.calls += 1
            return 2 * x, None

    x, op = pytensor.tensor.vector(), Doubling()
    function = pytensor.function([x], op(x)[0], mode="NUMBA")
    gc.collect()
    assert function([1.0, 2.0]).tolist() == [2, 4]
    assert op.calls == 1
