"""Covariances given by a formula. Names and formulas are PyMC's."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from bayes_basis._types import Floats
from bayes_basis.cov.arguments import checked_lengthscale, checked_sd, sd_at
from bayes_basis.cov.base import Structured
from bayes_basis.cov.cells import Cells
from bayes_basis.cov.coordinates import positions_of, scaled_coordinates
from bayes_basis.cov.limits import check_dense_size
from bayes_basis.cov.terms import Patterns, Stationary, Term

# In widths of a bump: knots further than this from every cell add under 1e-7 of the variance.
_KNOT_MARGIN = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class WhiteNoise(Structured):
    """Independent errors: W = diag(sd²).

    Parameters
    ----------
    sd
        The standard deviation: a number, a field or a prior.
    """

    sd: Any

    hyperparameters = ("sd",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sd", checked_sd(self.sd))

    def _terms(self, cells: Cells) -> list[Term]:
        return [Term.on(cells, sd_at(self.sd, cells))]


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithLengthscale(Structured):
    sd: Any
    lengthscale: Mapping[str, Any]

    hyperparameters = ("sd", "lengthscale")

    def __post_init__(self) -> None:
        object.__setattr__(self, "sd", checked_sd(self.sd))
        object.__setattr__(self, "lengthscale", checked_lengthscale(self.lengthscale))


class _Kernel(_WithLengthscale):
    """A stationary covariance function: one that depends on the distance between cells alone."""

    _smoothness: ClassVar[float]

    def _terms(self, cells: Cells) -> list[Term]:
        scaled = scaled_coordinates(cells.template, self.lengthscale)
        correlation = Stationary(
            self._smoothness,
            np.stack([positions_of(cells, name, values) for name, values, _ in scaled], axis=1),
            tuple(cells.axes(values.dims) for _, values, _ in scaled),
            np.array([length for _, _, length in scaled]),
        )
        return [Term.on(cells, sd_at(self.sd, cells), correlation)]


class Matern12(_Kernel):
    """Rough errors: W(i, j) = sdᵢ sdⱼ exp(−r). Arguments and r are as for `Matern32`."""

    _smoothness = 0.5


class Matern32(_Kernel):
    """Correlated errors: W(i, j) = sdᵢ sdⱼ (1 + √3 r) exp(−√3 r), with r² = Σ_c (Δ_c / l_c)².

    Parameters
    ----------
    sd
        The standard deviation: a number, a field or a prior.
    lengthscale
        The length l_c (a number or a prior) for each coordinate c, in that coordinate's units.
        Cells that differ along any other dimension are independent. For dates, give a duration
        such as ``"30D"``; numbers and priors are days. The key ``"great_circle_km"`` measures
        distance on the globe from the latitude and longitude.
    """

    _smoothness = 1.5


class Matern52(_Kernel):
    """Smooth errors: W(i, j) = sdᵢ sdⱼ (1 + √5 r + 5r²/3) exp(−√5 r).

    Arguments and r are as for `Matern32`.
    """

    _smoothness = 2.5


class ExpQuad(_Kernel):
    """Very smooth errors: W(i, j) = sdᵢ sdⱼ exp(−r²/2). Arguments and r are as for `Matern32`.

    On its own it is singular unless the length scale is short. Add `WhiteNoise`.
    """

    _smoothness = np.inf


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelConvolution(_WithLengthscale):
    """Higdon's low-rank discrepancy: Gaussian bumps on a lattice, with independent weights.

    W(i, j) = sdᵢ sdⱼ Σ_k b_k(i) b_k(j), where b_k ∝ exp(−r²), r is the distance from knot k in
    length scales, and Σ_k b_k² = 1 at each cell. With close knots it tends to `ExpQuad`.

    Parameters
    ----------
    sd, lengthscale
        As for `Matern32`.
    knots
        The number of knots along each coordinate, spread evenly over its range. By default they
        are one standard deviation of a bump apart, and reach beyond the edges.
    """

    knots: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.knots is not None and not (isinstance(self.knots, Integral) and self.knots >= 2):
            raise ValueError(f"Expected knots to be a whole number above 1, got {self.knots!r}.")

    def _terms(self, cells: Cells) -> list[Term]:
        bumps = [
            Patterns(self._bumps(cells, name, values * np.sqrt(2)), cells.axes(values.dims))
            for name, values, _ in scaled_coordinates(cells.template, self.lengthscale)
        ]
        return [Term.on(cells, sd_at(self.sd, cells), *bumps)]

    def _bumps(self, cells: Cells, name: str, coordinate: xr.Variable) -> Floats:
        """The bumps along a coordinate that is in units of their standard deviation."""
        positions = positions_of(cells, name, coordinate)
        # Knots span the whole field, so that they do not move with the mask.
        low, high = np.nanmin(coordinate.values), np.nanmax(coordinate.values)
        reach = int(np.ceil((high - low) / 2)) + _KNOT_MARGIN
        check_dense_size(cells.size, self.knots or 2 * reach + 1)
        if self.knots is None:
            knots = (low + high) / 2 + np.arange(-reach, reach + 1)
        else:
            knots = np.linspace(low, high, self.knots)
        exponent = -0.5 * np.subtract.outer(positions, knots) ** 2
        bumps = np.exp(np.maximum(exponent - exponent.max(axis=1, keepdims=True), -100))
        return bumps / np.linalg.norm(bumps, axis=1, keepdims=True)
