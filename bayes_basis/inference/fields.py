"""`PosteriorFields`: the simulator, the discrepancy and reality, given the observations."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from bayes_basis._batches import BATCH, slices
from bayes_basis._messages import check_count, listing
from bayes_basis._progress import progress
from bayes_basis._threads import small_matrices
from bayes_basis._types import Floats, Seed
from bayes_basis.data import Layout, Observations
from bayes_basis.data.layout import Labelled
from bayes_basis.data.lazy import is_lazy
from bayes_basis.emulators import Emulator, Prediction
from bayes_basis.emulators.prediction import check_values
from bayes_basis.inference.conditioning import KINDS, Conditioner, Kind
from bayes_basis.inference.record import read_record
from bayes_basis.problem.arguments import basis_emulator, check_arguments

_MAX_ROWS = 256  # fields drawn at a time


class PosteriorFields:
    """Fields drawn on demand, each from one posterior draw and conditioned jointly on z.

    The kinds of field are:

    - "simulator": its output at the calibrated parameters, with the emulator's uncertainty;
    - "discrepancy": what reality differs from that by, on the emulated scale;
    - "reality": their sum, in the outputs' units;
    - "observations": reality as a repeat of the measurements would see it.

    The first three cover every cell and field of the ensemble, observed or not. Under learned
    errors each draw factorises the error covariance once.

    Parameters
    ----------
    idata
        The result of `calibrate` or `sample`.
    emulator, observations
        Those that the likelihood was given.
    name
        The likelihood's name, if the model had several.
    """

    def __init__(
        self,
        idata: xr.DataTree,
        emulator: Emulator,
        observations: Observations,
        *,
        name: str | None = None,
    ) -> None:
        emulator = basis_emulator(emulator)
        check_arguments(emulator.ensemble, observations, None)
        self._process, self._rows = read_record(idata, emulator, observations, name)

    def sample(
        self,
        kind: Kind = "reality",
        n_draws: int = 100,
        *,
        setting: Mapping[str, float] | None = None,
        random_seed: Seed = None,
    ) -> Labelled:
        """Fields with a `draw` dimension. One seed gives draws of each kind that belong together.

        With control inputs, `setting` gives their values. That of an experiment has its
        discrepancy, and any other has a fresh one.
        """
        return self._gathered([kind], n_draws, setting, random_seed)[0]

    def decompose(
        self,
        n_draws: int = 100,
        *,
        setting: Mapping[str, float] | None = None,
        random_seed: Seed = None,
    ) -> dict[Kind, Labelled]:
        """The `sample` of "simulator", "discrepancy" and "reality", for the cost of one."""
        kinds: list[Kind] = ["simulator", "discrepancy", "reality"]
        return dict(zip(kinds, self._gathered(kinds, n_draws, setting, random_seed), strict=True))

    def predict(
        self,
        kind: Kind = "reality",
        n_draws: int = 400,
        *,
        setting: Mapping[str, float] | None = None,
        random_seed: Seed = None,
    ) -> Prediction:
        """The mean and sd of `sample`, in memory that does not grow with `n_draws`."""
        layout, drawn = self._batches([kind], n_draws, setting, random_seed)
        count, mean, squares = 0, np.zeros(layout.size), np.zeros(layout.size)
        for (batch,) in drawn:
            count += len(batch)
            gaps = batch - mean
            mean += gaps.sum(axis=0) / count
            squares += np.sum(gaps * (batch - mean), axis=0)
        sd = np.sqrt(squares.clip(0) / max(count - 1, 1))
        return Prediction(layout.label(mean), layout.label(sd))

    def _gathered(
        self, kinds: list[Kind], n_draws: int, setting: Mapping[str, float] | None, seed: Seed
    ) -> list[Labelled]:
        layout, drawn = self._batches(kinds, n_draws, setting, seed)
        check_values(n_draws * len(kinds), layout.size)
        stacks, start = np.empty((len(kinds), n_draws, layout.size)), 0
        for batch in drawn:
            rows = slice(start, start := start + len(batch[0]))
            for stack, fields in zip(stacks, batch, strict=True):
                stack[rows] = fields
        return [layout.label(stack, ["draw"]) for stack in stacks]

    def _batches(
        self, kinds: list[Kind], n_draws: int, setting: Mapping[str, float] | None, seed: Seed
    ) -> tuple[Layout, Iterator[list[Floats]]]:
        if kinds[0] not in KINDS:
            raise ValueError(f"Expected a kind among {listing(KINDS)}, but got {kinds[0]!r}.")
        check_count("n_draws", n_draws)
        process, rng = self._process, np.random.default_rng(seed)
        conditioner = Conditioner(process, self._controls(setting))
        layout, runs = conditioner.layout(kinds[0]), process.emulator.ensemble.matrix
        rows = self._rows[np.resize(rng.permutation(len(self._rows)), n_draws)]
        # Each batch is whitened and factorised along with the runs, so it should be of their order.
        fewest = 1 if is_lazy(runs) else len(runs) // 4 + 1
        step = max(min(BATCH // max(runs.shape[1], len(process.values)), _MAX_ROWS), fewest)

        def drawn() -> Iterator[list[Floats]]:
            for errors, members in progress(process.groups(rows), "Drawing fields"):
                factors = [alignment.factor(errors) for alignment in process.alignments]
                for batch in slices(len(members), step):
                    chosen = rows[members[batch]]
                    with small_matrices(len(runs)):
                        fields = conditioner.draw(kinds, chosen, errors, factors, rng.spawn(1)[0])
                    yield [
                        each if kind == "discrepancy" else layout.to_user(each)
                        for kind, each in zip(kinds, fields, strict=True)
                    ]

        return layout, drawn()

    def _controls(self, setting: Mapping[str, float] | None) -> Floats:
        space = self._process.emulator.ensemble.space
        if setting is None and len(self._process.settings) == 1:
            return self._process.settings[0]
        if setting is None or set(dict(setting)) != set(space.controls):
            raise ValueError(
                f"Expected `setting` to give the controls {list(space.controls)}, but got "
                f"{setting!r}."
            )
        return space.setting(dict(setting))
