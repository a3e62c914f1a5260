"""Covariances of observation error and model discrepancy.

Combine them with ``+`` and ``*``. Each finds its own structure (diagonal, blocks, Kronecker,
state space, banded, low rank) when it is factorised on the cells in use. For one of your
own, subclass `Covariance`.
"""

from .base import Covariance, Scaled
from .base import Product as Product
from .base import Sum as Sum
from .cells import Cells
from .explicit import LowRank, Matrix
from .factors import Factor as Factor
from .factors import block_diagonal as block_diagonal
from .kernels import ExpQuad, KernelConvolution, Matern12, Matern32, Matern52, WhiteNoise
from .places import positions

__all__ = [
    "Cells",
    "Covariance",
    "ExpQuad",
    "KernelConvolution",
    "LowRank",
    "Matern12",
    "Matern32",
    "Matern52",
    "Matrix",
    "Scaled",
    "WhiteNoise",
    "positions",
]
