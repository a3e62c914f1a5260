"""`Parameters`: the simulator's parameters as PyMC variables, restricted to an NROY space."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from bayes_basis._messages import listing
from bayes_basis._types import Floats
from bayes_basis.data import Ensemble
from bayes_basis.emulators import Emulator, FieldEmulator
from bayes_basis.inference.restricted import restricted_variables
from bayes_basis.inference.steps import Call, Step, coefficient_calls, run_in_python
from bayes_basis.matching import NROY
from bayes_basis.matching.wave import BasisWave, Wave
from bayes_basis.parameters import ParameterSpace

type Theta = Mapping[str, Any] | Any


class Parameters(Mapping[str, Any]):
    """One PyMC variable for each parameter, under its name and in its units.

    The result maps names to variables, as in ``theta["alpha"]``.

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
        self._moments: dict[tuple[Emulator, bytes], list[Call]] = {}
        if self.nroy:
            self._variables = restricted_variables(self.nroy)
        else:
            priors = self.space.priors.items()
            self._variables = {k: model.register_rv(prior.distribution(), k) for k, prior in priors}
        for variable in self._variables.values():
            variable.tag.parameters = self
        self.walls: dict[BasisWave, Call] = {}
        if self.nroy:
            self._add_wall(self.nroy)

    def __getitem__(self, name: str) -> Any:
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return f"<Parameters: {listing(self)}{' within an NROY space' if self.nroy else ''}>"

    def moments(self, emulator: Emulator, settings: Floats) -> list[Call]:
        """The emulator's moments here, shared so that they are computed once for each gradient."""
        key = emulator, settings.tobytes()
        if key not in self._moments:
            self._moments[key] = coefficient_calls(emulator, settings, self.ordered(emulator))
        return self._moments[key]

    def ordered(self, emulator: FieldEmulator) -> tuple[Any, ...]:
        """The variables in the order of the emulator's parameters."""
        return scalars(self, emulator.ensemble.space)

    def _add_wall(self, nroy: NROY) -> None:
        """A hard wall, which carries the soft one that `sample` follows in its place."""
        terms, inside = [], []
        for wave in nroy.waves:
            if isinstance(wave, BasisWave):
                moments = self.moments(wave.emulator, settings_of(wave))[0]
                self.walls[wave] = Call(Step.wall(wave), (moments,))
                terms.append(self.walls[wave].output[0])
                inside.append(terms[-1] >= 0)
            else:
                inside.append(_Kept(wave)(pt.stack(self.ordered(wave.emulator))))
        name = "nroy"
        while pm.modelcontext(None).name_for(name) in pm.modelcontext(None).named_vars:
            name += "_wall"
        wall = pm.Potential(name, pt.switch(pt.stack(inside).all(), 0.0, -np.inf))
        wall.tag.soft = sum(terms, start=pt.constant(0.0, dtype="float64"))


def settings_of(wave: BasisWave) -> Floats:
    """The controls of each experiment, (experiments, controls)."""
    return np.array([row[0].setting for row in wave.matches])


def moments_at(theta: Theta, emulator: Emulator, settings: Floats) -> list[Call]:
    """`coefficient_calls` at any form of `theta`."""
    if isinstance(theta, Parameters):
        return theta.moments(emulator, settings)
    return coefficient_calls(emulator, settings, scalars(theta, emulator.ensemble.space))


def scalars(theta: Theta, space: ParameterSpace) -> tuple[Any, ...]:
    """One tensor for each parameter of `space`, from a mapping by name or a vector in order."""
    if isinstance(theta, Mapping):
        if missing := [name for name in space.names if name not in theta]:
            raise ValueError(
                f"Expected `theta` to hold the emulator's parameters, but it lacks "
                f"{listing(missing)}. Add them, as in {{**theta, {missing[0]!r}: ...}}."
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


class _Kept(Op):
    """Whether a wave without a compiled wall keeps a point."""

    def __init__(self, wave: Wave) -> None:
        self.wave = wave

    def make_node(self, values: Any) -> Any:
        return Apply(self, [values], [pt.scalar(dtype="bool")])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        finite = np.isfinite(inputs[0]).all()
        outputs[0][0] = np.asarray(finite and self.wave.score(inputs[0][None], 1.0)[0] <= 1)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [pt.zeros_like(inputs[0])]


run_in_python(_Kept)
