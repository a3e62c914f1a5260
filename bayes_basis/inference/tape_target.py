"""The posterior of a model that is made only of this library's components."""

from functools import cache, cached_property
from typing import Any

import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel
from scipy.special import ndtri

from bayes_basis._types import Bools, Floats
from bayes_basis.inference.sketch import SOFTER, is_close
from bayes_basis.inference.steps import Call, worth_sketching
from bayes_basis.inference.tape import REACH, Tape, callbacks, spline, value_at
from bayes_basis.inference.targets import NOWHERE, STIFFNESS, Description, Target
from bayes_basis.matching.nroy import prior_population
from bayes_basis.matching.wave import Wave
from bayes_basis.parameters.space import fill_cube

_NEAR_WALL, _SHARE_NEAR = 0.9, 0.005  # a wall counts if this share of the posterior scores higher


class TapeTarget(Target):
    """Points are normal scores of the priors, and nothing needs compiling."""

    threaded = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.size = len(self.variables)
        self.priors = {v: v.tag.prior for v in self.variables if hasattr(v.tag, "prior")}
        for each in self.parameters:
            self.priors |= {each[name]: prior for name, prior in each.space.priors.items()}

    def is_whole_model(self) -> bool:
        used = [variable for each in self.evidence.values() for variable in each.variables]
        return (
            len(self.parameters) == 1
            and len(self.evidence) == len(self.model.observed_RVs)
            and all(hasattr(potential.tag, "soft") for potential in self.model.potentials)
            and all(variable in self.priors for variable in [*self.variables, *used])
        )

    @cached_property
    def curves(self) -> dict[Any, Any]:
        return {variable: spline(self.priors[variable].quantile) for variable in self.variables}

    @cached_property
    def tape(self) -> Tape:
        calls = [each.call for each in self.evidence.values()]
        return Tape.record(self.curves, [*calls, *self.parameters[0].walls.values()])

    def population(self, n: int, rng: np.random.Generator) -> Floats:
        unit, (own,) = fill_cube(n, self.size, rng), self.parameters
        columns = [list(self.curves).index(variable) for variable in own.values()]
        unit[:, columns] = prior_population(own.space, own.nroy, n, rng)[0]
        return unit

    def log_weight(self, unit: Floats) -> Floats:
        points = self.points(unit)
        terms, inside = self._judge(points, self._values(points))
        return np.where(inside, np.fmax(sum(terms.values(), 0.0), NOWHERE), NOWHERE)

    def points(self, unit: Floats) -> Floats:
        return np.asarray(ndtri(unit))

    def nutpie_model(self, start: Floats, stiffness: float) -> Any:
        density, copy = callbacks()
        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=density,
            compiled_expand_func=copy,
            initial_point_func=lambda seed: start.copy(),
            shared_data={},
            shared_var_keys={},
            user_data=self.tape.stiffened(stiffness),
            n_expanded=self.size,
            shape_info=(["point"], [slice(None)], [(self.size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=self.size,
            _shapes={"point": (self.size,)},
            _coords={},
        )

    def describe(self, points: Floats) -> Description:
        values, log_prior = self._values(points), {}
        for (variable, curve), scores in zip(self.curves.items(), points.T, strict=True):
            if (prior := self.priors[variable]).family == "Uniform":
                log_prior[variable.name] = np.full(len(points), -np.log(np.ptp(prior.support)))
            else:
                slopes = curve(scores.clip(-REACH, REACH), 1).clip(1e-300)
                log_prior[variable.name] = -0.5 * scores**2 - np.log(slopes * np.sqrt(2 * np.pi))
        return Description(values, log_prior, *self._judge(points, values))

    def prior(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        return self._values(self.points(self.population(n, rng)))

    def guide(self, population: Floats, description: Description) -> Target:
        """The posterior with sketched variances and only the walls that it touches."""
        (own,), likelihoods = self.parameters, [each.call for each in self.evidence.values()]
        if not worth_sketching(self.tape.steps):
            return self
        values = np.column_stack([description.values[v.name] for v in own.values()])
        walls = [
            wall
            for wave, wall in own.walls.items()
            if own.nroy and np.mean(own.nroy.wave_score(wave, values) > _NEAR_WALL) > _SHARE_NEAR
        ]

        @cache
        def sketch(call: Call) -> Call:
            if not call.step.source:
                inputs = (sketch(each) if isinstance(each, Call) else each for each in call.inputs)
                return Call(call.step, tuple(inputs))
            table = np.column_stack([description.values[each.name] for each in call.inputs])
            return Call(call.step.sketched(table), call.inputs)

        tape = Tape.record(self.curves, [*map(sketch, likelihoods), *map(sketch, walls)])
        weights = [1.0] * len(likelihoods) + [SOFTER * STIFFNESS] * len(walls)
        ratios = sum(description.log_likelihood.values(), 0.0) - tape.terms(population) @ weights
        return _Guide(self.model, tape) if is_close(ratios) else self

    def beyond_reach(self, points: Floats) -> bool:
        return bool(np.mean(np.abs(points).max(axis=-1) > REACH) > 0.01)

    def _values(self, points: Floats) -> dict[str, Floats]:
        return {
            variable.name: value_at(curve, scores).clip(*self.priors[variable].support)
            for (variable, curve), scores in zip(self.curves.items(), points.T, strict=True)
        }

    def _judge(self, points: Floats, values: dict[str, Floats]) -> tuple[dict[str, Floats], Bools]:
        """Each log likelihood, and which points are inside.

        A wave whose match a likelihood shares is tested along with that, at no further cost.
        """
        (own,), inside, terms = self.parameters, np.ones(len(points), bool), {}
        table = np.column_stack([values[variable.name] for variable in own.values()])
        for wave in own.nroy.waves if own.nroy else ():
            if own.nroy and wave not in self._shared.values():
                inside[inside] = own.nroy.wave_score(wave, table[inside], 1.0) <= 1
        for name, each in self.evidence.items():
            terms[name] = np.full(len(points), NOWHERE)
            if match := each.match:  # the batch kernel is several times as fast as the tape
                table = np.column_stack([values[variable.name] for variable in each.variables])
                quadratic, log_det = match.misfit.terms(*match.moments(table[inside]))
                terms[name][inside] = match.misfit.log_likelihood(quadratic, log_det)
                if name in self._shared:
                    inside[inside] = quadratic <= match.limit
            else:
                tape = Tape.record(self.curves, [each.call])
                terms[name][inside] = tape.terms(points[inside])[:, 0]
        return terms, inside

    @cached_property
    def _shared(self) -> dict[str, Wave]:
        """By likelihood, the wave that tests nothing but its match, at the same variables."""
        (own,) = self.parameters
        return {
            name: wave
            for name, each in self.evidence.items()
            for wave in own.walls
            if wave.matches == ((each.match,),) and each.variables == own.ordered(wave.emulator)
        }


class _Guide(TapeTarget):
    """NUTS follows a sketch of the posterior, and draws are weighted back to the exact one."""

    def __init__(self, model: Any, tape: Tape) -> None:
        super().__init__(model)
        self.tape = tape

    def nutpie_model(self, start: Floats, stiffness: float) -> Any:
        return super().nutpie_model(start, SOFTER * stiffness)

    def log_ratio(self, points: Floats, description: Description, followed: Floats) -> Floats:
        return sum(description.log_likelihood.values(), -0.5 * np.sum(points**2, 1)) - followed
