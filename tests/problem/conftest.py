"""Small problems, and their density worked out with full matrices."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import bayes_basis as bb

TIME = np.linspace(0, 1, 40)


def curve(a, b, load=1.0, time=TIME):
    values = load * a * np.sin(4 * time + np.log(b)) + np.exp(-b * load * time)
    return xr.DataArray(values, {"time": time})


@pytest.fixture(scope="session")
def simulate():
    return curve


@pytest.fixture(scope="session")
def emulator():
    priors = {"a": (0.5, 1.5), "b": (0.5, 3.0)}
    design = bb.design(priors, 14, random_seed=0)
    outputs = xr.concat([curve(**row) for row in design.to_dict("records")], "run")
    return bb.fit_emulator(bb.Ensemble(design, outputs, priors), n_vectors=3)


@pytest.fixture(scope="session")
def controlled():
    """An emulator with a control, and the settings of three experiments."""
    priors, controls = {"a": (0.5, 1.5), "b": (0.5, 3.0)}, {"load": (0.5, 2.0)}
    design = bb.design(priors | controls, 24, random_seed=0)
    outputs = xr.concat([curve(**row) for row in design.to_dict("records")], "run")
    ensemble = bb.Ensemble(design, outputs, priors, controls=controls)
    return bb.fit_emulator(ensemble, n_vectors=3), pd.DataFrame({"load": [0.8, 1.0, 1.7]})


@pytest.fixture(scope="session")
def dense():
    return dense_log_density


@pytest.fixture(scope="session")
def moments():
    return dense_moments


def dense_log_density(problem, values, errors=None, beta=1.0):
    """log N(z; m, V + (W + what is not emulated) / beta) at one point."""
    residual, total = dense_moments(problem, values, errors, beta)
    return multivariate_normal(cov=total).logpdf(residual)


def dense_moments(problem, values, errors=None, beta=1.0):
    """z − m, and its covariance without any learned discrepancy."""
    emulator, space = problem.emulator, problem.space
    span, subspace = emulator.basis.span, emulator.basis.subspace
    inputs = np.vstack([space.inputs(values[None], each) for each in problem.controls])
    means, covariance = emulator.widened.means(inputs), emulator.widened.covariance(inputs)
    covariance = covariance * problem.corrections.variance_factors[:, None, None]
    residuals, vectors, blocks = [], [], []
    for e, (_, each) in enumerate(problem.observations.fix(errors or {}).experiments()):
        aligned = each.align(emulator.ensemble)
        w = block_diag(*(c.dense(aligned.cells(k)) for k, c in aligned.covariances().items()))
        rows = aligned.observe(span.combine(np.eye(len(span))))
        root, lower = subspace.near_root(rows), np.linalg.cholesky(w)
        _, spread, axes = np.linalg.svd(np.linalg.solve(lower, rows.T).T, full_matrices=False)
        inside = axes[spread > 1e-11 * spread[0]] @ lower.T
        trace = np.sum(np.linalg.solve(lower, root.T) ** 2)
        outside = (
            (problem.discrepancy or problem.corrections).outside[e]
            * trace
            / max(len(w) - len(inside), 1)
        )
        blocks.append(w + root.T @ root + outside * (w - inside.T @ inside))
        vectors.append(subspace.weights @ rows)
        residuals.append(aligned.values - aligned.observe(span.mean) - means[e] @ vectors[e])
    pairs = list(enumerate(vectors))
    total = np.block([[a.T * covariance[:, e, f] @ b for f, b in pairs] for e, a in pairs])
    total += block_diag(*blocks) / beta
    return np.concatenate(residuals), total
