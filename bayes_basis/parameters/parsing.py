"""From the `priors` that a user writes to a prior for each parameter."""

from collections.abc import Mapping
from typing import Any

from bayes_basis._messages import listing
from bayes_basis.parameters.choice import Choice
from bayes_basis.parameters.joint import Marginal, split
from bayes_basis.parameters.prior import Prior, constants

type Priors = Mapping[Any, Any]  # by name, or by a tuple of names

_CHOICE_ENDINGS = ("index", "probability", "level")


def parse_priors(priors: Priors) -> dict[str, Prior]:
    """Return each parameter's prior. The result is itself a valid `priors`."""
    if not isinstance(priors, Mapping) or not priors:
        raise TypeError(
            "Expected `priors` as a dict from each parameter's name to a pair (lower, upper) "
            f"or pm.X.dist(...), got {priors!r}."
        )
    parsed: dict[str, Prior] = {}
    for key, prior in priors.items():
        names = key if isinstance(key, tuple) and key else (key,)
        for name in names:
            check_name(name)
            if name in parsed or names.count(name) > 1:
                raise ValueError(f"Expected one prior for {name!r}, got two. Remove one.")
        parts = split(names, prior) if len(names) > 1 else [_single(prior, names[0])]
        parsed.update(zip(names, parts, strict=True))
    for name, prior in parsed.items():
        if isinstance(prior, Choice):
            for clash in parsed.keys() & {f"{name}_{end}" for end in _CHOICE_ENDINGS}:
                raise ValueError(
                    f"The parameter name {clash!r} clashes with what a posterior holds of the "
                    f"Choice {name!r}. Rename one of them."
                )
        if isinstance(prior, Marginal):
            members = enumerate(prior.joint.names)
            whole = all(parsed.get(other) == Marginal(prior.joint, k) for k, other in members)
            if not whole or prior.joint.names[prior.position] != name:
                raise ValueError(
                    f"The prior of {name!r} is part of one for {listing(prior.joint.names)}. Give "
                    "them a prior together, under a tuple of their names, or each its own."
                )
    return parsed


def check_name(name: object) -> None:
    """Refuse a name that could not be sampled and saved."""
    if not isinstance(name, str) or not name:
        raise TypeError(f"Expected text as a parameter's name, got {name!r}.")
    if name in ("run", "chain", "draw"):
        raise ValueError(f"The parameter name {name!r} clashes with a dimension. Rename it.")
    if "/" in name or name != name.strip() or name.endswith("__"):
        raise ValueError(
            f"The parameter name {name!r} cannot be sampled and saved: '/' clashes with netCDF's "
            "groups, which also refuses outer spaces, and a final '__' with PyMC's hidden "
            "variables. Rename it."
        )


def _single(prior: Any, name: str) -> Prior:
    if isinstance(prior, Prior):
        return prior
    if getattr(prior, "owner", None) is not None and prior.ndim == 0:
        import pymc as pm

        if isinstance(prior.owner.op, pm.Categorical):
            (p,) = constants(prior.owner, repr(name))
            return Choice(range(len(p)), p)
    return Prior(prior, repr(name))
