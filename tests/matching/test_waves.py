"""Several waves, their designs, and the rehearsal."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import binom

import bayes_basis as bb


@pytest.fixture(scope="module")
def waves(bump):
    """A wave on one field, then a wave on the other with its parameters in another order."""
    first, second = (bump.observe(bump.field()[[name]]) for name in ("slope", "bump"))
    one = bb.history_match(bb.fit_emulator(bump.ensemble, first), first)
    ensemble = bump.run(one.design(30, random_seed=0), dict(reversed(bump.priors.items())))
    return one, bb.history_match(bb.fit_emulator(ensemble, second), second, within=one)


def test_a_later_wave_lies_inside_the_earlier_one(bump, waves):
    one, two = waves
    assert two.contains(bump.truth).all()
    assert one.contains(two.sample(200, random_seed=0)).all()
    assert two.fraction < 0.2 * one.fraction
    assert two.up_to(1).volume == bb.NROY(two.waves, two.seed).up_to(1).volume == one.volume


def test_the_wave_and_field_that_ruled_a_point_out_are_named(bump, waves):
    points = bump.ensemble.space.frame(np.tile(list(bump.truth.values()), (4, 1)))
    points.loc[1, "tilt"], points.loc[2, "height"], points.loc[3, "height"] = -0.5, 0.6, 9.0
    reasons = waves[1].explain(points)
    assert reasons["wave"].fillna(-1).tolist() == [-1, 1, 2, 0]
    assert reasons["field"][1:3].tolist() == ["slope", "bump"]
    assert bump.nroy.explain(points)["field"][1:3].tolist() == ["slope", "bump"]


def test_a_field_is_not_blamed_for_its_learned_bias():
    priors, x = {"a": (0, 2), "b": (0, 2)}, xr.DataArray(grid := np.linspace(0, 1, 80), {"x": grid})
    design, rng = bb.design(priors, 12, random_seed=0), np.random.default_rng(0)
    runs = design.rename_axis("run").to_xarray()
    outputs = xr.Dataset({"biased": runs.a * x, "sound": runs.b * np.cos(3 * x)})
    z = xr.Dataset({"biased": 2.3 * x + 0.4 * np.cos(7 * x), "sound": np.cos(3 * x)})
    observations = bb.Observations(z + rng.normal(0, 0.02, 80), bb.cov.WhiteNoise(sd=0.02))
    emulator = bb.fit_emulator(bb.Ensemble(design, outputs, priors), observations)
    nroy = bb.history_match(emulator, observations)
    points = pd.DataFrame({"a": 1.95, "b": [1.0, 1.3]})
    assert nroy.explain(points)["field"].fillna("").tolist() == ["", "sound"]


def test_a_design_is_inside_and_tells_more_than_a_sample(waves):
    design, sample = waves[0].design(30, random_seed=1), waves[0].sample(30, random_seed=1)
    assert waves[0].contains(design).all()
    space, predictor = waves[0].space, waves[0].problem.emulator.predictor
    points = waves[0].sample(100, random_seed=2)

    def variance_left(runs):
        full = predictor.covariance(space.inputs(space.values(pd.concat([runs, points]))))
        known, across = full[:, :30, :30], full[:, :30, 30:]
        return np.trace(
            full[:, 30:, 30:] - across.mT @ np.linalg.solve(known, across), 0, 1, 2
        ).sum()

    assert variance_left(design) < variance_left(sample)
    assert design.equals(waves[0].design(30, random_seed=1))


def test_another_wave_is_worth_running_only_while_the_emulator_limits_the_match(bump):
    assert not bb.history_match(bump.emulator, bump.observe(sd=0.5)).outlook().worthwhile
    few = bb.fit_emulator(bump.ensemble.select(np.arange(10)), bump.observations)
    assert bb.history_match(few, bump.observations).outlook().worthwhile


def test_a_later_wave_cannot_drop_a_parameter(bump):
    priors = {name: bump.priors[name] for name in ("height", "tilt")}
    with pytest.warns(UserWarning, match="'position' is not among the priors"):
        emulator = bb.fit_emulator(bump.run(bump.ensemble.design, priors), n_vectors=2)
    with pytest.raises(ValueError, match="same parameters"):
        bb.history_match(emulator, bump.observations, within=bump.nroy)


def test_a_rehearsal_covers_and_finds_what_cannot_be_constrained(bump):
    observations = bump.observe(bump.field()[["bump"]])
    rehearsal = bb.rehearse(bump.ensemble, observations, n_cases=40, random_seed=0)
    assert len(rehearsal.cases) == 40
    assert rehearsal.cases["ruled_out"].sum() <= binom.ppf(0.95, 40, 0.005)  # at the nominal risk
    assert 0.82 < rehearsal.coverage < 0.97
    constrained = rehearsal.parameters["constrained"].to_dict()
    assert constrained == {"height": True, "position": True, "tilt": False}


def test_a_rehearsal_exposes_a_truncated_basis_taken_at_its_word(bump):
    test = bump.run(bb.design(bump.priors, 20, random_seed=5))
    options = {"test": test, "method": "paper", "bound": "field", "random_seed": 0}
    assert (
        bb.rehearse(bump.ensemble, bump.observe(sd=0.01, discrepancy=0), **options).ruled_out > 0.5
    )
