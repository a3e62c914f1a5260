"""What every covariance can do, and the ways to combine them."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, is_dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from bayes_basis._types import Floats, Ints
from bayes_basis.cov.arguments import checked_sd, is_unknown, sd_at
from bayes_basis.cov.cells import Cells
from bayes_basis.cov.entries import check_scaling, term_from_blocks
from bayes_basis.cov.factors import Factor, factorise
from bayes_basis.cov.limits import check_dense_size
from bayes_basis.cov.operations import draw, multiply
from bayes_basis.cov.terms import Term, total_block, total_variance


class Covariance(ABC):
    """The covariance W of an error over the cells of one field.

    ``a + b`` is the covariance of the sum of two independent errors. ``a * b`` multiplies
    covariances cell by cell, and correlates cells along every coordinate that either one names.

    To write your own, subclass this, list its `hyperparameters` and define `block`. It then takes
    the hyperparameters as keywords, unless you give it an ``__init__`` or make it a dataclass.

    Attributes
    ----------
    hyperparameters
        The names of the attributes that may be learned. Each holds a number, a prior, or a dict
        of those. One that is named ``sd`` must multiply the error's standard deviation, and may
        also be a field. The hyperparameters of any attribute that is a covariance count too.
    dims
        The dimensions along which `block` correlates cells, if not all of them. Cells that differ
        along any other are independent, and one block serves them all, which is much faster.
    """

    hyperparameters: ClassVar[tuple[str, ...]] = ()
    dims: tuple[str, ...] | None = None

    __array_ufunc__ = None  # Makes ``array * covariance`` reach __rmul__.

    def __init__(self, **hyperparameters: Any) -> None:
        required = {name for name in self.hyperparameters if not hasattr(self, name)}
        if not required <= set(hyperparameters) <= set(self.hyperparameters):
            raise TypeError(
                f"Expected the hyperparameters of {type(self).__name__}, "
                f"{list(self.hyperparameters)}, got {list(hyperparameters)}."
            )
        for name, value in hyperparameters.items():
            setattr(self, name, value)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(cls.hyperparameters, str):
            raise TypeError(
                f"Expected {cls.__name__}.hyperparameters to be a tuple of names, got a string. "
                f"Write ({cls.hyperparameters!r},), with the comma."
            )

    @abstractmethod
    def block(self, rows: Cells, columns: Cells) -> Floats:
        """Return the entries of W between two sets of cells, as (rows.size, columns.size).

        This is the one method that a covariance of your own defines. Every hyperparameter holds
        a number by the time it is called, and `positions` reads the coordinates of the cells.
        """

    def __add__(self, other: Covariance) -> Covariance:
        return Sum(self, _operand(other, "WhiteNoise(sd=...) to add independent noise"))

    def __mul__(self, other: Covariance) -> Covariance:
        return Product(self, _operand(other, "Scaled(covariance, sd=...) to multiply it by sd²"))

    __radd__ = __add__
    __rmul__ = __mul__

    def unknowns(self) -> dict[str, Any]:
        """The priors and model variables that stand in place of numbers, by name.

        Each has its hyperparameter's name, followed by its key if it is in a dict, as in ``sd``
        and ``lengthscale_time``. Where two would clash, the class comes first (``matern32_sd``),
        numbered if need be. An object used twice is one unknown.
        """
        found: dict[int, tuple[str, str, Any]] = {}

        def note(owner: Covariance, name: str, value: Any) -> Any:
            if is_unknown(value):
                if value.ndim:
                    raise ValueError(
                        f"Expected a scalar prior for {name!r} of {type(owner).__name__}, got one "
                        f"with {value.ndim} dimensions. Use a dict of scalar priors."
                    )
                found.setdefault(id(value), (type(owner).__name__.lower(), name, value))
            return value

        self.map_hyperparameters(note)
        by_name = Counter(name for _, name, _ in found.values())
        by_class = Counter((kind, name) for kind, name, _ in found.values())
        seen: Counter[tuple[str, str]] = Counter()
        named = {}
        for kind, name, value in found.values():
            seen[kind, name] += 1
            prefix = f"{kind}_{seen[kind, name]}" if by_class[kind, name] > 1 else kind
            named[f"{prefix}_{name}" if by_name[name] > 1 else name] = value
        return named

    def fix(self, values: Mapping[str, Any]) -> Self:
        """Return this covariance with numbers, or other priors, in place of the named unknowns."""
        unknowns = self.unknowns()
        if strangers := [name for name in values if name not in unknowns]:
            raise ValueError(f"Expected names among {list(unknowns)}, got {strangers}.")
        replacements = {
            id(unknowns[name]): value if is_unknown(value) else float(value)
            for name, value in values.items()
        }
        return self.map_hyperparameters(lambda _, name, value: replacements.get(id(value), value))

    def map_hyperparameters(self, change: Callable[[Covariance, str, Any], Any]) -> Self:
        """Return this covariance with ``change(owner, name, value)`` for each hyperparameter.

        `owner` is the covariance that declares it, which may be a part of this one. Each entry of
        a dict is passed on its own, named like ``lengthscale_time``.
        """
        changes: dict[str, Any] = {}
        for name, part in vars(self).items():
            if isinstance(part, Covariance):
                changes[name] = part.map_hyperparameters(change)
        for name in self.hyperparameters:
            if not hasattr(self, name):
                raise TypeError(
                    f"{type(self).__name__} lists {name!r} among its hyperparameters, but has no "
                    f"such attribute. Set self.{name} in its __init__."
                )
            old = getattr(self, name)
            if isinstance(old, Mapping) and not isinstance(old, xr.Dataset):
                new = {key: change(self, f"{name}_{key}", old[key]) for key in old}
                changes[name] = old if all(new[key] is old[key] for key in old) else new
            elif not isinstance(old, Covariance):
                changes[name] = change(self, name, old)
        return self._with({k: new for k, new in changes.items() if new is not getattr(self, k)})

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

    def _terms(self, cells: Cells) -> list[Term]:
        """This covariance at `cells`, as a sum of terms. Those with structure override this."""
        name = type(self).__name__
        if stray := [key for key, value in vars(self).items() if _holds_unknown(value)]:
            raise TypeError(
                f"{name} holds a prior in {stray} that cannot be learned. List the attribute in "
                "`hyperparameters`, as one prior or a dict of them. If it is worked out from a "
                "hyperparameter, work it out in block instead."
            )
        values = ", ".join(f"{k}={getattr(self, k)}" for k in self.hyperparameters if k != "sd")
        what = f"{name}({values}).block"
        if "sd" not in self.hyperparameters:
            return [term_from_blocks(self.block, cells, self.dims, what)]
        # The sd is applied outside the block, so that it may be a field.
        sd = sd_at(checked_sd(getattr(self, "sd")), cells)  # noqa: B009
        unit, doubled = self._with({"sd": 1.0}), self._with({"sd": 2.0})
        check_scaling(unit.block, doubled.block, cells, self.dims, what)
        return [term_from_blocks(unit.block, cells, self.dims, what).scaled(sd)]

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

    def _with(self, attributes: Mapping[str, Any]) -> Self:
        """A copy with other values of some attributes. A dataclass checks them again."""
        if not attributes:
            return self
        if is_dataclass(self):
            return replace(self, **attributes)
        changed = copy.copy(self)
        for name, value in attributes.items():
            setattr(changed, name, value)
        return changed


class Structured(Covariance):
    """A built-in covariance, which gives its terms so that a fast factorisation can be found."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.block is not Structured.block:
            raise TypeError(
                f"{cls.__name__} cannot replace the block of a built-in covariance. Subclass "
                "Covariance, keep the built-in one as an attribute, and call its block in yours."
            )

    def block(self, rows: Cells, columns: Cells) -> Floats:
        """Return the entries of W between two sets of cells, as (rows.size, columns.size)."""
        return self.dense(rows, columns)

    @abstractmethod
    def _terms(self, cells: Cells) -> list[Term]: ...


@dataclass(frozen=True, eq=False)
class Sum(Structured):
    """``left + right``."""

    left: Covariance
    right: Covariance

    def _terms(self, cells: Cells) -> list[Term]:
        return self.left._terms(cells) + self.right._terms(cells)


@dataclass(frozen=True, eq=False)
class Product(Structured):
    """``left * right``."""

    left: Covariance
    right: Covariance

    def _terms(self, cells: Cells) -> list[Term]:
        others = self.right._terms(cells)
        return [term.times(other) for term in self.left._terms(cells) for other in others]


@dataclass(frozen=True, eq=False)
class Scaled(Structured):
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

    hyperparameters = ("sd",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sd", checked_sd(self.sd))
        _operand(self.covariance, "Matrix(covariance) for an array")

    def _terms(self, cells: Cells) -> list[Term]:
        sd = sd_at(self.sd, cells)
        return [term.scaled(sd) for term in self.covariance._terms(cells)]


def _holds_unknown(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_unknown, value.values() if isinstance(value, dict) else value))
    return is_unknown(value)


def _operand(other: Any, remedy: str) -> Covariance:
    if not isinstance(other, Covariance):
        raise TypeError(f"Expected a covariance, got {type(other).__name__}. Use {remedy}.")
    return other
