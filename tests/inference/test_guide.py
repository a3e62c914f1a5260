"""NUTS follows a sketch of the posterior. The draws must be those of the exact one."""

import numpy as np
import pymc as pm
import pytest
from scipy.optimize import approx_fprime

import bayes_basis as bb
from bayes_basis.inference import sampling, tape_target
from bayes_basis.inference.sketch import Sketch
from bayes_basis.inference.steps import Step

PRIORS = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
X = np.linspace(0, 1, 30)


def simulate(values):
    a, b = np.atleast_2d(values).T[:, :, None]
    return a * np.cos(3 * X) + b * X + 0.03 * np.sin(37 * a + 23 * b * a + 4 * X) * (1 + X * b)


@pytest.fixture(scope="module")
def nroy():
    """The emulator cannot follow the ripples, so its variance decides the posterior's width."""
    design = bb.design(PRIORS, 60, random_seed=0)
    ensemble = bb.Ensemble(design, simulate(design.to_numpy()), priors=PRIORS)
    observations = bb.Observations(simulate([0.4, 0.6])[0], error=bb.cov.WhiteNoise(sd=0.01))
    return bb.history_match(bb.fit_emulator(ensemble, observations, 3), observations)


def by_quadrature(nroy):
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 500)] * 2), axis=-1).reshape(-1, 2)
    logs = nroy.waves[-1].match.log_likelihood(grid)
    weights = np.exp(logs - logs.max()) * (nroy.score(grid) <= 1)
    return np.average(grid, 0, weights), np.sqrt(np.cov(grid.T, aweights=weights).diagonal())


def gaps(nroy, monkeypatch, own_variable=False):
    """The kinds of density followed, the error of the mean in sds, and the sd over the true one."""
    followed, run = [], sampling.run_nuts
    monkeypatch.setattr(
        sampling, "run_nuts", lambda *a, **k: followed.append(type(a[0]).__name__) or run(*a, **k)
    )
    with pm.Model():
        bb.FieldLikelihood("z", nroy.emulator, bb.Parameters(nroy), observed=nroy.observations)
        if own_variable:
            pm.Normal("y", pm.Normal("mu"), observed=0.0)
        idata = bb.sample(2500, random_seed=0)
    draws, (mean, sd) = idata.posterior.to_dataset().to_dataframe()[["a", "b"]], by_quadrature(nroy)
    assert nroy.contains(draws).all()
    return followed, np.abs(draws.mean() - mean).to_numpy() / sd, draws.std().to_numpy() / sd


def distort(monkeypatch, factor):
    fit = Sketch.fit

    def distorted(kernel, inputs):
        sketch = fit(kernel, inputs)
        wrong = sketch.kernel._replace(variance=factor * sketch.kernel.variance)
        return sketch._replace(kernel=wrong)

    monkeypatch.setattr(Sketch, "fit", distorted)


@pytest.mark.parametrize(("factor", "own_variable"), [(1.0, False), (1.6, False), (1.6, True)])
def test_weights_restore_the_exact_posterior(nroy, monkeypatch, factor, own_variable):
    distort(monkeypatch, factor)
    followed, shift, spread = gaps(nroy, monkeypatch, own_variable)
    assert set(followed) == {"_Guide"}
    assert shift.max() < 0.08 and np.abs(spread - 1).max() < 0.06


def test_without_the_weights_it_would_be_wrong(nroy, monkeypatch):
    distort(monkeypatch, 1.6)
    monkeypatch.delattr(tape_target._Guide, "log_ratio")
    assert gaps(nroy, monkeypatch)[2].max() > 1.1


@pytest.mark.parametrize("noticed", ["before", "after"])
def test_a_poor_sketch_gives_way_to_the_exact_density(nroy, monkeypatch, noticed):
    distort(monkeypatch, 30.0)
    if noticed == "after":
        monkeypatch.setattr(tape_target, "is_close", lambda ratios: True)
        monkeypatch.setattr(sampling, "MIN_EFFICIENCY", 0.9)
        monkeypatch.setattr("bayes_basis.inference.chains.MIN_EFFICIENCY", 0.9)
    followed, shift, spread = gaps(nroy, monkeypatch)
    assert followed[-1] == "TapeTarget" and ("_Guide" in followed) == (noticed == "after")
    assert shift.max() < 0.08 and np.abs(spread - 1).max() < 0.06


def test_a_sketch_has_exact_means_and_the_gradients_of_its_own_values(nroy):
    emulator, rng = nroy.emulator, np.random.default_rng(0)
    points = rng.normal([0.4, 0.6], 0.02, (200, 2))
    sketch = Sketch.fit(emulator.cautious_kernel, nroy.space.inputs(points))
    step = Step.moments(emulator, np.empty((1, 0)), sketch=sketch)
    for point in points[:5]:
        (value, jacobian), (mean, variance) = step(point), nroy.waves[0].match.moments(point[None])
        np.testing.assert_allclose(value[:3], mean[0], rtol=1e-8)
        np.testing.assert_allclose(value[3:], variance[0], rtol=0.3)
        expected = approx_fprime(point, lambda x: step(x)[0], 1e-7)
        np.testing.assert_allclose(
            jacobian, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max()
        )


def test_a_likelihood_at_swapped_parameters_does_not_stand_in_for_the_wall(nroy):
    with pm.Model() as model:
        theta = bb.Parameters(nroy)
        swapped = {"a": theta["b"], "b": theta["a"]}
        bb.FieldLikelihood("z", nroy.emulator, swapped, observed=nroy.observations)
    description = sampling.target_of(model).describe(
        np.random.default_rng(0).normal(0, 0.3, (500, 2))
    )
    assert description.inside.any()
    np.testing.assert_array_equal(description.inside, nroy.contains(description.values))
