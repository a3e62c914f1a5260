"""`Parameters`: the simulator's parameters as PyMC variables, restricted to an NROY space."""

from collections.abc import Iterator, Mapping
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bayes_basis._messages import listing
from bayes_basis.data import Ensemble
from bayes_basis.inference.pymc.ops import Wall, stacked
from bayes_basis.inference.pymc.restricted import restricted_variables
from bayes_basis.matching import NROY
from bayes_basis.parameters import ParameterSpace

type Theta = Mapping[str, Any] | Any


class Parameters(Mapping[str, Any]):
    """One PyMC variable for each parameter, under its name and in its units.

    The result maps names to variables, as in ``theta["alpha"]``. The variable of a
    `Choice` is the position of its level, and is called ``<name>_index`` in the model.

    Parameters
    ----------
    source
        An ensemble, for its priors, or an NROY space, for those priors restricted to it.
    """

    def __init__(self, source: Ensemble | NROY) -> None:
        if not isinstance(source, Ensemble | NROY):
            raise TypeError(
                "Expected an Ensemble or the result of bb.history_match, but got "
                f"{type(source).__name__}. For an emulator, pass emulator.ensemble."
            )
        model = pm.modelcontext(None)
        self.space = source.space
        self.nroy = source if isinstance(source, NROY) else None
        if self.nroy or not self.space.is_box:
            region = self.nroy or NROY.whole(self.space)
            self._variables, name = restricted_variables(region), "nroy"
            while model.name_for(name) in model.named_vars:
                name += "_wall"
            pm.Potential(name, Wall(region)(stacked(self.values()))[0][0])
        else:
            priors = self.space.priors.items()
            self._variables = {k: model.register_rv(prior.distribution(), k) for k, prior in priors}

    def __getitem__(self, name: str) -> Any:
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return f"<Parameters: {listing(self)}{' within an NROY space' if self.nroy else ''}>"


def scalars(theta: Theta, space: ParameterSpace) -> tuple[Any, ...]:
    """One tensor for each parameter of `space`, from a mapping by name or a vector in order."""
    if isinstance(theta, Mapping):
        if missing := [name for name in space.names if name not in theta]:
            raise ValueError(
                f"Expected `theta` to hold the emulator's parameters, but it lacks "
                f"{listing(missing)}. Add them, as in {{**theta, {missing[0]!r}: ...}}."
            )
        for name, choice in theta.space.choices.items() if isinstance(theta, Parameters) else ():
            if name in space.names and choice.levels != getattr(space.priors[name], "levels", ()):
                raise ValueError(
                    f"Expected the emulator's levels of {name!r}, {space.priors[name]}, in the "
                    f"same order, but `theta` has {choice}. Give both ensembles one Choice."
                )
        values = [pt.as_tensor(theta[name]) for name in space.names]
    else:
        vector = pt.as_tensor(theta)
        if vector.type.shape not in ((None,), (len(space.names),)):
            raise ValueError(
                f"Expected `theta` as bb.Parameters, a dict by name or a vector of "
                f"{listing(space.names)}, but got shape {vector.type.shape}."
            )
        values = list(pt.specify_shape(vector, len(space.names)))
    if wrong := [name for name, value in zip(space.names, values, strict=True) if value.ndim]:
        raise ValueError(
            f"Expected one number for each parameter, but got an array for {listing(wrong)}. "
            "For a cohort, make one component for each member."
        )
    return tuple(values)
