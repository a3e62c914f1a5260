"""The figures of an NROY space, against brute force and against a ball of known size."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import gamma

import bayes_basis as bb
from bayes_basis.plots._survey import Bins, least_scores, share_by_cutoff, shares, survey


@pytest.fixture(scope="module")
def three(analyse, series):
    return analyse(series, names=("a", "b", "c"), sd=0.4, truth=0.4).nroy


@pytest.fixture(scope="module")
def tiny(analyse, series):
    return analyse(series, names=("a", "b", "c"), sd=0.004).nroy


def test_projections_agree_with_a_fine_grid(three):
    axis = (np.arange(60) + 0.5) / 60
    grid = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1)
    scores = three.score(grid.reshape(-1, 3)).reshape(10, 6, 10, 6, 60)
    bins = [Bins.over(three.space, j, 10) for j in (0, 1)]
    np.testing.assert_allclose(shares(three, bins), (scores <= 1).mean((1, 3, 4)), atol=0.1)
    least, exact = least_scores(three, *bins), scores.min((1, 3, 4))
    assert (least[exact < 0.95] <= 1).all()
    assert (least[exact > 1.2] > 1).all()
    np.testing.assert_allclose(least[exact < 1], exact[exact < 1], atol=0.12)


def test_a_tiny_space_is_sampled_uniformly_and_zoomed(tiny):
    assert tiny.fraction < 1e-6
    # In a ball, the cube of the radius is uniform.
    cubes = np.sort(survey(tiny).scores ** 1.5)
    np.testing.assert_allclose(cubes, np.linspace(0, 1, len(cubes)), atol=0.05)
    for zoom, width in [(True, 0.02), (False, 1.0)]:
        ax = bb.plots.lattice(tiny, zoom=zoom).axes[3]
        assert np.ptp(ax.get_xlim()) <= width
        assert ax.collections[0].get_array().count() >= (100 if zoom else 1)


def test_the_share_grows_with_the_cutoff_as_a_ball_does(tiny):
    multiples, left = share_by_cutoff(tiny)
    limit = tiny.waves[-1].rule.tolerances[0][0].threshold
    radius = np.sqrt(multiples * limit / 20) * 0.004  # each pattern's squared norm is 20
    np.testing.assert_allclose(np.log(left), np.log(np.pi**1.5 / gamma(2.5) * radius**3), atol=1.2)


def test_the_reference_is_marked_on_both_sides(three):
    axes = bb.plots.lattice(three, parameters=["c", "a"], reference={"a": 0.2, "c": 0.7}).axes
    assert axes[1].lines[0].get_xydata().tolist() == [[0.2, 0.7]]
    assert axes[2].lines[0].get_xydata().tolist() == [[0.7, 0.2]]
    with pytest.raises(ValueError, match="one point"):
        bb.plots.lattice(three, reference=three.sample(2))
    with pytest.raises(ValueError, match="among"):
        bb.plots.lattice(three, parameters=["d"])


def test_one_parameter_gives_the_implausibility_itself(analyse, series):
    nroy = analyse(series, names=("a",)).nroy
    x, scores = bb.plots.lattice(nroy).axes[0].lines[0].get_data()
    np.testing.assert_array_equal(scores <= 1, nroy.contains(pd.DataFrame({"a": x})))


def test_marginal_densities_integrate_to_one(odd):
    for ax in bb.plots.marginals(odd.idata, odd.nroy).axes:
        for x, density in (each.get_data() for each in ax.lines):
            assert np.trapezoid(density, x) == pytest.approx(1, abs=0.02)
