"""Matching labelled arrays."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_basis.labels import align_to

FIELD = xr.DataArray(
    np.arange(35.0).reshape(5, 7),
    coords={"lat": np.linspace(-60.1, 60.1, 5), "lon": np.linspace(0, 300.3, 7)},
)


def series(labels, dim="time"):
    return xr.DataArray(np.arange(float(len(labels))), coords={dim: labels})


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.permutations(range(5)), st.permutations(range(7)), st.integers(1, 7), st.booleans())
def test_order_rounding_and_subsets_do_not_matter(lats, lons, count, transpose):
    array = FIELD.isel(lat=list(lats), lon=list(lons[:count]))
    array = array.assign_coords({dim: array[dim].astype("float32") for dim in array.dims})
    expected = FIELD.where(np.isin(np.arange(7), lons[:count]))
    xr.testing.assert_equal(align_to(array.T if transpose else array, FIELD, "z"), expected)
    np.testing.assert_array_equal(FIELD, np.arange(35.0).reshape(5, 7))


def test_supersets_and_kept_dimensions():
    part = FIELD.isel(lon=[0, 2, 4])
    xr.testing.assert_equal(align_to(FIELD, part, "z"), part)
    stack = FIELD.expand_dims(mode=["a", "b"], axis=2)
    aligned = align_to(stack, part, "z", keep=["mode"])
    xr.testing.assert_equal(aligned, part.expand_dims(mode=["a", "b"]))


def test_dimensions_of_length_one():
    stretched = FIELD.expand_dims(time=[3])
    xr.testing.assert_equal(align_to(stretched, FIELD, "z"), FIELD)
    xr.testing.assert_equal(align_to(FIELD, stretched, "z"), stretched)
    assert align_to(FIELD.isel(lat=2), FIELD, "z").count() == 7
    xr.testing.assert_equal(align_to(FIELD, FIELD.isel(lat=2), "z"), FIELD.isel(lat=2))
    assert align_to(series([1]) + 4, xr.DataArray(0.0), "z") == 4


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2000-02-27", periods=5),
        xr.date_range("2000-02-27", periods=5, calendar="360_day", use_cftime=True),
        xr.date_range("0850-02-27", periods=5, calendar="noleap", use_cftime=True),
        np.array(["amazon", "congo", "asia", "america", "global"]),
        np.array([1, 2, 3, 4, 5]) * 1e-12,
        1e9 + np.arange(5),
    ],
)
def test_kinds_of_label(labels):
    aligned = align_to(series(labels)[[3, 1]], series(labels), "z")
    np.testing.assert_array_equal(aligned, [np.nan, 1, np.nan, 3, np.nan])


def test_dates_match_across_representations():
    model = series(xr.date_range("2001-01-01", periods=4, calendar="noleap", use_cftime=True))
    aligned = align_to(series(pd.date_range("2001-01-02", periods=4, unit="s")), model, "z")
    np.testing.assert_array_equal(aligned, [np.nan, 0, 1, 2])


def test_dimensions_without_labels_go_by_position():
    xr.testing.assert_equal(align_to(FIELD.drop_vars("lat").T, FIELD, "z"), FIELD)


SITES = xr.DataArray(np.zeros(3), dims="site", coords={"height": ("site", [1.0, 5, 9])})


@pytest.mark.parametrize(
    ("array", "template", "message"),
    [
        (FIELD.assign_coords(lat=FIELD.lat + 1), FIELD, "No label.*'lat'"),
        (FIELD.assign_coords(lat=FIELD.lat * 1.3), FIELD, "simulator's grid.*'lat'"),
        (FIELD.drop_vars("lon")[:, :4], FIELD, "7 values along 'lon'"),
        (FIELD.rename(lat="latitude"), FIELD, "dimensions"),
        (FIELD.isel(lat=[0, 0, 1]), FIELD, "'lat' once"),
        (series(["a", "b"]), series([1.0, 2.0]), "No label.*'time'"),
        (SITES.assign_coords(height=SITES.height + 1), SITES, "'height'"),
    ],
)
def test_mismatches_name_the_coordinate(array, template, message):
    with pytest.raises(ValueError, match=message):
        align_to(array, template, "z")


def test_numbered_stations_may_overlap_in_part():
    aligned = align_to(series([11, 15, 40], "station"), series([11, 23, 40], "station"), "z")
    np.testing.assert_array_equal(aligned, [0, np.nan, 2])
