"""Sobol indices and main effects against analytic values."""

from functools import partial

import numpy as np
import pymc as pm
import pytest

import bayes_basis as bb


@pytest.fixture(
    scope="module", params=[bb.fit_emulator, partial(bb.fit_cell_emulator, shared=False)]
)
def ishigami(request):
    """The cells are Ishigami's function, its second term alone, and a constant."""
    priors = dict.fromkeys("abc", (-np.pi, np.pi))
    design = bb.design(priors, 250, random_seed=0)
    a, b, c = design[list(priors)].to_numpy().T
    second = 7 * np.sin(b) ** 2
    cells = [np.sin(a) * (1 + 0.1 * c**4) + second, second, 0 * a + 0.1]
    return request.param(bb.Ensemble(design, np.column_stack(cells), priors))


def test_indices_of_ishigami(ishigami):
    found = ishigami.sobol()
    first = np.array([[0.3139, 0, np.nan], [0.4424, 1, np.nan], [0, 0, np.nan]])
    total = np.array([[0.5576, 0, np.nan], [0.4424, 1, np.nan], [0.2437, 0, np.nan]])
    np.testing.assert_allclose(found.first_order_by_cell, first, atol=0.03)
    np.testing.assert_allclose(found.total_by_cell, total, atol=0.03)
    whole = np.average(total[:, :2], axis=1, weights=[13.845, 6.125])
    np.testing.assert_allclose(found.total["output"], whole, atol=0.03)


def test_main_effects_of_ishigami(ishigami):
    found = ishigami.main_effects(9)
    a, b, c = found["parameter_value"].transpose("parameter", ...).to_numpy()
    exact = [(1 + 0.02 * np.pi**4) * np.sin(a), 7 * np.sin(b) ** 2 - 3.5, 0 * c]
    np.testing.assert_allclose(found[..., 0], exact, atol=0.25)


def test_priors_and_controls_count():
    priors = {"a": (0, 1), "b": pm.Beta.dist(4, 4)}
    design = bb.design(dict.fromkeys("abt", (0, 1)), 40, random_seed=0)
    outputs = (design["a"] + design["t"] * design["b"] * 3).to_numpy()[:, None]
    emulator = bb.fit_emulator(bb.Ensemble(design, outputs, priors, controls=["t"]))
    found = emulator.sobol(controls={"t": 1 / 3})
    np.testing.assert_allclose(found.first_order["output"], [0.75, 0.25], atol=0.02)
    with pytest.raises(ValueError, match="controls"):
        emulator.sobol()


def test_one_parameter_explains_everything():
    design = bb.design({"a": (0, 1)}, 12, random_seed=0)
    emulator = bb.fit_emulator(bb.Ensemble(design, design[["a"]].values ** 2, {"a": (0, 1)}))
    assert emulator.sobol().total.loc["a", "output"] == pytest.approx(1, abs=0.02)
