"""Structured covariances against a dense Cholesky: time, memory and error.

Run as ``python -m benchmarks.covariances``. ``--quick`` uses small sizes.
"""

import argparse
import time
import tracemalloc

import numpy as np
import xarray as xr
from scipy.linalg import cholesky, solve_triangular

from bayes_basis.cov import Cells, ExpQuad, LowRank, Matern12, Matern32, Matern52, WhiteNoise

NOISE = WhiteNoise(sd=0.3)
ROWS = 101


def grid(**sizes):
    coords = {dim: np.arange(float(size)) for dim, size in sizes.items()}
    template = xr.DataArray(np.zeros(tuple(sizes.values())), coords=coords)
    return Cells(template, np.arange(template.size))


def ice_sheet(height, width, cells):
    """A lobed blob of so many cells on a grid."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    radius = np.hypot(y, 1.4 * x) * (1 + 0.15 * np.sin(5 * np.arctan2(y, x)))
    return Cells(grid(y=height, x=width).template, np.sort(np.argsort(radius.ravel())[:cells]))


def stations(count):
    x, y = np.random.default_rng(0).uniform(0, np.sqrt(count), (2, count))
    template = xr.DataArray(
        np.zeros(count), dims="site", coords={"x": ("site", x), "y": ("site", y)}
    )
    return Cells(template, np.arange(count))


def spatial(kind, length):
    return kind(sd=1, lengthscale={"y": length, "x": length})


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def structured(covariance, cells, rows):
    factor = covariance.factor(cells)
    return factor, factor.whiten(rows)


def dense(matrix, rows):
    root = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    whitened = solve_triangular(root, rows.T, lower=True, check_finite=False).T
    return 2 * np.log(root.diagonal()).sum(), whitened


def traced(covariance, cells, rows):
    """Seconds, peak GiB beyond the rows themselves, and the factor."""
    tracemalloc.start()
    seconds, (factor, _) = timed(structured, covariance, cells, rows)
    peak = tracemalloc.get_traced_memory()[1] / 2**30
    tracemalloc.stop()
    return seconds, peak, factor


def likelihood_error(covariance, cells, factor):
    """The worst error in the change of log-likelihood over three posterior sds.

    The simulator changes along d = W v, for which W⁻¹d = v is known at any size. Four such
    directions, from rough to smooth, meet ten draws of the error.
    """
    rng = np.random.default_rng(0)
    y, x = (cells.pick(cells.template[c].values, cells.template[c].dims) for c in "yx")
    solved = factor.solve(np.array([np.sin(y / w + w) * np.cos(x / w) for w in (2, 5, 15, 60)]))
    change = covariance.multiply(solved, cells, cells)
    step = 3 / np.sqrt((change * solved).sum(axis=1, keepdims=True))
    errors, whitened = covariance.sample(cells, 10, rng), factor.whiten(step * change)
    linear = factor.whiten(errors) @ whitened.T - errors @ (step * solved).T
    return (np.abs(linear) + np.abs((whitened**2).sum(axis=1) - 9) / 2).max()


def table(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*entries):
    print(
        f"| {' | '.join(f'{e:.3g}' if isinstance(e, float) else str(e) for e in entries)} |",
        flush=True,
    )


def against_dense(scale):
    side, size = int(71 * scale), int(5000 * scale**2)
    whole, series, blob = grid(y=side, x=side), grid(t=size), ice_sheet(2 * side, side, size)
    holes = Cells(whole.template, np.delete(whole.index, slice(None, None, 50)))
    rng = np.random.default_rng(0)
    paper = ice_sheet(int(194 * scale), int(150 * scale), int(8922 * scale**2))
    cases = [
        ("Grid, ExpQuad + noise", whole, spatial(ExpQuad, 3) + NOISE),
        ("Grid with holes, ExpQuad + noise", holes, spatial(ExpQuad, 3) + NOISE),
        ("Ice sheet, long ExpQuad + noise", blob, spatial(ExpQuad, 10) + NOISE),
        ("Series, Matern32", series, Matern32(sd=1, lengthscale={"t": 50})),
        ("Series, 10 patterns + noise", series, LowRank(rng.normal(size=(10, size))) + NOISE),
        ("Stations, long ExpQuad + noise", stations(size), spatial(ExpQuad, 20) + NOISE),
        ("Ice sheet, short ExpQuad", paper, spatial(ExpQuad, 1)),
    ]
    table(
        f"Exact methods: factorise, and whiten {ROWS} rows",
        *("Case", "Cells", "Method", "Seconds", "Dense / this", "Gram error", "log-det error"),
    )
    for name, cells, covariance in cases:
        rows = rng.standard_normal((ROWS, cells.size))
        structured(covariance, cells, rows)  # Loads any compiled code.
        seconds, (factor, whitened) = timed(structured, covariance, cells, rows)
        reference, (log_det, expected) = timed(dense, covariance.dense(cells), rows)
        gram = expected @ expected.T
        errors = (
            np.abs(whitened @ whitened.T - gram).max() / gram.max(),
            abs(factor.log_det / log_det - 1),
        )
        row(name, cells.size, factor.method, seconds, reference / seconds, *errors)


def masked(scale):
    cells = ice_sheet(int(304 * scale), int(176 * scale), int(26237 * scale**2))
    size = min(cells.size, 8000)  # threaded OpenBLAS crashed on the whole 5.5 GB matrix
    rng = np.random.default_rng(0)
    reference = timed(dense, np.eye(size) + 0.5, rng.standard_normal((ROWS, size)))[0]
    reference *= (cells.size / size) ** 3
    source = "measured" if size == cells.size else f"extrapolated from {size:,} cells"
    table(
        f"{cells.size:,} masked cells with noise; dense Cholesky {reference:.3g} s, {source}",
        *("Kernel", "Length (cells)", "Method", "Seconds", "Dense / this", "Peak GiB"),
        "Log-likelihood error",
    )
    rows = rng.standard_normal((ROWS, cells.size))
    for kind, length in [
        (ExpQuad, 3),
        (ExpQuad, 10),
        (Matern12, 10),
        (Matern32, 10),
        (Matern52, 20),
    ]:
        covariance = spatial(kind, length) + NOISE
        seconds, peak, factor = traced(covariance, cells, rows)
        error = likelihood_error(covariance, cells, factor)
        row(kind.__name__, length, factor.method, seconds, reference / seconds, peak, error)


def growth(scale):
    table("Whole grids and long series, 61 rows", "Case", "Cells", "Method", "Seconds", "Peak GiB")
    for side in (int(316 * scale), int(1000 * scale)):
        rows = np.random.default_rng(0).standard_normal((61, side**2))
        for name, cells, covariance in [
            ("ExpQuad (5 cells) + noise", grid(y=side, x=side), spatial(ExpQuad, 5) + NOISE),
            ("ExpQuad (50 cells) + noise", grid(y=side, x=side), spatial(ExpQuad, 50) + NOISE),
            ("Matern32 + noise", grid(t=side**2), Matern32(sd=1, lengthscale={"t": 50}) + NOISE),
        ]:
            seconds, peak, factor = traced(covariance, cells, rows)
            row(name, cells.size, factor.method, seconds, peak)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    scale = 0.4 if options.quick else 1.0
    against_dense(scale)
    masked(scale)
    growth(scale)


if __name__ == "__main__":
    main()
