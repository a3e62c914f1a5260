"""The prior of one parameter, held as plain numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from bayes_basis._types import Floats
from bayes_basis.parameters.tabulated import Table, tabulate


class _Family(NamedTuple):
    """A PyMC distribution: its keywords, in its graph's order, and the same law in SciPy."""

    keywords: tuple[str, ...]
    law: Callable[..., Any]


_FAMILIES = {
    "Uniform": _Family(("lower", "upper"), lambda a, b: stats.uniform(a, b - a)),
    "Normal": _Family(("mu", "sigma"), stats.norm),
    "HalfNormal": _Family(("sigma",), lambda s: stats.halfnorm(0, s)),
    "LogNormal": _Family(("mu", "sigma"), lambda m, s: stats.lognorm(s, 0, np.exp(m))),
    "TruncatedNormal": _Family(
        ("mu", "sigma", "lower", "upper"),
        lambda m, s, a, b: stats.truncnorm((a - m) / s, (b - m) / s, m, s),
    ),
    "Beta": _Family(("alpha", "beta"), stats.beta),
    "Gamma": _Family(("alpha", "beta"), lambda a, b: stats.gamma(a, 0, 1 / b)),
    "InverseGamma": _Family(("alpha", "beta"), lambda a, b: stats.invgamma(a, 0, b)),
    "Exponential": _Family(("scale",), lambda s: stats.expon(0, s)),
    "StudentT": _Family(("nu", "mu", "sigma"), stats.t),
    "Cauchy": _Family(("alpha", "beta"), stats.cauchy),
    "HalfCauchy": _Family(("beta",), lambda b: stats.halfcauchy(0, b)),
    "Laplace": _Family(("mu", "b"), stats.laplace),
    "Logistic": _Family(("mu", "s"), stats.logistic),
    "Weibull": _Family(("alpha", "beta"), lambda a, b: stats.weibull_min(a, 0, b)),
}
_COUNTS = {
    "DiscreteUniform": _Family(("lower", "upper"), lambda a, b: stats.randint(a, b + 1)),
    "Bernoulli": _Family(("p",), stats.bernoulli),
    "Binomial": _Family(("n", "p"), stats.binom),
    "BetaBinomial": _Family(("n", "alpha", "beta"), stats.betabinom),
    "Poisson": _Family(("mu",), stats.poisson),
    "NegativeBinomial": _Family(("n", "p"), stats.nbinom),
    "Geometric": _Family(("p",), stats.geom),
}
_FAMILIES |= _COUNTS
_TABULATED = "Tabulated"


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A prior on one number. Priors compare by value.

    Parameters
    ----------
    prior
        A pair ``(lower, upper)`` for a uniform range, or a scalar ``pm.X.dist(...)``. Common
        families are kept exactly; any other continuous density is tabulated once.
    name
        What to call the quantity in error messages.
    """

    family: str
    arguments: tuple[float, ...]

    def __init__(self, prior: Any, name: str = "a parameter") -> None:
        if isinstance(prior, Prior):
            family, arguments = prior.family, prior.arguments
        elif hasattr(prior, "owner"):
            family, arguments = _describe(prior, name)
        else:
            family, arguments = "Uniform", _pair(prior, name)
        vars(self).update(family=family, arguments=arguments)
        with np.errstate(all="ignore"):
            if not np.isfinite(self.quantile(0.5)) or not self.support[0] < self.support[1]:
                raise ValueError(f"The prior of {name} has invalid arguments: {self}.")

    @property
    def discrete(self) -> bool:
        """Whether only whole numbers are possible."""
        return self.family in _COUNTS

    def quantile(self, u: ArrayLike) -> Floats:
        """Return the values below which lie the shares `u` of the prior's mass."""
        u = np.asarray(u, dtype=float)
        if self.family == "Uniform":
            lower, upper = self.arguments
            return np.minimum(lower + u * (upper - lower), upper)
        if self.family == "DiscreteUniform":
            lower, upper = self.arguments
            return np.minimum(lower + np.floor(u * (upper - lower + 1)), upper)
        return np.maximum(self._law.ppf(u), self.support[0]) if self.discrete else self._law.ppf(u)

    def cdf(self, x: ArrayLike) -> Floats:
        """Return the prior mass below each of `x`, and half of any that lies at it."""
        x = np.asarray(x, dtype=float)
        if self.family == "Uniform":
            lower, upper = self.arguments
            return np.clip((x - lower) / (upper - lower), 0.0, 1.0)
        return self._law.cdf(x) - self._law.pmf(x) / 2 if self.discrete else self._law.cdf(x)

    def log_density(self, x: ArrayLike) -> Floats:
        """Return the log of the prior's density at each of `x`, which lie in its support."""
        if self.family == _TABULATED:
            return np.interp(np.asarray(x, dtype=float), self._law.nodes, self._law.log_density)
        return self._law.logpmf(x) if self.discrete else self._law.logpdf(x)

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest possible value, which may be infinite."""
        exact = self.family in ("Uniform", "TruncatedNormal")
        lower, upper = self.arguments[-2:] if exact else self._law.support()
        return float(lower), float(upper)

    def distribution(self) -> Any:
        """Return a fresh PyMC distribution that belongs to no model."""
        import pymc as pm

        if self.family == _TABULATED:
            variable = self._law.distribution()
            variable.tag.table = self.arguments  # Tabulating it again would change it a little.
            return variable
        keywords = zip(_FAMILIES[self.family].keywords, self.arguments, strict=True)
        # PyMC picks a one-sided transform only where the other bound is left out.
        finite: dict[str, Any] = {
            key: np.float64(value) for key, value in keywords if np.isfinite(value)
        }
        if self.discrete:
            finite |= {
                key: np.int64(finite[key]) for key in finite.keys() & {"lower", "upper", "n"}
            }
        return getattr(pm, self.family).dist(**finite)

    def to_dict(self) -> dict[str, Any]:
        """Return the prior as text and numbers that `json.dumps` takes."""
        return {"family": self.family, "arguments": list(self.arguments)}

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> Self:
        """Rebuild a prior from `to_dict`."""
        family = description["family"]
        if family not in (*_FAMILIES, _TABULATED):
            raise ValueError(f"Expected a prior family among {list(_FAMILIES)}, got {family!r}.")
        prior = object.__new__(cls)
        vars(prior).update(family=family, arguments=tuple(map(float, description["arguments"])))
        return prior

    @cached_property
    def _law(self) -> Any:
        if self.family == _TABULATED:
            return Table(*self.arguments)
        return _FAMILIES[self.family].law(*np.array(self.arguments))

    def __repr__(self) -> str:
        if self.family != _TABULATED:
            return f"{self.family}({', '.join(f'{value:.6g}' for value in self.arguments)})"
        shares = np.linspace(0, 1, 21)
        low, *inner, high = values = self.quantile(shares)
        if low > 0 and np.allclose(values, low * (high / low) ** shares, rtol=1e-3, atol=0):
            return f"LogUniform({low:.4g}, {high:.4g})"
        return f"median {inner[9]:.3g}, with 90% from {inner[0]:.3g} to {inner[-1]:.3g}"


def _pair(prior: Any, name: str) -> tuple[float, ...]:
    try:
        lower, upper = map(float, np.asarray(prior, dtype=float))
    except TypeError, ValueError:
        raise TypeError(
            f"Expected the prior of {name} as a pair (lower, upper) or as pm.X.dist(...), "
            f"got {prior!r}. For a list of options, use bb.Choice([...])."
        ) from None
    if not -np.inf < lower < upper < np.inf:
        raise ValueError(
            f"Expected finite bounds with lower < upper for {name}, got ({lower:g}, {upper:g}). "
            "Leave a fixed quantity out of `priors`; use pm.X.dist(...) for an unbounded one."
        )
    return lower, upper


def _describe(variable: Any, name: str) -> tuple[str, tuple[float, ...]]:
    """Return the family and arguments of a PyMC distribution."""
    import pymc as pm

    if variable.owner is None:
        raise TypeError(f"Expected pm.X.dist(...) as the prior of {name}, got {variable}.")
    op = variable.owner.op
    if variable.ndim:
        raise TypeError(
            f"Expected a prior on one number for {name}, got a vector. A joint prior goes under a "
            "tuple of names, as in {('a', 'b'): pm.MvNormal.dist(...)}."
        )
    if isinstance(op, pm.Flat | pm.HalfFlat):
        raise ValueError(
            f"The prior of {name} is improper, so it cannot be sampled. Give a range "
            "(lower, upper) or a proper distribution."
        )
    if hasattr(variable.tag, "table"):
        return _TABULATED, variable.tag.table
    for family, (keywords, _) in _FAMILIES.items():
        if isinstance(op, getattr(pm, family)):
            arguments = [float(value) for value in constants(variable.owner, name)]
            if family == "Gamma":  # The graph holds the scale, and the keyword takes the rate.
                arguments[1] = 1 / arguments[1]
            return family, tuple(arguments[-len(keywords) :])
    if not variable.dtype.startswith("float"):
        raise TypeError(
            f"Expected a discrete prior for {name} among {', '.join(_COUNTS)}, got {variable}. "
            "For any other, list the values and their probabilities in bb.Choice([...], p=[...])."
        )
    return _TABULATED, tabulate(variable, name)


def constants(node: Any, name: str) -> list[Floats]:
    """Return the arguments of the PyMC distribution that `node` draws from."""
    from pymc.pytensorf import rvs_in_graph

    inputs = node.op.dist_params(node)
    if rvs_in_graph(inputs):
        raise ValueError(
            f"The prior of {name} depends on another random variable. Give it fixed arguments."
        )
    return [np.asarray(value.eval(mode="FAST_COMPILE"), dtype=float) for value in inputs]
