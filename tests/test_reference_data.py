"""The loaders against facts published with the data, and the benchmark problems built on them."""

import numpy as np
import pytest

import bayes_basis as bb
from benchmarks.problems import PROBLEMS
from benchmarks.simulators import synthetic
from case_studies.data import famous, idealised, pism, pulmonary


def test_missing_data_names_its_source(monkeypatch, tmp_path):
    monkeypatch.delenv("BAYES_BASIS_DATA", raising=False)
    with pytest.raises(FileNotFoundError, match=r"Set BAYES_BASIS_DATA.*JSalter90/UQ"):
        pulmonary.ensemble()
    monkeypatch.setenv("BAYES_BASIS_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"does not hold pism/.*pism-emulator"):
        pism.observations()


def test_pulmonary_noise_is_as_stated(reference_data):
    ensemble, observations = pulmonary.ensemble(), pulmonary.observations()
    aligned = observations.align(ensemble)
    for name, covariance in aligned.covariances().items():
        noise = (observations.values - pulmonary.noise_free_truth())[name].values
        chi_squared = noise @ np.linalg.solve(covariance.dense(aligned.cells(name)), noise)
        assert chi_squared == pytest.approx(512, rel=0.25)


def test_pulmonary_runs_are_paired_with_their_parameters(reference_data):
    ensemble = pulmonary.ensemble(waves=(1, 2, 3))
    assert ensemble.matrix.shape == (300, 3 * 512)
    predictors = np.column_stack([np.ones(300), ensemble.values / ensemble.values.mean(axis=0)])
    pressure = np.log(ensemble.outputs["pressure"].mean("time").values)
    assert np.linalg.lstsq(predictors, pressure)[1].item() < 0.2 * 300 * pressure.var()
    np.testing.assert_allclose(
        pulmonary.submitted_draws().std(), [20_200, 0.0026, 3.5, 2.4], rtol=0.03
    )


def test_famous_maps_agree_with_the_observed_one(reference_data):
    ensemble = famous.map_ensemble()
    aligned = famous.map_observations().align(ensemble)
    assert ensemble.matrix.shape == (100, 836)
    assert np.corrcoef(aligned.observe(ensemble.matrix).mean(axis=0), aligned.values)[0, 1] > 0.5


def test_famous_regions(reference_data):
    ensemble = famous.regional_ensemble()
    assert ensemble.values.shape == (100, 7)
    assert famous.regional_observations().align(ensemble).size == 4
    assert famous.default_parameters()["TUPP"] == 36


def test_pism_is_prepared_as_by_its_authors(reference_data):
    ensemble = pism.ensemble(range(10, 40))
    # Run 17 has no file; runs 10, 16, 18 and 34 blew up.
    assert set(range(10, 40)) - set(ensemble.design.index) == {10, 16, 17, 18, 34}
    aligned = pism.observations().align(ensemble)
    assert aligned.size == ensemble.matrix.shape[1] == 26_237
    assert ensemble.matrix.min() == aligned.values.min() == 0
    assert np.corrcoef(ensemble.matrix.mean(axis=0), aligned.values)[0, 1] > 0.3
    assert list(pism.published_draws()) == list(ensemble.design)


def test_pism_priors_are_beta_on_the_design_range(reference_data):
    values = pism.design()["SIAE"]
    drawn = bb.design({"SIAE": pism.beta_priors()["SIAE"]}, 500)["SIAE"]
    unit = (drawn - values.min()) / (values.max() - values.min())
    assert (unit.mean(), unit.var()) == pytest.approx((1 / 2, 1 / 28), rel=0.01)


def test_the_first_published_pattern_lies_on_the_main_diagonal(reference_data):
    patterns = idealised.patterns()
    flat = patterns.values.reshape(8, 100)
    np.testing.assert_array_equal(flat @ flat.T, np.diag([22, 9, 35, 21, 24, 22, 37, 21]))
    np.testing.assert_array_equal(patterns[0] > 0, np.eye(10))


SIZES = {
    "pulmonary": (100, 100, 1536),
    "famous": (70, 30, 836),
    "pism": (191, 100, 26_237),
    "smooth": (100, 100, 400),
    "front": (100, 100, 480),
    "noisy": (100, 100, 300),
    "few_active": (100, 100, 324),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_problems_hold_out_runs_and_scale_their_error(name, request):
    if name in ("pulmonary", "famous", "pism"):
        request.getfixturevalue("reference_data")
    problem = PROBLEMS[name]()
    train, test = problem.train, problem.test
    assert (problem.name, train.n_runs, *test.matrix.shape) == (name, *SIZES[name])
    assert set(map(tuple, train.values)).isdisjoint(map(tuple, test.values))
    cells = train.layout.cells(next(iter(train.layout.fields)))
    np.testing.assert_allclose(
        problem.error(3).variance(cells), 9 * problem.error(1).variance(cells)
    )


@pytest.mark.parametrize("shape", [(200,), (15, 20), (6, 8, 10)])
def test_the_synthetic_spectrum_decays_slowly(shape):
    design, outputs, priors = synthetic(80, 6, shape, 0)
    runs = bb.Ensemble(design, outputs, priors=priors).matrix
    singular_values = np.linalg.svd(runs - runs.mean(axis=0), compute_uv=False)
    assert outputs.shape == (80, *shape)
    assert 0.01 < singular_values[9] / singular_values[0] < 0.3
