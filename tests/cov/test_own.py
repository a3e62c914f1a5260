"""A covariance written from public names alone, against dense answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_basis as bb
from bayes_basis.cov import Cells, Covariance, Matern32, Scaled, WhiteNoise, positions


def periodic(lag, period):
    return np.exp(-2 * np.sin(np.pi * lag / period) ** 2)


def lags(rows, columns):
    return positions(rows, "time")[:, None] - positions(columns, "time")


class Periodic(Covariance):
    hyperparameters = ("sd", "period")

    def block(self, rows, columns):
        return self.sd**2 * periodic(lags(rows, columns), self.period)


class InTime(Periodic):
    dims = ("time",)


class WithInit(Periodic):
    def __init__(self, sd, period):
        self.sd, self.period = sd, period


@dataclass
class Mutable(Periodic):
    sd: Any
    period: Any


@dataclass(frozen=True)
class Frozen(Periodic):
    sd: Any
    period: Any


def field(times, places):
    coords = {"x": np.arange(places), "time": xr.date_range("2001-01-01", periods=times)}
    return xr.DataArray(np.zeros((places, times)), coords=coords)


def whole(template):
    return Cells(template, np.arange(template.size))


def defined_by(block, **attributes):
    return type("Mine", (Covariance,), {"block": block, **attributes})


CELLS = whole(field(20, 3))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("case", ["everywhere", "in time", "product", "scaled", "field sd"])
def test_every_operation_matches_a_dense_answer(case, masked):
    rng = np.random.default_rng(0)
    template = field(40, 20)
    cells = Cells(template, np.flatnonzero(rng.random(800) > 0.1 * masked))
    x, time = np.divmod(cells.index, 40)
    cycle, r = periodic(time[:, None] - time, 7.3), np.sqrt(3) * np.abs(x[:, None] - x) / 4
    sd = 1 + template.x / 20
    covariance, exact = {
        "everywhere": (Periodic(sd=2, period=7.3), 4 * cycle),
        "in time": (InTime(sd=2, period=7.3), 4 * cycle * (r == 0)),
        "product": (
            InTime(sd=2, period=7.3) * Matern32(sd=1, lengthscale={"x": 4}),
            4 * cycle * (1 + r) * np.exp(-r),
        ),
        "scaled": (Scaled(Periodic(sd=0.5, period=7.3), sd=3), 2.25 * cycle),
        "field sd": (
            InTime(sd=sd, period=7.3),
            np.outer(1 + x / 20, 1 + x / 20) * cycle * (r == 0),
        ),
    }[case]
    covariance, exact = covariance + WhiteNoise(sd=0.3), exact + 0.09 * np.eye(cells.size)
    vectors, some = rng.standard_normal((2, cells.size)), Cells(template, cells.index[::3])
    assert_allclose(covariance.dense(cells), exact, atol=1e-9)
    assert_allclose(covariance.variance(cells), exact.diagonal())
    assert_allclose(covariance.multiply(vectors, cells, some), vectors @ exact[:, ::3], atol=1e-8)
    factor = covariance.factor(cells)
    assert_allclose(factor.solve(vectors) @ exact, vectors, atol=1e-7)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(exact)[1])
    few = Cells(template, cells.index[:80:5])
    draws = covariance.sample(few, 20_000, rng)
    assert_allclose(np.cov(draws.T), exact[:80:5, :80:5], atol=0.05 * exact.max())


@pytest.mark.parametrize("kind", [Periodic, WithInit, Mutable, Frozen])
def test_any_style_of_class_has_its_hyperparameters_learned(kind):
    period, other = pm.Uniform.dist(5, 9), pm.Normal.dist(7, 0.1)
    covariance = kind(sd=2, period=period) + WhiteNoise(sd=pm.HalfNormal.dist(1))
    observations = bb.Observations(CELLS.template, error=covariance)
    assert list(observations.unknowns()) == ["error_period", "error_sd"]
    assert covariance.fix({"period": other}).unknowns()["period"] is other
    known = covariance.fix({"period": 7, "sd": 0})
    assert_allclose(known.dense(CELLS), 4 * periodic(lags(CELLS, CELLS), 7), atol=1e-12)
    assert covariance.left.period is period


def test_a_covariance_may_hold_another_and_a_dict_of_hyperparameters():
    class Growing(Covariance):
        hyperparameters = ("rate",)

        def __init__(self, inner, rate):
            self.inner, self.rate = inner, rate

        def block(self, rows, columns):
            left, right = (np.exp(self.rate["x"] * positions(c, "x")) for c in (rows, columns))
            return np.outer(left, right) * self.inner.block(rows, columns)

    inner = Matern32(sd=1, lengthscale={"time": pm.LogNormal.dist()})
    covariance = Growing(inner, {"x": pm.Normal.dist()})
    assert list(covariance.unknowns()) == ["lengthscale_time", "rate_x"]
    exact = Matern32(sd=np.exp(-0.5 * CELLS.template.x), lengthscale={"time": 3})
    known = covariance.fix({"lengthscale_time": 3, "rate_x": -0.5})
    assert_allclose(known.dense(CELLS), exact.dense(CELLS))


def test_positions_reads_every_kind_of_coordinate():
    coords = {
        "time": xr.date_range("1971-01-01", periods=2, calendar="360_day", use_cftime=True),
        "station": ["pole", "equator"],
        "lat": ("station", [90, 0]),
        "lon": ("station", [0, 0]),
        "date": ("time", np.array(["1970-01-03", "1970-01-04T12"], dtype="datetime64[s]")),
        "lead": ("time", np.array([6, 12], dtype="timedelta64[h]")),
    }
    cells = Cells(xr.DataArray(np.zeros((2, 2)), coords, ("time", "station")), np.array([0, 3]))
    assert positions(cells, "time").tolist() == [360, 361]
    assert positions(cells, "date").tolist() == [2, 3.5]
    assert positions(cells, "lead").tolist() == [0.25, 0.5]
    assert positions(cells, "lat").tolist() == [90, 0]
    assert positions(cells, "station").tolist() == ["pole", "equator"]
    assert_allclose(positions(cells, "great_circle_km"), [[0, 0, 6371], [6371, 0, 0]], atol=1e-9)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (lambda self, a, b: np.ones(a.size), "shape"),
        (lambda self, a, b: np.full((a.size, b.size), np.nan), "finite"),
        (lambda self, a, b: np.exp(-lags(a, b) / 50), "symmetric"),
        (lambda self, a, b: np.abs(lags(a, b)) < 3, "negative eigenvalue"),
        (lambda self, a, b: -periodic(lags(a, b), 7), "negative variance"),
    ],
)
def test_a_block_that_is_no_covariance_is_refused(block, message):
    covariance = defined_by(block)() + WhiteNoise(sd=100)
    for use in (covariance.factor, covariance.variance, covariance.dense):
        with pytest.raises(ValueError, match=message) as error:
            use(CELLS)
        assert "Mine().block" in str(error.value)


def test_a_fault_between_distant_cells_is_found():
    covariance = defined_by(lambda self, a, b: np.abs(lags(a, b)) < 200)()
    with pytest.raises(ValueError, match="negative eigenvalue"):
        covariance.sample(whole(field(400, 1)), 1, np.random.default_rng(0))


def test_mistakes_in_the_class_are_named():
    def cycle(self, rows, columns):
        return periodic(lags(rows, columns), 7)

    with pytest.raises(ValueError, match=r"self.sd\*\*2"):
        defined_by(cycle, hyperparameters=("sd",))(sd=2).dense(CELLS)
    with pytest.raises(ValueError, match="coordinate among"):
        defined_by(cycle, dims=("x",))().dense(CELLS)
    with pytest.raises(ValueError, match="field's dimensions"):
        defined_by(cycle, dims=("year",))().dense(CELLS)
    with pytest.raises(TypeError, match="comma"):
        defined_by(cycle, hyperparameters="period")
    with pytest.raises(TypeError, match="abstract method 'block'"):
        Covariance()
    with pytest.raises(TypeError, match="built-in"):
        type("Mine", (Matern32,), {"block": cycle})
    with pytest.raises(TypeError, match="Expected the hyperparameters"):
        Periodic(sd=1, perod=7)
    with pytest.raises(ValueError, match="scalar prior"):
        Periodic(sd=1, period=pm.Normal.dist(shape=2)).unknowns()
    undeclared = Periodic(sd=1, period=7)
    undeclared.phase = pm.Normal.dist()
    with pytest.raises(TypeError, match=r"phase.*cannot be learned"):
        undeclared.dense(CELLS)


def test_a_large_field_is_refused_unless_dims_make_it_small():
    cells = whole(field(300, 100))
    with pytest.raises(ValueError, match="at most 14,000 cells"):
        Periodic(sd=1, period=7).factor(cells)
    covariance = InTime(sd=1, period=7) * Matern32(sd=1, lengthscale={"x": 4}) + WhiteNoise(sd=1)
    factor, vector = covariance.factor(cells), np.random.default_rng(0).normal(size=(1, 30_000))
    assert factor.method == "Kronecker"
    assert_allclose(covariance.multiply(factor.solve(vector), cells, cells), vector, atol=1e-8)


def test_saving_is_refused_and_leaves_no_file(tmp_path):
    observations = bb.Observations(CELLS.template, error=Periodic(sd=1, period=7))
    with pytest.raises(TypeError, match="Cannot save the Periodic"):
        bb.save(observations, tmp_path / "observations.nc")
    assert not list(tmp_path.iterdir())
