"""Theorem 1 for a tile of points at a time, so that its loops run in vector registers.

It is `basis.theorem.absorb` with the point as the innermost index. That pays where H is full and
every point needs every row, as under the nodes of a learned discrepancy.
"""

import math

import numpy as np

from bayes_basis._compiled import compiled
from bayes_basis._types import Floats

TILE = 64


@compiled("contract")
def tiled_terms(h: Floats, target: Floats, band: int, mean: Floats, variance: Floats) -> Floats:
    """I(x) − R and log|S|, (2, points), where `variance` includes the variance factors."""
    (count, q), width = mean.shape, min(band + 1, len(target))
    # With a constant length, the compiler would unroll the loops over points and not vectorise.
    size = min(TILE, count)
    terms, factor = np.zeros((2, count)), np.empty((q, width, size))  # rows of U, within the band
    m, v, scaled = np.zeros((q, size)), np.zeros((q, size)), np.empty((q, size))
    residuals, inverses, product = np.empty((q, size)), np.empty((q, size)), np.empty(size)
    for start in range(0, count, size):
        used, product[:] = min(size, count - start), 1.0
        for p in range(used):
            for k in range(q):
                m[k, p], v[k, p] = mean[start + p, k], variance[start + p, k]
        for k in range(q):
            first, residuals[k] = max(0, k - band), target[k]
            for j in range(first, k + 1):  # row k of S = U D Uᵀ, with `scaled` as that of U D
                own, weight, shift = h[k, j], h[k, j] * h[j, j], max(0, j - band)
                for p in range(size):
                    scaled[j, p] = weight * v[j, p] + (j == k)
                    residuals[k, p] -= own * m[j, p]
                for i in range(first, j - 1, 2):
                    one, two, at = h[k, i] * h[j, i], h[k, i + 1] * h[j, i + 1], i - shift
                    for p in range(size):
                        scaled[j, p] += (one * v[i, p] - scaled[i, p] * factor[j, at, p]) + (
                            two * v[i + 1, p] - scaled[i + 1, p] * factor[j, at + 1, p]
                        )
                if (j - first) % 2:
                    i, one = j - 1, h[k, j - 1] * h[j, j - 1]
                    for p in range(size):
                        scaled[j, p] += one * v[i, p] - scaled[i, p] * factor[j, i - shift, p]
                for p in range(size if j < k else 0):
                    factor[k, j - first, p] = ratio = scaled[j, p] * inverses[j, p]
                    residuals[k, p] -= ratio * residuals[j, p]
            for p in range(size):
                inverses[k, p] = 1 / max(scaled[k, p], 1.0)
            for p in range(used):
                terms[0, start + p] += residuals[k, p] ** 2 * inverses[k, p]
                terms[1, start + p] -= math.log(inverses[k, p])
    return terms
