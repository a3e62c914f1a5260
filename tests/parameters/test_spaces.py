"""Switches, whole numbers, joint priors and constraints, against SciPy and plain rejection."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayes_basis as bb
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.spread import contraction

COV = np.array([[1.0, 0.8, -0.3], [0.8, 2.0, 0.1], [-0.3, 0.1, 0.5]])
MEAN, NAMES = np.array([0.5, -1.0, 2.0]), ("u", "v", "w")
ORDER = bb.LinearConstraint({"k1": 1, "k2": -1}, upper=0)
RATES = {"k1": (0, 1), "k2": (0, 1)}
SCHEME = bb.Choice(["kain", "tiedtke", "zm"], p=[0.5, 0.3, 0.2])


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (pm.MvNormal.dist(MEAN, cov=COV), stats.multivariate_normal(MEAN, COV)),
        (pm.MvNormal.dist(MEAN, tau=np.linalg.inv(COV)), stats.multivariate_normal(MEAN, COV)),
        (pm.MvStudentT.dist(5, mu=MEAN, scale=COV), stats.multivariate_t(MEAN, COV, 5)),
        (pm.Dirichlet.dist([0.7, 3.0, 2.0]), stats.dirichlet([0.7, 3.0, 2.0])),
    ],
)
def test_a_joint_prior_has_the_right_draws_margins_and_density(prior, law):
    space = ParameterSpace.from_priors({"x": (0, 1), NAMES: prior})
    values, exact = space.sample, law.rvs(20_000, random_state=0)
    for direction in [*np.eye(3), [1, -1, 0], [0.3, 1, -2]]:
        assert stats.ks_2samp(values[:, 1:] @ direction, exact @ direction).statistic < 0.02
    assert stats.kstest(space.quantiles(values), "uniform").statistic.max() < 0.01
    np.testing.assert_allclose(space.from_unit(space.to_unit(values[:99])), values[:99], atol=1e-7)
    density = sum(space.log_priors(values[:5]).values())
    np.testing.assert_allclose(density, [law.logpdf(each) for each in values[:5, 1:]])
    assert ParameterSpace.from_priors(space.priors).joints == space.joints


def test_other_vectors_of_priors():
    logs = ParameterSpace.from_priors({NAMES: pm.math.exp(pm.MvNormal.dist(MEAN, cov=COV))})
    np.testing.assert_allclose(np.cov(np.log(logs.sample).T), COV, atol=0.02)
    density = stats.multivariate_normal(MEAN, COV).logpdf(log := np.log(logs.sample[:3]))
    np.testing.assert_allclose(sum(logs.log_priors(logs.sample[:3]).values()), density - log.sum(1))
    apart = ParameterSpace.from_priors({("a", "b"): pm.Gamma.dist([2.0, 3.0], 4.0)})
    assert str(apart.priors["b"]) == "Gamma(3, 4)" and not apart.joints


@pytest.mark.parametrize(
    "prior",
    [
        pm.DiscreteUniform.dist(1, 4),
        pm.Bernoulli.dist(0.3),
        pm.Binomial.dist(6, 0.4),
        pm.BetaBinomial.dist(n=6, alpha=2, beta=3),
        pm.Poisson.dist(3),
        pm.NegativeBinomial.dist(mu=3, alpha=2),
        pm.Geometric.dist(0.4),
        pm.Categorical.dist([0.2, 0.5, 0.3]),
    ],
)
def test_whole_numbers_have_the_probabilities_that_pymc_gives(prior):
    space = ParameterSpace.from_priors({"n": prior})
    levels, counts = np.unique(space.sample.astype(int), return_counts=True)
    for each in (prior, space.priors["n"].distribution()):
        exact = np.exp(pm.logp(each, levels).eval(mode="FAST_COMPILE"))
        np.testing.assert_allclose(counts / counts.sum(), exact, atol=1e-3)
    assert bb.design({"n": prior}, 8)["n"].dtype.kind == "i"


def test_a_design_has_labels_in_proportion_and_reads_back_from_text():
    priors = {"scheme": SCHEME, "grid": bb.Choice([10, 25]), "ice": bb.Choice([True, False])}
    design, space = bb.design(priors, 40, random_seed=0), ParameterSpace.from_priors(priors)
    assert design["scheme"].value_counts().to_dict() == {"kain": 20, "tiedtke": 12, "zm": 8}
    assert set(design["grid"]) == {10, 25} and design["ice"].dtype == bool
    for table in (design.astype(str), design.astype({"grid": float, "scheme": "category"})):
        pd.testing.assert_frame_equal(space.frame(space.values(table)).rename_axis("run"), design)
    assert space.inputs(np.array([[2.0, 1, 0]])).tolist() == [[-0.5, -0.5, 0.5, 0.5, -0.5]]
    assert contraction(space, space.sample[space.sample[:, 0] == 1]).round(2).tolist() == [1, 0, 0]


@pytest.mark.parametrize("length", [2, 8])
def test_a_constrained_design_follows_the_constrained_prior(length):
    names = [f"k{j}" for j in range(length)]
    order = [bb.LinearConstraint({a: 1, b: -1}, upper=0) for a, b in pairwise(names)]
    design = bb.design(dict.fromkeys(names, (0, 1)), 50, constraints=order, random_seed=0)
    assert (design.diff(axis=1).iloc[:, 1:] > 0).all(axis=None) and not design.duplicated().any()
    for j, name in enumerate(names):  # Order statistics are beta; 50 random draws give about 0.12.
        assert stats.kstest(design[name], stats.beta(j + 1, length - j).cdf).statistic < 0.08


def test_a_run_that_breaks_a_constraint_is_named_and_kept():
    design = bb.design(RATES, 12, constraints=[ORDER], random_seed=0)
    design.loc[5] = 0.9, 0.1
    with pytest.warns(UserWarning, match="Runs 5 break the constraint k1 - k2 ≤ 0"):
        ensemble = bb.Ensemble(design, design.to_numpy(), RATES, constraints=[ORDER])
    assert ensemble.n_runs == 12


def constrained(priors, *constraints):
    return bb.design(priors, 5, constraints=[bb.LinearConstraint(*each) for each in constraints])


def with_column(priors, **columns):
    return bb.Ensemble(pd.DataFrame(columns), np.eye(3), priors)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: with_column({"s": SCHEME}, s=["kain", "zm", "tiedke"]), "row 2.*mean 'tiedtke'"),
        (lambda: with_column({"n": pm.Poisson.dist(2)}, n=[1, 2.5, 3]), "whole number.*row 1"),
        (lambda: constrained(RATES, ({"k1": 1, "k2": 1}, 2.5)), r"leave nothing.*k1 \+ k2 ≥ 2.5"),
        (lambda: constrained(RATES, ({"k1": 1}, 0.5), ({"k1": 2}, None, 1)), "leave nothing"),
        (
            lambda: constrained(
                {NAMES: pm.Dirichlet.dist(np.ones(3))}, ({"u": 1}, 0.6), ({"v": 1}, 0.6)
            ),
            "leave nothing",
        ),
        (lambda: constrained({"n": pm.Poisson.dist(2)}, ({"n": 1}, 1.2, 1.8)), "leave nothing"),
        (lambda: constrained({"a": pm.Normal.dist()}, ({"a": 1}, 50)), "far tails"),
        (lambda: constrained(RATES, ({"k1": 1, "K2": 1}, 1)), "Did you mean 'k2'"),
        (lambda: constrained({"s": SCHEME}, ({"s": 1}, 1)), "a Choice"),
        (lambda: bb.LinearConstraint({"k1": 1}, lower=1, upper=1), "Dirichlet"),
        (lambda: bb.LinearConstraint({"k1": 1}), "`lower`, `upper`"),
        (lambda: bb.design(RATES, 5, constraints=["k1 < k2"]), "list of bb.LinearConstraint"),
        (lambda: bb.Choice("ab"), "list of labels"),
        (lambda: bb.Choice([1, "1"]), "differ"),
        (lambda: bb.Choice(["a", "b"], p=[0.5, 0.6]), "sum of 1"),
        (lambda: bb.design({"s": ["a", "b", "c"]}, 5), "bb.Choice"),
        (lambda: bb.design({"s": SCHEME, "s_index": (0, 1)}, 5), "clashes"),
        (lambda: bb.design({("a", "b"): pm.Dirichlet.dist(np.ones(3))}, 5), "on 2 numbers"),
        (lambda: bb.design({("a", "b"): (0, 1)}, 5), "joint prior"),
        (lambda: bb.design({("a", "b"): pm.MvNormal.dist(0, cov=[[1, 2], [2, 1]])}, 5), "definite"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
