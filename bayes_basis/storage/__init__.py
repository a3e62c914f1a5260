"""Saving and loading: one checked netCDF file, which holds data and never code."""

from .files import load, save

__all__ = ["load", "save"]
