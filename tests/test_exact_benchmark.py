"""The benchmark's measuring tools, against a linear simulator whose posterior is known."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.exact import posterior, records
from benchmarks.exact.problem import Problem

MATRIX = np.array([[1.0, 0.9, 0.0], [0.0, 0.3, 0.2], [0.5, 0.5, 1.0], [1.0, 1.0, -0.5]])
LINEAR = Problem("linear", 3, lambda points: points @ MATRIX.T, 0.003, {"cell": range(4)})


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYES_BASIS_BENCHMARK_CACHE", str(tmp_path))


def test_the_sampler_and_the_scores_agree_with_the_analytic_posterior():
    # The edges of the cube are more than ten sds away, so the posterior is normal.
    mean = np.linalg.lstsq(MATRIX, LINEAR.observe(0)[1])[0]
    covariance = LINEAR.sd**2 * np.linalg.inv(MATRIX.T @ MATRIX)
    analytic = np.random.default_rng(1).multivariate_normal(mean, covariance, 20_000)

    white = (posterior.exact_posterior(LINEAR, 0) - mean) @ np.linalg.cholesky(
        np.linalg.inv(covariance)
    )
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=0.08)
    assert posterior.score(analytic, LINEAR, 0)["distance"] < 0.025

    shifted = posterior.score(analytic + np.sqrt(covariance.diagonal()), LINEAR, 0)
    assert shifted["distance"] == pytest.approx(2 * stats.norm.cdf(0.5) - 1, abs=0.02)
    widened = posterior.score(mean + 2 * (analytic - mean), LINEAR, 0)
    assert widened["sd_ratio"] == pytest.approx(2, rel=0.04)
    two_of_three = mean + np.sqrt(covariance.diagonal()) * [0, 1.5, -1.8]
    assert posterior.coverage(analytic, two_of_three) == pytest.approx(2 / 3)


def test_the_sampler_weighs_two_modes_of_different_widths():
    def log_likelihood(points):
        narrow = stats.norm.logpdf(points, 0.25, 0.01).sum(axis=1) + np.log(0.3)
        wide = stats.norm.logpdf(points, 0.75, 0.04).sum(axis=1) + np.log(0.7)
        return np.logaddexp(narrow, wide)

    draws = posterior.sample(log_likelihood, 2, np.random.default_rng(0))
    assert np.mean(draws[:, 0] < 0.5) == pytest.approx(0.3, abs=0.035)


def test_a_case_that_is_run_again_replaces_all_of_its_rows():
    for seed, runs, value in [(0, 15, 0.5), (1, 15, 0.4), (0, 30, 0.3), (0, 15, 0.2)]:
        records.append("method", LINEAR, seed, [{"runs": runs, "distance": value}])
    assert records.read()["distance"].tolist() == [0.4, 0.2]
