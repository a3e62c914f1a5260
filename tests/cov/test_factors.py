"""Every structured method against a dense matrix written from the formulas."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from bayes_basis.cov import (
    Cells,
    ExpQuad,
    KernelConvolution,
    LowRank,
    Matern12,
    Matern32,
    Matern52,
    Matrix,
    Scaled,
    WhiteNoise,
    block_diagonal,
)
from bayes_basis.cov.factors import choice

KERNELS = [Matern12, Matern32, Matern52, ExpQuad]


def field(missing=0.0, seed=0, **sizes):
    """Cells of an unevenly spaced grid, a share of them masked at random."""
    rng = np.random.default_rng(seed)
    coords = {dim: np.arange(size) + rng.uniform(-0.2, 0.2, size) for dim, size in sizes.items()}
    template = xr.DataArray(np.zeros(tuple(sizes.values())), coords=coords)
    used = rng.random(template.size) >= missing
    used[0] = True
    return Cells(template, np.flatnonzero(used))


def varying(cells, seed=1):
    values = np.random.default_rng(seed).uniform(0.3, 1, cells.template.shape)
    return cells.template.copy(data=values)


def assert_exact(covariance, cells, method=None):
    factor, dense = covariance.factor(cells), covariance.dense(cells)
    rows = np.random.default_rng(2).standard_normal((3, cells.size))
    rows[0] = rows[0] @ dense
    original, solved = rows.copy(), np.linalg.solve(dense, rows.T).T
    whitened, gram = factor.whiten(rows), solved @ rows.T
    norm = np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
    assert method in (None, factor.method)
    np.testing.assert_allclose(whitened @ whitened.T / norm, gram / norm, rtol=0, atol=1e-8)
    assert np.abs(factor.solve(rows) - solved).max() < 1e-7 * np.abs(solved).max()
    assert factor.log_det == pytest.approx(np.linalg.slogdet(dense)[1], rel=1e-9, abs=1e-7)
    np.testing.assert_array_equal(rows, original)


def kernel(kind, sd=1.3, **lengthscale):
    return kind(sd=sd, lengthscale=lengthscale)


NOISE = WhiteNoise(sd=0.3)
GRID, HOLES, MASKED = field(y=40, x=30), field(0.03, y=30, x=40), field(0.4, y=50, x=40)
CUBE, SERIES = field(0.02, t=8, y=14, x=11), field(0.1, t=1300)
PANEL, PIXELS = field(0.2, t=100, station=5), field(0.2, pixel=100, t=6)
PATTERNS = np.random.default_rng(3).standard_normal((4, 1300))

CASES = [
    ("diagonal", MASKED, NOISE + WhiteNoise(sd=varying(MASKED))),
    ("diagonal", MASKED, NOISE * kernel(Matern32, x=3)),
    ("dense Cholesky", MASKED, kernel(Matern32, x=9, y=5) + NOISE),
    ("banded Cholesky", MASKED, kernel(ExpQuad, x=0.6, y=0.5)),
    ("banded Cholesky", MASKED, kernel(Matern52, x=0.3, y=2) + kernel(ExpQuad, x=1, y=1) + NOISE),
    ("banded Cholesky", SERIES, kernel(ExpQuad, t=3) + NOISE),
    ("Kronecker", GRID, kernel(ExpQuad, x=2, y=3) + NOISE),
    ("Kronecker", GRID, kernel(Matern32, sd=varying(GRID), x=2) * kernel(Matern12, y=3)),
    ("Kronecker", GRID, kernel(Matern32, x=2) + kernel(Matern12, sd=2, y=3) + NOISE),
    ("Kronecker", GRID, kernel(ExpQuad, x=12, y=14) + NOISE),
    ("masked Kronecker", HOLES, kernel(ExpQuad, x=12, y=14) + NOISE),
    ("masked Kronecker", HOLES, kernel(ExpQuad, x=2, y=3) + NOISE),
    ("masked Kronecker", CUBE, kernel(ExpQuad, t=1, x=2, y=3) + NOISE),
    ("masked Kronecker", CUBE, kernel(Matern12, t=4) * kernel(Matern32, x=2, y=3) + NOISE),
    ("low-rank Kronecker", MASKED, kernel(ExpQuad, x=9, y=12) + WhiteNoise(sd=varying(MASKED))),
    ("low-rank Kronecker", MASKED, kernel(KernelConvolution, x=9, y=12) + NOISE),
    ("state space", SERIES, kernel(Matern12, t=30)),
    ("state space", SERIES, kernel(Matern32, t=30)),
    ("state space", SERIES, kernel(Matern52, sd=varying(SERIES), t=5)),
    ("state space", PANEL, kernel(Matern52, t=50) + kernel(Matern12, t=2) + NOISE),
    ("low rank + diagonal", SERIES, LowRank(PATTERNS, sd=3) + NOISE),
    ("low rank + diagonal", SERIES, kernel(ExpQuad, t=100) + NOISE),
    ("low rank + state space", SERIES, LowRank(PATTERNS) + kernel(Matern32, t=5)),
    ("low rank + state space", SERIES, kernel(ExpQuad, t=200) + kernel(Matern32, t=5) + NOISE),
    ("independent blocks (dense Cholesky)", PANEL, kernel(ExpQuad, t=4) + NOISE),
    ("independent blocks (dense Cholesky)", GRID, kernel(ExpQuad, sd=varying(GRID), x=0.9)),
    (
        "independent blocks (dense Cholesky)",
        PIXELS,
        kernel(ExpQuad, sd=varying(PIXELS), t=4) + NOISE,
    ),
]


@pytest.mark.parametrize(("method", "cells", "covariance"), CASES, ids=[c[0] for c in CASES])
def test_each_method_is_chosen_and_exact(method, cells, covariance):
    assert_exact(covariance, cells, method)


@pytest.mark.parametrize("unit", [1e-9, 1e16])
def test_units_do_not_matter(unit):
    for _, cells, covariance in CASES:
        rows = np.random.default_rng(0).standard_normal((2, cells.size))
        plain, scaled = covariance.factor(cells), Scaled(covariance, sd=unit).factor(cells)
        assert scaled.method == plain.method
        np.testing.assert_allclose(
            (scaled.whiten(rows * unit) ** 2).sum(1), (plain.whiten(rows) ** 2).sum(1), rtol=1e-8
        )
        shift = 2 * cells.size * np.log(unit)
        assert scaled.log_det - shift == pytest.approx(plain.log_det, abs=1e-6)


def test_a_long_side_is_left_to_its_own_method(monkeypatch):
    monkeypatch.setattr(choice, "_QUICK", 1e8)
    covariance = kernel(Matern32, t=20) * kernel(Matern52, station=2) + NOISE
    assert_exact(covariance, field(t=500, station=3), "Kronecker with state space")


@st.composite
def problems(draw):
    sizes = {dim: draw(st.sampled_from([1, 2, 7, 9])) for dim in "tyx"[: draw(st.integers(1, 3))]}
    cells = field(draw(st.sampled_from([0, 0.05, 0.6])), draw(st.integers(0, 99)), **sizes)
    sds = st.sampled_from([0.5, 2.0, varying(cells)])
    lengths = st.dictionaries(st.sampled_from(list(sizes)), st.floats(0.1, 50), min_size=1)
    kinds = st.sampled_from([*KERNELS, KernelConvolution])
    leaves = st.builds(lambda kind, sd, length: kernel(kind, sd, **length), kinds, sds, lengths)
    leaves |= st.just(LowRank(varying(cells, 5)))
    combined = st.recursive(
        leaves,
        lambda inner: st.builds(
            lambda a, b, add: a + b if add else a * b, inner, inner, st.booleans()
        ),
        max_leaves=3,
    )
    return draw(combined) + WhiteNoise(sd=draw(sds)), cells


@settings(max_examples=150, derandomize=True, deadline=None)
@given(problems(), st.booleans())
def test_any_combination_is_exact(problem, look_further):
    covariance, cells = problem
    with pytest.MonkeyPatch.context() as patch:
        if look_further:
            patch.setattr(choice, "_CHEAP", 0)
        assert_exact(covariance, cells)
    everywhere = Cells(cells.template, np.arange(cells.template.size))
    rows = np.random.default_rng(0).standard_normal((2, cells.size))
    np.testing.assert_allclose(
        covariance.multiply(rows, cells, everywhere),
        rows @ covariance.dense(cells, everywhere),
        atol=1e-9,
    )
    np.testing.assert_allclose(covariance.variance(cells), covariance.dense(cells).diagonal())
    assert np.isfinite(covariance.sample(cells, 2, np.random.default_rng(0))).all()


def test_patterns_far_larger_than_the_noise():
    pattern, z = PATTERNS[0, SERIES.index], PATTERNS[1, SERIES.index]
    factor = (LowRank(PATTERNS[[0, 0]]) + WhiteNoise(sd=1e-9)).factor(SERIES)
    across = z @ z - (z @ pattern) ** 2 / (pattern @ pattern)
    assert (factor.whiten(1e-9 * z + pattern) ** 2).sum() == pytest.approx(across + 0.5, rel=1e-5)
    expected = np.log(2 * pattern @ pattern) + (SERIES.size - 1) * np.log(1e-18)
    assert factor.log_det == pytest.approx(expected, abs=1e-5)


def test_fields_are_joined_in_order():
    parts = [(kernel(Matern32, t=4), PANEL), (LowRank(PATTERNS) + NOISE, SERIES)]
    factor = block_diagonal([covariance.factor(cells) for covariance, cells in parts])
    dense = block_diag(*(covariance.dense(cells) for covariance, cells in parts))
    z = np.random.default_rng(0).standard_normal((2, len(dense)))
    np.testing.assert_allclose(factor.solve(z) @ dense, z, atol=1e-8)
    np.testing.assert_allclose(factor.whiten(z) @ factor.whiten(z).T, factor.solve(z) @ z.T)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(dense)[1])


@pytest.mark.parametrize(
    ("covariance", "cells"),
    [
        (WhiteNoise(sd=0), GRID),
        (kernel(ExpQuad, x=5, y=5), GRID),
        (kernel(ExpQuad, x=2.2, y=2.2), HOLES),
        (kernel(ExpQuad, t=50), SERIES),
        (kernel(ExpQuad, t=1e4), PIXELS),
        (kernel(Matern52, t=1e5), SERIES),
        (LowRank(PATTERNS), SERIES),
        (Matrix(np.ones((3, 3))), field(t=3)),
    ],
)
def test_singular_covariances_are_refused(covariance, cells):
    with pytest.raises(ValueError, match=r"singular.*WhiteNoise"):
        covariance.factor(cells)


def test_a_covariance_past_the_limit_is_refused():
    cells = field(0.3, y=400, x=400)
    with pytest.raises(ValueError, match="limit"):
        (kernel(Matern32, x=50, y=50) + kernel(Matern32, x=50)).factor(cells)
    with pytest.raises(ValueError, match="limit"):
        NOISE.dense(cells)


@pytest.mark.parametrize(("kind", "length"), [(Matern12, 10), (Matern32, 4), (Matern52, 15)])
def test_the_approximation_keeps_likelihood_differences(monkeypatch, kind, length):
    monkeypatch.setattr(choice, "_EXACT_OPERATIONS", 0)
    monkeypatch.setattr(choice, "_EXACT_PREMIUM", 0)
    cells, rng = field(0.2, y=60, x=50), np.random.default_rng(0)
    covariance = kernel(kind, x=length, y=length) + NOISE
    factor, dense = covariance.factor(cells), covariance.dense(cells)
    root = np.linalg.cholesky(dense)
    # Residuals of the error plus a smooth change of the simulator, three posterior sds each way.
    change = np.sin(cells.index / 500)
    change /= np.linalg.norm(np.linalg.solve(root, change))
    rows = root @ rng.standard_normal(cells.size) + np.outer([-3, 0, 3], change)
    exact = (np.linalg.solve(root, rows.T) ** 2).sum(0)
    approximate = (factor.whiten(rows) ** 2).sum(1)
    assert "approximate" in factor.method
    assert np.ptp(approximate - exact) / 2 < 0.1
    assert factor.log_det == pytest.approx(2 * np.log(root.diagonal()).sum(), abs=0.1)
    np.testing.assert_allclose((factor.solve(rows) * rows).sum(1), approximate)


def test_the_approximation_is_smooth_in_the_length_scale(monkeypatch):
    monkeypatch.setattr(choice, "_EXACT_OPERATIONS", 0)
    monkeypatch.setattr(choice, "_EXACT_PREMIUM", 0)
    lengths = 7 + 1e-3 * np.arange(4)
    factors = [(kernel(Matern32, x=length, y=8) + NOISE).factor(MASKED) for length in lengths]
    assert "approximate" in factors[0].method
    assert abs(np.diff([factor.log_det for factor in factors], 3)[0]) < 1e-7


def test_too_many_cells_for_the_approximation_are_refused_unless_there_is_structure():
    template = xr.DataArray(np.zeros((450, 450)), coords={"x": range(450), "y": range(450)})
    cells = Cells(template, np.arange(template.size))
    with pytest.raises(ValueError, match="no approximation is accurate above 200,000"):
        (kernel(Matern32, x=8, y=8) + NOISE).factor(cells)
    product = kernel(Matern32, x=8) * kernel(Matern32, y=8) + NOISE
    assert product.factor(cells).method == "Kronecker"
