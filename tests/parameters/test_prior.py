import json
import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist

import bayes_basis as bb
from bayes_basis.parameters import ParameterSpace, Prior

U = np.array([1e-9, 1e-4, 0.1, 0.45, 0.9, 1 - 1e-4])


def evaluate(expression):
    return expression.eval(mode="FAST_COMPILE")


@pytest.mark.parametrize(
    "dist",
    [
        pm.Uniform.dist(1e16, 3e16),
        pm.Normal.dist(1, tau=4),
        pm.HalfNormal.dist(2.0),
        pm.LogNormal.dist(-27.0, 0.5),
        pm.TruncatedNormal.dist(0, 2, lower=1),
        pm.Beta.dist(2, 5),
        pm.Gamma.dist(mu=3.0, sigma=1.0),
        pm.InverseGamma.dist(3, 2),
        pm.Exponential.dist(4.0),
        pm.StudentT.dist(4, mu=1, sigma=2),
        pm.Cauchy.dist(1, 2),
        pm.HalfCauchy.dist(3),
        pm.Laplace.dist(1, 2),
        pm.Logistic.dist(1, 2),
        pm.Weibull.dist(2, 3),
    ],
    ids=lambda dist: dist.owner.op.name,
)
def test_named_families_are_the_law_that_pymc_means(dist):
    prior = Prior(dist)
    x = prior.quantile(U[1:])
    assert prior.family != "Tabulated"
    np.testing.assert_allclose(np.exp(evaluate(pm.logcdf(dist, x))), U[1:], rtol=1e-5)
    np.testing.assert_allclose(prior.cdf(x), U[1:], rtol=1e-8)
    rebuilt = evaluate(pm.logp(prior.distribution(), x))
    np.testing.assert_allclose(rebuilt, evaluate(pm.logp(dist, x)), rtol=1e-5)
    assert Prior.from_dict(json.loads(json.dumps(prior.to_dict()))) == prior


TABULATED = {
    "truncated": (
        lambda: pm.Truncated.dist(pm.LogNormal.dist(0.0, 1.0), upper=3.0),
        lambda x: stats.lognorm.cdf(x, 1) / stats.lognorm.cdf(3, 1),
        (0, 3),
    ),
    "mixture": (
        lambda: pm.NormalMixture.dist([0.3, 0.7], [0.0, 9.0], [1.0, 0.1]),
        lambda x: 0.3 * stats.norm.cdf(x) + 0.7 * stats.norm.cdf(x, 9, 0.1),
        (-np.inf, np.inf),
    ),
    "gap": (
        lambda: pm.Mixture.dist([0.5, 0.5], [pm.Uniform.dist(0, 1), pm.Uniform.dist(2, 4)]),
        lambda x: (stats.uniform.cdf(x) + stats.uniform.cdf(x, 2, 2)) / 2,
        (0, 4),
    ),
    "log-uniform": (
        lambda: pm.math.exp(pm.Uniform.dist(np.log(1e-14), np.log(1e-10))),
        stats.loguniform(1e-14, 1e-10).cdf,
        (1e-14, 1e-10),
    ),
    "stretched": (
        lambda: 1e16 + 2e16 * pm.Beta.dist(3, 3),
        stats.beta(3, 3, 1e16, 2e16).cdf,
        (1e16, 3e16),
    ),
    "singular": (lambda: 2 * pm.Gamma.dist(0.3, 1.0), stats.gamma(0.3, 0, 2).cdf, (0, np.inf)),
    "heavy": (lambda: pm.Pareto.dist(1.5, 2.0), stats.pareto(1.5, 0, 2).cdf, (2, np.inf)),
    "skewed": (lambda: pm.Gumbel.dist(1.0, 2.0), stats.gumbel_r(1, 2).cdf, (-np.inf, np.inf)),
}


@pytest.mark.parametrize("name", TABULATED)
def test_other_densities_are_tabulated_far_into_the_tails(name):
    make, cdf, support = TABULATED[name]
    prior = Prior(make())
    x = prior.quantile(U)
    np.testing.assert_allclose(cdf(x), U, rtol=3e-4)
    np.testing.assert_allclose(1 - cdf(x), 1 - U, rtol=3e-4)
    np.testing.assert_allclose(prior.cdf(x), U, rtol=1e-5)
    np.testing.assert_allclose(prior.support, support, rtol=1e-12)
    rebuilt = Prior.from_dict(json.loads(json.dumps(prior.to_dict()))).distribution()
    step = 1e-4 * np.diff(x)[[1, 3]]
    exact = np.log((cdf(x[2:5:2] + step) - cdf(x[2:5:2] - step)) / (2 * step))
    np.testing.assert_allclose(evaluate(pm.logp(rebuilt, x[2:5:2])), exact, atol=3e-4)


def test_a_tabulated_prior_works_in_a_model():
    make, cdf, _ = TABULATED["truncated"]
    prior = Prior(make())
    assert prior == Prior(make())
    with pm.Model() as model:
        variable = model.register_rv(prior.distribution(), "x")
    assert model.value_vars[0].name == "x_interval__"
    slope = model.compile_dlogp(jacobian=False, mode="FAST_COMPILE")({"x_interval__": 0.0})
    np.testing.assert_allclose(slope, -(1 + np.log(1.5)) / 1.5 * 0.75, rtol=0.02)
    draws = pm.draw(variable, 400, random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(draws, cdf).pvalue > 0.01
    assert stats.kstest(draws, stats.lognorm(1).cdf).pvalue < 0.01


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (pm.HyperGeometric.dist(9, 4, 3), "discrete"),
        (pm.Normal.dist(shape=2), "vector"),
        (pm.Flat.dist(), "improper"),
        (pm.Normal.dist(pm.Normal.dist()), "another random"),
        (pm.Normal.dist(0, -1), "invalid"),
        (pm.Censored.dist(pm.Normal.dist(), 0, None), "point masses"),
        ((2, 1), "lower < upper"),
        ((0, np.inf), "finite"),
        (3.0, "a pair"),
        ("01", "a pair"),
        (stats.norm(), "pm.X.dist"),
    ],
)
def test_bad_priors_are_refused_by_name(prior, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        ParameterSpace.from_priors({"drag": prior})
    assert "'drag'" in str(caught.value)


def test_ranges_do_not_import_pymc():
    code = (
        "import sys, bayes_basis as bb; bb.design({'a': (0, 1)}, 3); print('pymc' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(-14, 17), st.floats(1.001, 1e4), st.booleans())
def test_the_prior_range_maps_to_a_unit_interval_in_any_units(exponent, ratio, log):
    lower = 10.0**exponent
    space = ParameterSpace.from_priors(
        {"a": (lower, lower * ratio), "b": (-1, 1)}, log_parameters=["a"] if log else []
    )
    u = np.array([[0, 1], [1, 0], [0.3, 0.6]])
    values = space.from_unit(u)
    np.testing.assert_allclose(space.inputs(values)[:2], u[:2] - 0.5, atol=1e-9)
    np.testing.assert_allclose(space.to_unit(values), u, atol=1e-9)
    if log:
        middle = space.inputs(np.array([lower * ratio**0.5, 0]))
        np.testing.assert_allclose(middle, 0, atol=1e-9)


def test_points_are_matched_by_name():
    space = ParameterSpace.from_priors({"a": (0, 1), "drag": (0, 9)}, controls={"c": (0, 1)})
    point = {"id": "x", "c": 1, "drag": 2, "a": 3}
    for form in (point, pd.Series(point), pd.DataFrame([point])):
        assert space.values(form).tolist() == [[3, 2, 1]]
    assert space.values({"drag": 2, "a": 3}, controls=False).tolist() == [[3, 2]]
    with pytest.raises(ValueError, match="Did you mean 'Dragg'"):
        space.values({"a": 1, "Dragg": 1, "c": 1})
    for bad in (np.nan, "high", None):
        with pytest.raises(ValueError, match="'drag' in row 0"):
            space.values(point | {"drag": bad})
    with pytest.raises(TypeError, match="DataFrame"):
        space.values(np.ones((1, 3)))


def test_a_design_is_latin_in_the_priors_and_better_spread_than_chance():
    priors = {"a": (1e16, 2e16), "b": pm.Normal.dist(3, 2), "c": (0, 1), "d": (0, 1)}
    design = bb.design(priors, 30, random_seed=0)
    u = ParameterSpace.from_priors(priors).to_unit(design.to_numpy())
    assert (np.arange(30) == np.floor(30 * np.sort(u, axis=0)).T).all()
    np.testing.assert_allclose([u.min(axis=0), 1 - u.max(axis=0)], 0.001)

    def closest_in_a_plane(points):
        return min(pdist(points[:, pair]).min() for pair in combinations(range(4), 2))

    plain = [stats.qmc.LatinHypercube(4, scramble=False, rng=k).random(30) for k in range(200)]
    assert closest_in_a_plane(u) >= max(map(closest_in_a_plane, plain))
    assert pdist(u).min() > np.quantile([pdist(each).min() for each in plain], 0.95)
    assert design.equals(bb.design(priors, 30, random_seed=0))
    assert not design.equals(bb.design(priors, 30, random_seed=1))
    with pytest.raises(ValueError, match="20,000"):
        bb.design(priors, 20_001)


def test_a_design_reaches_the_centre_and_lies_on_no_shell():
    points = bb.design({f"p{k}": (-0.5, 0.5) for k in range(12)}, 120, random_seed=0).to_numpy()
    squares = np.sort(np.sum(points**2, axis=1))
    assert squares[0] < 1e-3
    assert 0.2 < squares[1:].std() < 0.35  # uniform points have 0.26
