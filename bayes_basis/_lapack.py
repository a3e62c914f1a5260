"""SciPy's triangular BLAS and LAPACK routines, callable from cached numba code.

numba offers only the full matrix product, which does twice the work, and SciPy's own wrappers hold
the GIL. Matrices here are row-major and lower triangular, which Fortran sees as upper triangular.
All routines work in place.
"""

import numpy as np
import scipy
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from bayes_basis._compiled import compiled
from bayes_basis._types import Floats

LEFT, UPPER, TRANSPOSE, NO = (ord(letter) for letter in "LUTN")
_BUILD = scipy.show_config("dicts")["Build Dependencies"]["blas"]
INTEGER = np.int64 if _BUILD.get("cython blas ilp64") else np.int32
WIDTH = np.dtype(INTEGER).itemsize
"""The bytes in each integer that SciPy's routines read and write, which depends on its build."""


def _bind(library: str, name: str, n_arguments: int) -> types.ExternalFunction:
    # Linking by name, unlike a ctypes pointer, lets numba cache the callers on disk.
    symbol = f"bayes_basis_{name}"
    add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(symbol, types.void(*[types.uintp] * n_arguments))


_trmm = _bind("blas", "dtrmm", 11)
_potrf = _bind("lapack", "dpotrf", 5)
_trtri = _bind("lapack", "dtrtri", 6)
_lauum = _bind("lapack", "dlauum", 5)
_geqrt = _bind("lapack", "dgeqrt", 9)


@compiled()
def multiply_rows(triangle: Floats, rows: Floats, transpose: bool) -> int:
    """Replace each row r by T r, or by Tᵀ r."""
    count, size = rows.shape
    letters = np.array([LEFT, UPPER, NO if transpose else TRANSPOSE, NO], np.uint8)
    numbers, one = np.array([size, count], INTEGER), np.ones(1)
    c, n = np.intp(letters.ctypes.data), np.intp(numbers.ctypes.data)
    t, r = triangle.ctypes.data, rows.ctypes.data
    _trmm(c, c + 1, c + 2, c + 3, n, n + WIDTH, one.ctypes.data, t, n, r, n)
    return letters[0] + numbers[0] + int(one[0])  # reading the arguments keeps them alive


@compiled()
def invert_cholesky(matrix: Floats) -> bool:
    """Replace A = L Lᵀ by L⁻¹, and say whether A was positive definite."""
    letters = np.array([UPPER, NO], np.uint8)
    numbers = np.array([len(matrix), 0], INTEGER)
    c, n = np.intp(letters.ctypes.data), np.intp(numbers.ctypes.data)
    _potrf(c, n, matrix.ctypes.data, n, n + WIDTH)
    if numbers[1] == 0:
        _trtri(c, c + 1, n, matrix.ctypes.data, n, n + WIDTH)
    for i in range(len(matrix)):
        matrix[i, i + 1 :] = 0.0
    return numbers[1] == 0 and letters[0] == UPPER


@compiled()
def square_triangle(triangle: Floats) -> bool:
    """Replace T by the lower triangle of Tᵀ T."""
    letters = np.array([UPPER], np.uint8)
    numbers = np.array([len(triangle), 0], INTEGER)
    n = np.intp(numbers.ctypes.data)
    _lauum(letters.ctypes.data, n, triangle.ctypes.data, n, n + WIDTH)
    return numbers[1] == 0 and letters[0] == UPPER


@compiled()
def triangularise_rows(rows: Floats) -> bool:
    """Replace the lower triangle of `rows` by L, where rows = L Q and Q has orthonormal rows."""
    count, size = rows.shape
    block = min(32, count, size)
    numbers, work = np.array([size, count, block, 0], INTEGER), np.empty((2, block * count))
    n, first, second = np.intp(numbers.ctypes.data), work[0].ctypes.data, work[1].ctypes.data
    n_rows, n_block, status = n + WIDTH, n + 2 * WIDTH, n + 3 * WIDTH
    _geqrt(n, n_rows, n_block, rows.ctypes.data, n, first, n_block, second, status)
    return numbers[3] == 0 and np.isfinite(work[0, 0])
