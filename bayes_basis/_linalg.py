"""Decompositions that hold up however badly a matrix is scaled."""

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dtrtri

from bayes_basis._types import Floats

_WELL_SCALED = 1e5  # squares up to which BᵀB leaves eleven digits of the identity
_LARGE = 300  # rows and columns from which a few leading vectors are worth finding on their own


def svd(matrix: Floats, *, complete: bool = False) -> tuple[Floats, Floats, Floats]:
    """The thin U, s and Vᵀ. With `complete`, Vᵀ is square even if `matrix` is wide."""
    full = complete and len(matrix) < matrix.shape[1]
    try:
        return np.linalg.svd(matrix, full)
    except np.linalg.LinAlgError:  # LAPACK's fast driver fails on a rare singular matrix
        return scipy.linalg.svd(matrix, full, lapack_driver="gesvd")


def whitening_of(root: Floats) -> Floats:
    """Upper triangular U with Uᵀ (I + BᵀB) U = I, for each B in `root`, (..., rows, columns)."""
    identity = np.eye(root.shape[-1])
    if np.einsum("...ij,...ij->...", root, root).max(initial=0) < _WELL_SCALED:
        upper = np.linalg.cholesky(root.mT @ root + identity, upper=True)
    else:
        identity = np.broadcast_to(identity, (*root.shape[:-2], *identity.shape))
        upper = np.linalg.qr(np.concatenate([root, identity], axis=-2), mode="r")
    for each in np.ndindex(upper.shape[:-2]):
        upper[each] = dtrtri(upper[each])[0]
    return upper


def leading_svd(matrix: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """`svd`, though of a large matrix only the first `count` vectors and a few more.

    Those come from subspace iteration (Halko, Martinsson and Tropp 2011). Each right vector is
    exactly the combination of rows that its left vector gives.
    """
    if min(matrix.shape) < max(_LARGE, 4 * count):
        return svd(matrix)
    # The fixed seed keeps the result a function of the matrix alone.
    left = np.random.default_rng(0).standard_normal((len(matrix), 2 * count + 10))
    for _ in range(4):
        left = np.linalg.qr(matrix @ np.linalg.qr(matrix.T @ left)[0])[0]
    turn, spread, axes = svd(left.T @ matrix)
    return left @ turn, spread, axes
