"""Intervals are matched one by one, and keep their names."""

import numpy as np
import pandas as pd
import pytest

import bayes_basis as bb

PRIORS = {"a": (0, 1), "b": (0, 1)}
TARGETS = pd.DataFrame(
    {"lower": [2.4, 1.05, 0.7], "upper": [2.9, 1.3, 1.5]}, ["peak", "size", "end"]
)
POINTS = pd.DataFrame(np.random.default_rng(1).random((5000, 2)), columns=list(PRIORS))


def model(x):
    return pd.DataFrame({"peak": 2 + x.a + x.b**2, "size": 1 + x.a * x.b, "end": np.exp(x.a - x.b)})


@pytest.fixture(scope="module", params=[pd.DataFrame, dict])
def emulator(request):
    design = bb.design(PRIORS, 30, random_seed=0)
    ensemble = bb.Ensemble(design, request.param(model(design)), PRIORS)
    return bb.fit_emulator(ensemble, bb.Observations.from_table(TARGETS))


def test_the_space_is_what_meets_every_interval(emulator, tmp_path):
    nroy = bb.history_match(emulator, bb.Observations.from_table(TARGETS))
    outputs, kept = model(POINTS), nroy.contains(POINTS)
    missed = (outputs < TARGETS.lower) | (outputs > TARGETS.upper)
    good = ~missed.any(axis=1)
    assert kept[good].mean() > 0.995
    assert good[kept].mean() > 0.97
    assert nroy.outlook().share_kept == pytest.approx(good[kept].mean(), abs=0.03)
    alone = (missed.sum(axis=1) == 1) & ~kept
    assert nroy.explain(POINTS[alone]).field.equals(missed[alone].idxmax(axis=1))

    bb.save(nroy, tmp_path / "nroy.nc")
    assert np.array_equal(bb.load(tmp_path / "nroy.nc").contains(POINTS), kept)
    assert [ax.get_title() for ax in bb.plots.outputs(nroy).axes] == list(TARGETS.index)


def test_intervals_that_cannot_be_met_are_named(emulator):
    far = TARGETS.copy()
    far.loc["size"] = [3, 3.1]
    with pytest.raises(bb.EmptyNROYError, match="misses 'size'"):
        bb.history_match(emulator, bb.Observations.from_table(far))
    values = bb.Observations({"peak": 2.6, "size": 9, "end": 1}, bb.cov.WhiteNoise(sd=0.02), 0)
    with pytest.raises((bb.EmptyNROYError, bb.TerminalCaseError), match="misses 'size' by"):
        bb.history_match(emulator, values)


def test_values_beside_intervals_are_matched_jointly_and_named(emulator):
    table = pd.concat([TARGETS[:1], pd.DataFrame({"value": [1.2, 1], "sd": 0.02}, ["size", "end"])])
    nroy = bb.history_match(emulator, bb.Observations.from_table(table, discrepancy=0))
    points = pd.DataFrame({"a": [0.447, 0.1, 0.57], "b": [0.447, 0.1, 0.35]})
    assert nroy.explain(points).field.fillna("").tolist() == ["", "peak", "end"]
