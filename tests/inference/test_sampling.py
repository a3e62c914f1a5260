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
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=1.0), discrepancy=0)
    idata = bb.calibrate(bb.fit_emulator(ensemble, observations), observations, random_seed=0)
    draws = table(idata).to_numpy() / units
    covariance = np.linalg.inv(np.eye(2) + matrix @ matrix.T)
    np.testing.assert_allclose(draws.mean(axis=0), covariance @ matrix @ z, atol=0.03)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.1 * covariance.max())
    expected = -0.5 * draws[:, 0] ** 2 - np.log(1e16 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(idata.log_prior["big"].to_numpy().ravel(), expected, atol=1e-5)
    assert (az.psense_summary(idata)["prior"] > 0).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_thin_curved_ridge_is_sampled_to_its_ends():
    priors, x = dict.fromkeys("abc", (0, 1)), np.linspace(0, 1, 50)
    design = bb.design(priors, 60, random_seed=0)
    a, b, c = design.to_numpy().T[..., None]
    ensemble = bb.Ensemble(design, a * b * np.cos(3 * x) + c * np.sin(3 * x), priors)
    z = 0.2 * np.cos(3 * x) + 0.5 * np.sin(3 * x)
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=0.001), discrepancy=0)
    emulator = bb.fit_emulator(ensemble, observations)
    nroy = bb.history_match(emulator, observations, random_seed=3)
    draws = table(bb.calibrate(emulator, observations, nroy, random_seed=3))
    exact = 0.2 ** np.linspace(0, 1, 4000)  # given a × b, the log of either is uniform
    assert max(ks_2samp(draws[name], exact).statistic for name in "ab") < 0.07


@dataclass(frozen=True)
class Below:
    edge: float
    names = ("a",)

    def score(self, values, stop=np.inf):
        return values[:, 0] / self.edge


@pytest.mark.parametrize("kind", ["bound", "rule"])
def test_a_truncated_posterior_matches_rejection_sampling(toy, idata, kind):
    free = table(bb.calibrate(toy.emulator, toy.observations, draws=3000, random_seed=1))
    if kind == "bound":
        bound = float(np.median(toy.nroy.implausibility(free)))
        nroy = bb.history_match(toy.emulator, toy.observations, bound=bound)
    else:
        nroy = toy.nroy.restrict(Below(free["a"].quantile(0.1)))
    result = bb.calibrate(toy.emulator, toy.observations, nroy, random_seed=0)
    draws, accepted = table(result), free[nroy.contains(free)]
    assert nroy.contains(draws).all() and len(draws) == 4000
    assert ks_2samp(draws, accepted).statistic.max() < 0.07
    assert ks_2samp(draws, free).statistic.max() > 0.08


def test_an_equal_copy_of_the_observations_gives_the_same_result(toy, idata):
    copy = bb.Observations(toy.z.copy(), bb.cov.WhiteNoise(sd=0.1), discrepancy=0)
    xr.testing.assert_identical(idata, bb.calibrate(toy.emulator, copy, toy.nroy, random_seed=0))


def test_the_users_bound_holds(toy):
    rough = bb.Observations(toy.z + 0.5 * np.sin(90 * toy.x), toy.observations.error, 0)
    with pytest.raises(bb.TerminalCaseError):
        bb.calibrate(toy.emulator, rough)
    nroy = bb.history_match(toy.emulator, rough, bound="coefficient")
    fewer = bb.Observations(rough.values[:-1], rough.error, 0)
    for observations in (rough, fewer):
        draws = table(bb.calibrate(toy.emulator, observations, nroy, draws=200, random_seed=0))
        assert nroy.contains(draws).all()
        assert (abs(draws.mean() - toy.truth) < 3 * draws.std()).all()


def test_a_space_under_1e_30_of_the_prior_calibrates():
    rng, priors = np.random.default_rng(0), dict.fromkeys("abcdefgh", (0.0, 1.0))
    matrix, truth = rng.standard_normal((8, 12)), rng.uniform(0.2, 0.8, 8)
    design = bb.design(priors, 40, random_seed=0)
    ensemble = bb.Ensemble(design, design.to_numpy() @ matrix, priors=priors)
    z = truth @ matrix + 2e-5 * rng.standard_normal(12)
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=2e-5), discrepancy=0)
    emulator = bb.fit_emulator(ensemble, observations)
    nroy = bb.history_match(emulator, observations)
    draws = table(bb.calibrate(emulator, observations, nroy, random_seed=0))
    sd = 2e-5 * np.sqrt(np.linalg.inv(matrix @ matrix.T).diagonal())
    assert 0 < nroy.fraction < 1e-30
    assert (abs(draws.mean() - z @ np.linalg.pinv(matrix)) < 0.3 * sd).all()
    np.testing.assert_allclose(draws.std(), sd, rtol=0.25)


def test_the_densities_are_real_and_nothing_else_is_stored(toy, idata):
    draws = table(idata)
    assert list(idata.log_likelihood.data_vars) == ["z"]
    assert list(idata.sample_stats.data_vars) == ["diverging"]
    np.testing.assert_allclose(
        idata.log_likelihood["z"].to_numpy().ravel(), toy.nroy.problem.log_likelihood(draws)
    )
    assert (idata.log_prior["a"] == 0).all() and (idata.log_prior["taux d'été"] == -np.log(2)).all()
    assert draws.duplicated().mean() < 0.15


def test_unused_observations_are_counted_and_named(toy, idata):
    both = xr.Dataset({"y": toy.z, "depth": toy.z[:3].rename(x="well")})
    observations = bb.Observations(both, toy.observations.error, 0)
    attrs = bb.calibrate(toy.emulator, observations, draws=100, random_seed=0).attrs
    assert attrs["n_unused_z"] == 3 and "'depth' is left out" in attrs["unused_z"]
    assert idata.attrs["n_unused_z"] == 0 and "unused_z" not in idata.attrs


def test_two_modes_get_their_weights():
    priors, x = {"a": pm.Triangular.dist(-1, 1, 1)}, np.linspace(1, 2, 10)
    design = bb.design({"a": (-1, 1)}, 30, random_seed=0)
    ensemble = bb.Ensemble(design, design.to_numpy() ** 2 * x, priors=priors)
    # The modes are at ±0.4, where the prior's densities are 0.7 and 0.3.
    observations = bb.Observations(0.16 * x, bb.cov.WhiteNoise(sd=0.03), discrepancy=0)
    idata = bb.calibrate(bb.fit_emulator(ensemble, observations), observations, random_seed=0)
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
    assert (az.psense(loaded, group="likelihood").to_dataarray() > 0.02).all()
    for plot in (
        az.plot_trace,
        az.plot_rank,
        az.plot_pair,
        az.plot_prior_posterior,
        az.plot_ppc_dist,
    ):
        assert plot(loaded).viz["figure"].item().axes
        plt.close("all")


def test_failed_checks_raise_with_the_draws(toy, monkeypatch):
    monkeypatch.setattr("bayes_basis._convergence.MAX_RHAT", 0.5)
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


def test_a_space_from_cells_can_be_pickled_and_calibrated_in(toy):
    nroy = pickle.loads(pickle.dumps(bb.match_cells(toy.emulator, toy.observations)))
    draws = table(bb.calibrate(toy.emulator, toy.observations, nroy, draws=100, random_seed=0))
    assert nroy.contains(draws).all() and (abs(draws.mean() - toy.truth) < 4 * draws.std()).all()


def test_numpys_true_asks_for_a_rotation(toy):
    plain, numpys = (
        bb.fit_emulator(toy.ensemble, toy.observations, 3, rotate=each) for each in (True, np.True_)
    )
    np.testing.assert_array_equal(numpys.basis.matrix, plain.basis.matrix)
    assert not np.allclose(numpys.basis.matrix, toy.emulator.basis.matrix)
