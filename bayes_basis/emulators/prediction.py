"""What every emulator offers: labelled predictions, draws and exceedance probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._batches import batches
from bayes_basis._display import names
from bayes_basis._messages import check_count
from bayes_basis._types import Floats, Ints, Seed
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.layout import Labelled
from bayes_basis.emulators.sensitivity import Controls, SobolIndices, Term, main_effects, sobol
from bayes_basis.emulators.validation import Batches, Checked, Validation, validate
from bayes_basis.parameters.space import Points

MAX_VALUES = 10**9  # in one returned array, which is 8 GB
MAX_POINTS = 10**7  # in one sensitivity analysis
ALL = slice(None)


@dataclass(frozen=True)
class Prediction:
    """Mean and standard deviation in the user's units, with a `point` dimension."""

    mean: Labelled
    sd: Labelled


class FieldEmulator(ABC):
    """Labels and units around a few array methods, shared by basis and per-cell emulators."""

    quantity: ClassVar[str]  # what each Gaussian process predicts, as messages name it
    observations: Observations | None

    @property
    @abstractmethod
    def ensemble(self) -> Ensemble:
        """The runs that the emulator was fitted to."""

    @abstractmethod
    def field_moments(self, inputs: Floats, cells: Ints | slice = ALL) -> tuple[Floats, Floats]:
        """Mean and variance (points, cells) on the emulated scale."""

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
    def terms(self, n_points: int) -> Iterator[Term]:
        """The varying part of the mean, in pieces small enough to evaluate at `n_points`."""

    @property
    def cautions(self) -> tuple[str, ...]:
        """What a summary of this emulator should point out."""
        caution = f"A constant variance stands in for {self.quantity} {names(self.fallbacks)}."
        return (caution,) if len(self.fallbacks) else ()

    def predict(self, points: Points) -> Prediction:
        """The simulator's field at each of `points`, with the emulator's uncertainty."""
        layout, inputs = self.ensemble.layout, self._inputs(points)
        check_values(len(inputs), layout.size)
        return self.label_moments(*self.field_moments(inputs), point=_labels(points, len(inputs)))

    def sample(self, points: Points, n_draws: int = 1, *, random_seed: Seed = None) -> Labelled:
        """Fields that the simulator might give, with `draw` and `point` dimensions.

        Draws are independent from point to point.
        """
        layout, inputs = self.ensemble.layout, self._inputs(points)
        check_count("n_draws", n_draws)
        check_values(len(inputs) * n_draws, layout.size)
        rows = self.field_draws(np.tile(inputs, (n_draws, 1)), np.random.default_rng(random_seed))
        rows = layout.to_user(rows).reshape(n_draws, len(inputs), layout.size)
        return self.label(rows, draw=np.arange(n_draws), point=_labels(points, len(inputs)))

    def probability(
        self,
        points: Points,
        event: Callable[[Labelled], xr.DataArray],
        n_draws: int = 4000,
        *,
        random_seed: Seed = None,
    ) -> xr.DataArray:
        """The probability of an event at each point, from draws made a batch at a time.

        `event` takes fields as `sample` returns them and gives booleans. For two cells that
        both exceed 1.5, it is ``lambda field: (field.sel(site=["a", "b"]) > 1.5).all("site")``.
        """
        check_count("n_draws", n_draws)
        rng = np.random.default_rng(random_seed)
        counts = (
            event(self.sample(points, batch.stop - batch.start, random_seed=rng)).sum("draw")
            for batch in batches(n_draws, len(self._inputs(points)) * self.ensemble.layout.size)
        )
        return sum(counts, start=xr.DataArray(0.0)) / n_draws

    def validate(
        self, ensemble: Ensemble | None = None, observations: Observations | None = None
    ) -> Validation:
        """Compare predictions with runs that the emulator never saw.

        Parameters
        ----------
        ensemble
            New runs of the simulator. By default the emulator's own are cross-validated.
        observations
            Their errors give the W of each run's W error. By default, those of the fit.
        """
        return validate(self, ensemble, observations or self.observations)

    def sobol(
        self, n: int = 4096, *, controls: Controls = None, random_seed: Seed = 0
    ) -> SobolIndices:
        """First-order and total Sobol indices of the emulator's mean, under the priors.

        Parameters
        ----------
        n
            Rounded up to a power of two. The emulator is evaluated at n (d + 2) points.
        controls
            A value for each of the ensemble's controls, if it has any.
        """
        check_count("n", n)
        _check_points(n * (len(self.ensemble.space.names) + 2))
        return sobol(self, n, controls, random_seed)

    def main_effects(
        self, n_values: int = 21, n: int = 256, *, controls: Controls = None, random_seed: Seed = 0
    ) -> Labelled:
        """How the mean field shifts with each parameter: E[f | xⱼ] − E[f], on the emulated scale.

        The result has the dimensions `parameter` and `prior_quantile`, with `n_values` evenly
        spaced quantiles whose values are the coordinate `parameter_value`. The other parameters
        are averaged over `n` points of their priors.
        """
        check_count("n_values", n_values)
        check_count("n", n)
        n_fields = n_values * len(self.ensemble.space.names)
        check_values(n_fields, self.ensemble.layout.size)
        _check_points(n * n_fields)
        return main_effects(self, n_values, n, controls, random_seed)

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

    def _inputs(self, points: Points) -> Floats:
        return self.ensemble.space.inputs(self.ensemble.space.values(points))


def _labels(points: Points, count: int) -> np.ndarray:
    flat = isinstance(points, pd.DataFrame) and points.index.nlevels == 1
    return np.asarray(points.index if flat else range(count))  # type: ignore[union-attr]


def check_values(n_fields: int, size: int) -> None:
    if n_fields * size > MAX_VALUES:
        raise ValueError(
            f"{n_fields:,} fields of {size:,} cells pass the limit of {MAX_VALUES:,} values in one "
            f"result. Ask for at most {MAX_VALUES // size:,} fields at a time."
        )


def _check_points(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(
            f"This would evaluate the emulator at {count:,} points, past the limit of "
            f"{MAX_POINTS:,}. Use a smaller `n`."
        )
