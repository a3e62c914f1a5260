"""The population search against regions and posteriors that are known exactly."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from bayes_basis.parameters.space import fill_cube
from bayes_basis.search.populations import temper
from bayes_basis.search.region import Region
from benchmarks.regions import Ellipsoid, two_pieces, uniformity


def test_a_tiny_ellipsoid_has_its_volume_and_is_sampled_uniformly():
    ellipsoid = Ellipsoid.with_volume(1e-9, 8, random_seed=0)
    region = Region(lambda unit, limit: ellipsoid.score(unit), 8, seed=1)
    assert 1 / 1.5 < region.volume.fraction / 1e-9 < 1.5
    assert abs(region.volume.fraction - 1e-9) < 4 * region.volume.standard_error
    unit = region.sample(3000, np.random.default_rng(2))
    assert len(np.unique(unit, axis=0)) == 3000
    assert uniformity(ellipsoid, unit) > 0.001
    assert uniformity(ellipsoid, ellipsoid.centre + 0.97 * (unit - ellipsoid.centre)) < 1e-6


def test_hints_recover_a_piece_that_a_broad_near_miss_hides():
    piece, rng = Ellipsoid.with_volume(1e-9, 5, random_seed=0), np.random.default_rng(0)

    def score(unit, stop):
        return np.minimum(piece.score(unit), 2 + np.sum(unit**2, axis=1))

    assert Region(score, 5, seed=0).volume.fraction == 0
    hints = piece.centre + 1e-4 * rng.standard_normal((100, 5))
    region = Region(score, 5, seed=0, hints=hints)
    assert region.volume.fraction == pytest.approx(1e-9, rel=0.1)
    assert uniformity(piece, region.sample(500, rng)) > 0.001


def test_hints_put_right_a_descent_that_found_the_piece_late():
    piece, rng = Ellipsoid.with_volume(1e-6, 4, random_seed=0), np.random.default_rng(0)

    def score(unit, stop):
        return np.minimum(piece.score(unit), 3 + 20 * np.sum((unit - piece.centre) ** 2, axis=1))

    hints = piece.centre + 1e-4 * rng.standard_normal((100, 4))
    volumes = [Region(score, 4, seed, hints=hints).rough_volume for seed in range(4)]
    np.testing.assert_allclose(volumes, 1e-6, 0.06)


def test_hints_add_a_piece_to_the_one_that_a_descent_finds():
    piece, rng = Ellipsoid.with_volume(1e-9, 5, random_seed=0), np.random.default_rng(0)

    def score(unit, stop):  # The corner is a cube of the same volume.
        return np.minimum(piece.score(unit), 1 + unit.max(axis=1) - 1e-9**0.2)

    region = Region(score, 5, seed=0, hints=piece.centre + 1e-4 * rng.standard_normal((100, 5)))
    assert 1.4e-9 < region.rough_volume < 3e-9
    assert 0.3 < np.mean(piece.score(region.population(500, rng)) <= 1) < 0.7


def test_separate_pieces_get_their_shares():
    large, small = two_pieces(1e-7, 5)
    region = Region(lambda u, limit: np.minimum(large.score(u), small.score(u)), 5, seed=0)
    assert 1 / 1.5 < region.volume.fraction / 1e-7 < 1.5
    unit = region.sample(4000, np.random.default_rng(0))
    assert np.mean(small.score(unit) <= 1) == pytest.approx(0.25, abs=0.04)
    assert uniformity(small, unit[small.score(unit) <= 1]) > 0.001


def test_a_thin_ring_is_filled_evenly():
    def score(unit, limit):
        return np.abs(np.hypot(*(unit - 0.5).T) - 0.3) / 1e-5

    region = Region(score, 2, seed=0)
    assert 1 / 1.5 < region.volume.fraction / (2 * np.pi * 0.3 * 2e-5) < 1.5
    angles = np.arctan2(*(region.sample(200, np.random.default_rng(0)) - 0.5).T)
    assert stats.kstest(angles, stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.001


def test_an_empty_region_has_no_points_to_give():
    region = Region(lambda unit, limit: 2 + np.sum(unit**2, axis=1), 3, seed=0)
    assert region.volume.fraction == 0
    with pytest.raises(ValueError, match="empty"):
        region.sample(5, np.random.default_rng(0))


def test_tempering_follows_a_wall_that_moves_in():
    def soften(unit, share):
        return np.where(np.abs(unit - 0.5).max(axis=1) < 0.5 * 0.02**share, 0.0, -np.inf)

    rng = np.random.default_rng(0)
    found = temper(np.array, rng.random((500, 4)), rng, soften=soften).unit[-1]
    np.testing.assert_allclose(found.std(axis=0), 0.02 / np.sqrt(12), rtol=0.15)


def test_tempering_gives_the_posterior_and_the_evidence():
    rng, truth = np.random.default_rng(0), stats.multivariate_normal([0.3, 0.6, 0.5], 1e-6)
    start = fill_cube(2000, 3, rng)
    result = temper(np.array, start, rng, soften=lambda unit, power: power * truth.logpdf(unit))
    np.testing.assert_allclose(result.unit[-1].mean(axis=0), truth.mean, atol=1e-4)
    np.testing.assert_allclose(result.unit[-1].std(axis=0), 1e-3, rtol=0.08)
    assert result.log_evidence[-1] == pytest.approx(0, abs=0.3)
    unit, log_weights = result.pooled(20_000)
    wider = stats.multivariate_normal(truth.mean, 1e-3)
    assert logsumexp(log_weights + wider.logpdf(unit)) == pytest.approx(0, abs=0.3)


@pytest.mark.parametrize("radius", [0.4, 0.12, 0.01])  # rejection, few hits and subset simulation
def test_a_population_is_uniform_however_it_is_found(radius):
    region = Region(lambda u, limit: np.linalg.norm(u - 0.5, axis=1) / radius, 4, 0)
    unit = region.population(1000, np.random.default_rng(0))
    shares = (np.linalg.norm(unit - 0.5, axis=1) / radius) ** 4
    assert shares.max() <= 1 and len(np.unique(shares)) > 700
    assert stats.kstest(shares, "uniform").statistic < 0.07
