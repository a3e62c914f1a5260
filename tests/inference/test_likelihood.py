import io

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from bayes_basis.inference.exact import Exact
from bayes_basis.inference.sampling import target_of
from bayes_basis.inference.tape import log_density
from bayes_basis.inference.tape_target import TapeTarget
from bayes_basis.matching.match import Match
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from tqdm import tqdm

import bayes_basis as bb
from bayes_basis.search.populations import temper
from benchmarks.simulators import synthetic


def build(emulator, observations, source=None):
    with pm.Model() as model:
        theta = bb.Parameters(source or emulator.ensemble)
        bb.FieldLikelihood("z", emulator, theta, observed=observations)
    return target_of(model)


def gaps_from_dense(toy, target, scores):
    description, evidence = target.describe(scores), target.evidence["z"]
    rows = np.column_stack([description.values[v.name] for v in evidence.variables])
    expected = []
    for row in rows:
        ((errors, _),) = evidence.process.groups(row[None])
        parts = toy.dense(evidence.process, row[:2], errors)
        normal = multivariate_normal(parts.observe @ parts.mean, parts.total)
        expected.append(normal.logpdf(evidence.process.values))
    return np.abs(description.log_likelihood["z"] - expected), np.abs(expected)


def assert_gradient(target, scores):
    program, gradient = target.tape.stiffened(100.0), np.empty(target.size)
    for point in scores:
        ahead, behind = (
            approx_fprime(point, lambda t: log_density(program, t, gradient), step)
            for step in (1e-5, -1e-5)
        )
        log_density(program, point, gradient)
        np.testing.assert_allclose(gradient, (ahead + behind) / 2, rtol=1e-4, atol=1e-4)


@settings(max_examples=6)
@given(seed=st.integers(0, 2**16), share=st.floats(0.05, 1))
def test_likelihood_equals_the_dense_normal(toy, seed, share):
    rng = np.random.default_rng(seed)
    observed = (rng.random(40) < share) | (np.arange(40) == 0)
    discrepancy = bb.cov.Matern32(sd=rng.uniform(0.05, 0.5), lengthscale={"x": rng.uniform(0.1, 1)})
    error = bb.cov.WhiteNoise(sd=rng.uniform(0.1, 0.3, 40))
    target = build(toy.emulator, bb.Observations(toy.z.where(observed), error, discrepancy))
    gaps, sizes = gaps_from_dense(toy, target, rng.standard_normal((3, 2)))
    assert (gaps < 1e-8 * (1 + sizes)).all()
    assert_gradient(target, rng.standard_normal((2, 2)))


def test_soft_wall_follows_the_nroy_score(toy):
    target = build(toy.emulator, toy.observations, toy.nroy)
    scores = np.random.default_rng(0).standard_normal((200, 2))
    values = np.column_stack(list(target.describe(scores).values.values()))
    excess = (np.sqrt(toy.nroy.score(values)) - 1).clip(0)
    assert 0 < (excess > 0).mean() < 1
    np.testing.assert_allclose(target.tape.terms(scores)[:, 1], -0.5 * excess**2, atol=1e-8)
    assert_gradient(target, scores[:5])
    assert len(target.tape.steps) == 3  # the wall and the likelihood share the moments


def test_experiments_share_the_emulators_error(toy, controlled):
    observations = controlled.observed(bb.cov.WhiteNoise(sd=0.1))
    nroy = bb.history_match(controlled.emulator, observations)
    target = build(controlled.emulator, observations, nroy)
    scores = np.random.default_rng(0).standard_normal((4, 2))
    gaps, sizes = gaps_from_dense(toy, build(controlled.emulator, observations), scores)
    assert gaps.max() < 1e-8 * sizes.max()
    assert_gradient(target, scores)


def learned_errors(x):
    cov, noise = bb.cov, bb.cov.WhiteNoise(sd=0.1)
    fixed = cov.Matern12(sd=1.0, lengthscale={"x": 0.02})
    sd, length = pm.HalfNormal.dist(0.3), {"x": pm.Uniform.dist(0.1, 0.6)}
    return {
        "scale": (cov.Scaled(fixed, sd=pm.LogNormal.dist(-2, 0.5)), None),
        "process": (noise, cov.Matern32(sd=sd, lengthscale=length)),
        "higdon": (noise, cov.KernelConvolution(sd=sd, lengthscale={"x": 0.2}, knots=6)),
        "both": (cov.WhiteNoise(sd=pm.Uniform.dist(0.05, 0.3)), cov.LowRank([x, x**2], sd=sd)),
    }


@pytest.mark.parametrize("case", ["scale", "process", "higdon", "both"])
def test_learned_errors_equal_the_dense_normal_across_the_prior(toy, case):
    target = build(toy.emulator, bb.Observations(toy.z, *learned_errors(toy.x)[case]))
    assert isinstance(target, TapeTarget)
    scores = np.random.default_rng(0).standard_normal((40, target.size))
    assert gaps_from_dense(toy, target, scores)[0].max() < 0.01
    assert_gradient(target, scores[:3])


def test_learned_errors_with_several_experiments(toy, controlled):
    observations = controlled.observed(bb.cov.WhiteNoise(sd=pm.Uniform.dist(0.05, 0.3)))
    target = build(controlled.emulator, observations)
    scores = np.random.default_rng(0).standard_normal((10, 3))
    assert gaps_from_dense(toy, target, scores)[0].max() < 0.01
    assert_gradient(target, scores[:3])


def test_a_narrow_posterior_in_a_wide_prior_gets_its_own_table(toy, monkeypatch):
    monkeypatch.setattr("bayes_basis.inference.learning._CELL_BUDGET", 0)
    error = bb.cov.WhiteNoise(sd=pm.LogNormal.dist(0, 3))
    target = build(toy.emulator, bb.Observations(toy.z, error))
    box = target.evidence["z"].learned.box
    assert np.log(0.01) < box.lower < np.log(0.06) < np.log(0.12) < box.upper < 0
    scores = np.column_stack(
        [np.full((5, 2), [0.25, -0.25]), np.log(np.linspace(0.06, 0.12, 5)) / 3]
    )
    assert gaps_from_dense(toy, target, scores)[0].max() < 0.01


def test_the_table_holds_the_long_tail_of_a_discrepancy_that_is_absent():
    time, priors = np.linspace(0, 10, 80), {"a": (0.5, 2.0), "b": (0.05, 0.5), "c": (1.0, 2.0)}

    def simulate(a, b, c):
        return a * np.exp(-b * time) * np.cos(c * time)

    design = bb.design(priors, 80, random_seed=0)
    runs = xr.DataArray(simulate(*design.to_numpy().T[..., None]), {"t": time}, ("run", "t"))
    z = simulate(1.2, 0.2, 1.5) + np.random.default_rng(0).normal(0, 0.05, len(time))
    sd, length = pm.LogNormal.dist(np.log(0.08), 1.2), pm.LogNormal.dist(np.log(2), 0.7)
    discrepancy = bb.cov.Matern32(sd=sd, lengthscale={"t": length})
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=0.05), discrepancy)
    target = build(bb.fit_emulator(bb.Ensemble(design, runs, priors=priors)), observations)
    # The data cannot tell small sds apart, so 1% of the posterior lies below exp(−6.3).
    assert target.evidence["z"].learned.box.lower[0] < -6.5


def test_the_tables_progress_bar_is_closed(toy, monkeypatch):
    bar = tqdm(file=io.StringIO())
    monkeypatch.setattr("bayes_basis.inference.learning.progress", lambda *args: bar)
    build(toy.emulator, bb.Observations(toy.z, bb.cov.WhiteNoise(sd=pm.Uniform.dist(0.05, 0.2))))
    assert bar.n > 0 and bar.disable


def test_errors_that_may_be_negative_are_refused(toy):
    with pytest.raises(ValueError, match=r"negative.*HalfNormal"):
        error = bb.cov.WhiteNoise(sd=pm.Normal.dist(1, 1))
        bb.calibrate(toy.emulator, bb.Observations(toy.z, error))
    with pm.Model(), pytest.raises(ValueError, match=r"negative.*HalfNormal"):
        observed = bb.Observations(toy.z, bb.cov.WhiteNoise(sd=pm.HalfNormal("s") - 0.5))
        bb.FieldLikelihood("z", toy.emulator, bb.Parameters(toy.ensemble), observed=observed)


def test_a_variable_of_another_model_is_refused(toy):
    with pm.Model():
        observed = bb.Observations(toy.z, bb.cov.WhiteNoise(sd=pm.HalfNormal("s")))
    with pytest.raises(ValueError, match="another model"):
        bb.calibrate(toy.emulator, observed)


def test_bad_arguments_name_the_fix(toy):
    with pm.Model():
        with pytest.raises(TypeError, match=r"emulator\.ensemble"):
            bb.Parameters(toy.emulator)
        with pytest.raises(ValueError, match="lacks"):
            bb.FieldLikelihood("z", toy.emulator, {"a": 0.5}, observed=toy.observations)
        with pytest.raises(TypeError, match="Observations"):
            bb.FieldLikelihood("z", toy.emulator, np.ones(2), observed=toy.z)
    with pytest.raises(bb.TerminalCaseError):
        bb.calibrate(
            toy.emulator, bb.Observations(toy.z + 50 * np.sin(90 * toy.x), toy.observations.error)
        )


def test_a_map_learns_an_sd_and_two_length_scales():
    design, outputs, priors = synthetic(21, 1, (6, 6), 0)
    emulator = bb.fit_emulator(bb.Ensemble(design[1:], outputs[1:], priors), n_vectors=2)
    lengths = {name: pm.LogNormal.dist(np.log(0.3), 0.5) for name in "xy"}
    discrepancy = bb.cov.Matern32(sd=pm.HalfNormal.dist(0.3), lengthscale=lengths)
    z = outputs[0] + np.random.default_rng(0).normal(0, 0.1, (6, 6))
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=0.1), discrepancy)
    target = build(emulator, observations)
    assert target.evidence["z"].learned.box.floor.any()  # so the table is the posterior's own

    rng = np.random.default_rng(0)
    scores = target.points(
        temper(target.log_weight, target.population(300, rng), rng).unit[-1][::30]
    )
    process, description = target.evidence["z"].process, target.describe(scores)
    exact = Exact(emulator, process.alignments, process.unknowns, lambda: None)
    exact.outside = process.outside
    for (x, *errors), found in zip(
        np.transpose([*description.values.values()]), description.log_likelihood["z"], strict=True
    ):
        (misfit,) = exact.misfits(exact.chart.coordinates(np.array(errors)))
        match = Match(emulator, np.empty(0), misfit._replace(inflation=process.inflation))
        assert found == pytest.approx(match.log_likelihood(np.array([[x]]))[0], abs=0.01)
    assert_gradient(target, scores[:3])
