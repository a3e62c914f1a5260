"""What each observed field would say of the coefficients, if the others had not been observed."""

from collections.abc import Sequence

import numpy as np

from bayes_basis.basis import Misfit
from bayes_basis.problem.discrepancy.evidence import Evidence, Node
from bayes_basis.problem.discrepancy.features import Features
from bayes_basis.problem.discrepancy.products import Fields
from bayes_basis.problem.discrepancy.reweighing import reweighed
from bayes_basis.problem.experiment import Experiment

_FAINT = 1e-12  # the weight of the other fields, which keeps the runs' axes apart


def field_misfits(
    experiment: Experiment, features: Sequence[Features] = (), node: Node = ()
) -> dict[str, Misfit]:
    """Theorem 1 for each field alone, with any learned discrepancy at its `node`."""
    alignment, fields = experiment.alignment, Fields(experiment, features)
    covariances = alignment.covariances().items()
    grams = {name: fields.gram(name, w.factor(alignment.cells(name))) for name, w in covariances}
    evidence, misfits = Evidence([experiment], tuple(features), np.zeros(1)), {}
    for name in grams:
        parts = {k: (gram * (1.0 if k == name else _FAINT), 0.0) for k, gram in grams.items()}
        misfits[name] = evidence.under([reweighed(fields, parts)]).misfit(node)
    return misfits
