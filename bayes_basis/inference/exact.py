"""The misfits at any setting of the errors, worked out in full."""

from collections.abc import Callable, Sequence

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry, Misfit
from bayes_basis.basis.subspace import Subspace
from bayes_basis.data import Alignment
from bayes_basis.emulators import Emulator
from bayes_basis.inference.tables import encode
from bayes_basis.inference.unknowns import Chart, Unknown, setting
from bayes_basis.matching.yardstick import Yardstick


class Exact:
    """Methods take a point of the `chart`. Each factorisation of W is made once.

    What a new run adds outside the span, as a multiple of W, is `outside` times the size in the W
    norm of what the basis leaves of the runs. Cross-validation sets that ratio at one setting.
    """

    def __init__(
        self,
        emulator: Emulator,
        alignments: Sequence[Alignment],
        unknowns: Sequence[Unknown],
        tick: Callable[[], object],
    ) -> None:
        self.emulator, self.alignments, self.unknowns = emulator, alignments, unknowns
        self.chart = Chart.of(unknowns, alignments)
        self.outside = np.zeros(len(alignments))
        self.factorised: dict[bytes, list[Geometry]] = {}
        self._tick = tick
        self._anchor = self.chart.coordinates(np.array([u.prior.quantile(0.5) for u in unknowns]))

    def geometries(self, point: Floats) -> list[Geometry]:
        base, multiplier = point.copy(), 1.0
        if (scale := self.chart.scale) is not None:
            base[scale], multiplier = self._anchor[scale], np.exp(point - self._anchor)[scale]
        if (key := base.tobytes()) not in self.factorised:
            self._tick()
            values, span = setting(self.unknowns, self.chart.values(base)), self.emulator.basis.span
            self.factorised[key] = [span.measure(a, a.factor(values)) for a in self.alignments]
        return [geometry.scaled(multiplier) for geometry in self.factorised[key]]

    def misfits(self, point: Floats) -> list[Misfit]:
        subspace = self.emulator.basis.subspace
        return [
            subspace.projector(each.rows).misfit(each, outside * leftover(subspace, each))
            for each, outside in zip(self.geometries(point), self.outside, strict=True)
        ]

    def encoded(self, point: Floats) -> Floats:
        spread = self.emulator.basis.subspace.scores.std(axis=0)
        return np.hstack([encode(m, np.where(spread > 0, spread, 1)) for m in self.misfits(point)])

    def cross_validate(self, point: Floats) -> list[Misfit]:
        """Set `outside`, and return the misfits that errors fixed at `point` would give."""
        misfits = []
        for e, each in enumerate(self.geometries(point)):
            yardstick = Yardstick.measure(self.emulator, each)
            size = leftover(self.emulator.basis.subspace, each)
            self.outside[e] = size and yardstick.outside_variance / size
            misfits.append(yardstick.misfit(each))
        return misfits


def leftover(subspace: Subspace, geometry: Geometry) -> float:
    """The trace of Var[ε] in the W norm."""
    return float(np.sum(subspace.residual_root(geometry.rows) ** 2))
