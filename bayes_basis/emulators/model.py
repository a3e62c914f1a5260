"""The array methods on which predictions, validation and sensitivity analysis are built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from bayes_basis._batches import batches
from bayes_basis._types import Floats, Ints
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.layout import Labelled

type Batches = Iterator[tuple[Ints, Floats, Floats]]  # runs, and their fields' means and variances

ALL = slice(None)


@dataclass(frozen=True)
class Prediction:
    """Mean and standard deviation in the user's units, with a `point` dimension."""

    mean: Labelled
    sd: Labelled


class Checked(NamedTuple):
    """The quantities that have Gaussian processes, each (runs, quantities)."""

    true: Floats
    predicted: Floats
    variance: Floats
    labels: pd.Index


class MeanPart(NamedTuple):
    """The mean at some cells, less a constant, as `features(inputs) @ loadings`.

    Without loadings, the features are the cells themselves.
    """

    cells: Ints | slice
    features: Callable[[Floats], Floats]
    loadings: Floats | None


class Cellwise(Protocol):
    def moments(self, inputs: Floats, cells: Ints | slice) -> tuple[Floats, Floats]:
        """Mean and variance (points, cells) on the emulated scale."""


class FieldModel(ABC):
    """A model of a simulator's fields, in arrays on the emulated scale."""

    quantity: ClassVar[str]  # what each Gaussian process predicts, as messages name it
    observations: Observations | None

    @property
    @abstractmethod
    def ensemble(self) -> Ensemble:
        """The runs that the emulator was fitted to."""

    @property
    @abstractmethod
    def cellwise(self) -> Cellwise:
        """What predicts single cells, without the rest of the emulator."""

    @abstractmethod
    def field_draws(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        """One field for each row of `inputs`, on the emulated scale."""

    @property
    @abstractmethod
    def fallbacks(self) -> pd.Index:
        """The quantities whose process could not be fitted, and is a constant variance."""

    @abstractmethod
    def left_out_moments(self, runs: Ints) -> Batches:
        """`field_moments` of the runs at these positions, from fits that never saw them."""

    @abstractmethod
    def check(self, ensemble: Ensemble) -> Checked:
        """The emulated quantities of new runs on the same cells, or of its own runs left out."""

    @abstractmethod
    def mean_parts(self, n_points: int) -> Iterator[MeanPart]:
        """The varying part of the mean, in pieces small enough to evaluate at `n_points`."""

    def averaging(self, realisations: float) -> Self:
        """The model of a mean of this many runs, which differs only if the simulator is noisy."""
        return self

    def field_moments(self, inputs: Floats, cells: Ints | slice = ALL) -> tuple[Floats, Floats]:
        """Mean and variance (points, cells) on the emulated scale."""
        return self.cellwise.moments(inputs, cells)

    def label(self, rows: Floats, **coords: np.ndarray) -> Labelled:
        """`rows` labelled like the outputs, with `coords` on the leading axes."""
        layout = self.ensemble.layout
        for name in coords:
            if any(name in (*each.dims, *each.coords) for each in layout.templates.values()):
                raise ValueError(
                    f"This result needs a dimension {name!r}, but the outputs already use that "
                    f"name. Rename theirs before making the ensemble: .rename({name}=...)."
                )
        return layout.label(rows, list(coords), coords)

    def label_moments(self, mean: Floats, variance: Floats, **coords: np.ndarray) -> Prediction:
        """Moments on the emulated scale, which it uses up, with `coords` on the leading axes."""
        moments = self.ensemble.layout.moments_to_user(mean, variance)
        return Prediction(*(self.label(part, **coords) for part in moments))

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """`rows` in pieces so short that a field for each takes little memory."""
        return (rows[batch] for batch in batches(len(rows), self.ensemble.layout.size))
