"""Sizes beyond which work is refused before anything is allocated."""

# The side of the largest square matrix of floats (3.2 GB) that is ever formed.
MAX_DENSE_CELLS = 20_000


def check_dense_size(rows: int, columns: int) -> None:
    """Refuse a dense matrix with more entries than the limit."""
    if rows * columns > MAX_DENSE_CELLS**2:
        raise ValueError(
            f"This covariance needs a dense {rows:,} × {columns:,} matrix "
            f"({8e-9 * rows * columns:,.1f} GB), and the limit is {MAX_DENSE_CELLS:,} × "
            f"{MAX_DENSE_CELLS:,}. Describe the error by WhiteNoise, a Matern or ExpQuad kernel "
            "or a few LowRank patterns, which need no such matrix, or use fewer cells."
        )
