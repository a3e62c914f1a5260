import numpy as np
import pandas as pd
import pytest

import bayes_basis as bb
from bayes_basis import idealised
from case_studies import data

TRUTH = pd.DataFrame([idealised.TRUTH])


def published_covariances():
    """(S2) and (S3), written out cell by cell."""
    cells = [(i, j) for i in range(10) for j in range(10)]
    error = np.array([[np.exp(-((a - c) ** 2) - (b - d) ** 2) for c, d in cells] for a, b in cells])
    v = np.array([0.1 if i == j else 1.0 for i, j in cells])
    return error, np.outer(v, v) * error


def test_default_patterns_are_orthogonal():
    patterns = idealised.default_patterns().values.reshape(8, 100)
    np.testing.assert_allclose(patterns @ patterns.T, np.diag([21.25, 9] + 6 * [25]), atol=1e-12)


def test_each_pattern_gets_its_weight():
    point = dict(zip(idealised.PRIORS, (0.5, -0.4, 0.2, 0.3, 0.6, -0.3), strict=True))
    design = pd.DataFrame([point] * 4000)
    fields = idealised.simulate(design, patterns=np.eye(8, 100).reshape(8, 10, 10), random_seed=0)
    cells = fields.values.reshape(-1, 100)
    # N(0.3; 0.2, 0.1²) = 2.4197.
    weights = [1.5 * 2.4197 * 0.6, 5.4, -0.3, -2.4, 0.3, -0.6, -0.192, 0.12]
    np.testing.assert_allclose(cells.mean(axis=0), 6 + np.pad(weights, (0, 92)), atol=4e-3)
    np.testing.assert_allclose(cells.std(axis=0), 0.05, rtol=0.05)


def test_order_of_columns_and_of_pattern_axes_is_immaterial():
    design = bb.design(idealised.PRIORS, 5, random_seed=0)
    turned = (
        idealised.default_patterns().transpose("s2", "s1", "pattern").isel(s1=slice(None, None, -1))
    )
    other = idealised.simulate(design.iloc[:, ::-1], patterns=turned, random_seed=1)
    assert other.identical(idealised.simulate(design, random_seed=1))


def test_an_ensemble_holds_the_runs_of_its_design():
    design = bb.design(idealised.PRIORS, 5, random_seed=0).reset_index().assign(run=list("edcba"))
    ensemble = idealised.ensemble(design=design, random_seed=1)
    assert list(ensemble.design.index) == list("edcba")
    np.testing.assert_array_equal(ensemble.outputs, idealised.simulate(design, random_seed=1))


def test_observations_carry_the_published_covariance():
    aligned = idealised.observations(random_seed=0).align(idealised.ensemble(10, random_seed=0))
    [(name, covariance)] = aligned.covariances().items()
    np.testing.assert_allclose(
        covariance.dense(aligned.cells(name)), sum(published_covariances()), atol=1e-12
    )


def test_observation_noise_has_the_published_covariance():
    truth = idealised.simulate(TRUTH, random_seed=0).values[0]
    noise = np.array([idealised.observations(random_seed=k).values - truth for k in range(100)])
    assert noise.var() == pytest.approx(1, abs=0.06)
    assert (noise[:, 1:] * noise[:, :-1]).mean() == pytest.approx(np.exp(-1), abs=0.05)
    assert (noise[..., 1:] * noise[..., :-1]).mean() == pytest.approx(np.exp(-1), abs=0.05)


@pytest.mark.parametrize("source", ["default", "published"])
def test_leading_components_miss_the_observations_and_the_whole_ensemble_does_not(source, request):
    patterns = None
    if source == "published":
        request.getfixturevalue("reference_data")
        patterns = data.idealised.patterns()
    runs = idealised.ensemble(patterns=patterns, random_seed=0).matrix
    z = idealised.observations(patterns=patterns, random_seed=0).values.values.ravel()
    _, _, vectors = np.linalg.svd(runs - runs.mean(axis=0), full_matrices=False)
    whiten = np.linalg.inv(np.linalg.cholesky(sum(published_covariances())))

    def reconstruction_error(q):
        return np.linalg.lstsq(whiten @ vectors[:q].T, whiten @ (z - runs.mean(axis=0)))[1].item()

    assert reconstruction_error(8) < 140 < 1000 < reconstruction_error(4)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"add \['theta3'\]"):
        idealised.simulate(TRUTH.drop(columns="theta3"))
    with pytest.raises(ValueError, match=r"got \(100, 8\)"):
        idealised.simulate(TRUTH, patterns=np.zeros((100, 8)))
