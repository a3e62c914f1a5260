"""What each covariance means, and what it refuses."""

import pickle
from datetime import timedelta

import numpy as np
import pymc as pm
import pytest
import xarray as xr

from bayes_basis import cov
from bayes_basis.cov import Cells

FIELD = xr.DataArray(np.zeros((3, 4)), coords={"y": [0.0, 1, 3], "x": [0.0, 2, 3, 7]})
Y, X = (coordinate.values.ravel() for coordinate in xr.broadcast(FIELD.y, FIELD.x))


def dense(covariance, template=FIELD):
    return covariance.dense(Cells(template, np.arange(template.size)))


def decay(values, length):
    return np.exp(-np.abs(np.subtract.outer(values, values)) / length)


@pytest.mark.parametrize("name", ["Matern12", "Matern32", "Matern52", "ExpQuad"])
def test_formulas_are_those_of_pymc(name):
    theirs = getattr(pm.gp.cov, name)(2, ls=[1.5, 4])(np.stack([Y, X], axis=1))
    ours = getattr(cov, name)(sd=3, lengthscale={"x": 4, "y": 1.5})
    np.testing.assert_allclose(dense(ours), 9 * theirs.eval(mode="FAST_COMPILE"), rtol=1e-5)


def test_sums_products_and_unnamed_dimensions():
    in_x = cov.Matern12(sd=2, lengthscale={"x": 4})
    in_y = cov.Matern12(sd=1, lengthscale={"y": 3})
    np.testing.assert_allclose(dense(in_x), 4 * decay(X, 4) * np.equal.outer(Y, Y))
    np.testing.assert_allclose(dense(in_x * in_y), 4 * decay(X, 4) * decay(Y, 3))
    np.testing.assert_allclose(dense(in_x + in_y), dense(in_x) + dense(in_y))
    np.testing.assert_allclose(dense(in_x * cov.WhiteNoise(sd=3)), 36 * np.eye(12))
    np.testing.assert_allclose(dense(cov.Scaled(in_x, sd=3)), 9 * dense(in_x))


def test_sd_fields_are_matched_by_label():
    sd = FIELD + 1 + FIELD.x + FIELD.y
    for given in (sd, sd.T[::-1], sd.values):
        np.testing.assert_allclose(dense(cov.WhiteNoise(sd=given)), np.diag((1 + X + Y) ** 2))
    np.testing.assert_allclose(dense(cov.WhiteNoise(sd=1 + FIELD.x)), np.diag((1 + X) ** 2))
    patchy = cov.WhiteNoise(sd=sd.where(sd > 1))
    assert patchy.variance(Cells(FIELD, np.array([1, 2]))).tolist() == [9, 16]
    with pytest.raises(ValueError, match="NaN or no label at 1 of 12"):
        dense(patchy)


def test_matrices_and_patterns_are_matched_by_label():
    patterns = np.random.default_rng(0).standard_normal((2, 3, 4))
    expected = patterns.reshape(2, 12).T @ patterns.reshape(2, 12)
    labelled = FIELD.expand_dims(mode=2).copy(data=patterns).T[::-1]
    matrix = xr.dot(labelled, labelled.rename(x="x2", y="y2"), dim="mode")
    for covariance in (
        cov.LowRank(patterns),
        cov.LowRank(labelled),
        cov.LowRank(patterns / 2, sd=2),
        cov.Matrix(expected),
        cov.Matrix(expected.astype("float32")),
        cov.Matrix(matrix),
    ):
        np.testing.assert_allclose(dense(covariance), expected, rtol=1e-6)
    some = Cells(FIELD, np.array([1, 5, 6]))
    part = expected[np.ix_(some.index, some.index)]
    for covariance in (cov.Matrix(expected), cov.Matrix(part)):
        np.testing.assert_array_equal(covariance.dense(some), part)


def test_kernel_convolution_tends_to_exp_quad():
    arguments = {"sd": 2, "lengthscale": {"x": 3, "y": 2}}
    limit = dense(cov.ExpQuad(**arguments))
    np.testing.assert_allclose(dense(cov.KernelConvolution(**arguments)), limit, atol=2e-3)
    coarse = dense(cov.KernelConvolution(**arguments, knots=2))
    assert np.linalg.matrix_rank(coarse) == 4
    np.testing.assert_allclose(coarse.diagonal(), 4)


def test_great_circle_distance_crosses_the_date_line_and_the_pole():
    coords = {"lat": ("site", [0.0, 0, 89, 89]), "lon": ("site", [179.0, -179, 0, 180])}
    sites = xr.DataArray(np.zeros(4), dims="site", coords=coords)
    matrix = dense(cov.Matern12(sd=1, lengthscale={"great_circle_km": 500}), sites)
    two_degrees = 2 * np.pi * 6371 / 180
    np.testing.assert_allclose(matrix[[0, 2], [1, 3]], np.exp(-two_degrees / 500), rtol=1e-4)


@pytest.mark.parametrize("length", ["30D", timedelta(days=30), np.timedelta64(720, "h"), 30])
@pytest.mark.parametrize(("calendar", "february"), [("standard", 29), ("noleap", 28)])
def test_time_follows_the_calendar(length, calendar, february):
    times = xr.date_range("2000-01-01", periods=3, freq="MS", calendar=calendar)
    series = xr.DataArray(np.zeros(3), coords={"time": times})
    matrix = dense(cov.Matern12(sd=1, lengthscale={"time": length}), series)
    np.testing.assert_allclose(matrix, decay(np.array([0, 31, 31 + february]), 30))


def test_unknowns_are_named_and_fixed():
    sd, length, noise = (pm.HalfNormal.dist(1) for _ in range(3))
    kernel = cov.Matern32(sd=sd, lengthscale={"x": length, "y": length})
    assert kernel.unknowns() == {"sd": sd, "lengthscale_x": length}
    total = kernel + cov.WhiteNoise(sd=noise)
    assert list(total.unknowns()) == ["matern32_sd", "lengthscale_x", "whitenoise_sd"]
    twice = cov.WhiteNoise(sd=sd) + cov.WhiteNoise(sd=noise)
    assert list(twice.unknowns()) == ["whitenoise_1_sd", "whitenoise_2_sd"]
    fixed = total.fix({"matern32_sd": 2, "lengthscale_x": 3, "whitenoise_sd": 0.5})
    expected = cov.Matern32(sd=2, lengthscale={"x": 3, "y": 3}) + cov.WhiteNoise(sd=0.5)
    np.testing.assert_array_equal(dense(fixed), dense(expected))
    with pytest.raises(ValueError, match="to be learned"):
        dense(total)
    with pytest.raises(ValueError, match="names among"):
        total.fix({"sd": 1})


def test_a_covariance_keeps_its_own_copy_and_travels():
    sd = np.ones((3, 4))
    covariance = cov.Matern32(sd=sd, lengthscale={"x": 1}) + cov.LowRank(sd)
    expected = dense(covariance)
    sd *= 2
    np.testing.assert_array_equal(dense(pickle.loads(pickle.dumps(covariance))), expected)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: cov.WhiteNoise(2.0), TypeError, "positional"),
        (lambda: cov.WhiteNoise(sd=-1), ValueError, "not negative"),
        (lambda: cov.WhiteNoise(sd=np.nan), ValueError, "finite"),
        (lambda: cov.WhiteNoise(sd="1"), TypeError, "number"),
        (lambda: cov.WhiteNoise(sd=np.ones((4, 3))), ValueError, "shape"),
        (lambda: cov.WhiteNoise(sd=pm.HalfNormal.dist(1, shape=2)), ValueError, "scalar"),
        (lambda: 2 * cov.WhiteNoise(sd=1), TypeError, "Scaled"),
        (lambda: np.ones(2) * cov.WhiteNoise(sd=1), TypeError, "Scaled"),
        (lambda: cov.WhiteNoise(sd=1) + 0.1, TypeError, "WhiteNoise"),
        (lambda: cov.ExpQuad(sd=1, lengthscale=2), TypeError, "coordinate names"),
        (lambda: cov.ExpQuad(sd=1, lengthscale={"x": 0}), ValueError, "positive"),
        (lambda: cov.ExpQuad(sd=1, lengthscale={"z": 1}), ValueError, "'y', 'x'.*'z'"),
        (lambda: cov.ExpQuad(sd=1, lengthscale={"x": "3D"}), ValueError, "plain numbers"),
        (lambda: cov.ExpQuad(sd=1, lengthscale={"time": "3M"}), ValueError, "in days"),
        (lambda: cov.ExpQuad(sd=1, lengthscale={"time": "3"}), ValueError, "duration"),
        (lambda: cov.ExpQuad(sd=1, lengthscale={"great_circle_km": 1}), ValueError, "'lat'"),
        (lambda: cov.Matrix(np.ones(12)), ValueError, "square"),
        (lambda: cov.Matrix(np.eye(5)), ValueError, "12 cells"),
        (lambda: cov.Matrix([[1, 0.5], [0, 1]]), ValueError, "symmetric"),
        (lambda: cov.Matrix([[1, 2], [2, 1]]), ValueError, "positive definite"),
        (lambda: cov.Matrix([[1, np.nan], [np.nan, 1]]), ValueError, "finite"),
        (lambda: cov.Matrix(np.broadcast_to(1.0, (10**5, 10**5))), ValueError, "limit"),
        (lambda: cov.LowRank(np.ones((12, 2))), ValueError, "first axis"),
        (lambda: cov.LowRank(FIELD * np.nan), ValueError, "finite"),
    ],
)
def test_bad_input_is_explained(make, error, message):
    with pytest.raises(error, match=message):
        dense(make())


@pytest.mark.parametrize("kind", [cov.Matern32, cov.KernelConvolution])
def test_only_the_cells_in_use_need_a_position(kind):
    sites = xr.DataArray(np.zeros(3), dims="site", coords={"x": ("site", [0, np.nan, 2])})
    covariance = kind(sd=2, lengthscale={"x": 1})
    np.testing.assert_allclose(covariance.variance(Cells(sites, np.array([0, 2]))), 4)
    with pytest.raises(ValueError, match="finite 'x'"):
        dense(covariance, sites)
