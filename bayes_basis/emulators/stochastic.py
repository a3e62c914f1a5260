"""The emulator of a stochastic simulator: its mean, and a noise that varies with the parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._display import Summary, count, names, representations
from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Basis
from bayes_basis.data import Observations
from bayes_basis.emulators.emulator import Emulator
from bayes_basis.emulators.model import ALL, Batches, Cellwise, MeanPart, Prediction
from bayes_basis.emulators.nearness import nearness, target_of
from bayes_basis.emulators.noise import Marginals
from bayes_basis.emulators.prediction import check_values, point_labels
from bayes_basis.emulators.realisations import Realisations
from bayes_basis.parameters.space import Points


def _summary(emulator: StochasticEmulator) -> Summary:
    """Its runs, and how much of their variation is noise."""
    ensemble, scores = emulator.ensemble, emulator.basis.subspace.scores
    points = count(len(np.unique(ensemble.inputs, axis=0)), "point")
    share = min(emulator.predictor.noise().sum() / scores.var(axis=0).sum(), 1.0)
    facts = {
        "parameters": names(ensemble.space.columns),
        "from": f"{count(ensemble.n_runs, 'run')} at {points}",
        "noise": f"{share:.1%} of the runs' variance",
        "check with": ".validate()",
    }
    return Summary("Emulator of a stochastic simulator", facts, cautions=emulator.cautions)


class NoisyCells(NamedTuple):
    """Each cell's mean, and the variance of an average of realisations. The rest are `constant`."""

    predictor: Realisations
    varying: Ints
    constant: Floats

    def moments(self, inputs: Floats, cells: Ints | slice) -> tuple[Floats, Floats]:
        mean, variance = self.spread(self.predictor.outputs(inputs))
        return mean[:, cells], variance[:, cells]

    def spread(self, marginals: Marginals) -> tuple[Floats, Floats]:
        """From the varying cells to all."""
        mean = np.tile(self.constant, (len(marginals.mean), 1))
        variance = np.zeros(mean.shape)
        mean[:, self.varying] = marginals.mean
        variance[:, self.varying] = marginals.noise * (1 / self.predictor.count + marginals.doubt)
        return mean, variance


@dataclass(frozen=True, eq=False)
class StochasticEmulator(Emulator):
    """An `Emulator` whose predictions are of one realisation. See `fit_emulator`.

    Attributes
    ----------
    cells, cells_left_out
        The cells that vary, and the prediction of each run without its site. Both are None for a
        field so large that its basis coefficients were emulated instead.
    """

    predictor: Realisations = field()
    cells: Ints | None = None
    cells_left_out: Marginals | None = None

    __repr__, _repr_html_ = representations(_summary)

    def predict_mean(self, points: Points) -> Prediction:
        """The mean over realisations at each point, on the emulated scale, and its uncertainty."""
        inputs = self._inputs(points)
        check_values(len(inputs), self.ensemble.layout.size)
        moments = self.averaging(np.inf).field_moments(inputs)
        return self.label_moments(*moments, point=point_labels(points, len(inputs)))

    def averaging(self, realisations: float) -> Self:
        if realisations == self.predictor.count:
            return self
        return replace(self, predictor=replace(self.predictor, count=float(realisations)))

    def near(self, observations: Observations) -> Self:
        """The same emulator, for the realisations that were observed, judged on runs like them."""
        emulator = self
        if observations is not self.observations:
            alignment = observations.first_experiment().align(self.ensemble)
            geometry = self.basis.span.measure(alignment)
            emulator = self.corrected_for(geometry.rows, target_of(observations, geometry))
        return emulator.averaging(observations.realisations)

    def corrected_for(self, rows: Floats, observed: Floats | None) -> Self:
        subspace, weights = self.basis.subspace, None
        if observed is not None:
            weights = nearness(self._distances(rows, observed), self.ensemble.inputs.shape[1])
        subspace = replace(subspace, nearness=weights, near_scale=subspace.residual_scale)
        return replace(self, basis=Basis(self.ensemble, self.basis.span, subspace, rotated=False))

    @cached_property
    def cellwise(self) -> Cellwise:  # type: ignore[override]
        return self._cells or super().cellwise

    def field_draws(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        """Gaussian, with the correlation between cells that nearby runs show."""
        draws, predictor = self.predictor.draws(inputs, rng), self.predictor
        if self.cells is None:
            return self.basis.fields((draws - predictor.centre) @ predictor.projection, rng)
        fields = np.tile(self.basis.span.mean, (len(inputs), 1))
        fields[:, self.cells] = draws
        return fields

    def left_out_moments(self, runs: Ints) -> Batches:
        if self.cells_left_out is None or (cells := self.averaging(1)._cells) is None:
            yield from super().left_out_moments(runs)
        else:
            yield runs, *cells.spread(Marginals(*(part[runs] for part in self.cells_left_out)))

    def mean_parts(self, n_points: int) -> Iterator[MeanPart]:
        if self.cells is None:
            yield from super().mean_parts(n_points)
        else:
            yield MeanPart(ALL, lambda inputs: self.field_moments(inputs)[0], None)

    @property
    def _cells(self) -> NoisyCells | None:
        if self.cells is None:
            return None
        return NoisyCells(self.predictor, self.cells, self.basis.span.mean)
