"""The DataTree that ArviZ reads, at a size that does not grow with the field."""

from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata
from pytensor.graph.basic import Constant

from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.prediction import MAX_VALUES
from bayes_basis.inference.chains import Chains
from bayes_basis.inference.likelihood import Evidence
from bayes_basis.inference.targets import Target

SHOWN_CELLS = 2000  # in the groups for predictive checks
# Prior sensitivity needs the joint log likelihood, which az.loo would take for one observation.
# A second, zero term changes no sum, and makes az.loo refuse with this name in its message.
NOT_POINTWISE = "the density of a field is joint, so leave-one-out does not apply"
_REPLICATES, _DISTINCT_ERRORS = 100, 20
_PRIOR_DRAWS = 500
_TIE = 1e-10
_LIBRARIES = ("bayes-basis", "pymc", "pytensor", "nutpie", "numba", "numpy")


class Recorder:
    """Turns a target's draws into a DataTree. It refuses at once a result too large to hold."""

    def __init__(self, target: Target, n_draws: int, seed: int) -> None:
        self.target, self.seed, model = target, seed, target.model
        self.coords, self.dims = coords_and_dims_for_inferencedata(model)
        self.others = [v for v in model.unobserved_RVs if v not in target.variables]
        for variable in self.others:
            size = np.prod([len(self.coords.get(d, "?")) for d in self.dims.get(variable.name, ())])
            if size * n_draws > MAX_VALUES:
                raise ValueError(
                    f"{n_draws:,} draws of {variable.name!r} pass the limit of {MAX_VALUES:,} "
                    "values. Leave it out, and use bb.PosteriorFields after sampling."
                )

    def faults(self, chains: Chains) -> list[str]:
        """Draws of learned errors must lie where their table was checked."""
        faults = []
        for name, evidence in self.target.evidence.items():
            if (learned := evidence.learned) and chains.points.size:
                errors = self._rows(evidence, chains)[:, -len(learned.box.lower) :]
                if learned.box.holds(learned.chart.coordinates(errors)).mean() < 0.99:
                    faults.append(
                        f"the rest of the model pulls the errors of {name!r} away from the values "
                        "that those observations allow"
                    )
        return faults

    def tree(self, chains: Chains, rng: np.random.Generator) -> xr.DataTree:
        target, (values, log_prior, log_likelihood, _) = self.target, chains.description
        shape = chains.points.shape[:2]
        groups = {"sample_stats": self._dataset(chains.statistics)}
        if chains.points.size:
            derived = self._evaluate(self.others, chains, int(rng.integers(2**31)))
            values = values | {
                variable.name: array.reshape(shape + array.shape[1:])
                for variable, array in zip(self.others, derived, strict=True)
            }
            groups |= self._predictive(chains, rng)
        groups["posterior"] = self._dataset(values)
        if all(np.ptp(terms) < _TIE for terms in log_prior.values() if terms.size):
            # Uniform priors have no sensitivity, but ArviZ raises on a density that is all ties.
            log_prior = {k: v + _TIE * rng.random(v.shape) for k, v in log_prior.items()}
        groups["log_prior"] = self._dataset(log_prior)
        if target.evidence:
            log_likelihood = log_likelihood | {NOT_POINTWISE: np.zeros(shape)}
        groups["log_likelihood"] = self._dataset(log_likelihood)
        if prior := target.prior(_PRIOR_DRAWS, rng):
            groups["prior"] = self._dataset({name: draws[None] for name, draws in prior.items()})
        attrs = {
            "sampler": chains.sampler,
            "random_seed": str(self.seed),
            "share_kept": chains.kept,
            "share_divergent": chains.convergence.divergent,
            "max_rhat": chains.convergence.rhat,
            "min_ess": chains.convergence.ess,
            "versions": ", ".join(f"{name} {version(name)}" for name in _LIBRARIES),
        }
        for name, evidence in target.evidence.items():
            attrs[f"variance_factors_{name}"] = evidence.process.variance_factors
            attrs[f"fingerprint_{name}"] = evidence.process.fingerprint
            if evidence.learned:
                attrs[f"outside_variance_{name}"] = evidence.learned.outside
            attrs[f"variables_{name}"] = "/".join(v.name or "" for v in evidence.variables)
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})

    def _dataset(self, arrays: dict[str, Any], leading: Any = ("chain", "draw")) -> xr.Dataset:
        variables = {}
        for name, array in arrays.items():
            extra = array.ndim - len(leading)
            dims = self.dims.get(name, ())
            if len(dims) != extra or None in dims:
                dims = [f"{name}_dim_{axis}" for axis in range(extra)]
            variables[name] = ((*leading, *dims), array)
        data = xr.Dataset(variables)
        labels = {d: self.coords.get(d, np.arange(size)) for d, size in data.sizes.items()}
        return data.assign_coords(labels)

    def _evaluate(self, outputs: list[Any], chains: Chains, seed: int = 0) -> list[Floats]:
        """Expressions at each draw, with variables that were not sampled drawn from their prior."""
        inputs, values = self.target.variables, chains.description.values
        flat = {v: values[v.name].reshape(-1, *values[v.name].shape[2:]) for v in inputs}
        if wanted := [output for output in outputs if output not in flat]:
            function = pm.compile(inputs, wanted, random_seed=seed, on_unused_input="ignore")
            count = len(flat[inputs[0]])
            for i in range(count):
                for output, value in zip(
                    wanted, function(*(flat[v][i] for v in inputs)), strict=True
                ):
                    if i == 0:
                        flat[output] = np.empty((count, *value.shape), value.dtype)
                    flat[output][i] = value
        return [flat[output] for output in outputs]

    def _rows(self, evidence: Evidence, chains: Chains) -> Floats:
        return np.column_stack(self._evaluate(list(evidence.variables), chains))

    def _predictive(self, chains: Chains, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        """The data, and replicates of some of the cells for some of the draws."""
        model, observed, replicates = self.target.model, xr.Dataset(), xr.Dataset()
        for variable in model.observed_RVs:
            data = model.rvs_to_values[variable]
            if variable.name not in self.target.evidence:
                array = data.data if isinstance(data, Constant) else data.eval()
                observed.update(self._dataset({variable.name: np.asarray(array)}, ()))
        for name, evidence in self.target.evidence.items():
            process, rows, dim = evidence.process, self._rows(evidence, chains), f"{name}_cell"
            cells = _evenly(len(process.values), SHOWN_CELLS)
            distinct = _DISTINCT_ERRORS if evidence.learned else _REPLICATES
            chosen = np.resize(_evenly(len(rows), distinct), _REPLICATES)
            observed[name] = xr.DataArray(process.values[cells], {dim: cells})
            replicates[name] = xr.DataArray(
                process.replicate(rows[chosen], rng, cells)[None],
                {"chain": [0], "draw": np.arange(_REPLICATES), dim: cells},
            )
        groups = {"observed_data": observed, "posterior_predictive": replicates}
        return {name: group for name, group in groups.items() if group}


def _evenly(size: int, count: int) -> Ints:
    return np.linspace(0, size - 1, min(size, count)).astype(np.intp)
