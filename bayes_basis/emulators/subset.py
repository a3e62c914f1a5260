"""Training on some of the runs, where there are too many for an exact Gaussian process.

The runs most like the observations are nearly all used, and the rest ever more thinly. Every run
still shapes the basis, and tests the emulator.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.groups import find_groups, surround
from bayes_basis.emulators.predictors import Design, Regression, Trained, Trainer

MOST_RUNS = 2000
"""A factorisation then takes a third of a second, and a posterior under a minute."""

_NEAREST = 500  # runs that are all about equally likely to be used


def design_of(inputs: Floats, weights: Floats, distances: Floats | None, rows: Floats) -> Design:
    """The design, with its groups.

    `rows` are the whitened runs, and `distances` are their squared ones from z, if there is one z.
    """
    n, merge = len(inputs), distances is None or not surround(inputs, rows, distances)
    if n <= MOST_RUNS:
        return Design(inputs, find_groups(inputs, merge=merge), weights)
    ranks = np.zeros(n) if distances is None else np.argsort(np.argsort(distances))
    # The fixed seed keeps the fit a function of the ensemble alone.
    turns = np.random.default_rng(0).random(n) * (ranks + _NEAREST)
    used, scaled = _first(turns), inputs / inputs.std(axis=0).clip(1e-300)
    # Each other run joins the group of a neighbour, which is its replicate if it has one.
    neighbours = KDTree(scaled[used]).query(scaled, eps=1.0)[1]
    return Design(inputs, find_groups(inputs[used], merge=merge)[neighbours], weights, turns)


@dataclass(frozen=True)
class OnSubset:
    """A `trainer` that sees at most `MOST_RUNS` runs, in the order of the design's `turns`."""

    trainer: Trainer

    @property
    def at_once(self) -> int | None:
        return self.trainer.at_once

    def sketch(self, design: Design, outputs: Floats) -> Trained:
        used = _used(design)
        return _tested(self.trainer.sketch(design.take(used), outputs[used]), design, outputs)

    def train(self, design: Design, outputs: Floats, sketch: Regression | None = None) -> Trained:
        used = _used(design)
        return _tested(
            self.trainer.train(design.take(used), outputs[used], sketch), design, outputs
        )

    def refit(self, design: Design, outputs: Floats, similar: Regression) -> Trained:
        used = _used(design)
        return _tested(
            self.trainer.refit(design.take(used), outputs[used], similar), design, outputs
        )


def _first(turns: Floats) -> Ints:
    return np.sort(np.argsort(turns)[:MOST_RUNS])


def _used(design: Design) -> Ints:
    return np.arange(len(design.inputs)) if design.turns is None else _first(design.turns)


def _tested(fit: Trained, design: Design, outputs: Floats) -> Trained:
    """The fit with an error for every run. Those that it has not seen are simply predicted."""
    if len(used := _used(design)) == len(outputs):
        return fit
    rest, errors, variances = (
        np.delete(np.arange(len(outputs)), used),
        *np.empty((2, *outputs.shape)),
    )
    mean, variances[rest] = fit.predictor.moments(design.inputs[rest])
    errors[rest], errors[used], variances[used] = outputs[rest] - mean, *fit[1:]
    return Trained(fit.predictor, errors, variances)
