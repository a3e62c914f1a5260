"""What every emulator offers: labelled predictions, draws and exceedance probabilities."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._batches import batches
from bayes_basis._display import names
from bayes_basis._messages import check_count
from bayes_basis._types import Floats, Seed
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.layout import Labelled
from bayes_basis.data.usage import unused_note
from bayes_basis.emulators.model import FieldModel, Prediction
from bayes_basis.emulators.sensitivity import Controls, SobolIndices, main_effects, sobol
from bayes_basis.emulators.unlisted import unlisted_note
from bayes_basis.emulators.validation import Validation, validate
from bayes_basis.parameters.space import Points

MAX_VALUES = 10**9  # in one returned array, which is 8 GB
MAX_POINTS = 10**7  # in one sensitivity analysis


class FieldEmulator(FieldModel):
    """Labels and units around a few array methods, shared by basis and per-cell emulators."""

    @property
    def cautions(self) -> tuple[str, ...]:
        """What a summary of this emulator should point out."""
        caution = f"A constant variance stands in for {self.quantity} {names(self.fallbacks)}."
        notes = [caution if len(self.fallbacks) else "", unlisted_note(self)]
        if self.observations is not None:
            notes.append(unused_note(self.observations, self.ensemble))
        return tuple(filter(None, notes))

    def predict(self, points: Points) -> Prediction:
        """The simulator's field at each of `points`, with the emulator's uncertainty."""
        layout, inputs = self.ensemble.layout, self._inputs(points)
        check_values(len(inputs), layout.size)
        return self.label_moments(
            *self.field_moments(inputs), point=point_labels(points, len(inputs))
        )

    def sample(self, points: Points, n_draws: int = 1, *, random_seed: Seed = None) -> Labelled:
        """Fields that the simulator might give, with `draw` and `point` dimensions.

        Draws are independent from point to point.
        """
        layout, inputs = self.ensemble.layout, self._inputs(points)
        check_count("n_draws", n_draws)
        check_values(len(inputs) * n_draws, layout.size)
        rows = self.field_draws(np.tile(inputs, (n_draws, 1)), np.random.default_rng(random_seed))
        rows = layout.to_user(rows).reshape(n_draws, len(inputs), layout.size)
        return self.label(rows, draw=np.arange(n_draws), point=point_labels(points, len(inputs)))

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
        spaced quantiles whose values are the coordinate `parameter_value`, or `parameter_label` for
        a `Choice`. The other parameters are averaged over `n` points of their prior given xⱼ.
        """
        check_count("n_values", n_values)
        check_count("n", n)
        n_fields = n_values * len(self.ensemble.space.names)
        check_values(n_fields, self.ensemble.layout.size)
        _check_points(n * n_fields)
        return main_effects(self, n_values, n, controls, random_seed)

    def _inputs(self, points: Points) -> Floats:
        return self.ensemble.space.inputs(self.ensemble.space.values(points))


def point_labels(points: Points, count: int) -> np.ndarray:
    """The index of a table of points, or else their positions."""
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
