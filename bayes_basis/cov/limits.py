"""Sizes beyond which work is refused before anything is allocated."""

# The side of the largest square matrix of floats (3.2 GB) that is ever formed.
MAX_DENSE_CELLS = 20_000
# A matrix from a user's `block` is held twice while it is checked, within the same 3.2 GB.
MAX_BLOCK_CELLS = 14_000
# The approximation's error grows with the cells, and beyond this it has no room for the further
# neighbours that would keep it accurate.
MAX_APPROXIMATE_CELLS = 200_000
# A factorisation may store 3.2 GB, or this many numbers for each cell (6.4 kB).
MAX_ENTRIES_PER_CELL = 800


def max_entries(cells: int) -> int:
    """The most numbers that a factorisation over so many cells may store."""
    return max(MAX_DENSE_CELLS**2, MAX_ENTRIES_PER_CELL * cells)


def check_dense_size(rows: int, columns: int) -> None:
    """Refuse a dense matrix with more entries than the limit."""
    if rows * columns > MAX_DENSE_CELLS**2:
        raise too_large_error(rows * columns)


def too_large_error(entries: float) -> ValueError:
    """The error for a covariance that would need to store `entries` numbers."""
    return ValueError(
        f"This covariance needs {8e-9 * entries:,.1f} GB, and the limit is that of a dense matrix "
        f"over {MAX_DENSE_CELLS:,} cells ({8e-9 * MAX_DENSE_CELLS**2:.1f} GB). Describe the error "
        "by WhiteNoise, kernels over the same coordinates and a few LowRank patterns, which need "
        "no such matrix, or use fewer cells."
    )
