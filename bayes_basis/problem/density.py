"""Theorem 1 for several experiments at once, at a batch of points."""

from collections.abc import Sequence

import numpy as np

from bayes_basis._batches import batches
from bayes_basis._types import Floats
from bayes_basis.basis import Misfit
from bayes_basis.emulators.predictors import Predictor
from bayes_basis.parameters import ParameterSpace

type Moments = Sequence[tuple[Floats, Floats]]  # means and variances, for each experiment


def independent_log_likelihood(misfits: Sequence[Misfit], moments: Moments) -> Floats:
    """log p(z | x) up to a constant, as if the emulator's errors were unrelated between them."""
    terms = [misfit.terms(*each) for misfit, each in zip(misfits, moments, strict=True)]
    return -0.5 * np.sum(terms, axis=(0, 1))


def joint_terms(
    misfits: Sequence[Misfit],
    predictor: Predictor,
    space: ParameterSpace,
    controls: Floats,
    values: Floats,
) -> Floats:
    """I(x), and the rest of −2 log p(z | x), as two rows.

    Each coefficient's errors are correlated between the experiments, so V is full and H is block
    diagonal.
    """
    constants = np.sum([[m.reconstruction_error, m.normaliser] for m in misfits], axis=0)[:, None]
    count, q = len(misfits), len(predictor.variance)
    if count == 1:
        return constants + misfits[0].terms(*predictor.moments(space.inputs(values, controls[0])))
    loadings = np.array([misfit.loadings for misfit in misfits])
    targets, terms = np.array([misfit.target for misfit in misfits]), np.empty((2, len(values)))
    scaled = loadings * np.sqrt(misfits[0].variance_factors)
    for batch in batches(len(values), (count * q) ** 2):
        inputs = np.stack([space.inputs(values[batch], each) for each in controls], axis=1)
        mean = predictor.means(inputs.reshape(-1, inputs.shape[-1])).reshape(-1, count, q)
        covariance = np.array([predictor.covariance(each) for each in inputs])
        total = np.einsum("eik,pkef,fjk->peifj", scaled, covariance, scaled, optimize=True)
        root = np.linalg.cholesky(total.reshape(-1, count * q, count * q) + np.eye(count * q))
        residual = (targets - np.einsum("eik,pek->pei", loadings, mean)).reshape(len(root), -1, 1)
        terms[0, batch] = np.sum(np.linalg.solve(root, residual) ** 2, axis=(1, 2))
        terms[1, batch] = 2 * np.log(root.diagonal(0, 1, 2)).sum(axis=1)
    return constants + terms
