"""Products and draws, by every route, against the dense matrix."""

import numpy as np
import pytest
import xarray as xr

from bayes_basis.cov import (
    Cells,
    ExpQuad,
    KernelConvolution,
    LowRank,
    Matern12,
    Matern32,
    Matern52,
    Matrix,
    WhiteNoise,
    operations,
)

RNG = np.random.default_rng(0)
EVEN = xr.DataArray(np.zeros((2, 6, 5)), coords={"t": [0, 1], "y": -np.arange(6), "x": range(5)})
UNEVEN = EVEN.assign_coords(x=[0, 1, 1, 3.3, 4], y=[0, 0.5, 2, 3, 5, 5.1])
SPACE = {"x": 1.5, "y": 2}
PATTERNS = RNG.standard_normal((3, 60)) / 2
COVARIANCES = {
    "white": WhiteNoise(sd=1 + EVEN.t),
    "series": Matern52(sd=1 + EVEN.t, lengthscale={"y": 3}),
    "map": Matern32(sd=1, lengthscale=SPACE),
    "long map": Matern12(sd=1, lengthscale={"x": 30, "y": 20}),
    "singular": ExpQuad(sd=1, lengthscale={"x": 50, "y": 4, "t": 1}),
    "product": Matern12(sd=1, lengthscale={"t": 2}) * Matern52(sd=1, lengthscale=SPACE),
    "tapered": ExpQuad(sd=1, lengthscale=SPACE) * Matern12(sd=1, lengthscale=SPACE),
    "patterns": LowRank(PATTERNS) + KernelConvolution(sd=1, lengthscale=SPACE, knots=3),
    "matrix": Matrix(PATTERNS.T @ PATTERNS),
}


@pytest.fixture(params=["as matrices", "as large sides"])
def route(request, monkeypatch):
    if request.param == "as large sides":
        monkeypatch.setattr(operations, "_DENSE_SIDE", 2)
        monkeypatch.setattr(operations, "_WAVES", 64)


@pytest.mark.parametrize("template", [EVEN, UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize("covariance", COVARIANCES.values(), ids=COVARIANCES)
class TestAgainstDense:
    def test_products(self, route, template, covariance):
        source, target = Cells(template, np.arange(0, 60, 2)), Cells(template, np.arange(7, 55))
        vectors = np.random.default_rng(1).standard_normal((3, source.size))
        expected = vectors @ covariance.dense(source, target)
        np.testing.assert_allclose(
            covariance.multiply(vectors, source, target), expected, atol=1e-12
        )

    def test_draws(self, route, template, covariance):
        cells, count = Cells(template, np.delete(np.arange(60), [3, 17, 40])), 2000
        draws = covariance.sample(cells, count, np.random.default_rng(2))
        expected = covariance.dense(cells)
        variance = expected.diagonal()
        standard_error = np.sqrt((np.outer(variance, variance) + expected**2) / count)
        misfit = np.abs(draws.T @ draws / count - expected) / standard_error
        assert misfit.max() < 4.5
        assert (np.abs(draws.T @ draws / count - 1.3 * expected) / standard_error).max() > 4.5


def test_a_field_of_one_cell():
    cells = Cells(xr.DataArray(0.0), np.array([0]))
    covariance = WhiteNoise(sd=3) + Matrix([[7.0]]) + LowRank(np.array([3.0]))
    assert covariance.factor(cells).whiten(np.array([[10.0]])) == pytest.approx(2)
    assert covariance.multiply(np.ones((1, 1)), cells, cells) == pytest.approx(25)
    assert covariance.sample(cells, 4000, np.random.default_rng(0)).std() == pytest.approx(5, 0.05)
