"""One wave: its bounds, its space, and what it says when nothing fits."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayes_basis as bb
from bayes_basis import idealised


def prior_points(bump, n, seed=0):
    space = bump.ensemble.space
    return space.frame(space.from_unit(np.random.default_rng(seed).random((n, 3))))


def test_the_truth_is_kept_and_most_of_the_space_is_not(bump):
    assert bump.nroy.contains(bump.truth).all()
    assert 0 < bump.nroy.fraction < 0.01


def test_membership_stops_early_but_gives_the_same_answers(bump):
    points, nroy = (
        prior_points(bump, 150_000),
        bb.history_match(bump.emulator, bump.observe(sd=0.4)),
    )
    kept = nroy.contains(points)
    np.testing.assert_array_equal(kept, nroy.implausibility(points) <= nroy.threshold)
    assert kept.mean() == pytest.approx(nroy.fraction, rel=0.15)


def test_points_are_matched_by_name_and_must_be_in_the_priors(bump):
    points = bump.nroy.sample(20, random_seed=0)
    assert bump.nroy.contains(points[points.columns[::-1]].assign(note="x")).all()
    assert not bump.nroy.contains(points.assign(height=2.01)).any()
    assert bump.nroy.contains(points.iloc[:0]).shape == (0,)
    with pytest.raises(ValueError, match="tilt"):
        bump.nroy.contains(points.drop(columns="tilt"))


def test_screening_memory_does_not_grow_with_the_points(bump):
    def extra(n):
        points = prior_points(bump, n)
        tracemalloc.start()
        result = bump.nroy.implausibility(points)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - result.nbytes

    assert extra(800_000) < 1.5 * extra(200_000)


def test_the_named_bounds_follow_their_formulas(bump):
    def match(bound):
        return bb.history_match(bump.emulator, bump.observations, bound=bound)

    misfit, q = bump.nroy.problem.misfits[0], bump.emulator.basis.n_vectors
    error, total = misfit.reconstruction_error, stats.chi2.ppf(0.995, 160)
    assert match("field").threshold == pytest.approx(total)
    assert match("coefficient").threshold == pytest.approx(error + stats.chi2.ppf(0.995, q))
    assert match(250).threshold == pytest.approx(250)
    assert match("coefficient").threshold <= match("pragmatic").threshold <= total


def test_the_pragmatic_bound_is_the_maximum_in_equation_18():
    rng = np.random.default_rng(0)
    design = bb.design({"a": (0, 1), "b": (0, 1)}, 40, random_seed=0)
    patterns = rng.normal(size=(2, 400))
    outputs = (design.to_numpy() + rng.normal(0, 0.01, (40, 2))) @ patterns
    ensemble = bb.Ensemble(design, outputs, priors={"a": (0, 1), "b": (0, 1)})
    observations = bb.Observations([0.4, 0.6] @ patterns, bb.cov.WhiteNoise(sd=0.1), 0)
    emulator = bb.fit_emulator(ensemble, observations, n_vectors=2, method="paper")
    nroy = bb.history_match(emulator, observations, bound="pragmatic")

    least = emulator.predictor.moments(rng.random((20_000, 2)) - 0.5)[1].min(axis=0)
    angles = np.linspace(0, np.pi, 2000)
    edge = np.sqrt(stats.chi2.ppf(0.995, 400)) * np.column_stack([np.cos(angles), np.sin(angles)])
    assert nroy.threshold == pytest.approx((edge**2 / (1 + least)).sum(axis=1).max(), rel=0.02)
    assert stats.chi2.ppf(0.995, 2) < nroy.threshold < 0.9 * stats.chi2.ppf(0.995, 400)


def test_an_exact_emulator_gets_the_chi_squared_ellipse():
    rng, priors = np.random.default_rng(0), {"a": (0, 1), "b": (0, 1)}
    design, patterns = bb.design(priors, 20, random_seed=0), rng.normal(size=(2, 30))
    ensemble = bb.Ensemble(design, design.to_numpy() @ patterns, priors=priors)
    observations = bb.Observations([0.5, 0.5] @ patterns, bb.cov.WhiteNoise(sd=0.2), 0)
    nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations)
    area = np.pi * stats.chi2.ppf(0.995, 2) * 0.2**2 / np.sqrt(np.linalg.det(patterns @ patterns.T))
    assert nroy.fraction == pytest.approx(area, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_an_outlying_truth_survives_and_a_basis_that_misses_it_is_blamed(seed):
    ensemble = idealised.ensemble(random_seed=seed)
    observations = idealised.observations(random_seed=seed)
    nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations)
    assert nroy.contains(idealised.TRUTH).all()
    assert nroy.fraction < 0.15
    unrotated = bb.fit_emulator(ensemble, observations, n_vectors=4, rotate=False, method="paper")
    with pytest.raises(bb.TerminalCaseError) as caught:
        bb.history_match(unrotated, observations, bound="field")
    assert caught.value.cause == "truncated basis"
    # The papers' rotation mends that, as they say it does.
    rotated = bb.fit_emulator(ensemble, observations, method="paper")
    assert rotated.basis.rotated
    assert rotated.basis.reconstruction_error(observations) < stats.chi2.ppf(0.995, 100)


def test_understated_errors_are_named_and_the_multiplier_resolves_them(bump):
    with pytest.raises(bb.TerminalCaseError, match="larger than stated") as caught:
        bb.history_match(bump.emulator, bump.observe(sd=bump.sd / 10, discrepancy=0))
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.cause == "errors too small"
    assert error.reconstruction_error > error.threshold
    assert 6 < error.error_multiplier < 10
    wider = bump.observe(sd=bump.sd / 10 * error.error_multiplier, discrepancy=0)
    bb.history_match(bump.emulator, wider)


def test_a_foreign_pattern_is_named_and_the_discrepancy_multiplier_is_the_least(bump):
    field = bump.field()
    field["slope"] += 0.5 * np.sin(12 * bump.x)

    def match(factor):
        discrepancy = bb.cov.ExpQuad(sd=0.005 * factor, lengthscale={"x": 0.1})
        return bb.history_match(bump.emulator, bump.observe(field, discrepancy=discrepancy))

    with pytest.raises(bb.TerminalCaseError) as caught:
        match(1)
    assert caught.value.cause == "ensemble cannot reach"
    match(caught.value.discrepancy_multiplier)
    with pytest.raises(bb.TerminalCaseError):
        match(0.85 * caught.value.discrepancy_multiplier)


def test_a_truth_beyond_the_priors_leaves_nothing(bump):
    field = bump.field(tilt=2.5)
    with pytest.raises(bb.EmptyNROYError, match="widen the priors") as caught:
        bb.history_match(bump.emulator, bump.observe(field, discrepancy=0))
    assert caught.value.implausibility > caught.value.threshold
    wider = bump.observe(field, sd=bump.sd * caught.value.error_multiplier, discrepancy=0)
    assert bb.history_match(bump.emulator, wider).fraction > 0


def test_unknown_errors_keep_what_any_credible_setting_keeps(bump):
    def observe(sd, length):
        return bump.observe(discrepancy=bb.cov.Matern32(sd=sd, lengthscale={"x": length}))

    unknown = observe(pm.Uniform.dist(0.01, 0.1), pm.Uniform.dist(0.05, 0.5))
    nroy = bb.history_match(bump.emulator, unknown)
    # The observations have no discrepancy, so they leave only a small one credible.
    assert nroy.fraction < bb.history_match(bump.emulator, observe(0.09, 0.1)).fraction / 2
    for sd, length in [(0.01, 0.07), (0.012, 0.1), (0.012, 0.45)]:
        known = bb.history_match(bump.emulator, observe(sd, length))
        assert nroy.contains(known.sample(300, random_seed=0)).all()
    assert nroy.fraction < 0.3


def test_the_fraction_is_of_the_priors_mass(bump):
    priors = bump.priors | {"tilt": pm.Normal.dist(0.3, 0.1)}
    design = bump.ensemble.design
    nroy = bb.history_match(
        bb.fit_emulator(bump.run(design, priors), bump.observations), bump.observations
    )
    points = prior_points(bump, 100_000)
    points["tilt"] = np.random.default_rng(1).normal(0.3, 0.1, len(points))
    assert nroy.fraction == pytest.approx(nroy.contains(points).mean(), rel=0.25)
    assert nroy.fraction > 3 * bump.nroy.fraction


def test_bad_arguments_are_named(bump):
    with pytest.raises(ValueError, match="'calibrated'"):
        bb.history_match(bump.emulator, bump.observations, bound="chi2")
    with pytest.raises(TypeError, match="fit_emulator"):
        bb.history_match(bump.ensemble, bump.observations)
    with pytest.raises(TypeError, match="within"):
        bb.history_match(bump.emulator, bump.observations, pd.DataFrame())
    with pytest.raises(ValueError, match="positive whole number"):
        bump.nroy.sample(0)


def test_a_per_cell_emulator_is_matched_cell_by_cell(bump):
    emulator = bb.fit_cell_emulator(bump.ensemble)
    nroy = bb.history_match(emulator, bump.observations)
    assert nroy.threshold == bb.match_cells(emulator, bump.observations).threshold
    assert nroy.contains(bump.truth).all()
    with pytest.raises(ValueError, match="needs a basis"):
        bb.history_match(emulator, bump.observations, bound="field")
    assert pickle.loads(pickle.dumps(nroy)).contains(bump.truth).all()


def test_a_wave_that_will_not_be_pooled_returns_to_the_best_runs():
    """An emulator of runs on the peak alone expects the peak to go on for ever."""
    observations, rng = idealised.observations(random_seed=0), np.random.default_rng(0)
    first = bb.fit_emulator(idealised.ensemble(random_seed=0), observations)
    nroy = bb.history_match(first, observations)
    on_peak = nroy.sample(40, random_seed=rng).assign(
        theta4=rng.uniform(0.17, 0.23, 40), theta5=rng.uniform(0.7, 1, 40), theta6=-0.9
    )
    on_peak["theta6"] += rng.uniform(-0.05, 0.05, 40)
    second = bb.fit_emulator(idealised.ensemble(design=on_peak, random_seed=rng), observations)
    nroy = bb.history_match(second, observations, nroy)
    design = nroy.design(35, random_seed=rng)
    assert nroy.contains(design).all()
    assert np.sum(design["theta4"].between(0.15, 0.25) & (design["theta6"] < -0.8)) >= 10
