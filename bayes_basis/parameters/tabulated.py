"""Any continuous density, as a table that needs neither PyMC nor pickle to be read."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import exprel

from bayes_basis._types import Floats

_TOLERANCE = 1e-4
"""The greatest error of the interpolated log density, where there is mass."""

_NEGLIGIBLE = 1e-18
_DEPTH = 500.0
"""How far below its peak a log density stands for zero."""


class Table:
    """A density whose log is linear between nodes, so that its CDF inverts in closed form.

    The arguments are the two ends of the support, the nodes, and the log density at each.
    """

    def __init__(self, *arguments: float) -> None:
        self._support = arguments[:2]
        self.nodes, log_density = np.reshape(arguments[2:], (2, -1))
        widths, rises = np.diff(self.nodes), np.diff(log_density)
        top = np.maximum(log_density[:-1], log_density[1:])
        masses = np.exp(top) * widths * exprel(-np.abs(rises))
        self.total = masses.sum()
        self.log_density = log_density - np.log(self.total)
        self.widths, self.rises, self.masses = widths, rises, masses / self.total
        self.below = np.append(0.0, np.cumsum(self.masses[:-1]))

    def support(self) -> tuple[float, ...]:
        """Return the ends of the support."""
        return self._support

    def cdf(self, x: Floats) -> Floats:
        """Return the mass below `x`."""
        k = np.searchsorted(self.nodes[1:-1], x, side="right")
        t = np.clip((x - self.nodes[k]) / self.widths[k], 0, 1)
        share = t * exprel(t * self.rises[k]) / exprel(self.rises[k])
        return np.minimum(self.below[k] + self.masses[k] * share, 1.0)

    def ppf(self, u: Any, xp: Any = np) -> Any:
        """Return the quantiles `u`, with `xp` as NumPy or as ``pytensor.tensor``."""
        k = xp.searchsorted(self.below[1:], u)
        rises = np.where(self.rises == 0, 1e-100, self.rises)
        columns = self.nodes, self.widths, rises, self.below, np.maximum(self.masses, 1e-300)
        node, width, rise, below, mass = (xp.take(column, k) for column in columns)
        growth = xp.clip((u - below) / mass, 0, 1) * xp.expm1(rise)
        return node + width * xp.clip(xp.log1p(xp.maximum(growth, 1e-16 - 1)) / rise, 0, 1)

    def distribution(self) -> Any:
        """Return the same law in PyMC, with the transform that its support needs."""
        import pymc as pm
        import pytensor.tensor as pt
        from pymc.distributions.transforms import Interval, _default_transform

        lower, upper = self._support
        slopes = self.rises / self.widths
        median = float(self.ppf(np.array(0.5)))

        def logp(x: Any) -> Any:
            k = pt.searchsorted(self.nodes[1:-1], x, side="right")
            inside = pt.clip(x, self.nodes[0], self.nodes[-1])
            value = pt.take(self.log_density, k) + pt.take(slopes, k) * (
                inside - pt.take(self.nodes, k)
            )
            value -= pt.abs(x - inside) * pt.take(np.abs(slopes), k)
            return pt.switch((x >= lower) & (x <= upper), value, -np.inf)

        variable = pm.CustomDist.dist(
            dist=lambda size: self.ppf(pm.Uniform.dist(0, 1, size=size), pt),
            logp=logp,
            support_point=lambda variable, size: pt.full_like(variable, median),
            class_name="Tabulated",
        )
        if np.isfinite(self._support).any():
            bounds = Interval(
                *(np.float64(end) if np.isfinite(end) else None for end in self._support)
            )
            _default_transform.register(type(variable.owner.op), lambda op, variable: bounds)
        return variable


def tabulate(variable: Any, name: str) -> tuple[float, ...]:
    """Return the arguments of the `Table` of a scalar PyMC distribution."""
    log_density, draws = _compile(variable, name)
    with np.errstate(all="ignore"):
        floor = np.median(log_density(draws)) - _DEPTH
        span = np.ptp(np.quantile(draws, [0.1, 0.9]))
        lower, left = _end(log_density, draws.min(), -span, floor)
        upper, right = _end(log_density, draws.max(), span, floor)
        nodes = np.unique([*left, *np.sort(draws)[::10], *right])
        nodes, values = _refine(lambda x: np.maximum(log_density(x), floor), nodes)
        arguments = tuple(map(float, (lower, upper, *nodes, *values)))
        total = Table(*arguments).total if nodes.size > 1 else 0.0
    if not abs(total - 1) < 1e-3:
        raise ValueError(
            f"Expected a proper, continuous prior for {name}, got a density whose mass comes to "
            f"{total:.4g}. Remove any point masses, as a censored distribution has."
        )
    return arguments


def _compile(variable: Any, name: str) -> tuple[Callable[[Floats], Floats], Floats]:
    """Return the log density, with -∞ wherever it is not finite, and draws that locate its mass."""
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt
    from pymc.pytensorf import rvs_in_graph

    point, points = pt.dscalar(), pt.dvector()
    try:
        logp = pm.logp(variable, point, warn_rvs=False)
        if rvs_in_graph(logp):
            raise NotImplementedError("it depends on another random variable")
        draws = pm.draw(variable, 1000, random_seed=0, mode="FAST_COMPILE")
    except (NotImplementedError, RuntimeError) as error:
        raise ValueError(
            f"Expected a prior for {name} that has a density and can be sampled, but {error}. "
            "Give a distribution with fixed arguments."
        ) from error
    if np.unique(draws).size < 0.99 * draws.size:
        raise ValueError(f"Expected a continuous prior for {name}, got one with point masses.")
    logp = pytensor.graph.vectorize_graph(logp, {point: points})
    function = pytensor.function([points], logp, mode="FAST_COMPILE")
    return lambda x: np.nan_to_num(function(x), nan=-np.inf, posinf=-np.inf, neginf=-np.inf), draws


def _end(
    log_density: Callable[[Floats], Floats], start: float, step: float, floor: float
) -> tuple[float, Floats]:
    """Walk outwards from `start`. Return the end of the support, and nodes up to it."""
    nodes = np.append(start, start + step * 2.0 ** np.arange(-10, 200))
    values = log_density(nodes)
    last = np.flatnonzero(np.isfinite(values))[-1]
    end = np.copysign(np.inf, step)
    if last + 1 < nodes.size:
        inside, outside = nodes[last : last + 2]
        for _ in range(40):
            trials = np.linspace(inside, outside, 33)
            k = np.flatnonzero(np.isfinite(log_density(trials)))[-1]
            inside, outside = trials[k : k + 2]
        if abs(inside) < 1e-30 * abs(step):
            end = 0.0
        elif log_density(np.array([inside]))[0] > floor:  # Otherwise the density only underflowed.
            end = min(inside, outside, key=lambda x: len(repr(float(x))))
        approach = end + (nodes[last] - end) * 2.0 ** -np.arange(1.0, 900.0)
        nodes = np.append(nodes[: last + 1], approach if np.isfinite(end) else [])
        values = log_density(nodes)
    usable = np.isfinite(values)
    nodes, values = nodes[usable], values[usable]
    masses = np.exp(values[:-1]) * np.abs(np.diff(nodes))
    return end, nodes[: np.flatnonzero(masses > _NEGLIGIBLE).max(initial=0) + 2]


def _refine(log_density: Callable[[Floats], Floats], nodes: Floats) -> tuple[Floats, Floats]:
    """Halve intervals until the log density is straight across each one that holds mass."""
    values = log_density(nodes)
    for _ in range(60):
        middles = (nodes[:-1] + nodes[1:]) / 2
        exact = log_density(middles)
        split = np.abs(exact - (values[:-1] + values[1:]) / 2) > _TOLERANCE
        split &= (
            np.exp(np.max([values[:-1], exact, values[1:]], axis=0)) * np.diff(nodes) > _NEGLIGIBLE
        )
        split &= (nodes[:-1] < middles) & (middles < nodes[1:])
        if not split.any() or nodes.size > 100_000:
            break
        places = np.flatnonzero(split) + 1
        nodes, values = (
            np.insert(nodes, places, middles[split]),
            np.insert(values, places, exact[split]),
        )
    return nodes, values
