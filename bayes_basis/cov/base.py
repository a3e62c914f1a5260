"""What every covariance can do, and the ways to combine them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

import numpy as np

from bayes_basis._types import Floats, Ints
from bayes_basis.cov.arguments import checked_lengthscale, checked_sd, is_unknown, sd_at
from bayes_basis.cov.cells import Cells
from bayes_basis.cov.factors import Factor, factorise
from bayes_basis.cov.limits import check_dense_size
from bayes_basis.cov.operations import draw, multiply
from bayes_basis.cov.terms import Term, total_block, total_variance


@dataclass(frozen=True, eq=False)
class Covariance(ABC):
    """The covariance W of an error over the cells of one field.

    ``a + b`` is the covariance of the sum of two independent errors. ``a * b`` multiplies
    covariances cell by cell, and correlates cells along every coordinate that either one names.
    """

    __array_ufunc__ = None  # Makes ``array * covariance`` reach __rmul__.

    def __post_init__(self) -> None:
        for name, check in (("sd", checked_sd), ("lengthscale", checked_lengthscale)):
            if hasattr(self, name):
                object.__setattr__(self, name, check(getattr(self, name)))

    @abstractmethod
    def _terms(self, cells: Cells) -> list[Term]:
        """This covariance at `cells`, as a sum of terms."""

    def __add__(self, other: "Covariance") -> "Covariance":
        return Sum(self, _operand(other, "WhiteNoise(sd=...) to add independent noise"))

    def __mul__(self, other: "Covariance") -> "Covariance":
        return Product(self, _operand(other, "Scaled(covariance, sd=...) to multiply it by sd²"))

    __radd__ = __add__
    __rmul__ = __mul__

    def unknowns(self) -> dict[str, Any]:
        """The priors and model variables that stand in place of numbers, by name.

        Names are ``sd`` and ``lengthscale_<coordinate>``. Where two would clash, the class comes
        first (``matern32_sd``), numbered if need be. An object used twice is one unknown.
        """
        found: dict[int, tuple[str, str, Any]] = {}

        def note(owner: Covariance, name: str, value: Any) -> Any:
            if is_unknown(value):
                found.setdefault(id(value), (type(owner).__name__.lower(), name, value))
            return value

        self._map(note)
        by_name = Counter(name for _, name, _ in found.values())
        by_class = Counter((kind, name) for kind, name, _ in found.values())
        seen: Counter[tuple[str, str]] = Counter()
        named = {}
        for kind, name, value in found.values():
            seen[kind, name] += 1
            prefix = f"{kind}_{seen[kind, name]}" if by_class[kind, name] > 1 else kind
            named[f"{prefix}_{name}" if by_name[name] > 1 else name] = value
        return named

    def fix(self, values: Mapping[str, float]) -> "Covariance":
        """This covariance with numbers in place of the named unknowns."""
        unknowns = self.unknowns()
        if strangers := [name for name in values if name not in unknowns]:
            raise ValueError(f"Expected names among {list(unknowns)}, got {strangers}.")
        numbers = {id(unknowns[name]): float(value) for name, value in values.items()}
        return self._map(lambda owner, name, value: numbers.get(id(value), value))

    def factor(self, cells: Cells) -> Factor:
        """Factorise W on `cells`, by the cheapest method that its structure allows."""
        return factorise(self._known_terms(cells))

    def dense(self, rows: Cells, columns: Cells | None = None) -> Floats:
        """W as a matrix, between `rows` and `columns` (by default, `rows` again)."""
        columns = rows if columns is None else columns
        check_dense_size(rows.size, columns.size)
        return total_block(*self._terms_between(rows, columns))

    def variance(self, cells: Cells) -> Floats:
        """The diagonal of W."""
        return total_variance(self._known_terms(cells))

    def multiply(self, vectors: Floats, source: Cells, target: Cells) -> Floats:
        """`vectors` (k, source.size) times W[source, target], without forming that matrix."""
        terms, rows, columns = self._terms_between(source, target)
        product = np.zeros((len(vectors), target.size))
        if product.size and source.size:
            for term in terms:
                product += multiply(term, vectors, rows, columns)
        return product

    def sample(self, cells: Cells, n: int, rng: np.random.Generator) -> Floats:
        """`n` draws of the error, (n, cells.size). W may be singular."""
        draws = np.zeros((n, cells.size))
        if draws.size:
            for term in self._known_terms(cells):
                draws += draw(term, n, rng)
        return draws

    def _known_terms(self, cells: Cells) -> list[Term]:
        if unknowns := list(self.unknowns()):
            raise ValueError(
                f"Expected a covariance with known values, but {unknowns} are to be learned. "
                f"Give them numbers first, as in covariance.fix({{{unknowns[0]!r}: 1.0}})."
            )
        return self._terms(cells)

    def _terms_between(self, rows: Cells, columns: Cells) -> tuple[list[Term], Ints, Ints]:
        """The terms on both sets of cells together, and where each set lies among them."""
        if rows.template.shape != columns.template.shape:
            raise ValueError(
                f"Expected cells of one field, got fields of shapes {rows.template.shape} and "
                f"{columns.template.shape}."
            )
        index = np.union1d(rows.index, columns.index)
        terms = self._known_terms(Cells(rows.template, index))
        return terms, index.searchsorted(rows.index), index.searchsorted(columns.index)

    def _map(self, change: Callable[["Covariance", str, Any], Any]) -> "Covariance":
        """Pass every sd and length scale through ``change(owner, name, value)``."""
        changes: dict[str, Any] = {}
        for field in fields(self):
            old = new = getattr(self, field.name)
            if isinstance(old, Covariance):
                new = old._map(change)
            elif field.name == "sd":
                new = change(self, "sd", old)
            elif field.name == "lengthscale":
                lengths = {key: change(self, f"lengthscale_{key}", old[key]) for key in old}
                new = old if all(lengths[key] is old[key] for key in old) else lengths
            if new is not old:
                changes[field.name] = new
        return replace(self, **changes) if changes else self


@dataclass(frozen=True, eq=False)
class Sum(Covariance):
    """``left + right``."""

    left: Covariance
    right: Covariance

    def _terms(self, cells: Cells) -> list[Term]:
        return self.left._terms(cells) + self.right._terms(cells)


@dataclass(frozen=True, eq=False)
class Product(Covariance):
    """``left * right``."""

    left: Covariance
    right: Covariance

    def _terms(self, cells: Cells) -> list[Term]:
        others = self.right._terms(cells)
        return [term.times(other) for term in self.left._terms(cells) for other in others]


@dataclass(frozen=True, eq=False)
class Scaled(Covariance):
    """An error of known shape and another size: W(i, j) = sdᵢ sdⱼ C(i, j).

    Parameters
    ----------
    covariance
        The covariance C.
    sd
        The factor on its standard deviations: a number, a field or a prior.
    """

    covariance: Covariance
    _: KW_ONLY
    sd: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        _operand(self.covariance, "Matrix(covariance) for an array")

    def _terms(self, cells: Cells) -> list[Term]:
        sd = sd_at(self.sd, cells)
        return [term.scaled(sd) for term in self.covariance._terms(cells)]


def _operand(other: Any, remedy: str) -> Covariance:
    if not isinstance(other, Covariance):
        raise TypeError(f"Expected a covariance, got {type(other).__name__}. Use {remedy}.")
    return other
