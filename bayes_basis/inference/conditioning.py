"""Exact joint draws of the fields given z, with no matrix of the field's size.

Each part of `process`'s model is drawn given those before it: any learned bias, c, ε, o and then
η. Every step corrects a draw from the prior by what it leaves of z, which is Matheron's rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry
from bayes_basis.cov import Factor
from bayes_basis.data import Alignment, Layout
from bayes_basis.data.errors import by_field, fix_errors
from bayes_basis.inference.process import FieldProcess
from bayes_basis.problem.belief import normal_given

type Kind = Literal["simulator", "discrepancy", "reality", "observations"]

KINDS = ("simulator", "discrepancy", "reality", "observations")


class _Noise(NamedTuple):
    """Draws from W at the observed cells, and z and those draws as the span sees them.

    There is one z, or else one for each draw, less that draw's learned bias.
    """

    values: Floats
    draws: Floats
    geometries: list[Geometry]
    inside: Floats


@dataclass(frozen=True, eq=False)
class Conditioner:
    """Draws at one setting of the controls, which may be an experiment's or a new one."""

    process: FieldProcess
    controls: Floats

    @property
    def experiment(self) -> int | None:
        """The first experiment at this setting, if there is one."""
        same = np.isclose(self.process.settings, self.controls, rtol=1e-9, atol=0).all(axis=1)
        return int(same.argmax()) if same.any() else None

    @property
    def alignment(self) -> Alignment:
        return self.process.alignments[self.experiment or 0]

    def layout(self, kind: Kind) -> Layout:
        """Where the cells of `draw` belong."""
        return self.alignment.layout if kind == "observations" else self._model

    @property
    def _model(self) -> Layout:
        return self.process.emulator.ensemble.layout

    def draw(
        self,
        kinds: Sequence[Kind],
        rows: Floats,
        errors: dict[str, float],
        factors: Sequence[Factor],
        rng: np.random.Generator,
    ) -> list[Floats]:
        """Of each kind, a field on the emulated scale for each row of parameters.

        All have these `errors`. "observations" are on other cells, and so come alone.
        """
        alignment, count, e = self.alignment, len(rows), self.experiment
        simulator, seen, learned = self.smooth_parts(rows, errors, factors, rng)
        if kinds == ["simulator"]:
            return [simulator]

        error, discrepancy = fix_errors(*alignment.errors, errors)
        layout, observed = self.layout(kinds[0]), alignment.layout
        covariances, bias = by_field(discrepancy, layout.fields), np.zeros((count, layout.size))
        if layout is self._model:
            for name in by_field(discrepancy, observed.fields):
                if not self._on_grid(name):
                    covariances.pop(name, None)

        def measurement_error() -> Floats:
            parts = by_field(error, observed.fields).items()
            return np.hstack([w.sample(observed.cells(name), count, rng) for name, w in parts])

        residual = alignment.values - seen - measurement_error() if covariances else seen
        for name, covariance in covariances.items():
            cells = layout.cells(name)
            bias[:, layout.fields[name]] = drawn = covariance.sample(cells, count, rng)
            if name in observed.fields:
                places = cells.index.searchsorted(observed.indices[name])
                residual[:, observed.fields[name]] -= drawn[:, places]
        if e is not None and covariances:
            solved = factors[e].solve(residual)
            for name in covariances.keys() & observed.fields.keys():
                bias[:, layout.fields[name]] += covariances[name].multiply(
                    solved[:, observed.fields[name]], observed.cells(name), layout.cells(name)
                )
        if kinds == ["observations"]:
            return [seen + bias + measurement_error()]
        bias += learned
        parts = {"simulator": simulator, "discrepancy": bias}
        return [simulator + bias if kind == "reality" else parts[kind] for kind in kinds]

    def smooth_parts(
        self,
        rows: Floats,
        errors: dict[str, float],
        factors: Sequence[Factor],
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats, Floats | float]:
        """The simulator, then its sum with any learned bias as observed, then that bias alone."""
        process, alignment, e = self.process, self.alignment, self.experiment
        values = [each.values[None] for each in process.alignments]
        learned: Floats | float = 0.0
        if bias := process.bias_given(rows, rng):
            cells = np.arange(self._model.size)
            learned = (
                bias.at_setting(self.controls, cells, rng)
                if e is None
                else bias.of_experiment(e, cells)
            )
            for i, each in enumerate(process.alignments):
                used = np.flatnonzero(~each.unobserved)
                own = np.asarray(learned)[:, used] if i == e else bias.of_experiment(i, used)
                values[i] = values[i] - own @ each.operator[:, used].T
        simulator, outside = self._simulator(rows, values, errors, factors, rng)
        seen = alignment.observe(simulator) + outside
        if alignment.selection is not None and np.ndim(outside):
            simulator[:, alignment.selection] = seen
        return simulator, seen + alignment.observe(np.asarray(learned)) if bias else seen, learned

    def _simulator(
        self,
        rows: Floats,
        values: Sequence[Floats],
        errors: dict[str, float],
        factors: Sequence[Factor],
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats | float]:
        """μ + Γc + ε at every cell, with o at the unobserved ones. Then o as observed."""
        process, e, basis = self.process, self.experiment, self.process.emulator.basis
        noises = [
            self._noise(alignment, values[i], factor, errors, len(rows) * (i == e), rng)
            for i, (alignment, factor) in enumerate(zip(process.alignments, factors, strict=True))
        ]
        coefficients = self._coefficients(rows, [noise.geometries for noise in noises], rng)
        if e is None:
            return basis.fields(coefficients, rng), 0.0

        subspace, (z, draws, geometries, inside) = basis.subspace, noises[e]
        geometry, observed = geometries[0], np.array([each.observed for each in geometries])
        root = subspace.near_root(geometry.rows)
        residual = observed - subspace.reconstruct(geometry.rows, coefficients)
        drawn = normal_given(root.T, residual, rng) * subspace.near_factors
        weights = subspace.on_fields(coefficients, drawn)
        simulator = basis.span.combine(weights)
        simulator += basis.span.mean

        variance = process.outside_variance(e, geometry) if geometry.n_outside else 0.0
        if not (share := variance / (1 + variance)):
            return simulator, 0.0
        if (hidden := self.alignment.unobserved).any():
            # The observations say nothing of o there, so it is drawn in the likeness of ε.
            drawn = rng.standard_normal(drawn.shape) * subspace.near_factors
            weights = subspace.on_fields(0 * coefficients, drawn * process.outside[e] ** 0.5)
            simulator[:, hidden] += basis.span.combine(weights)[:, hidden]
        anomaly = z - self.alignment.observe(basis.span.mean)
        spanned = (share * observed + share**0.5 * inside) @ np.linalg.pinv(geometry.rows)
        outside = share * anomaly + share**0.5 * draws
        return simulator, outside - self.alignment.observe(basis.span.combine(spanned))

    def _noise(
        self,
        alignment: Alignment,
        values: Floats,
        factor: Factor,
        errors: dict[str, float],
        count: int,
        rng: np.random.Generator,
    ) -> _Noise:
        span, draws = self.process.emulator.basis.span, alignment.sample_error(count, rng, errors)
        targets = np.vstack([values, alignment.observe(span.mean) + draws])
        whitened = span.whiten(alignment, factor, targets)
        geometries = Geometry.split(whitened, len(span), factor)
        inside = np.array([each.observed for each in geometries[len(values) :]])
        return _Noise(values, draws, geometries[: len(values)], inside)

    def _coefficients(
        self, rows: Floats, geometries: Sequence[Sequence[Geometry]], rng: np.random.Generator
    ) -> Floats:
        """c at this setting, given every experiment."""
        process, e = self.process, self.experiment
        subspace = process.emulator.basis.subspace
        projectors = [subspace.projector(each[0].rows) for each in geometries]
        loadings = block_diag(*(each.loadings for each in projectors))
        pairs = zip(projectors, geometries, strict=True)
        targets = np.hstack([[p.misfit(each).target for each in own] for p, own in pairs])
        settings, size = process.settings, len(loadings)
        if e is None:
            settings, e = np.vstack([settings, self.controls]), len(settings)
        result = np.empty((len(rows), subspace.n_vectors))
        for i, (mean, root) in enumerate(process.beliefs(rows, settings)):
            residual = targets[i % len(targets)] - loadings @ mean[:size]
            weights = normal_given(loadings @ root.T[:size], residual[None], rng)[0]
            result[i] = (mean + weights @ root).reshape(len(settings), -1)[e]
        return result

    def _on_grid(self, name: str) -> bool:
        """Whether a discrepancy is on the simulator's cells. One that was stated has to be."""
        alignment, model = self.alignment, self._model
        picked = alignment.operator[alignment.fields[name]]
        template = alignment.layout.templates[name]
        on_grid = (
            name in model.fields
            and template.sizes == model.templates[name].sizes
            and np.array_equal(picked.indices, model.columns(name)[alignment.layout.indices[name]])
        )
        if not (on_grid or self.process.discrepancy):
            raise ValueError(
                f"The discrepancy of {name!r} is defined on its operator's values, not on the "
                'simulator\'s cells. Ask for "observations" or "simulator".'
            )
        return on_grid
