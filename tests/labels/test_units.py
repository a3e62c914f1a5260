"""Units are converted, or refused naming both."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_basis as bb
from bayes_basis.labels import align_to
from bayes_basis.labels.units import between

NOISE = bb.cov.WhiteNoise(sd=0.1)


def field(values, units, time=(1.0, 2.0, 3.0), time_units="days"):
    coords = {"time": ("time", list(time), {"units": time_units})}
    return xr.DataArray(np.array(values, float), coords, "time", attrs={"units": units})


SPEED, KELVIN = field([1, 2, 3], "m s-1"), field([280, 285, 290], "K")


def variances(z, error, ensemble):
    aligned = bb.Observations(z, error).align(ensemble)
    return aligned.covariances()["y"].variance(aligned.cells("y"))


@pytest.mark.parametrize(
    ("have", "want", "expected"),
    [
        ("kg m-2 s-1", "kg/m2/s", (1, 0)),
        ("km h-1", "m s-1", (1 / 3.6, 0)),
        ("%", "1", (0.01, 0)),
        ("degF", "degC", (5 / 9, -160 / 9)),
        ("Kelvin", "deg K", (1, 0)),
        *[(c, "K", (1, 273.15)) for c in ("degC", "deg C", "degrees Celsius", "°C", "degrees_C")],
        ("degC/day", "K d-1", (1, 0)),
        ("m", "s", None),
        ("widgets", "gadgets", None),
        ("dB", "1", None),
        ("psu", "g/kg", None),
        ("m**9**9**9", "m", None),
    ],
)
def test_conversions(have, want, expected):
    assert between(have, want) == (pytest.approx(expected) if expected else None)


def test_observations_and_their_errors_are_converted(build):
    z, ensemble = field([3.6, 7.2, 10.8], "km h-1"), build(SPEED)
    sd = field([3.6, 3.6, 7.2], "km/h")
    matrix = xr.DataArray(np.diag(sd**2), dims=["time", "other"], attrs={"units": "km2 h-2"})
    for error in (bb.cov.WhiteNoise(sd=sd), bb.cov.LowRank(sd), bb.cov.Matrix(matrix)):
        assert_allclose(bb.Observations(z, error).align(ensemble).values, [1, 2, 3])
        assert_allclose(variances(z, error, ensemble), [1, 1, 4])
    one = bb.cov.WhiteNoise(sd=xr.DataArray(7.2, attrs={"units": "km/h"}))
    assert_allclose(variances(z, one, ensemble), 4)
    for error in (NOISE, one + NOISE):
        with pytest.raises(ValueError, match=r"'m s-1'.*'km h-1'.*either"):
            bb.Observations(z, error).align(ensemble)
    with pytest.raises(ValueError, match=r"'m s-1'.*'kg'"):
        bb.Observations(field([1, 2, 3], "kg"), NOISE).align(ensemble)


def test_an_sd_in_celsius_is_a_difference(build):
    z, ensemble = field(KELVIN - 273.15, "degC"), build(KELVIN)
    assert_allclose(bb.Observations(z, NOISE).align(ensemble).values, KELVIN)
    assert_allclose(variances(z, bb.cov.WhiteNoise(sd=field([2, 2, 2], "degC")), ensemble), 4)


def test_anomalies_are_not_shifted(build):
    z, ensemble = field([1, 2, 3], "degC"), build(field([1, 2, 3], "K"))
    with pytest.raises(ValueError, match="anomalies"):
        bb.Observations(z, NOISE).align(ensemble)
    z.attrs["units_metadata"] = "temperature: difference"
    assert_allclose(bb.Observations(z, NOISE).align(ensemble).values, [1, 2, 3])


def test_an_sd_on_the_log_scale_has_no_units(build):
    z = field([3.6, 7.2, 10.8], "km h-1")
    error = bb.cov.WhiteNoise(sd=xr.full_like(z, 0.1))
    assert_allclose(variances(z, error, build(SPEED, transform="log")), 0.01)


def test_axes_are_converted(build):
    z = field([5, 6, 7], "m/s", (1, 24, 48), "hours")
    assert_allclose(align_to(z, SPEED, "z"), [6, 7, np.nan])
    with pytest.raises(ValueError, match=r"No label.*days.*hours"):
        align_to(field([1, 2, 3], "m/s", time_units="hours"), SPEED, "z")
    with pytest.raises(ValueError, match=r"'days'.*'hours'.*length scale"):
        bb.Observations(z, bb.cov.Matern12(sd=1, lengthscale={"time": 5})).align(build(SPEED))


@pytest.mark.parametrize("chunks", [None, {}])
def test_files_half_in_kelvin_and_half_in_celsius(from_files, chunks):
    runs = [field(KELVIN + i - 273.15 * (i % 2), "degC" if i % 2 else "K") for i in range(12)]
    outputs = from_files(runs, chunks=chunks).outputs
    assert outputs.attrs["units"] == "K"
    assert_allclose(outputs, KELVIN.values + np.arange(12)[:, None])


@pytest.mark.parametrize("transform", [None, "log"])
def test_waves_and_validation_runs_are_converted(build, design, transform):
    first = build(KELVIN, transform=transform)
    celsius = (first.outputs - 273.15).assign_attrs(units="degC")
    second = bb.Ensemble(design, celsius, {"a": (0, 1)}, transform=transform)
    assert_allclose(first.pool(second).matrix[12:], first.matrix)
    assert_allclose(first.layout.flatten(celsius), first.matrix)
    assert_allclose(first.layout.flatten(celsius, patterns=True), celsius)
    with pytest.raises(ValueError, match=r"'K'.*'m s-1'"):
        first.pool(build(SPEED, transform=transform))


def test_a_weighted_sum_has_units_of_its_own(build):
    total = bb.WeightedSums(xr.ones_like(SPEED))
    z = xr.DataArray(6.0, attrs={"units": "m"})
    assert bb.Observations(z, NOISE, operator=total).align(build(SPEED)).values == [6]


def test_labels_that_agree_import_no_library_of_units():
    script = (
        "import sys, xarray as xr; from bayes_basis.labels import align_to, conversion\n"
        "a = xr.DataArray([1., 2], {'x': ('x', [1, 2], {'units': 'm'})}, attrs={'units': 'K'})\n"
        "align_to(a, a, ''), conversion(a, a, '')\n"
        "assert 'cf_xarray' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
