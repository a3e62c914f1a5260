"""A singular value decomposition that always converges."""

import numpy as np
import scipy.linalg

from bayes_basis._types import Floats


def svd(matrix: Floats, *, complete: bool = False) -> tuple[Floats, Floats, Floats]:
    """The thin U, s and Vᵀ. With `complete`, Vᵀ is square even if `matrix` is wide."""
    full = complete and len(matrix) < matrix.shape[1]
    try:
        return np.linalg.svd(matrix, full)
    except np.linalg.LinAlgError:  # LAPACK's fast driver fails on a rare singular matrix
        return scipy.linalg.svd(matrix, full, lapack_driver="gesvd")
