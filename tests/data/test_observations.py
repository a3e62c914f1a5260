import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayes_basis as bb

NOISE = bb.cov.WhiteNoise(sd=0.1)
DESIGN = pd.DataFrame({"a": np.linspace(0, 1, 6)})
COORDS = {"time": [0.1, 0.2, 0.3], "lat": [50.1, 20.1, -10.1, -40.1], "lon": np.arange(6) * 60.0}


def make(**options):
    values = np.random.default_rng(0).uniform(1, 2, (6, 3, 4, 6))
    values[:, :, 0, 0] = np.nan
    field = xr.DataArray(values, COORDS, ["run", *COORDS], "speed")
    return field, bb.Ensemble(DESIGN, field, {"a": (0, 1)}, **options)


def two_fields():
    field, _ = make()
    outputs = xr.Dataset({"speed": field, "flux": field.mean(["lat", "lon"])})
    return outputs, bb.Ensemble(DESIGN, outputs, {"a": (0, 1)})


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.permutations(list(COORDS)), st.permutations(range(4)), st.booleans(), st.integers(0, 99))
def test_any_arrangement_gives_the_same_vectors(dims, order, single, seed):
    field, ensemble = make(transform="log")
    z = field[2].fillna(5.0).where(np.random.default_rng(seed).random((3, 4, 6)) < 0.7)
    given = z.isel(lat=list(order), time=[2, 0]).transpose(*dims)
    if single:
        given = given.assign_coords({dim: given[dim].astype("f4") for dim in dims})
    aligned = bb.Observations(given, NOISE).align(ensemble)
    expected = np.log(z.where((z.time != 0.2) & field[2].notnull()))
    np.testing.assert_array_equal(aligned.values, expected.values[expected.notnull()])
    np.testing.assert_array_equal(aligned.observe(ensemble.matrix)[2], aligned.values)
    xr.testing.assert_equal(aligned.label(aligned.values), expected)
    np.testing.assert_array_equal(ensemble.matrix[2, ~aligned.unobserved], aligned.values)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_dates_match_by_label(calendar):
    time = xr.date_range("2000-01-01", periods=4, freq="MS", calendar=calendar)
    field = xr.DataArray(np.arange(24.0).reshape(6, 4), {"time": time}, ["run", "time"])
    ensemble = bb.Ensemble(DESIGN, field, {"a": (0, 1)})
    assert bb.Observations(field[1, [3, 1]], NOISE).align(ensemble).values.tolist() == [5, 7]


def test_whole_fields_are_observed_without_a_copy():
    outputs, ensemble = two_fields()
    whole = bb.Observations(outputs[["flux", "speed"]].isel(run=0), NOISE).align(ensemble)
    assert whole.observe(ensemble.matrix) is ensemble.matrix
    np.testing.assert_array_equal(whole.values, ensemble.matrix[0])
    part = bb.Observations(outputs.flux[0], NOISE).align(ensemble)
    assert np.shares_memory(part.observe(ensemble.matrix), ensemble.matrix)
    np.testing.assert_array_equal(part.observe(ensemble.matrix), outputs.flux)


def test_a_misspelt_field_among_several_is_pointed_out():
    outputs, ensemble = two_fields()
    with pytest.warns(UserWarning, match="Did you mean 'flux'"):
        bb.Observations(outputs.isel(run=0).rename(flux="Flux"), NOISE).align(ensemble)


def test_errors_add_by_field_and_unknowns_are_named_by_role():
    outputs, ensemble = two_fields()
    error = bb.cov.WhiteNoise(sd=pm.HalfNormal.dist(2.0))
    smooth = bb.cov.Matern12(sd=3.0, lengthscale={"time": pm.LogNormal.dist(0.0, 1.0)})
    observations = bb.Observations(outputs.isel(run=0), error, {"flux": smooth})
    assert list(observations.unknowns()) == ["error_sd", "discrepancy_flux_lengthscale_time"]
    assert list(observations.fix({"error_sd": 1}).unknowns()) == [
        "discrepancy_flux_lengthscale_time"
    ]
    with pytest.raises(ValueError, match="Did you mean 'error_sd'"):
        observations.fix({"error_std": 1})
    aligned = observations.align(ensemble)
    for values, sd in [({"error_sd": 0.5}, 0.5), (None, stats.halfnorm.median(0, 2))]:
        dense = sd**2 * np.eye(aligned.size)
        dense[-3:, -3:] += 9 * np.exp(-np.abs(np.subtract.outer(COORDS["time"], COORDS["time"])))
        assert aligned.factor(values).log_det == pytest.approx(np.linalg.slogdet(dense)[1])
    draws = aligned.sample_error(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(draws[:, -5:].T), dense[-5:, -5:], atol=0.4)


def test_unknowns_may_be_expressions_of_a_users_model():
    field, ensemble = make()
    with pm.Model():
        sd = pm.Uniform("p", 1, 3) + pm.Uniform("q", 1, 3)
    aligned = bb.Observations(field[0], bb.cov.WhiteNoise(sd=sd)).align(ensemble)
    assert np.exp(aligned.factor().log_det / aligned.size / 2) == pytest.approx(4, abs=0.1)


def test_coordinates_that_only_the_observations_have_reach_the_covariance():
    field, ensemble = make()
    z = field[0].assign_coords(height=2.0 * field.lat)[:, ::-1]
    template = bb.Observations(z, NOISE).align(ensemble).cells("speed").template
    np.testing.assert_array_equal(template.height, 2.0 * field.lat)


def test_experiments_meet_their_settings_by_label():
    field, ensemble = make()
    z = field[:2].rename(run="experiment").assign_coords(experiment=["hot", "cold"])
    table = pd.DataFrame({"load": [1, 9]}, ["cold", "hot"])
    observations = bb.Observations(z, NOISE, settings=table)
    for i, (setting, one) in enumerate(observations.experiments()):
        assert dict(setting) == {"load": [9, 1][i]}
        np.testing.assert_array_equal(one.align(ensemble).values, ensemble.matrix[i])
    with pytest.raises(ValueError, match="one experiment"):
        observations.align(ensemble)
    with pytest.raises(ValueError, match="'hot', 'cold'"):
        bb.Observations(z, NOISE, settings=table.reset_index(drop=True))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda z: (z.assign_coords(lat=z.lat + 7), NOISE), "'lat'"),
        (lambda z: (z * np.nan, NOISE), "nothing in common"),
        (lambda z: (z * np.inf, NOISE), "finite"),
        (lambda z: (-z, NOISE), "positive"),
        (lambda z: (z.values.T, NOISE), "shape"),
        (lambda z: (z.to_dataset(name="sped"), NOISE), "Did you mean 'speed'"),
        (lambda z: (z, 0.1), "WhiteNoise"),
        (lambda z: (z, {}), "`error` for the observed field 'speed'"),
        (lambda z: (z, NOISE, {"sped": NOISE}), "Did you mean 'speed'"),
        (lambda z: (z[:, ::-1], bb.cov.WhiteNoise(sd=z.values)), "another order"),
    ],
)
def test_bad_observations_name_their_cause(build, message):
    field, ensemble = make(transform="log")
    with pytest.raises((TypeError, ValueError), match=message):
        bb.Observations(*build(field[0])).align(ensemble)


def assert_observes(operator, expected, ensemble):
    """Check that the operator gives `expected`, whose first run serves as the observations."""
    aligned = bb.Observations(expected.isel(run=0).T, NOISE, operator=operator).align(ensemble)
    result = aligned.label(aligned.observe(ensemble.matrix), ["run"])
    np.testing.assert_allclose(result.transpose(*expected.dims), expected)
    np.testing.assert_allclose(aligned.observe(ensemble.matrix[0]), aligned.values)
    return aligned


def test_stations_interpolate_like_xarray_and_round_the_globe():
    field, ensemble = make()
    table = pd.DataFrame({"lon": [70, -20, 120], "lat": [33, -30, 20.1]}, ["p", "q", "r"])
    closed = xr.concat([field, field[..., :1].assign_coords(lon=[360.0])], "lon").fillna(0)
    at = table.assign(lon=table.lon % 360).rename_axis("station").to_xarray()
    expected = closed.interp(at).drop_vars(["lat", "lon"])
    aligned = assert_observes(bb.Stations(table), expected, ensemble)
    assert (~aligned.unobserved).sum() == 3 * (4 + 4)
    coast = bb.Stations(pd.DataFrame({"lon": [30], "lat": [50.1]}))
    assert_observes(
        coast, field[:, :, 0, 1].drop_vars(["lat", "lon"]).expand_dims("station"), ensemble
    )
    with pytest.raises(ValueError, match="'p' lie outside"):
        assert_observes(bb.Stations(table.assign(lat=[89, 0, 0])), expected, ensemble)


def test_means_are_weighted_over_unmasked_cells():
    field, ensemble = make()
    area = np.cos(np.deg2rad(field.lat))
    masks = {"north": (field.lat > 0) & (field.lon >= 0), "west": field.lon < 100}
    means = {k: field.weighted(area * mask).mean(["lat", "lon"]) for k, mask in masks.items()}
    expected = xr.Dataset(means).to_dataarray("region")
    assert_observes(bb.RegionMeans(masks, weights=area[::-1]), expected, ensemble)
    everything = bb.RegionMeans(xr.ones_like(field[0]))
    assert_observes(everything, field.mean(list(COORDS)), ensemble)
    with pytest.raises(ValueError, match="not linear"):
        assert_observes(bb.RegionMeans(masks), expected, make(transform="log")[1])


def test_a_sum_that_needs_a_masked_cell_is_not_compared():
    field, ensemble = make()
    weights = field.lon - 60
    expected = (field * weights).sum("lon", skipna=False)
    assert_observes(bb.WeightedSums(weights), expected, ensemble)
    given = bb.Observations(expected[0].fillna(1), NOISE, operator=bb.WeightedSums(weights))
    assert given.align(ensemble).size == 9


def test_operators_mix_with_direct_observations():
    outputs, ensemble = two_fields()
    z = xr.Dataset({"zonal": outputs.speed.mean("lon"), "flux": outputs.flux}).isel(run=0)
    zonal = bb.RegionMeans(xr.ones_like(outputs.lon), field="speed")
    aligned = bb.Observations(z, NOISE, operator={"zonal": zonal}).align(ensemble)
    xr.testing.assert_allclose(aligned.label(aligned.observe(ensemble.matrix[0])), z)
