"""Exact joint draws of the fields given z, with no matrix of the field's size.

Each part of `process`'s model is drawn given those before it: c, ε, o and then η. Every step
corrects a draw from the prior by what it leaves of z, which is Matheron's rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bayes_basis._linalg import svd
from bayes_basis._types import Floats
from bayes_basis.basis import Geometry
from bayes_basis.cov import Factor
from bayes_basis.data import Alignment, Layout
from bayes_basis.data.errors import by_field, fix_errors
from bayes_basis.inference.process import FieldProcess

type Kind = Literal["simulator", "discrepancy", "reality", "observations"]

KINDS = ("simulator", "discrepancy", "reality", "observations")


class _Noise(NamedTuple):
    """Draws from W at the observed cells, and z and those draws as the span sees them."""

    draws: Floats
    geometry: Geometry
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
        simulator, outside = self._simulator(rows, errors, factors, rng)
        seen = alignment.observe(simulator) + outside
        if alignment.selection is not None and np.ndim(outside):
            simulator[:, alignment.selection] = seen
        if kinds == ["simulator"]:
            return [simulator]

        error, discrepancy = fix_errors(*alignment.errors, errors)
        layout, observed = self.layout(kinds[0]), alignment.layout
        covariances, bias = by_field(discrepancy, layout.fields), np.zeros((count, layout.size))
        for name in by_field(discrepancy, observed.fields) if layout is self._model else ():
            self._check_on_grid(name)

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
        parts = {"simulator": simulator, "discrepancy": bias}
        return [simulator + bias if kind == "reality" else parts[kind] for kind in kinds]

    def _simulator(
        self,
        rows: Floats,
        errors: dict[str, float],
        factors: Sequence[Factor],
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats | float]:
        """μ + Γc + ε at every cell, and o at the observed ones."""
        process, e, basis = self.process, self.experiment, self.process.emulator.basis
        noises = [
            self._noise(alignment, factor, errors, len(rows) * (i == e), rng)
            for i, (alignment, factor) in enumerate(zip(process.alignments, factors, strict=True))
        ]
        coefficients = self._coefficients(rows, [noise.geometry for noise in noises], rng)
        if e is None:
            return basis.fields(coefficients, rng), 0.0

        subspace, (draws, geometry, inside) = basis.subspace, noises[e]
        identity, root = np.eye(len(basis.span)), subspace.near_root(geometry.rows)
        residual = geometry.observed - subspace.reconstruct(geometry.rows, coefficients)
        weights = subspace.reconstruct(identity, coefficients)
        weights += _given(root.T, residual, rng) @ subspace.near_root(identity)
        simulator = basis.span.combine(weights)
        simulator += basis.span.mean

        variance = process.outside_variance(e, geometry) if geometry.n_outside else 0.0
        if not (share := variance / (1 + variance)):
            return simulator, 0.0
        anomaly = self.alignment.values - self.alignment.observe(basis.span.mean)
        spanned = (share * geometry.observed + share**0.5 * inside) @ np.linalg.pinv(geometry.rows)
        outside = share * anomaly + share**0.5 * draws
        return simulator, outside - self.alignment.observe(basis.span.combine(spanned))

    def _noise(
        self,
        alignment: Alignment,
        factor: Factor,
        errors: dict[str, float],
        count: int,
        rng: np.random.Generator,
    ) -> _Noise:
        span, draws = self.process.emulator.basis.span, alignment.sample_error(count, rng, errors)
        targets = np.vstack([alignment.values, alignment.observe(span.mean) + draws])
        whitened = span.whiten(alignment, factor, targets)
        geometry, *others = Geometry.split(whitened, len(span), factor)
        return _Noise(draws, geometry, np.array([each.observed for each in others]))

    def _coefficients(
        self, rows: Floats, geometries: Sequence[Geometry], rng: np.random.Generator
    ) -> Floats:
        """c at this setting, given every experiment."""
        process, e = self.process, self.experiment
        subspace = process.emulator.basis.subspace
        misfits = [subspace.projector(each.rows).misfit(each) for each in geometries]
        loadings = block_diag(*(misfit.loadings for misfit in misfits))
        target = np.concatenate([misfit.target for misfit in misfits])
        settings = process.settings
        if e is None:
            settings, e = np.vstack([settings, self.controls]), len(settings)
        result, size = np.empty((len(rows), subspace.n_vectors)), len(target)
        for drawn, mean, roots in zip(result, *process.coefficients(rows, settings), strict=True):
            root = np.einsum("kef,kl->eklf", roots, np.eye(len(roots))).reshape(mean.size, -1)
            residual = target - loadings @ mean.ravel()[:size]
            weights = _given(loadings @ root[:size], residual[None], rng)[0]
            drawn[:] = mean[e] + (root @ weights).reshape(mean.shape)[e]
        return result

    def _check_on_grid(self, name: str) -> None:
        """Refuse to spread a discrepancy that was defined on an operator's values."""
        alignment, model = self.alignment, self._model
        picked = alignment.operator[alignment.fields[name]]
        template = alignment.layout.templates[name]
        if not (
            name in model.fields
            and template.sizes == model.templates[name].sizes
            and np.array_equal(picked.indices, model.columns(name)[alignment.layout.indices[name]])
        ):
            raise ValueError(
                f"The discrepancy of {name!r} is defined on its operator's values, not on the "
                'simulator\'s cells. Ask for "observations" or "simulator".'
            )


def _given(matrix: Floats, targets: Floats, rng: np.random.Generator) -> Floats:
    """Standard normal u given each row of `targets` = A u + standard normal noise."""
    left, spread, right = svd(matrix)
    prior = rng.standard_normal((len(targets), matrix.shape[1]))
    residual = targets - prior @ matrix.T - rng.standard_normal(targets.shape)
    return prior + (residual @ left * (spread / (1 + spread**2))) @ right
