"""Small simulators, and the dense formulas that the library's are compared with."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.linalg import block_diag

import bayes_basis as bb

X = np.linspace(0, 1, 40)
PRIORS = {"a": (0.0, 1.0), "taux d'été": (1.0, 3.0)}
TRUTH = np.array([0.6, 1.8])


class Toy(SimpleNamespace):
    def __repr__(self):
        return "<toy>"

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))


def simulate(values, load=0.0):
    a, b = np.atleast_2d(values).T[:2, :, None]
    return np.sin(3 * a * X + b) + b * np.exp(-(((X - a) / 0.3) ** 2)) + load * np.cos(4 * X * a)


def label(rows, *dims):
    return xr.DataArray(rows, {"x": X}, (*dims, "x"), name="y")


def dense(process, values, errors=None):
    """The joint mean of z, and its covariance by part, for parameters `values`."""
    emulator, basis = process.emulator, process.emulator.basis
    points = np.hstack([np.tile(values, (len(process.settings), 1)), process.settings])
    inputs = emulator.ensemble.space.inputs(points)
    between = emulator.widened.covariance(inputs) * process.variance_factors[:, None, None]
    fields = basis.span.runs - basis.span.mean
    root = basis.subspace.near_root(fields)
    simulator = sum(np.kron(c, np.outer(v, v)) for c, v in zip(between, basis.matrix, strict=True))
    simulator += np.kron(np.eye(len(inputs)), root.T @ root)
    noise, outside = [], []
    for e, alignment in enumerate(process.alignments):
        w = alignment.covariances(errors)["y"].dense(alignment.cells("y"))
        lower = np.linalg.cholesky(w)
        geometry = basis.span.measure(alignment, alignment.factor(errors))
        axes = np.linalg.svd(np.linalg.solve(lower, alignment.observe(fields).T))[0]
        spare = lower @ axes[:, geometry.rows.shape[1] :]
        noise.append(w)
        outside.append(process.outside_variance(e, geometry) * spare @ spare.T)
    observe = block_diag(*(alignment.operator.toarray() for alignment in process.alignments))
    mean = basis.fields(emulator.predictor.moments(inputs)[0]).ravel()
    outside = block_diag(*outside)
    total = observe @ simulator @ observe.T + block_diag(*noise) + outside
    return SimpleNamespace(
        mean=mean, simulator=simulator, outside=outside, observe=observe, total=total
    )


@pytest.fixture(scope="session")
def toy():
    """A rough emulator of a curve, so that every source of variance matters."""
    design = bb.design(PRIORS, 16, random_seed=0)
    ensemble = bb.Ensemble(design, label(simulate(design.to_numpy()), "run"), priors=PRIORS)
    z = simulate(TRUTH)[0] + 0.1 * np.random.default_rng(0).standard_normal(len(X))
    z[10:16] = np.nan
    observations = bb.Observations(label(z), bb.cov.WhiteNoise(sd=0.1), discrepancy=0)
    emulator = bb.fit_emulator(ensemble, observations, n_vectors=3)
    return Toy(
        ensemble=ensemble,
        emulator=emulator,
        observations=observations,
        nroy=bb.history_match(emulator, observations),
        z=label(z),
        x=X,
        truth=TRUTH,
        simulate=simulate,
        label=label,
        dense=dense,
    )


@pytest.fixture(scope="session")
def controlled():
    """The same curve under a control input, observed at three settings with different masks."""
    design = bb.design({**PRIORS, "load": (0.0, 1.0)}, 30, random_seed=0)
    outputs = label(simulate(design.to_numpy(), design[["load"]].to_numpy()), "run")
    ensemble = bb.Ensemble(design, outputs, priors=PRIORS, controls=["load"])
    loads = np.array([[0.2], [0.3], [0.9]])
    z = simulate(TRUTH, loads) + 0.1 * np.random.default_rng(1).standard_normal((3, len(X)))
    z[1, 2:] = np.nan  # fewer cells than vectors

    def observations(error, discrepancy=0):
        settings = pd.DataFrame(loads, columns=["load"])
        return bb.Observations(label(z, "experiment"), error, discrepancy, settings=settings)

    return SimpleNamespace(emulator=bb.fit_emulator(ensemble, n_vectors=4), observed=observations)
