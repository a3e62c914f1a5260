"""Priors on several parameters together, as maps from the unit cube (Rosenblatt 1952).

The k-th coordinate of the cube is the k-th parameter's quantile, given those before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.linalg import solve_triangular

from bayes_basis._messages import listing
from bayes_basis._types import Bools, Floats
from bayes_basis.parameters.prior import Prior, constants
from bayes_basis.search.cube import EDGE

_SUM_TOLERANCE = 5e-3  # shares that were written to three places still count as summing to 1


@dataclass(frozen=True)
class Elliptical:
    """A multivariate Student t, or a normal if `nu` is infinite. With `log`, that of the logs."""

    names: tuple[str, ...]
    mean: tuple[float, ...]
    scale: tuple[tuple[float, ...], ...]
    nu: float
    log: bool

    def from_unit(self, u: Floats) -> Floats:
        """Return the values at the points `u` of the cube, of shape (..., k)."""
        white = special.ndtri(u.clip(EDGE, 1 - EDGE))
        if np.isfinite(self.nu):
            for k in range(len(self.names)):
                quantile = special.stdtrit(self.nu + k, u[..., k].clip(EDGE, 1 - EDGE))
                white[..., k] = quantile * self._stretch(white, k)
        values = self.mean + white @ self._root.T
        return np.exp(values) if self.log else values

    def to_unit(self, values: Floats) -> Floats:
        """Undo `from_unit`."""
        centred = (np.log(values.clip(1e-300)) if self.log else values) - self.mean
        white = centred @ solve_triangular(self._root, np.eye(len(self.names)), lower=True).T
        if not np.isfinite(self.nu):
            return special.ndtr(white)
        steps = range(len(self.names))
        parts = [special.stdtr(self.nu + k, white[..., k] / self._stretch(white, k)) for k in steps]
        return np.stack(parts, axis=-1)

    def supports(self, values: Floats) -> Bools:
        """Return whether each row is possible, given that each of its entries is."""
        return np.ones(len(values), bool)

    def conditional(self, values: Sequence[Any], xp: Any = np) -> Any:
        """Return the log density of the last of `values`, given those before it.

        `xp` is NumPy or ``pytensor.tensor``.
        """
        k, inverse = len(values) - 1, np.linalg.inv(self._root)
        centred = [
            (xp.log(x) if self.log else x) - m for x, m in zip(values, self.mean, strict=False)
        ]
        white = [sum(inverse[i, j] * centred[j] for j in range(i + 1)) for i in range(k + 1)]
        jacobian = np.log(inverse[k, k]) - (xp.log(values[k]) if self.log else 0.0)
        if not np.isfinite(self.nu):
            return jacobian - 0.5 * (white[k] ** 2 + np.log(2 * np.pi))
        nu, spread = self.nu + k, self.nu + sum(each**2 for each in white[:k])
        constant = jacobian - special.betaln(nu / 2, 0.5) - 0.5 * xp.log(spread)
        return constant - (nu + 1) / 2 * xp.log1p(white[k] ** 2 / spread)

    def marginal(self, k: int) -> tuple[str, tuple[float, ...]]:
        """Return the family and the arguments of one parameter's own prior."""
        arguments = self.mean[k], self.scale[k][k] ** 0.5
        if np.isfinite(self.nu):
            return "StudentT", (self.nu, *arguments)
        return "LogNormal" if self.log else "Normal", arguments

    def _stretch(self, white: Floats, k: int) -> Floats:
        return np.sqrt((self.nu + np.sum(white[..., :k] ** 2, axis=-1)) / (self.nu + k))

    @cached_property
    def _root(self) -> Floats:
        return np.linalg.cholesky(self.scale)


@dataclass(frozen=True)
class Dirichlet:
    """Shares that sum to 1. The last is what the others leave, so its coordinate has no effect."""

    names: tuple[str, ...]
    a: tuple[float, ...]

    def from_unit(self, u: Floats) -> Floats:
        """Return the values at the points `u` of the cube, of shape (..., k)."""
        values, left = np.empty(u.shape), np.ones(u.shape[:-1])
        for k in range(len(self.a) - 1):
            share = special.betaincinv(self.a[k], sum(self.a[k + 1 :]), u[..., k])
            share = np.clip(share, 1e-100, 1 - EDGE)  # so that every share has a logarithm
            values[..., k], left = left * share, left * (1 - share)
        values[..., -1] = left
        return values

    def to_unit(self, values: Floats) -> Floats:
        """Undo `from_unit`."""
        left = np.cumsum(values[..., ::-1], axis=-1)[..., ::-1].clip(1e-300)
        rest = np.cumsum(self.a[::-1])[::-1][1:]
        u = np.full(values.shape, 0.5)
        u[..., :-1] = stats.beta.cdf((values / left)[..., :-1], self.a[:-1], rest)
        return u

    def supports(self, values: Floats) -> Bools:
        """Return whether each row is possible, given that each of its entries is."""
        return np.abs(values.sum(axis=1) - 1) <= _SUM_TOLERANCE

    def conditional(self, values: Sequence[Any], xp: Any = np) -> Any:
        """Return the log density of the last of `values`, given those before it.

        `xp` is NumPy or ``pytensor.tensor``. The last share of all has no density of its own.
        """
        k, left = len(values) - 1, xp.maximum(1.0 - sum(values[:-1]), 1e-300)
        own, rest, after = self.a[k], sum(self.a[k + 1 :]), left - values[k]
        density = (own - 1) * xp.log(values[k]) + (rest - 1) * xp.log(
            xp.maximum(after, EDGE * left)
        )
        density -= (own + rest - 1) * xp.log(left) + special.betaln(own, rest)
        return xp.where(after >= -EDGE, density, -np.inf)

    def marginal(self, k: int) -> tuple[str, tuple[float, ...]]:
        """Return the family and the arguments of one parameter's own prior."""
        return "Beta", (self.a[k], sum(self.a) - self.a[k])


type Joint = Elliptical | Dirichlet


@dataclass(frozen=True, init=False, repr=False)
class Marginal(Prior):
    """The prior of the parameter at `position` in a `joint` prior, taken alone."""

    joint: Joint
    position: int

    def __init__(self, joint: Joint, position: int) -> None:
        family, arguments = joint.marginal(position)
        vars(self).update(family=family, arguments=arguments, joint=joint, position=position)

    @property
    def determined(self) -> bool:
        """Whether the other parameters fix this one, as they do the last of some shares."""
        return isinstance(self.joint, Dirichlet) and self.position == len(self.joint.names) - 1

    def __repr__(self) -> str:
        others = [name for k, name in enumerate(self.joint.names) if k != self.position]
        return f"{super().__repr__()}, jointly with {', '.join(others)}"


def split(names: tuple[str, ...], variable: Any) -> list[Prior]:
    """Return the prior of each of `names`, given one PyMC distribution for them all."""
    what = f"({listing(names)})"
    if getattr(variable, "owner", None) is None:
        raise _unknown(what, variable)
    import pymc as pm
    from pytensor.scalar import Exp
    from pytensor.tensor.random.op import RandomVariable

    log = isinstance(getattr(variable.owner.op, "scalar_op", None), Exp)
    node = variable.owner.inputs[0].owner if log else variable.owner
    op: Any = getattr(node, "op", None)
    if not hasattr(op, "dist_params") or (log and not isinstance(op, pm.MvNormal)):
        raise _unknown(what, variable)
    arguments = constants(node, what)
    if (shape := tuple(map(int, variable.shape.eval(mode="FAST_COMPILE")))) != (len(names),):
        raise ValueError(
            f"Expected a prior on {len(names)} numbers for {what}, got one of shape {shape}."
        )
    joint: Joint
    if isinstance(op, RandomVariable) and op.ndim_supp == 0:
        columns = zip(*(np.broadcast_to(each, shape) for each in arguments), strict=True)
        parts = zip(names, columns, strict=True)
        return [
            Prior(op.make_node(node.inputs[0], None, *column).outputs[1], repr(name))
            for name, column in parts
        ]
    if isinstance(op, pm.Dirichlet):
        if not (arguments[0] > 0).all():
            raise ValueError(f"Expected positive concentrations for {what}, got {arguments[0]}.")
        joint = Dirichlet(names, tuple(arguments[0].tolist()))
    elif isinstance(op, pm.MvNormal | pm.MvStudentT):
        *nu, mean, scale = arguments
        finite = all(np.isfinite(each).all() for each in arguments)
        if not (finite and np.allclose(scale, scale.T, atol=0) and _is_positive(scale)):
            raise ValueError(
                f"Expected a symmetric, positive definite covariance for {what}, got "
                f"{scale.tolist()}. Each correlation must lie between -1 and 1."
            )
        means, rows = np.broadcast_to(mean, shape).tolist(), map(tuple, scale.tolist())
        joint = Elliptical(names, tuple(means), tuple(rows), float(nu[0]) if nu else np.inf, log)
    else:
        raise _unknown(what, variable)
    return [Marginal(joint, k) for k in range(len(names))]


def _is_positive(scale: Floats) -> bool:
    try:
        np.linalg.cholesky(scale)
    except np.linalg.LinAlgError:
        return False
    return True


def _unknown(what: str, variable: Any) -> TypeError:
    return TypeError(
        f"Expected the joint prior of {what} as pm.MvNormal.dist(...), pm.math.exp of one, "
        f"pm.MvStudentT.dist(...) or pm.Dirichlet.dist(...), got {variable}. For an order or a "
        "limit, give each parameter its own prior and use a LinearConstraint."
    )
