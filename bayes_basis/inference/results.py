"""The DataTree that ArviZ reads, at a size that does not grow with the field."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bayes_basis._display import percent
from bayes_basis._messages import warn
from bayes_basis._types import Floats, Ints
from bayes_basis.inference.observed import ObservedFields
from bayes_basis.inference.record import GROUP, record_of
from bayes_basis.inference.samplers import Chains
from bayes_basis.parameters import Choice, ParameterSpace
from bayes_basis.parameters.levels import INDEX, with_levels

PRIOR_DRAWS = 500
SHOWN_CELLS = 2000  # in the groups for predictive checks
_REPLICATES, _DISTINCT_ERRORS = 100, 20  # each value of the errors costs a factorisation
_MOSTLY_LOST = 0.75  # a truth on the very edge of the failures loses a half
_LIBRARIES = ("bayes-basis", "pymc", "pytensor", "nutpie", "numba", "numpy")
_DRAWS = ("chain", "draw")


class Result:
    """Gathers the groups of a DataTree around some chains.

    Attributes
    ----------
    faults
        Why the draws cannot be trusted, if they cannot.
    dims, coords
        The dimensions of variables that have any, and the labels along them.
    """

    def __init__(self, chains: Chains, doubts: Sequence[str] = ()) -> None:
        self.chains, self.faults = chains, [*chains.faults, *doubts]
        self.dims: dict[str, Sequence[str | None]] = {}
        self.coords: dict[str, Any] = {}
        self._groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        self._records: dict[str, xr.Dataset] = {}
        self._attrs: dict[str, Any] = {}
        self._choices: dict[str, Choice] = {}
        self.add("posterior", chains.variables)
        steady = np.zeros(chains.points.shape[:2], bool)  # only NUTS can diverge
        self.add("sample_stats", {"diverging": steady, **chains.statistics})

    def add(self, group: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Add arrays that start with (chain, draw), except in "observed_data"."""
        self._groups[group].update(arrays)

    def add_draws(self, group: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Add arrays that have a row for each draw."""
        self.add(group, {name: self.chains.by_chain(each) for name, each in arrays.items()})

    def add_prior(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add draws from the prior, as one chain."""
        self.add("prior", {name: each[None] for name, each in arrays.items()})

    def add_fields(
        self,
        name: str,
        observed: ObservedFields,
        rows: Floats,
        variables: Sequence[str | None],
        rng: np.random.Generator,
    ) -> None:
        """Add what belongs to one likelihood, whose arguments were `rows`, or these `variables`."""
        process, dim = observed.process, f"{name}_cell"
        cells = _evenly(len(process.values), SHOWN_CELLS)
        distinct = _DISTINCT_ERRORS if observed.unknowns.sources else _REPLICATES
        chosen = np.resize(_evenly(len(rows), distinct), _REPLICATES)
        self.dims[name], self.coords[dim] = (dim,), cells
        self.add("observed_data", {name: process.values[cells]})
        self.add("posterior_predictive", {name: process.replicate(rows[chosen], rng, cells)[None]})
        self._records[GROUP + name] = record_of(observed, self.chains.by_chain(rows), variables)
        self._attrs[f"variance_factors_{name}"] = process.variance_factors
        if (learned := process.discrepancy) is not None:
            self._records[f"discrepancy_of_{name}"] = learned.report()
        self._attrs[f"n_unused_{name}"] = sum(each.n_unused for each in process.alignments)
        notes = dict.fromkeys(each.unused_note for each in process.alignments)
        if note := " ".join(notes).strip():
            self._attrs[f"unused_{name}"] = note

    def add_levels(self, space: ParameterSpace, variables: Sequence[str | None]) -> None:
        """Label the switches among the parameters of `space`, which these `variables` hold."""
        for name, variable in zip(space.names, variables, strict=False):
            if name in space.choices and variable and variable.endswith(INDEX):
                self._choices[variable] = space.choices[name]

    def add_failures(self, note: str, share: float, of: str = "posterior") -> None:
        """Record the `share` of the posterior, or of the prior, that failures removed."""
        note += f" Leaving out where they surely fail removed {percent(share)} of the {of}."
        self._attrs |= {"failures": note, f"{of}_lost_to_failures": share}
        if of == "posterior" and share > _MOSTLY_LOST:
            warn(
                f"{note} So the observations may point to where the simulator fails. Mend it "
                "there, or pass learn_failures=False to the ensemble to let the emulator guess."
            )

    def dataset(self, group: str) -> xr.Dataset:
        """One group, labelled."""
        leading, variables = () if group == "observed_data" else _DRAWS, {}
        for name, array in self._groups[group].items():
            extra, dims = array.ndim - len(leading), self.dims.get(name, ())
            if len(dims) != extra or None in dims:
                dims = [f"{name}_dim_{axis}" for axis in range(extra)]
            variables[name] = xr.Variable((*leading, *dims), array)
        sizes = {dim: size for each in variables.values() for dim, size in each.sizes.items()}
        labels = {dim: self.coords.get(str(dim), np.arange(size)) for dim, size in sizes.items()}
        dataset = xr.Dataset(variables, labels)
        for variable, choice in self._choices.items():
            if group in ("posterior", "prior") and variable in dataset:
                dataset = with_levels(dataset, variable, choice)
        return dataset

    def tree(self, seed: int) -> xr.DataTree:
        """All the groups, under attributes that say how they were made."""
        rhat, ess, divergent = self.chains.convergence
        attrs = {
            "sampler": self.chains.sampler,
            "random_seed": str(seed),
            "share_kept": self.chains.kept,
            "share_divergent": divergent,
            "max_rhat": rhat,
            "min_ess": ess,
            "versions": _versions(),
        }
        groups = {name: self.dataset(name) for name, each in self._groups.items() if each}
        root = xr.Dataset(attrs=attrs | self._attrs)
        return xr.DataTree.from_dict({"/": root, **groups, **self._records})


@cache
def _versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)


def _evenly(size: int, count: int) -> Ints:
    return np.linspace(0, size - 1, min(size, count)).astype(np.intp)
