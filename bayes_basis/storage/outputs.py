"""An ensemble's matrix as a variable for each field, written and read a few runs at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import netCDF4
import numpy as np
import pandas as pd

from bayes_basis._batches import batches
from bayes_basis._types import Floats, Ints
from bayes_basis.data import Ensemble
from bayes_basis.data.lazy import is_lazy, run_batches
from bayes_basis.storage.groups import Group, Variable
from bayes_basis.storage.seal import read_seal
from bayes_basis.storage.variables import descriptions, variables_in

_CHUNK = 2**23  # bytes in a lazy block of runs
_BATCH = 2**18  # numbers copied at a time, which stay in the cache


@dataclass(frozen=True, eq=False)
class Outputs:
    """The variables of an ensemble's fields, which are shaped as the simulator gave them.

    Masked cells are NaN. A transformed field is kept on the emulated scale, as going back and
    forth would round it, and its name says so: ``log_flow`` for ``flow``.
    """

    ensemble: Ensemble
    variables: dict[str, Variable]

    @classmethod
    def place(cls, ensemble: Ensemble, group: Group) -> Self:
        """Add the fields and their coordinates to `group`."""
        layout, variables = ensemble.layout, {}
        labels = [pd.DataFrame(index=ensemble.design.index.to_flat_index().rename("run"))]
        coordinates = {
            each.name: each
            for labelled in (*labels, *layout.templates.values())
            for each in variables_in(labelled)
            if each.is_coordinate
        }
        group.variables += coordinates.values()
        for field, template in layout.templates.items():
            name, attrs = field, descriptions(template.attrs)
            if (transform := layout.transforms[field]) != "identity":
                name, attrs = f"{transform}_{field}", {}
            dims, shape = ("run", *template.dims), (ensemble.n_runs, *template.shape)
            variables[field] = group.add(Variable(name, dims, shape, attrs=attrs))
        return cls(ensemble, variables)

    def fill(self, file: netCDF4.Dataset) -> None:
        """Write the values, once the variables exist in `file`."""
        layout, matrix = self.ensemble.layout, self.ensemble.matrix
        for runs, block in run_batches(matrix) if is_lazy(matrix) else [(slice(0, None), matrix)]:
            for part in batches(len(block), layout.size + layout.n_masked, _BATCH):
                rows = slice(runs.start + part.start, runs.start + part.stop)
                for field, variable in self.variables.items():
                    file[variable.path][rows] = layout.unmask(block[part], field)


@dataclass(frozen=True, eq=False)
class StoredMatrix:
    """A matrix in the file at `path`, whose columns are some cells of each of `variables`.

    Attributes
    ----------
    checksum
        That of the file when it was loaded.
    cells
        For each variable, the flat positions to take from each run.
    """

    path: Path
    checksum: bytes
    n_runs: int
    variables: Sequence[str]
    cells: Sequence[Ints]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of runs and of cells."""
        return self.n_runs, sum(map(len, self.cells))

    def read(self, start: int, stop: int) -> Floats:
        """Return the runs from `start` to `stop`."""
        matrix, column = np.empty((stop - start, self.shape[1])), 0
        with h5py.File(self.path, "r") as file:
            if read_seal(self.path) != self.checksum:
                raise ValueError(f"{self.path} was replaced after it was loaded. Load it again.")
            for name, cells in zip(self.variables, self.cells, strict=True):
                variable, columns = file[name], slice(column, column := column + len(cells))
                width = variable.size // self.n_runs
                for part in batches(len(matrix), width, _BATCH):
                    runs = variable[start + part.start : start + part.stop].reshape(-1, width)
                    matrix[part, columns] = runs if len(cells) == width else runs.take(cells, 1)
        return matrix

    def lazily(self) -> Any:
        """Return the matrix as a Dask array."""
        import dask
        import dask.array as da

        chunks = da.core.normalize_chunks(("auto", -1), self.shape, limit=_CHUNK, dtype=float)
        stored = dask.delayed(self, traverse=False)  # The tasks share one copy of `cells`.
        return da.map_blocks(_read_block, stored, chunks=chunks, dtype=float, meta=np.empty((0, 0)))


def _read_block(stored: StoredMatrix, block_info: Any = None) -> Floats:
    return stored.read(*block_info[None]["array-location"][0])
