import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayes_basis as bb
from bayes_basis.data.screening import blown_up

pytestmark = pytest.mark.filterwarnings("error")

PRIORS = {"a": (0, 1), "b": (10, 20)}


def make(n=20, seed=0):
    rng = np.random.default_rng(seed)
    labels = [f"r{i}" for i in range(n)]
    design = pd.DataFrame({"a": rng.random(n), "b": rng.uniform(10, 20, n)}, labels)
    coords = {"run": labels, "lat": [-30.1, 0.2, 30.3, 60.4], "lon": np.arange(5) * 1.1}
    values = rng.uniform(1, 2, (n, 4, 5))
    return design, xr.DataArray(values, coords, list(coords), "speed", {"units": "m/s"})


def test_outputs_come_back_as_they_went_in():
    design, field = make()
    outputs = xr.Dataset({"speed": field, "total": field.sum(["lat", "lon"])}, attrs={"by": "me"})
    ensemble = bb.Ensemble(design, outputs.assign(area=field[0].drop_vars("run")), PRIORS)
    xr.testing.assert_identical(ensemble.outputs, outputs)
    assert ensemble.layout.fields == {"speed": slice(0, 20), "total": slice(20, 21)}
    np.testing.assert_array_equal(ensemble.values, design)
    field[:] = 0
    assert ensemble.matrix.min() >= 1
    with pytest.raises(ValueError, match="read-only"):
        ensemble.matrix[0] = 0


def test_order_and_extra_columns_change_nothing():
    design, field = make()
    expected = bb.Ensemble(design, field, PRIORS)
    shuffled = design.sample(frac=1, random_state=0)[["b", "a"]].assign(note="x")
    for table in (shuffled, shuffled.reset_index(names="run")):
        ensemble = bb.Ensemble(table, field.transpose("lat", "run", "lon"), PRIORS)
        np.testing.assert_array_equal(ensemble.matrix, expected.matrix)
        pd.testing.assert_frame_equal(ensemble.design, expected.design)


@pytest.mark.parametrize("dtype", ["i2", "u1", "f4", "f8"])
@pytest.mark.parametrize("shape", [(), (1,), (1, 3), (2, 3)])
def test_plain_arrays_of_any_shape_and_type(dtype, shape):
    design, _ = make()
    values = np.random.default_rng(0).integers(1, 99, (20, *shape)).astype(dtype)
    ensemble = bb.Ensemble(design, values, {"a": (0, 1)})
    assert ensemble.matrix.dtype == np.float64
    np.testing.assert_array_equal(ensemble.outputs, values)


def test_bad_runs_are_set_aside_by_name_in_one_warning():
    design, field = make()
    field[1] = np.nan
    field[2, 0, 0] = 1e9
    field[3, 1, 1] = np.inf
    field[4, 2:] = np.nan
    design.loc["r1"] = np.nan
    with pytest.warns(UserWarning, match="5 of 20 runs: r0 .*r1 .*r2 .*r3 .*r4") as caught:
        ensemble = bb.Ensemble(design, field[1:], PRIORS)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert "blew up" in ensemble.dropped["r2"] and "blew up" in ensemble.dropped["r3"]
    assert ensemble.n_masked == 0
    xr.testing.assert_identical(ensemble.outputs, field[5:])
    np.testing.assert_array_equal(ensemble.values, design[5:])


def test_gaps_are_masked_and_constant_cells_kept():
    design, field = make()
    field[:, 0] = np.nan
    field[:, 0, :2] = [np.inf, -np.inf]
    field[:, 1, 0] = 7.0
    assert bb.Ensemble(design, field, PRIORS).n_masked == 5
    field[3, 2, 2] = np.nan
    with pytest.warns(UserWarning, match="Masked 1 cells"):
        ensemble = bb.Ensemble(design, np.ma.masked_invalid(field), PRIORS)
    assert (ensemble.n_runs, ensemble.n_masked) == (20, 6)
    np.testing.assert_array_equal(ensemble.outputs, field.where(np.isfinite(field).all("run")))


@pytest.mark.parametrize(
    "peak",
    [
        lambda x: np.exp(-((x - 0.5) ** 2).sum(axis=1) / 0.002),
        lambda x: 0.1 + np.exp(-((x - 0.5) ** 2).sum(axis=1) / 0.005),
        lambda x: np.maximum(0.01 - ((x - 0.5) ** 2).sum(axis=1), 0),
        lambda x: np.exp(40 * x[:, 0]),
        lambda x: np.exp(15 * x[:, 0] * x[:, 1]),
        lambda x: np.exp(4 * stats.norm.ppf(x[:, 0])),
    ],
    ids=["spike", "spike on a base", "threshold", "growth", "product", "lognormal"],
)
def test_heavy_tails_lose_no_runs(peak):
    rng = np.random.default_rng(0)
    assert not any(blown_up(peak(rng.random((60, 2)))).any() for _ in range(100))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(-12, 16), st.integers(1, 14), st.floats(4, 30))
def test_blow_ups_are_found_in_any_units(unit, n_bad, decades):
    peaks = np.random.default_rng(n_bad).uniform(1, 3, 60) * 10.0**unit
    peaks[:n_bad] *= 10.0**decades
    assert np.flatnonzero(blown_up(peaks)).tolist() == list(range(n_bad))


def test_a_doubtful_run_is_kept_but_named_and_a_limit_decides():
    design, field = make()
    field += 280
    field[3] += 900
    with pytest.warns(UserWarning, match="Kept runs 'r3'"):
        assert bb.Ensemble(design, field, PRIORS).n_runs == 20
    with pytest.warns(UserWarning, match="r3"):
        assert list(bb.Ensemble(design, field, PRIORS, blow_up={"speed": 400}).dropped) == ["r3"]
    field[3] = 1e30
    assert bb.Ensemble(design, field, PRIORS, blow_up=np.inf).n_runs == 20


def test_transforms_return_exact_moments_in_user_units():
    design, field = make()
    outputs = xr.Dataset(
        {name: field[:, 0, k].drop_vars(["lat", "lon"]) for k, name in enumerate("pqr")}
    )
    ensemble = bb.Ensemble(design, outputs, PRIORS, transform={"p": "log", "q": "sqrt"})
    np.testing.assert_allclose(ensemble.matrix.T, [np.log(outputs.p), outputs.q**0.5, outputs.r])
    xr.testing.assert_allclose(ensemble.outputs, outputs)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    values = ensemble.layout.to_user(np.tile(1.2 + 0.7 * nodes[:, None], 3))
    mean, sd = ensemble.layout.moments_to_user(np.full(3, 1.2), np.full(3, 0.49))
    np.testing.assert_allclose(mean, np.average(values, 0, weights))
    np.testing.assert_allclose(sd**2, np.average((values - mean) ** 2, 0, weights))


def test_flatten_matches_cells_by_label():
    design, field = make()
    field[:, 0, 0] = np.nan
    ensemble = bb.Ensemble(design, field, PRIORS, transform="log")
    other = field.isel(lat=slice(None, None, -1)).transpose("lon", "run", "lat").rename(run="point")
    np.testing.assert_array_equal(ensemble.layout.flatten(other), ensemble.matrix)
    np.testing.assert_array_equal(ensemble.layout.flatten(field.values), ensemble.matrix)
    assert np.isnan(ensemble.layout.flatten(field[:, :3])).sum() == 20 * 5


def test_pooling_aligns_cells_masks_and_labels():
    (design, field), (design2, field2) = make(), make(8, seed=1)
    field[:, 0, 0] = field2[:, 1, 1] = np.nan
    first = bb.Ensemble(design, field, PRIORS)
    second = bb.Ensemble(design2, field2[:, ::-1].T, dict(reversed(PRIORS.items())))
    pooled = first.pool(second)
    both = xr.concat([field, field2], "run")
    np.testing.assert_array_equal(pooled.outputs, both.where(both.notnull().all("run")))
    np.testing.assert_array_equal(pooled.values, pd.concat([design, design2]))
    assert pooled.design.index[[0, 20]].tolist() == ["1:r0", "2:r0"]
    assert pooled.pool(second).design.index[[0, 20, 28]].tolist() == ["1:r0", "2:r0", "3:r0"]
    again = first.select(np.arange(20) < 5).pool(first.select([7, 6]))
    assert again.design.index.tolist() == ["r0", "r1", "r2", "r3", "r4", "r7", "r6"]
    np.testing.assert_array_equal(again.matrix[5], first.matrix[7])
    for priors, options, message in [
        ({"a": (0, 1)}, {}, "same parameters"),
        (PRIORS | {"a": (0.1, 2)}, {}, "same prior for 'a'"),
        (PRIORS, {"transform": "log"}, "transforms"),
    ]:
        with pytest.raises(ValueError, match=message):
            first.pool(bb.Ensemble(design2[list(priors)], field2, priors, **options))


def test_controls_span_the_design_and_runs_may_leave_the_prior():
    design, field = make()
    ensemble = bb.Ensemble(design, field, {"a": (0.4, 0.6)}, controls="b")
    assert ensemble.n_runs == 20 and ensemble.space.columns == ("a", "b")
    np.testing.assert_allclose(np.sort(ensemble.inputs[:, 1])[[0, -1]], [-0.5, 0.5])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, f: (d.assign(a=0.5), f, PRIORS), "'a' never varies"),
        (lambda d, f: (d.assign(b=d.a), f, PRIORS), "'b' from .* same units"),
        (lambda d, f: (d.assign(a=d.a * 100 - 1), f, PRIORS), "'a' from .* same units"),
        (lambda d, f: (d.rename(columns={"b": "B"}), f, PRIORS), "Did you mean 'B'"),
        (lambda d, f: (d.assign(a=d.a.shift()), f, PRIORS), "'a' in row r0"),
        (lambda d, f: (d.reset_index(), f, PRIORS), "set_index"),
        (lambda d, f: (d, f.values[1:], PRIORS), "20 rows, got 19"),
        (lambda d, f: (d, f.isel(run=[0, 0, 1]), PRIORS), "repeats 'r0'"),
        (lambda d, f: (d, f.rename(run="member"), PRIORS), "dimension 'run'"),
        (lambda d, f: (d, f.rename(lat="draw"), PRIORS), "'draw'.*clashes"),
        (lambda d, f: (d, f * np.nan, PRIORS), "2 usable runs"),
        (lambda d, f: (d, f * 1j, PRIORS), "real numbers"),
        (lambda d, f: (d.values, f, PRIORS), "DataFrame"),
        (lambda d, f: (d.assign(lat=d.a), f, {"lat": (0, 1)}), "'lat' clashes"),
        (lambda d, f: (d.assign(chain=d.a), f, {"chain": (0, 1)}), "'chain' clashes"),
        (lambda d, f: (d, f, {"m/s": (0, 1)}), "'m/s'.*clashes"),
        (lambda d, f: (d, np.broadcast_to(0.0, (20_001, 10**9)), PRIORS), "at most 20,000"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bb.Ensemble(*change(*make()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": "log"}, "positive values, but 'speed' of run r0"),
        ({"transform": "ln"}, "'log', 'sqrt'"),
        ({"transform": {"sped": "log"}}, "Did you mean 'speed'"),
        ({"log_parameters": ["a"]}, "must be positive"),
        ({"controls": ["a"]}, "both"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    design, field = make()
    with pytest.raises(ValueError, match=message):
        bb.Ensemble(design, field - 1.5, PRIORS, **options)


def test_outputs_are_copied_once():
    design, _ = make(60)
    values = np.random.default_rng(0).random((100, 60, 200))
    values[0, :, 0] = np.nan
    outputs = xr.DataArray(values, dims=["y", "run", "x"])
    tracemalloc.start()
    bb.Ensemble(design, outputs, PRIORS, transform="sqrt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * values.nbytes
