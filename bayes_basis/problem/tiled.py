"""Theorem 1 for a tile of points at a time, so that its loops run in vector registers.

It is `basis.theorem.absorb` with the point as the innermost index. That pays where H is full and
every point needs every row, as under the nodes of a learned discrepancy.
"""

import math

import numpy as np

from bayes_basis._compiled import compiled
from bayes_basis._types import Floats

TILE = 32


@compiled("contract")
def tiled_terms(h: Floats, target: Floats, mean: Floats, variance: Floats) -> Floats:
    """I(x) − R and log|S|, (2, points), where `variance` includes the variance factors."""
    count, q = mean.shape
    terms, factor = np.zeros((2, count)), np.empty((q, q, TILE))
    m, v, scaled = np.zeros((q, TILE)), np.zeros((q, TILE)), np.empty((q, TILE))
    residuals, inverses, entry = np.empty((q, TILE)), np.empty((q, TILE)), np.empty(TILE)
    for start in range(0, count, TILE):
        size = min(TILE, count - start)
        for p in range(size):
            for k in range(q):
                m[k, p], v[k, p] = mean[start + p, k], variance[start + p, k]
        for k in range(q):
            residuals[k] = target[k]
            for j in range(k + 1):  # row k of S = U D Uᵀ, with `scaled` as that of U D
                entry[:] = j == k
                for i in range(j):
                    weight = h[k, i] * h[j, i]
                    for p in range(TILE):
                        entry[p] += weight * v[i, p] - scaled[i, p] * factor[j, i, p]
                weight, own = h[k, j] * h[j, j], h[k, j]
                for p in range(TILE):
                    scaled[j, p] = entry[p] + weight * v[j, p]
                    residuals[k, p] -= own * m[j, p]
                if j < k:
                    for p in range(TILE):
                        factor[k, j, p] = scaled[j, p] * inverses[j, p]
                        residuals[k, p] -= factor[k, j, p] * residuals[j, p]
            for p in range(size):
                pivot = max(scaled[k, p], 1.0)
                inverses[k, p] = 1 / pivot
                terms[0, start + p] += residuals[k, p] ** 2 / pivot
                terms[1, start + p] += math.log(pivot)
            inverses[k, size:] = 0.0
    return terms
