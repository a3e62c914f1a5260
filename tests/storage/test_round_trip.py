"""What is loaded is what was saved."""

import dataclasses
import datetime
import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import bayes_basis as bb
from bayes_basis import cov
from bayes_basis.data import Operator
from bayes_basis.emulators import FieldEmulator
from bayes_basis.parameters import Prior
from bayes_basis.storage.schema import RECORDS
from tests.storage.answers import answers
from tests.storage.make_fixture import FLOW, HEAT, PRIORS, make_chain

X = xr.DataArray(np.linspace(0, 1, 6), coords={"x": np.linspace(0, 1, 6)})
NOISE = cov.WhiteNoise(sd=0.1)
DESIGN = pd.DataFrame(np.random.default_rng(0).random((14, 2)), columns=["a", "b"])
OUTPUTS = np.sin(DESIGN["a"].to_xarray() + 3 * X) + DESIGN["b"].to_xarray() * X
OUTPUTS = OUTPUTS.rename(index="run").rename("f")
RANGES = {"a": (0, 1), "b": (0, 1)}


@pytest.fixture(scope="module")
def again(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "é {a} b.nc"

    def save_and_load(obj):
        bb.save(obj, path)
        xr.load_datatree(path)  # Whatever the labels, xarray reads every group.
        return bb.load(path)

    return save_and_load


@pytest.fixture(scope="module")
def chain():
    return make_chain()


@pytest.mark.parametrize("name", RECORDS)
def test_the_format_lists_every_field_of_each_class(name):
    """If this fails, a stored class has changed: see the top of storage/schema.py."""
    record = RECORDS[name]
    assert not record.mismatches()
    assert dataclasses.replace(record, keys=f"{record.keys} other").mismatches() == {"other"}


@pytest.mark.parametrize("base", [cov.Covariance, Operator, FieldEmulator])
def test_the_format_lists_every_public_subclass(base):
    family, stored = [base], {record.kind for record in RECORDS.values()}
    for kind in family:
        family += kind.__subclasses__()
    ours = {kind for kind in family if kind.__module__.startswith("bayes_basis.")}
    assert {k for k in ours if not inspect.isabstract(k) and k.__name__[0] != "_"} <= stored


def test_a_new_process_gives_identical_answers(chain, tmp_path):
    points = pd.concat([chain.sample(5, random_seed=3), bb.design(PRIORS, 5, random_seed=3)])
    bb.save(chain, tmp_path / "chain.nc")
    script = (
        "import json, sys, pandas, bayes_basis; from tests.storage.answers import answers;"
        "points = pandas.DataFrame(json.load(sys.stdin));"
        "print(json.dumps(answers(bayes_basis.load(sys.argv[1]), points)))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "chain.nc"],
        input=json.dumps(points.to_dict("list")).encode(),
        cwd=Path(__file__).parents[2],
    )
    assert json.loads(output) == answers(chain, points)


def test_shared_objects_stay_shared_and_the_chain_goes_on(chain, again):
    loaded = again(chain)
    first, second, third = loaded.waves
    assert first.rule.predictor.predictor is first.emulator.predictor
    assert first.problem.alternatives[0][0].emulator is first.emulator
    assert first.emulator.observations is first.observations is third.observations
    assert first.emulator.basis.span.runs is first.emulator.ensemble.matrix
    assert second.emulator.ensemble is third.emulator.ensemble
    assert loaded.space.priors == chain.space.priors
    assert not first.emulator.ensemble.matrix.flags.writeable
    xr.testing.assert_identical(loaded.emulator.ensemble.outputs, chain.emulator.ensemble.outputs)
    pd.testing.assert_frame_equal(loaded.emulator.ensemble.design, chain.emulator.ensemble.design)

    before, after = (
        bb.history_match(each.waves[1].emulator, each.observations, within=each.up_to(1))
        for each in (chain, loaded)
    )
    assert (after.threshold, after.fraction) == (before.threshold, before.fraction)


def test_a_problem_and_its_corrections(chain, again):
    problem = chain.waves[1].problem
    loaded = again(problem)
    points = bb.design(PRIORS, 5, random_seed=0).assign(discrepancy_sd=0.01)
    np.testing.assert_array_equal(loaded.log_likelihood(points), problem.log_likelihood(points))
    np.testing.assert_array_equal(loaded.best_fits, problem.best_fits)
    assert loaded.misfits[0].normaliser == problem.misfits[0].normaliser
    assert loaded.fingerprint == problem.fingerprint
    for corrections in (problem.corrections, bb.Corrections(added=0)):
        np.testing.assert_equal(vars(again(corrections)), vars(corrections))


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_xarray_finds_each_part_under_its_name(chain, tmp_path, engine):
    bb.save(chain, tmp_path / "a.nc")
    tree, emulator = xr.load_datatree(tmp_path / "a.nc", engine=engine), chain.waves[0].emulator
    stored, runs = tree["waves/1/problem/emulator"], emulator.ensemble
    design, outputs = (stored["ensemble"][name].to_dataset() for name in ("design", "outputs"))
    pd.testing.assert_frame_equal(design.to_dataframe(), runs.design.rename_axis("run"))
    xr.testing.assert_identical(outputs[HEAT], runs.outputs[HEAT])
    xr.testing.assert_allclose(np.exp(outputs["log_flow m_s"]), runs.outputs[FLOW])
    np.testing.assert_array_equal(stored["skill"], emulator.skill)
    assert stored["corrections"].attrs["added"] == emulator.corrections.added
    assert tree["waves/3"].attrs["threshold"] == chain.threshold

    assert tree["waves/3/emulator/ensemble"].same_as == "/waves/2/problem/emulator/ensemble"
    groups = {node.path: node for node in tree.subtree}
    assert sum(HEAT in node and "run" in node[HEAT].dims for node in groups.values()) == 2
    assert set(stored["predictor"]) == {"variance", "inputs", "outputs", "parts"}


def test_names_that_clash_or_that_netcdf_refuses(again):
    names = ["vector", "<a"]
    design = DESIGN.set_axis(names, axis=1).set_axis([f"r\0{i}" for i in range(14)])
    field = OUTPUTS.drop_vars("run").rename(x="input").assign_coords({"a b": ("input", X.values)})
    outputs = xr.Dataset({"a/b": field, "a_b": field[:, 0].drop_vars(["input", "a b"]), "": -field})
    emulator = bb.fit_emulator(bb.Ensemble(design, outputs, dict.fromkeys(names, (0, 1))))
    loaded = again(emulator)
    xr.testing.assert_identical(loaded.ensemble.outputs, emulator.ensemble.outputs)
    xr.testing.assert_identical(loaded.predict(design).sd, emulator.predict(design).sd)


def test_a_matrix_of_errors_is_stored_once_for_all_its_alternatives(tmp_path):
    smooth = cov.Matern32(sd=0.1, lengthscale={"x": pm.Uniform.dist(0.2, 0.8)})
    observations = bb.Observations(OUTPUTS[0], cov.Matrix(0.01 * np.eye(6)) + smooth, 0)
    problem = bb.Problem.of(bb.fit_emulator(bb.Ensemble(DESIGN, OUTPUTS, RANGES)), observations)
    bb.save(problem, tmp_path / "a.nc")
    tree, loaded = xr.load_datatree(tmp_path / "a.nc"), bb.load(tmp_path / "a.nc")
    assert sum(v.shape == (6, 6) for node in tree.subtree for v in node.data_vars.values()) == 1
    before, after = ([e.geometry.log_det for (e,) in p.alternatives] for p in (problem, loaded))
    assert before == after and len(set(after)) == 3


def test_controls_and_separate_cell_processes(again):
    ensemble = bb.Ensemble(DESIGN, OUTPUTS, {"a": (0, 1)}, controls=["b"])
    values = xr.concat([np.sin(0.5 + 3 * X) + b * X for b in (0.2, 0.7)], "experiment")
    observations = bb.Observations(values, NOISE, settings=pd.DataFrame({"b": [0.2, 0.7]}))
    nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations)
    nroy = bb.match_cells(bb.fit_cell_emulator(ensemble, shared=False), observations, nroy)
    loaded = again(nroy)
    for wave in (1, 2):
        found = loaded.up_to(wave).implausibility(DESIGN)
        np.testing.assert_array_equal(found, nroy.up_to(wave).implausibility(DESIGN))


LABELS = {
    "datetime": pd.date_range("2001-01-01", periods=6),
    "noleap": xr.date_range("0001-01-01", periods=6, calendar="noleap", use_cftime=True),
    "timedelta": pd.to_timedelta(range(6), "h"),
    "text": ["", "a/b", "é ü", "北", "1", "__import__('os')"],
    "bytes": np.array([b"a", b"b", b"c", b"d", b"e", b"\xff"]),
    "float32": np.arange(6, dtype=np.float32) / 7,
    "big-endian": np.arange(6, dtype=">i4"),
    "intervals": pd.interval_range(0, 6),
    "dates": [datetime.date(2000, 1, day) for day in range(1, 7)],
}


@pytest.mark.parametrize("labels", LABELS)
def test_coordinates(labels, again):
    outputs = OUTPUTS.assign_coords(x=LABELS[labels], height=2.0).rename({"x": "côte / x"})
    outputs.attrs = {"_FillValue": np.float32(3), "none": None, "range": np.array([1, 2]), 3: {}}
    loaded = again(bb.Ensemble(DESIGN, outputs, RANGES)).outputs
    xr.testing.assert_identical(loaded, outputs.rename("f"))


def test_stacked_cells_failed_runs_and_odd_attributes(again):
    outputs = OUTPUTS.expand_dims(y=["n", "s"]).stack(cell=["y", "x"]).where(OUTPUTS.run != 3)
    with pytest.warns(UserWarning, match="Set aside"):
        ensemble = bb.Ensemble(DESIGN, outputs.to_dataset().assign_attrs(home=Path("a")), RANGES)
    loaded = again(ensemble)
    assert loaded.dropped == ensemble.dropped
    xr.testing.assert_identical(loaded.outputs, ensemble.outputs.assign_attrs(home="a"))


@settings(max_examples=20)
@given(
    arrays.arrays(
        arrays.scalar_dtypes().filter(lambda d: d.kind != "c") | arrays.unicode_string_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
    st.booleans(),
)
def test_any_array(again, array, transposed):
    array = array.T if transposed else array
    loaded = again(bb.Observations(X.assign_attrs(a=array), NOISE)).values.attrs["a"]
    assert loaded.dtype == array.dtype.newbyteorder("=") or loaded.dtype == array.dtype
    np.testing.assert_array_equal(loaded, array)


def test_every_covariance_and_operator(again):
    ensemble, scale = bb.Ensemble(DESIGN, OUTPUTS, RANGES), {"x": 0.3}
    error = (
        cov.WhiteNoise(sd=0.1 + X)
        + cov.Matern12(sd=1, lengthscale=scale) * cov.Matern52(sd=2, lengthscale=scale)
        + cov.Scaled(cov.Matrix(np.eye(6) + 1), sd=0.5)
        + cov.LowRank(X, sd=3)
        + cov.KernelConvolution(sd=1, lengthscale=scale, knots=3)
    )
    sites = pd.DataFrame({"x": [0.1, 0.7], "note": ["a", None]}, index=["Zürich", "b/c"])
    cases = [
        bb.Observations(X.values, error),
        bb.Observations([1.0, 2.0], NOISE, operator=bb.Stations(sites, field="f")),
        bb.Observations([1.0], NOISE, operator=bb.RegionMeans({"east": X > 0.5}, weights=X)),
        bb.Observations(xr.DataArray(2.0), NOISE, operator={"total": bb.WeightedSums(X)}),
    ]
    for observations in cases:
        old, new = observations.align(ensemble), again(observations).align(ensemble)
        xr.testing.assert_identical(new.label(new.values), old.label(old.values))
        np.testing.assert_array_equal(new.operator.toarray(), old.operator.toarray())
        np.testing.assert_array_equal(
            new.factor().solve(new.values), old.factor().solve(old.values)
        )


def test_priors_on_errors_keep_their_law_and_their_ties(again):
    sd, length = pm.Gamma.dist(2, 5), pm.Triangular.dist(0.1, 1, 0.3)
    error = cov.WhiteNoise(sd=sd) + cov.Matern32(sd=sd, lengthscale={"x": length})
    hour = cov.Matern12(sd=1, lengthscale={"t": pd.Timedelta("1h"), "u": np.timedelta64(2, "D")})
    loaded = again(again(bb.Observations(X, error, hour)))
    found = {name: Prior(prior) for name, prior in loaded.unknowns().items()}
    assert found == {"error_sd": Prior(sd), "error_lengthscale_x": Prior(length)}
    assert loaded.discrepancy.lengthscale == hour.lengthscale


def test_what_a_file_cannot_hold_is_refused(tmp_path):
    class Mine(cov.WhiteNoise):
        pass

    with pm.Model():
        sigma = pm.HalfNormal("sigma")
    free = pm.HalfNormal.dist(1)
    for error, message in [
        (cov.WhiteNoise(sd=2 * sigma), "'sigma', a variable of your PyMC model"),
        (cov.WhiteNoise(sd=free) + cov.LowRank(X, sd=2 * free), "functions of one distribution"),
        (Mine(sd=1), "Cannot save the Mine"),
    ]:
        with pytest.raises(TypeError, match=message):
            bb.save(bb.Observations(X, error), tmp_path / "a.nc")
    with pytest.raises(TypeError, match="object comes first"):
        bb.save("a.nc", bb.Observations(X, NOISE))
    assert not list(tmp_path.iterdir())


def test_a_regressor_or_a_rule_of_ones_own_is_refused_by_name(chain, tmp_path):
    class Plane:
        def fit(self, inputs, outputs):
            self.slopes = np.linalg.lstsq(inputs, outputs)[0]

        def predict(self, inputs):
            return inputs @ self.slopes

    class Gentle:
        names = ("tilt",)

        def score(self, values, stop):
            return values[:, 0] / 0.9

    path = tmp_path / "a.nc"
    bb.save(bb.Corrections(), path)
    before = path.read_bytes(), tmp_path.stat().st_mtime_ns
    emulator = bb.fit_emulator(bb.Ensemble(DESIGN, OUTPUTS, RANGES), regressor=Plane())
    for obj, name in [(emulator, "Plane at predictor"), (chain.restrict(Gentle()), "Gentle at")]:
        with pytest.raises(TypeError, match=f"Cannot save the {name}.*pickle"):
            bb.save(obj, path)
    assert (path.read_bytes(), tmp_path.stat().st_mtime_ns) == before


def test_a_posterior_is_plain_netcdf(tmp_path):
    draws = xr.Dataset({"débit x": (("chain", "draw"), np.eye(2))}, attrs={"tuned": True, "n": 3})
    tree = xr.DataTree.from_dict({"posterior": draws, "sample_stats": draws > 0})
    bb.save(tree, tmp_path / "a.nc")
    assert tree.posterior.attrs["tuned"] is True and not tree.attrs
    assert bb.load(tmp_path / "a.nc").posterior.attrs == {"tuned": "true", "n": 3}
    xr.testing.assert_equal(bb.load(tmp_path / "a.nc"), tree)
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "a.nc"), tree)
