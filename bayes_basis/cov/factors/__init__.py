"""Factorisations of a covariance, one structure to a module, and the choice among them."""

from .base import Factor
from .blocks import block_diagonal
from .choice import factorise

__all__ = ["Factor", "block_diagonal", "factorise"]
