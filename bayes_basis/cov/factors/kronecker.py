"""Covariances that are products over the sides of a grid, with or without a mask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod

import numpy as np
from scipy.linalg import cho_solve

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.cov.factors.base import (
    NEGLIGIBLE_SHARE,
    SINGULAR,
    Factor,
    Plan,
    Rescaled,
    SingularError,
)
from bayes_basis.cov.factors.cholesky import checked_cholesky, log_det_from
from bayes_basis.cov.grid import Grid, contract
from bayes_basis.cov.terms import Term, row_products

# The cost of a symmetric eigendecomposition of size n, over n³.
EIGH_COST = 10


@dataclass(frozen=True, eq=False)
class Eigenbasis:
    """The eigenvectors of a Kronecker product, by side, and the eigenvalues of its sides."""

    grid: Grid
    vectors: list[Floats | None]
    values: list[Floats]

    @classmethod
    def of(cls, grid: Grid, factors: Sequence[Term | None]) -> Eigenbasis:
        vectors: list[Floats | None] = []
        values = []
        for side, factor in zip(grid.sides, factors, strict=True):
            if factor is None:
                spectrum, basis = np.ones(side.size), None
            else:
                spectrum, basis = np.linalg.eigh(factor.block(slice(None), slice(None)))
            values.append(spectrum.clip(0))
            vectors.append(basis)
        return cls(grid, vectors, values)

    def analyse(self, fields: Floats) -> Floats:
        return contract(fields, self.vectors)

    def synthesise(self, coefficients: Floats) -> Floats:
        return contract(coefficients, [None if v is None else v.T for v in self.vectors])

    def select(self, columns: Sequence[Ints]) -> Eigenbasis:
        """Some of the eigenvectors of each side."""
        return Eigenbasis(
            self.grid,
            [matrix[:, used] for matrix, used in zip(self.matrices(), columns, strict=True)],
            [values[used] for values, used in zip(self.values, columns, strict=True)],
        )

    def matrices(self) -> list[Floats]:
        return [
            np.eye(len(values)) if vectors is None else vectors
            for vectors, values in zip(self.vectors, self.values, strict=True)
        ]


def outer(vectors: Sequence[Floats]) -> Floats:
    """The Kronecker product of vectors, with an axis for each."""
    return reduce(np.multiply.outer, vectors)


def constant(values: Floats) -> bool:
    """Whether `values` are all equal, but for rounding."""
    return bool(np.ptp(values) <= 1e-14 * values.max())


def kronecker_plans(terms: Sequence[Term], noise: Floats, budget: float) -> Iterator[Plan]:
    """The ways to factorise correlated `terms` plus white noise through eigenvectors by side."""
    grid = Grid.of(terms)
    factors = [[side.restrict(term) for side in grid.sides] for term in terms]
    users = [[factor for factor in side if factor.parts] for side in zip(*factors, strict=True)]
    setup = EIGH_COST * sum(float(user[0].size) ** 3 for user in users if user)
    scale = terms[0].scale
    if setup > budget or any(len(user) > 1 for user in users) or not scale.all():
        return
    basis = Eigenbasis.of(grid, [user[0] if user else None for user in users])
    spectra = [
        outer([v if f.parts else np.ones_like(v) for v, f in zip(basis.values, row, strict=True)])
        for row in factors
    ]
    noise = noise / scale**2
    ratios = [(term.scale / scale) ** 2 for term in terms]
    if not all(map(constant, ratios)):
        return
    spectrum = reduce(np.add, (r[0] * values for r, values in zip(ratios, spectra, strict=True)))
    missing = grid.size - len(scale)
    # Filling in missing cells needs the whole grid to be well conditioned.
    if constant(noise) and spectrum.min() + noise[0] > (1e-9 * spectrum.max() if missing else -1):
        yield _plan(setup, missing, grid.shape, scale, Kronecker, basis, spectrum + noise[0])
    if noise.min() > SINGULAR * spectrum.max():
        kept = _above_rounding(spectrum, noise.min())
        if kept.any():
            arguments = basis, spectrum * kept, noise
            yield _plan(setup, int(kept.sum()), grid.shape, scale, Spectral, *arguments)


def _above_rounding(spectrum: Floats, noise: float) -> Bools:
    """The eigenvalues that count beside the noise, and beside the rounding of the largest."""
    return spectrum > max(NEGLIGIBLE_SHARE * noise, 1e-15 * spectrum.max())


def _plan(
    setup: float, rank: int, shape: tuple[int, ...], scale: Floats, kind: type, *arguments: object
) -> Plan:
    """The plan for a factor whose main work is a `selected_gram` of size `rank`."""
    rest, slabs = prod(shape) / max(shape), min(rank, max(shape))
    operations = setup + rank**3 / 3 + rank * rest * (rank + 40 * slabs) + slabs**2 * prod(shape)
    return Plan(operations, rank * (rank + 3 * rest), lambda: Rescaled(kind(*arguments), scale))


def selected_gram(matrices: Sequence[Floats], weights: Floats, chosen: Sequence[Ints]) -> Floats:
    """Some rows and columns of A diag(weights) Aᵀ, for A the Kronecker product of `matrices`.

    `chosen` gives the wanted rows of A by their row in each matrix, sorted by the longest side.
    Only the upper triangle is filled.
    """
    lead = int(np.argmax(weights.shape))
    others = [
        m[rows] for side, (m, rows) in enumerate(zip(matrices, chosen, strict=True)) if side != lead
    ]
    rest = row_products([np.ones((len(chosen[0]), 1)), *others])
    weights = np.moveaxis(weights, lead, 0).reshape(weights.shape[lead], -1)
    used, starts, slab = np.unique(chosen[lead], return_index=True, return_inverse=True)
    leading = matrices[lead][used]
    gram = np.zeros((len(rest), len(rest)))
    for number, (start, stop) in enumerate(zip(starts, [*starts[1:], len(rest)], strict=True)):
        later = ((leading[number] * leading[number:]) @ weights)[slab[start:] - number]
        later *= rest[start:]
        gram[start:stop, start:] = rest[start:stop] @ later.T
    return gram


def _by_longest_side(selected: Floats, lead: int) -> tuple[Ints, ...]:
    """The positions of the entries that are not zero, in the order `selected_gram` needs."""
    positions = np.nonzero(selected)
    order = np.argsort(positions[lead], kind="stable")
    return tuple(position[order] for position in positions)


class Kronecker(Factor):
    """W = U Λ Uᵀ on a whole grid, with U a Kronecker product, restricted to the cells in use.

    With Q the inverse on the whole grid and m the missing cells, |W| = |Λ| |Q_mm|, and zᵀW⁻¹z is
    the whole grid's quadratic form once the missing cells hold their conditional mean.
    """

    def __init__(self, basis: Eigenbasis, spectrum: Floats) -> None:
        if spectrum.min() <= SINGULAR / 100 * spectrum.max():
            raise SingularError
        grid = basis.grid
        self.size, self.whitened_size = len(grid.slot), grid.size
        self.method = "Kronecker" if grid.size == self.size else "masked Kronecker"
        self.log_det = float(np.log(spectrum).sum())
        if grid.size > self.size:
            absent = 1 - grid.spread(np.ones((1, self.size)))[0]
            self._missing = _by_longest_side(absent, int(np.argmax(grid.shape)))
            gram = selected_gram(basis.matrices(), 1 / spectrum, self._missing)
            self._root = checked_cholesky(gram, floor=0)
            self.log_det += log_det_from(self._root)
        # Where Λ is flat, at the level of the noise, the eigenvectors are not needed.
        self._floor = float(spectrum.min())
        raised = np.nonzero(_above_rounding(spectrum - self._floor, self._floor))
        used = [np.flatnonzero(np.bincount(positions)) for positions in raised]
        if 0 < sum(map(len, used)) < sum(grid.shape) / 2 and self._floor > 1e-10 * spectrum.max():
            self._basis, self._spectrum = basis.select(used), spectrum[np.ix_(*used)]
        else:
            self._basis, self._spectrum, self._floor = basis, spectrum, np.inf

    def _power(self, fields: Floats, exponent: float) -> Floats:
        """Multiply by a negative power of the whole grid's covariance."""
        flat = self._floor**exponent
        coefficients = self._basis.analyse(fields) * (self._spectrum**exponent - flat)
        product = self._basis.synthesise(coefficients)
        product += flat * fields
        return product

    def _filled(self, rows: Floats) -> Floats:
        fields = self._basis.grid.spread(rows)
        if self.whitened_size > self.size:
            missing: tuple[slice | Ints, ...] = (slice(None), *self._missing)
            pull = self._power(fields, -1)[missing]
            fields[missing] = -cho_solve((self._root, True), pull.T, check_finite=False).T
        return fields

    def _whiten(self, rows: Floats) -> Floats:
        if self._floor < np.inf:
            return self._power(self._filled(rows), -0.5).reshape(len(rows), -1)
        coefficients = self._basis.analyse(self._filled(rows))
        return (coefficients / np.sqrt(self._spectrum)).reshape(len(rows), -1)

    def _solve(self, rows: Floats) -> Floats:
        return self._basis.grid.gather(self._power(self._filled(rows), -1))


class Spectral(Factor):
    """W = P Pᵀ + diag(noise), with P the grid's eigenvectors that rounding would not lose.

    This is `Woodbury` without forming P. A long length scale leaves few eigenvectors, and then
    neither the mask nor noise that varies from cell to cell adds to the cost.
    """

    method = "low-rank Kronecker"

    def __init__(self, basis: Eigenbasis, spectrum: Floats, noise: Floats) -> None:
        kept = _by_longest_side(spectrum, int(np.argmax(spectrum.shape)))
        self._amplitude, self._sd = np.sqrt(spectrum[kept]), np.sqrt(noise)
        used, self._kept = zip(*(np.unique(k, return_inverse=True) for k in kept), strict=True)
        self._basis, self._shape = basis.select(used), tuple(map(len, used))
        precision = basis.grid.spread(1 / noise[None])[0]
        gram = selected_gram([matrix.T for matrix in self._basis.matrices()], precision, self._kept)
        gram *= self._amplitude
        gram *= self._amplitude[:, None]
        gram[np.diag_indices_from(gram)] += 1
        self._root = checked_cholesky(gram)
        self.size, self.whitened_size = len(noise), len(noise) + len(gram)
        self.log_det = float(np.log(noise).sum()) + log_det_from(self._root)

    def _whiten(self, rows: Floats) -> Floats:
        basis, kept = self._basis, (slice(None), *self._kept)
        pull = basis.analyse(basis.grid.spread(rows / self._sd**2))[kept] * self._amplitude
        weights = cho_solve((self._root, True), pull.T, check_finite=False).T
        coefficients = np.zeros((len(rows), *self._shape))
        coefficients[kept] = weights * self._amplitude
        residual = rows - basis.grid.gather(basis.synthesise(coefficients))
        return np.hstack([residual / self._sd, weights])

    def _solve(self, rows: Floats) -> Floats:
        return self._whiten(rows)[:, : self.size] / self._sd


class Rotated(Factor):
    """W = U C Uᵀ on a whole grid, where U turns every side but the longest to its eigenvectors.

    C has an independent block for each eigenvector, such as a time series or a map.
    """

    def __init__(self, basis: Eigenbasis, inner: Factor) -> None:
        self.size, self.whitened_size = inner.size, inner.whitened_size
        self.log_det, self.method = inner.log_det, f"Kronecker with {inner.method}"
        self._basis, self._inner = basis, inner

    def _turn(self, rows: Floats) -> Floats:
        return self._basis.grid.gather(self._basis.analyse(self._basis.grid.spread(rows)))

    def _whiten(self, rows: Floats) -> Floats:
        return self._inner._whiten(self._turn(rows))

    def _solve(self, rows: Floats) -> Floats:
        grid = self._basis.grid
        return grid.gather(
            self._basis.synthesise(grid.spread(self._inner._solve(self._turn(rows))))
        )


def decouple(term: Term) -> tuple[Eigenbasis, Term] | None:
    """The U and C of `Rotated` for `term` without its scale, on a whole grid with short sides."""
    grid = Grid.of([term])
    factors = [side.restrict(term) for side in grid.sides]
    sizes = [factor.size if factor.parts else 0 for factor in factors]
    longest = int(np.argmax(sizes))
    if grid.size > term.size or not 1 < sorted([0, *sizes])[-2] <= 3000:
        return None
    basis = Eigenbasis.of(
        grid, [f if f.parts and f is not factors[longest] else None for f in factors]
    )
    parts = tuple(part.take(grid.sides[longest].level) for part in factors[longest].parts)
    scale = np.sqrt(grid.gather(outer(basis.values)[None])[0])
    return basis, replace(term, scale=scale, parts=parts)
