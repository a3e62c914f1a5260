import pickle
from dataclasses import dataclass

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.stats import ks_2samp

import bayes_basis as bb
from bayes_basis.matching.wave import Wave


def table(idata):
    return idata.posterior.to_dataset().to_dataframe()


@pytest.fixture(scope="module")
def idata(toy):
    return bb.calibrate(toy.emulator, toy.observations, toy.nroy, random_seed=0)


def test_a_linear_simulator_gives_its_analytic_posterior():
    rng = np.random.default_rng(0)
    matrix, units = rng.standard_normal((2, 12)), np.array([1e16, 1e-12])
    priors = {"big": pm.Normal.dist(0, 1e16), "small": pm.Normal.dist(0, 1e-12)}
    design = bb.design(priors, 20, random_seed=0)
    ensemble = bb.Ensemble(design, design.to_numpy() / units @ matrix, priors=priors)
    z = [0.5, -1] @ matrix + rng.standard_normal(12)
    observations = bb.Observations(z, error=bb.cov.WhiteNoise(sd=1.0))
    idata = bb.calibrate(bb.fit_emulator(ensemble, observations), observations, random_seed=0)
    draws = table(idata).to_numpy() / units
    covariance = np.linalg.inv(np.eye(2) + matrix @ matrix.T)
    np.testing.assert_allclose(draws.mean(axis=0), covariance @ matrix @ z, atol=0.03)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.1 * covariance.max())
    expected = -0.5 * draws[:, 0] ** 2 - np.log(1e16 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(idata.log_prior["big"].to_numpy().ravel(), expected, atol=1e-5)


@dataclass(frozen=True, eq=False)
class HalfSpace(Wave):
    """A wave with nothing but a score."""

    emulator: bb.Emulator
    edge: float
    threshold = 1.0

    def score(self, values, limit=np.inf):
        return values[:, 0] / self.edge

    observations = implausibility = field_scores = None


@pytest.mark.parametrize("kind", ["compiled", "score only"])
def test_a_truncated_posterior_matches_rejection_sampling(toy, idata, kind):
    free = table(bb.calibrate(toy.emulator, toy.observations, draws=3000, random_seed=1))
    if kind == "compiled":
        bound = float(np.median(toy.nroy.implausibility(free)))
        nroy = bb.history_match(toy.emulator, toy.observations, bound=bound)
    else:
        nroy = bb.NROY((HalfSpace(toy.emulator, free["a"].median()),), 0)
    result = bb.calibrate(toy.emulator, toy.observations, nroy, random_seed=0)
    draws, accepted = table(result), free[nroy.contains(free)]
    assert nroy.contains(draws).all() and len(draws) == 4000
    assert result.attrs["sampler"] == "nuts" and result.attrs["share_kept"] < 0.95
    assert ks_2samp(draws, accepted).statistic.max() < 0.06
    assert ks_2samp(draws, free).statistic.max() > 0.08


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_a_wave_with_only_a_score_is_a_hard_wall(toy):
    with pm.Model() as model:
        bb.Parameters(bb.NROY((HalfSpace(toy.emulator, 0.3),), 0))
    density, start = model.logp_dlogp_function(ravel_inputs=True), model.initial_point()
    density.set_extra_values(start)
    assert np.isfinite(density(np.array(list(start.values())))[0])
    assert density(np.zeros(2))[0] == -np.inf


def test_two_modes_get_their_weights():
    priors, x = {"a": pm.Triangular.dist(-1, 1, 1)}, np.linspace(1, 2, 10)
    design = bb.design({"a": (-1, 1)}, 30, random_seed=0)
    ensemble = bb.Ensemble(design, design.to_numpy() ** 2 * x, priors=priors)
    # The modes are at ±0.4, where the prior's densities are 0.7 and 0.3.
    observations = bb.Observations(0.16 * x, error=bb.cov.WhiteNoise(sd=0.03))
    idata = bb.calibrate(bb.fit_emulator(ensemble, observations), observations, random_seed=0)
    assert idata.attrs["sampler"] == "smc"
    assert float((idata.posterior["a"] > 0).mean()) == pytest.approx(0.7, abs=0.05)


def test_a_seed_repeats_the_draws(toy, idata):
    seed = int(idata.attrs["random_seed"])
    xr.testing.assert_identical(
        idata, bb.calibrate(toy.emulator, toy.observations, toy.nroy, random_seed=seed)
    )


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::RuntimeWarning")
def test_arviz_reads_the_result(idata, tmp_path):
    idata.to_netcdf(tmp_path / "idata.nc")
    loaded = xr.load_datatree(tmp_path / "idata.nc")
    xr.testing.assert_equal(loaded, idata)
    assert list(az.summary(loaded).index) == ["a", "taux d'été"]
    assert (az.psense_summary(loaded)["likelihood"] > 0.02).all()
    for plot in (
        az.plot_trace,
        az.plot_rank,
        az.plot_pair,
        az.plot_prior_posterior,
        az.plot_ppc_dist,
    ):
        assert plot(loaded).viz["figure"].item().axes
        plt.close("all")
    with pytest.raises(TypeError, match="leave-one-out does not apply"):
        az.loo(loaded)


def test_failed_checks_raise_with_the_draws(toy, monkeypatch):
    monkeypatch.setattr("bayes_basis._convergence.MAX_RHAT", 0.5)
    monkeypatch.setattr("bayes_basis.inference.sampling._MAX_TEMPERED", 0)
    with pytest.raises(bb.SamplingError, match="R-hat") as caught:
        bb.calibrate(toy.emulator, toy.observations, draws=50, tune=50, chains=2, random_seed=0)
    assert pickle.loads(pickle.dumps(caught.value)).idata.posterior["a"].shape == (2, 50)


def test_pulmonary_wave_one(reference_data):
    from case_studies.data import pulmonary

    observations = pulmonary.observations()
    emulator = bb.fit_emulator(pulmonary.ensemble(), observations)
    nroy = bb.history_match(emulator, observations)
    draws = table(bb.calibrate(emulator, observations, nroy, random_seed=0))
    for name, truth in pulmonary.TRUTH.items():
        assert draws[name].quantile(0.025) < truth < draws[name].quantile(0.975)
    assert draws["lrrA"].std() < 3.5


def test_pulmonary_with_unknown_noise(reference_data):
    from case_studies.data import pulmonary

    length = {"time": pm.Uniform.dist(0.02, 0.85)}
    error = bb.cov.Matern32(sd=pm.Uniform.dist(1, 4.75), lengthscale=length)
    observations = pulmonary.observations(error)
    emulator = bb.fit_emulator(pulmonary.ensemble(), observations)
    idata = bb.calibrate(emulator, observations, random_seed=0)
    truths = pulmonary.TRUTH | {"error_sd": 5.8**0.5, "error_lengthscale_time": 0.1}
    for name, truth in truths.items():
        assert table(idata)[name].quantile(0.005) < truth < table(idata)[name].quantile(0.995)
    assert az.rhat(idata).to_dataset().to_dataarray().max() < 1.01
    assert idata.sample_stats["diverging"].mean() <= 0.005
