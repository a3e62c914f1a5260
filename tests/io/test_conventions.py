"""Scale, offset, fill and valid range, against the netCDF4 library's own reading."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from bayes_basis.io.netcdf import decoded

PACKED = {"scale_factor": np.float32(0.1), "add_offset": np.float32(273.15)}


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("f4", {}),
        ("f8", {"missing_value": -999.0}),
        ("i4", {}),
        ("i2", PACKED),
        ("f4", {"valid_min": np.float32(0)}),
        ("i2", {"valid_max": np.int16(7)}),
        ("i2", {"valid_range": np.int16([3, 7]), **PACKED}),
        ("i2", {"valid_min": np.int16(3), "scale_factor": -0.3}),
    ],
)
def test_values_are_those_that_netcdf4_reads(tmp_path, dtype, attrs, raw):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 7)
        field = file.createVariable("y", dtype, "x")
        field[:6] = [-999, 0, 3, 5, 7, 8]  # The last is never written.
        field.setncatts(attrs)
        expected = field[:].astype(float).filled(np.nan)
    assert np.isnan(expected[-1])
    given = xr.load_dataset(tmp_path / "a.nc", mask_and_scale=not raw)
    before = given.copy(deep=True)
    for result in (decoded(given), decoded(decoded(given)), decoded(given.chunk(x=2))):
        np.testing.assert_allclose(result["y"], expected, rtol=1e-6)
        assert not result["y"].attrs
    xr.testing.assert_identical(given, before)


def test_a_result_in_memory():
    packed = {"scale_factor": 0.5, "add_offset": 10, "_FillValue": -1, "units": "days"}
    given = xr.Dataset(
        {"y": ("x", [-1, 2], packed), "n": ("x", [1, 255]), "s": 1.5, "name": ("x", ["a", "b"])}
    )
    expected = given.assign(y=("x", [np.nan, 11], {"units": "days"}))
    xr.testing.assert_identical(decoded(given), expected)
    assert decoded(given)["n"].dtype == int


def test_a_range_in_floats_on_packed_integers_is_in_the_fields_units():
    attrs = {"scale_factor": 0.01, "valid_range": [0.0, 1.0]}
    result = decoded(xr.Dataset({"y": ("x", np.int16([50, 100, 120]), attrs)}))
    np.testing.assert_array_equal(result["y"], [0.5, 1, np.nan])


def test_a_packed_range_does_not_outlive_its_packing():
    attrs = {"add_offset": 1e5, "valid_range": np.int16([-30000, 30000])}
    mean = xr.decode_cf(xr.Dataset({"p": ("x", np.int16([1, 3]), attrs)})).mean(keep_attrs=True)
    assert decoded(mean)["p"] == 100002
