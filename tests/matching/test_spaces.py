"""Switches, constraints, failures and widened priors, from the design to the posterior."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import softmax

import bayes_basis as bb
from bayes_basis.emulators.groups import find_groups
from bayes_basis.emulators.interactions import unseen_interactions
from bayes_basis.parameters.failures import SURE

pytestmark = pytest.mark.filterwarnings("ignore:Set aside")

X, SD = np.linspace(0, 1, 12), 0.15
OFFSETS = {"kain": 0.0, "tiedtke": 0.08, "zm": -0.05}
PRIORS = {
    "scheme": bb.Choice(list(OFFSETS), p=[0.5, 0.3, 0.2]),
    "n": pm.DiscreteUniform.dist(1, 4),
    "k1": (0, 1),
    "k2": (0, 1),
    ("a", "b", "c"): pm.Dirichlet.dist([2.0, 3.0, 4.0]),
}
ORDER = [bb.LinearConstraint({"k1": 1, "k2": -1}, upper=0)]
TRUTH = {"scheme": "tiedtke", "n": 2, "k1": 0.55, "k2": 0.6, "a": 0.3, "b": 0.3, "c": 0.4}


def simulate(design):
    table = pd.DataFrame(TRUTH | dict(design), design.index)
    table["scheme"] = table["scheme"].map(OFFSETS)
    shapes = np.cos(np.arange(6)[:, None] * np.pi * X) * [[1], [0.05], [0.6], [0.6], [1], [0.5]]
    return table.to_numpy(float)[:, :6] @ shapes


def observe(**point):
    z = simulate(pd.DataFrame([TRUTH | point]))[0]
    return bb.Observations(z, bb.cov.WhiteNoise(sd=SD), discrepancy=0)


def match(ensemble, observations, within=None):
    return bb.history_match(bb.fit_emulator(ensemble, observations), observations, within)


@pytest.fixture(scope="module")
def case():
    """The simulator fails where k2 > 0.75. The exact posterior is a weighted prior sample."""
    design = bb.design(PRIORS, 60, constraints=ORDER, random_seed=0)
    outputs = np.where(design[["k2"]] > 0.75, np.nan, simulate(design))
    nroy = match(bb.Ensemble(design, outputs, PRIORS, constraints=ORDER), observations := observe())
    idata = bb.calibrate(nroy.emulator, observations, nroy, random_seed=0)
    rng, n = np.random.default_rng(0), 200_000
    exact = pd.DataFrame(np.sort(rng.random((n, 2))), columns=["k1", "k2"])
    exact[["a", "b", "c"]] = rng.dirichlet([2, 3, 4], n)
    exact["scheme"], exact["n"] = (
        rng.choice(list(OFFSETS), n, p=[0.5, 0.3, 0.2]),
        rng.integers(1, 5, n),
    )
    weights = np.exp(-0.5 * np.sum((simulate(exact) - observations.values) ** 2, axis=1) / SD**2)
    exact = exact.sample(20_000, weights=weights, replace=True, random_state=0)
    fails = nroy.emulator.ensemble.failure_risk(exact) > SURE
    assert fails[exact.k2 > 0.82].all() and not fails[exact.k2 < 0.75].any()
    return SimpleNamespace(nroy=nroy, idata=idata, exact=exact[~fails], lost=fails.mean())


def check_posterior(idata, exact, tolerance):
    posterior = idata["posterior"].to_dataset()
    shares = posterior["scheme_probability"].mean(("chain", "draw")).to_series()
    assert (shares - exact["scheme"].value_counts(normalize=True)).abs().max() < tolerance
    assert (posterior["scheme"] == "zm").mean() == pytest.approx(shares["zm"])
    for name in ("n", "k1", "k2", "a", "b", "c"):
        for level in exact[name].quantile([0.1, 0.3, 0.5, 0.7, 0.9]):
            assert (
                abs((posterior[name] <= level).mean() - (exact[name] <= level).mean()) < tolerance
            )
    assert (posterior["k1"] <= posterior["k2"]).all() and posterior["n"].dtype.kind == "i"
    np.testing.assert_allclose(posterior["a"] + posterior["b"] + posterior["c"], 1)


def test_the_posterior_is_exact_and_says_what_failures_removed(case):
    check_posterior(case.idata, case.exact, 0.05)
    assert case.idata.attrs["posterior_lost_to_failures"] == pytest.approx(case.lost, abs=0.06)
    assert "Leaving out where they surely fail removed" in " ".join(repr(case.nroy).split())


def test_a_model_of_ones_own_has_the_same_posterior(case):
    with pm.Model():
        theta = bb.Parameters(case.nroy.emulator.ensemble)
        bb.FieldLikelihood("z", case.nroy.emulator, theta, observed=case.nroy.observations)
        pm.Normal("vague", theta["k1"], 100, observed=0)
        check_posterior(bb.sample(400, random_seed=0), case.exact, 0.08)


def test_the_next_design_obeys_the_constraint_and_does_not_fail(case):
    design = case.nroy.design(40, random_seed=0)
    assert case.nroy.contains(design).all() and design.scheme.nunique() > 1
    assert (design.k1 < design.k2).all() and np.mean(design.k2 > 0.75) <= 0.05
    changes = [{}, {"k1": 0.65}, {"k2": 0.85}, {"n": 2.5}, {"c": 0.6}]
    points = pd.DataFrame([TRUTH | change for change in changes])
    assert case.nroy.explain(points)["wave"].fillna(-1).tolist() == [-1, 0, 0, 0, 0]


def test_everything_is_saved_and_drawn(case, tmp_path):
    for name in ("nroy", "idata"):
        bb.save(getattr(case, name), tmp_path / f"{name}.nc")
    nroy, idata = bb.load(tmp_path / "nroy.nc"), bb.load(tmp_path / "idata.nc")
    assert nroy.sample(9, random_seed=0).equals(case.nroy.sample(9, random_seed=0))
    figure = bb.plots.marginals(idata, nroy, reference=TRUTH)
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == list(OFFSETS)
    assert bb.plots.failures(nroy).axes[0].get_xlabel() == "k2"
    lattice = bb.plots.lattice(nroy, parameters=["scheme", "a", "b"])
    ruled_out = lattice.axes[4].collections[0].get_array().mask
    assert ruled_out[-1, -1] and not ruled_out.all()  # Two shares cannot both be near 1.


def test_sensitivity_allows_for_dependence():
    rho, names = 0.6, ["u", "v", "s"]
    priors = {
        ("u", "v"): pm.MvNormal.dist([0, 0], cov=[[1, rho], [rho, 1]]),
        "s": bb.Choice([*"xyz"]),
    }
    design = bb.design(priors, 40, random_seed=0)
    y = design.u + design.s.map({"x": 1, "y": -1, "z": 0}) * 1.5**0.5
    emulator = bb.fit_emulator(bb.Ensemble(design, y.to_numpy(), priors))
    indices, effects = emulator.sobol(), emulator.main_effects(3)
    np.testing.assert_allclose(
        indices.first_order.loc[names].squeeze(), [0.5, rho**2 / 2, 0.5], atol=0.03
    )
    np.testing.assert_allclose(indices.total.loc[names].squeeze(), 0.5, atol=0.03)
    given = effects.sel(parameter="v")
    np.testing.assert_allclose(given, rho * given["parameter_value"], atol=0.15)
    assert effects["parameter_label"].sel(parameter="s").values.tolist() == [*"xyz"]


def test_levels_that_are_narrow_separate_modes_get_their_exact_probabilities():
    """Each level shifts `k1` by many sds, and leaves a faint pattern that tells it apart."""
    rng, sd, count = np.random.default_rng(1), 0.005, 10
    shifts, faint = rng.uniform(-0.2, 0.2, count), rng.normal(0, sd / 2, count)
    priors, shapes = {"k1": (0, 1), "m": bb.Choice(range(count))}, np.cos([[3], [11]] * X)
    design = bb.design(priors, 60, random_seed=0)
    outputs = np.column_stack([design.k1 + shifts[design.m], faint[design.m]]) @ shapes
    ensemble, z = bb.Ensemble(design, outputs, priors), rng.normal(0.5 * shapes[0], sd)
    assert len(set(find_groups(ensemble.inputs))) == 60  # No level is left out as a whole.
    assert unseen_interactions(ensemble.inputs) is None
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=sd), discrepancy=0)
    idata = bb.calibrate(bb.fit_emulator(ensemble, observations), observations, random_seed=0)
    misfits = np.linalg.lstsq(shapes[:1].T, (z - np.outer(faint, shapes[1])).T)[1]
    found = idata["posterior"]["m_probability"].mean(("chain", "draw"))
    np.testing.assert_allclose(found, softmax(-0.5 * misfits / sd**2), atol=0.03)


def test_switches_are_read_from_files_as_parameters_and_as_controls(tmp_path):
    priors = {"k1": (0, 1), "grid": bb.Choice([10, 25])}
    design = bb.design(priors | {"scheme": PRIORS["scheme"]}, 24, random_seed=0)
    bb.write_design(design, tmp_path / "design.csv")
    xr.DataArray(simulate(design), {"run": design.index}, ("run", "x")).to_netcdf(tmp_path / "y.nc")
    ensemble = bb.open_ensemble(
        tmp_path / "design.csv", tmp_path / "y.nc", priors, controls="scheme"
    )
    pd.testing.assert_frame_equal(ensemble.design, design)
    settings = pd.DataFrame({"scheme": ["zm", "tiedtke"]})
    z = xr.DataArray(simulate(settings), dims=("experiment", "x"))
    noise = bb.cov.WhiteNoise(sd=0.02)
    for labels, fits in [(settings, True), (settings[::-1], False)]:
        observations = bb.Observations(z, noise, discrepancy=0, settings=labels)
        if fits:
            kept = match(ensemble, observations).sample(50, random_seed=0)
            assert (kept.k1 - 0.55).abs().max() < 0.05
        else:
            with pytest.raises((bb.EmptyNROYError, bb.TerminalCaseError)):
                match(ensemble, observations)


def wave(priors, n, **options):
    design = bb.design(priors, n, random_seed=0, **options)
    return bb.Ensemble(design, simulate(design), priors)


def test_an_old_wave_rules_out_only_what_it_covered():
    narrow = {"k1": (0, 1), "k2": (0, 1), "scheme": bb.Choice(["zm", "kain"])}
    wider = narrow | {"k1": (0, 2), "scheme": bb.Choice(list(OFFSETS))}
    first = wave(narrow, 20)
    old = match(first, observe(k1=0.2, scheme="kain"))
    second = wave(wider, 15, existing=first)
    assert np.mean((second.design.k1 > 1) | (second.design.scheme == "tiedtke")) > 0.9
    pooled = first.pool(second)
    assert pooled.n_runs == 35 and pooled.space.priors == second.pool(first).space.priors
    assert pooled.space.priors == second.space.priors
    points = pd.DataFrame(
        {"k1": [0.2, 0.9, 1.5, 0.9], "k2": 0.6, "scheme": ["kain"] * 3 + ["tiedtke"]}
    )
    assert old.on(pooled.space).contains(points).tolist() == [True, False, True, True]
    nroy = match(pooled, observe(k1=1.5), old)
    assert nroy.explain(points)["wave"].fillna(0).tolist()[:3] == [2, 1, 0]
    posterior = bb.calibrate(nroy.emulator, nroy.observations, old, random_seed=0)["posterior"]
    assert abs(posterior["k1"].mean() - 1.5) < 0.03


def test_a_parameter_can_be_freed():
    first, second = wave({"k1": (0, 1)}, 10), wave({"k1": (0, 1), "k2": (0, 1)}, 10)
    old = match(first, observe(k1=0.1))
    with pytest.raises(ValueError, match=r"fixed=\{'k2'"):
        first.pool(second)
    pooled = first.pool(second, fixed={"k2": 0.6})
    listed = bb.Ensemble(first.design.assign(k2=0.6), first.outputs, first.space.priors)
    pd.testing.assert_frame_equal(listed.pool(second).design, pooled.design)
    assert match(pooled, observe(k1=0.9, k2=0.2), old).contains({"k1": 0.9, "k2": 0.2}).all()


def test_a_level_without_runs_is_refused_or_left_open():
    ensemble = wave({"k1": (0, 1), "scheme": PRIORS["scheme"]}, 30)
    part = ensemble.select(ensemble.design.scheme == "kain")
    with pytest.raises(ValueError, match=r"No usable run has scheme at '\w+', '\w+'"):
        match(part, observe(scheme="kain"))
    first = match(ensemble, observe(scheme="kain"))
    with pytest.warns(UserWarning, match="cannot rule it out"):
        second = match(part, first.observations, first)
    points = pd.DataFrame({"k1": np.linspace(0, 1, 50), "scheme": "zm"})
    np.testing.assert_array_equal(second.contains(points), first.contains(points))


def test_a_column_that_was_left_out_is_named_but_a_harmless_one_is_not():
    design = bb.design(
        {"k1": (0, 1), "k2": (0, 1), "scheme": PRIORS["scheme"], "idle": (0, 1)}, 40, random_seed=0
    )
    design = design.assign(case=range(40), twice=2 * design.k1)
    for name in ("k2", "scheme"):
        priors = {key: PRIORS[key] for key in ("k1", "k2", "scheme") if key != name}
        with pytest.warns(UserWarning, match=f"column '{name}' is not among the priors") as caught:
            emulator = bb.fit_emulator(bb.Ensemble(design, simulate(design), priors))
        assert str(caught[0].message).count("The design's column") == 1
        assert f"column '{name}'" in " ".join(repr(emulator).split())


def test_run_waves_takes_switches_constraints_and_a_narrower_ensemble(tmp_path):
    priors = {key: PRIORS[key] for key in ("scheme", "k1", "k2")}
    given = wave(priors | {"k2": (0, 0.5)}, 15, constraints=ORDER)
    given = bb.Ensemble(given.design, given.outputs, given.space.priors, constraints=ORDER)

    def simulator(point):
        assert point["k1"] < point["k2"]
        return simulate(pd.DataFrame([point]))[0]

    options = {"max_runs": 25, "constraints": ORDER, "report": False, "random_seed": 0}
    with ThreadPoolExecutor(1) as executor:
        result = bb.run_waves(
            simulator, priors, observe(), tmp_path, ensemble=given, executor=executor, **options
        )
    assert not result.ensemble.dropped and result.nroy.contains(TRUTH).all()
    with pytest.raises(ValueError, match="or wider ones"):
        bb.run_waves(
            simulator, priors | {"k1": (0, 0.1)}, observe(), tmp_path, ensemble=given, **options
        )
