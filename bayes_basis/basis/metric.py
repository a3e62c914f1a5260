"""The norm in which the basis is chosen."""

from typing import Literal

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.basis.geometry import Geometry, Span
from bayes_basis.cov.factors.base import Diagonal
from bayes_basis.data import Alignment, Layout

type Norm = Literal["blended", "weighted", "l2"]

# The total variance that a field is given where no error says what it is worth: enough to be
# emulated well, and beside observed cells too little to crowd them out.
_UNOBSERVED_VARIANCE, _UNWEIGHTED_VARIANCE = 30.0, 5e4
_UNCORRELATED_SHARE = 10.0


def coordinates(norm: Norm, span: Span, layout: Layout, alignment: Alignment | None) -> Floats:
    """The span's fields in coordinates where `norm` is the Euclidean one.

    Without observations there is no W, and each field is given the same total variance instead.
    """
    if norm == "l2":
        return span.coordinates(np.ones(layout.size))
    if alignment is None:
        return span.coordinates(_field_weights(span, layout, _UNWEIGHTED_VARIANCE))
    geometry = span.measure(alignment)
    return geometry.rows if norm == "weighted" else _blend(span, layout, alignment, geometry)


def _blend(span: Span, layout: Layout, alignment: Alignment, geometry: Geometry) -> Floats:
    """The span's fields in the W norm, extended where that alone would give poor predictions.

    Unobserved cells join in, so that they are emulated too. Whitening a correlated W magnifies
    whatever is rough, numerical artefacts included, and principal components then mix it into the
    large smooth patterns; so W's diagonal joins in as well. A diagonal W on every cell is left
    as it is.
    """
    parts = [geometry.rows]
    blocks = [w.variance(alignment.cells(name)) for name, w in alignment.covariances().items()]
    diagonal = Diagonal(np.concatenate(blocks))
    if diagonal.log_det - geometry.log_det > 1e-6 * geometry.size and geometry.rows.any():
        rows = span.measure(alignment, diagonal).rows
        parts.append(rows * np.sqrt(_UNCORRELATED_SHARE * np.sum(parts[0] ** 2) / np.sum(rows**2)))
    if alignment.unobserved.any():
        weights = _field_weights(span, layout, _UNOBSERVED_VARIANCE)
        parts.append(span.coordinates(weights * alignment.unobserved))
    return np.hstack(parts)


def _field_weights(span: Span, layout: Layout, worth: float) -> Floats:
    n, weights = len(span.runs), np.zeros(layout.size)
    variances = span.cellwise(lambda fields: fields[:n].var(axis=0))
    for cells in layout.fields.values():
        total = variances[cells].sum()
        if total > 1e-26 * np.sum(span.mean[cells] ** 2):
            weights[cells] = np.sqrt(worth / total)
    return weights
