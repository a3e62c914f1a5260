"""Scalar and auxiliary coordinates, longitudes and calendars."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayes_basis as bb
from bayes_basis.labels import align_to

NOISE = bb.cov.WhiteNoise(sd=0.1)


def along(dim, labels, **attrs):
    labels = np.asarray(labels)
    return xr.DataArray(np.arange(1.0, len(labels) + 1), {dim: (dim, labels, attrs)})


def at_stations(ensemble, **columns):
    table = pd.DataFrame(columns)
    observations = bb.Observations(np.ones(len(table)), NOISE, operator=bb.Stations(table))
    return observations.align(ensemble).observe(ensemble.matrix[0])


def as_mesh(field):
    return field.stack(node=["j", "i"]).drop_vars(["node", "j", "i"])


@pytest.mark.parametrize("jitter", [0, 0.01])
@pytest.mark.parametrize("dates", [False, True])
def test_a_run_that_stopped_early_is_set_aside(from_files, jitter, dates):
    times = [np.arange(3 if i == 4 else 6) + jitter * i for i in range(12)]
    times = [pd.Timestamp("2000") + pd.to_timedelta(t, "D") for t in times] if dates else times
    runs = [
        (along("time", t) * along("x", [1, 2])).assign_coords(seed=i) for i, t in enumerate(times)
    ]
    with pytest.warns(UserWarning, match="1 of 12 runs: 4 .*time = "):
        ensemble = from_files(runs, preprocess=lambda d: d.isel(time=-1))
    assert_array_equal(ensemble.matrix, [[6, 12]] * 11)


def test_so_is_one_that_was_stacked_in_memory(design):
    ends = xr.DataArray(np.where(np.arange(12) == 4, 2, 5), dims="run")
    outputs = (along("time", range(6)) * along("x", [1, 2])).isel(time=ends)
    with pytest.warns(UserWarning, match="4 .at time = 2, where most are at 5"):
        assert bb.Ensemble(design, outputs, {"a": (0, 1)}).n_runs == 11


def test_another_level_is_refused(build):
    field = along("x", [1, 2]).assign_coords(plev=((), 850, {"units": "hPa"}))
    ensemble, other = build(field), field.assign_coords(plev=500)
    for z, sd in [(other, 1), (other.expand_dims("plev"), 1), (field, other)]:
        with pytest.raises(ValueError, match=r"plev = 850.*500"):
            bb.Observations(z, bb.cov.WhiteNoise(sd=sd)).align(ensemble).factor()
    with pytest.raises(ValueError, match=r"plev = 850.*500"):
        ensemble.pool(build(other))
    pascals = field.assign_coords(plev=((), 85000.0, {"units": "Pa"}))
    assert bb.Observations(pascals, NOISE).align(ensemble).size == 2


def test_runs_are_stacked_by_their_coordinates(from_files, curvilinear, design):
    flipped = curvilinear[::-1].assign_coords(j=range(6))
    runs = [curvilinear] * 8 + [flipped] * 4
    assert_array_equal(from_files(runs).matrix, [curvilinear.values.ravel()] * 12)
    with pytest.raises(ValueError, match="one order"):
        stacked = xr.concat(runs, "run", coords="different", compat="equals")
        bb.Ensemble(design, stacked, {"a": (0, 1)})
    rng = np.random.default_rng(0)
    ensemble = from_files([as_mesh(curvilinear)[rng.permutation(42)] for _ in range(12)])
    outputs = ensemble.outputs
    assert_allclose(outputs, [2 * outputs.lat + outputs.lon % 360] * 12)


def test_observations_are_placed_by_their_coordinates(curvilinear):
    flipped = curvilinear[::-1].assign_coords(j=range(6))
    assert_array_equal(align_to(flipped.T, curvilinear, "z"), curvilinear)
    cropped = curvilinear[2:].assign_coords(j=range(4))
    assert_array_equal(align_to(cropped, curvilinear, "z"), curvilinear.where(curvilinear.j > 1))
    mesh = as_mesh(curvilinear)
    renamed = mesh[::-1].rename(lat="clat")
    renamed["clat"] = np.radians(renamed.clat).assign_attrs(standard_name="latitude", units="rad")
    assert_array_equal(align_to(renamed, mesh, "z"), mesh)
    with pytest.raises(ValueError, match="'lat' differs"):
        align_to(curvilinear.assign_coords(lat=curvilinear.lat + 40), curvilinear, "z")


def test_a_labelled_matrix_is_placed_by_its_coordinates(build, curvilinear):
    mesh = as_mesh(curvilinear)
    matrix = xr.DataArray(np.diag(mesh[::-1]), mesh[::-1].coords, ["node", "other"])
    cells = build(mesh).layout.cells("y")
    assert_allclose(bb.cov.Matrix(matrix).variance(cells), mesh)


def test_named_sites_may_be_near_but_not_far():
    sites = along("site", ["a", "b"]).assign_coords(lat=("site", [10.0, 20.0]))
    assert_array_equal(align_to(sites.assign_coords(lat=sites.lat + 0.3), sites, "z"), sites)
    with pytest.raises(ValueError, match="'lat' differs"):
        align_to(sites.assign_coords(lat=sites.lat + 40), sites, "z")


def test_only_a_longitude_wraps(build):
    shore = along("longshore", np.arange(0, 1001, 100), units="m")
    assert_allclose(at_stations(build(shore), longshore=[500, 950]), [6, 10.5])
    ring = along("x", [0, 90, 180, 270], units="degrees_east")
    assert_allclose(at_stations(build(ring), x=[-45, -90]), [2.5, 4])
    assert_allclose(at_stations(build(ring), lon=[-45]), [2.5])


def test_a_region_across_the_meridian_has_an_outside(build):
    ensemble = build(along("lon", [0, 10, 20, 340, 350]))
    assert_allclose(at_stations(ensemble, lon=[-5, 345, 15]), [3, 4.5, 2.5])
    with pytest.raises(ValueError, match="outside the grid"):
        at_stations(ensemble, lon=[150])


@pytest.mark.parametrize(
    ("runs", "given", "expected"),
    [
        ([0, 90, 180, 270], [-180, -90, 0, 90], [3, 4, 1, 2]),
        ([0, 90, 180, 270], [0, 90, 180, 270, 360], [1, 2, 3, 4]),
        ([0, 10, 340, 350], [-10, 0, 10, 20], [2, 3, np.nan, 1]),
        ([-0.3, -0.1, 0.1], np.float32([0.1, 359.7, 359.9]), [2, 3, 1]),
    ],
)
def test_longitudes_match_in_either_convention(runs, given, expected):
    template = along("x", runs, units="degrees_east")
    assert_array_equal(align_to(along("x", given), template, "z"), expected)


def test_great_circles_honour_radians(build):
    places = {
        name: ("cell", np.radians(values), {"standard_name": role, "units": "radian"})
        for name, role, values in [("clon", "longitude", [0, 20]), ("clat", "latitude", [0, 0])]
    }
    cells = build(xr.DataArray([1.0, 2], places, "cell")).layout.cells("y")
    factor = bb.cov.Matern12(sd=1, lengthscale={"great_circle_km": 1000}).factor(cells)
    correlation = np.exp(-2 * 6.371 * np.sin(np.radians(10)))
    assert factor.log_det == pytest.approx(np.log(1 - correlation**2))


@pytest.mark.parametrize("shape", [lambda field: field, lambda field: field.T, as_mesh])
def test_stations_on_a_curvilinear_grid_or_mesh(build, curvilinear, shape):
    ensemble = build(shape(curvilinear) * along("time", [0, 1]))
    lat, lon = np.array([15.5, 20.1, 13.1, 24]), np.array([179.9, 185.0, 174.7, 191])
    table = pd.DataFrame({"lat": lat, "lon": lon - [0, 360, 0, 0], "height": 3.0})
    observations = bb.Observations(np.ones((4, 2)), NOISE, operator=bb.Stations(table))
    simulated = observations.align(ensemble).observe(ensemble.matrix[0])
    assert_allclose(simulated, np.outer(2 * lat + lon, [1, 2]).ravel())
    with pytest.raises(ValueError, match="outside the grid"):
        at_stations(ensemble, lat=[40], lon=[180])


def test_a_360_day_calendar_meets_ordinary_dates(build):
    days = xr.date_range("2001-01-01", periods=120, calendar="360_day", use_cftime=True)
    z = along("time", pd.date_range("2001-01-01", "2001-04-30"))
    aligned = bb.Observations(z, NOISE).align(build(along("time", days)))
    assert aligned.label(aligned.values).sel(time="2001-03-01").item() == 31 + 28 + 1
    assert aligned.unused[0].names() == ["time=2001-01-31", "time=2001-03-31"]
    middles = along("time", pd.to_datetime(["2001-02-15 00:00", "2001-03-16 12:00"]))
    assert_array_equal(align_to(middles, along("time", days[15::30]), "z"), [np.nan, 1, 2, np.nan])
    with pytest.raises(ValueError, match=r"calendars differ.*ambiguous"):
        align_to(z[::7], along("time", days[::7]), "z")
