"""Lazy ensembles, simulator runs and screening on a local cluster, against the same in memory."""

import ctypes
import os
import pickle
import time
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from threadpoolctl import threadpool_info

import bayes_basis as bb
from bayes_basis._threads import thread_count
from bayes_basis.basis import Span
from bayes_basis.basis.geometry import compress
from bayes_basis.data import lazy
from benchmarks.simulators import synthetic, unit_design

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

POINTS = unit_design(300, 2, 1)[0]
NOISE = bb.cov.WhiteNoise(sd=0.05)
SMOOTH = bb.cov.ExpQuad(sd=0.1, lengthscale={"y": 0.2, "x": 0.2}) + NOISE
MEMORY_LIMIT = 80 * 10**6


@contextmanager
def one_worker(folder, memory_limit=None):
    """One worker, which its nanny restarts if it dies."""
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=folder,
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    patience = {"distributed.comm.timeouts.connect": "5s"}  # for a worker that has been killed
    with dask.config.set(patience), one_worker(tmp_path_factory.mktemp("worker")) as client:
        yield client


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(lazy, "_BLOCK", 1500)


def problem(n_runs, side):
    design, outputs, priors = synthetic(n_runs + 1, 2, (side, side), 0)
    truth = outputs[-1] + 0.05 * np.random.default_rng(1).standard_normal((side, side))
    return design[:-1], outputs[:-1], priors, truth


def answers(ensemble, observations, **options):
    emulator = bb.fit_emulator(ensemble, observations, **options)
    nroy, prediction = bb.history_match(emulator, observations), emulator.predict(POINTS[:2])
    return [prediction.mean, prediction.sd, nroy.implausibility(POINTS), nroy.threshold]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Set aside")
@pytest.mark.parametrize("chunks", [{"run": 3}, {"y": 7}], ids=["by runs", "by cells"])
def test_lazy_outputs_are_screened_and_pooled_alike(chunks, small_blocks):
    design, outputs, priors, _ = problem(16, 14)
    outputs = np.exp(outputs).where(outputs.x + outputs.y < 1.5)
    outputs[2], outputs[5], outputs[7, 0, 0] = np.nan, 1e30, np.nan
    fields = xr.Dataset({"map": outputs.astype("float32"), "total": outputs.sum(["x", "y"])})
    eager, later = (
        bb.Ensemble(design, each, priors, transform={"map": "log"})
        for each in (fields, fields.assign(map=fields["map"].chunk(chunks)))
    )
    assert later.dropped == eager.dropped and set(later.dropped) == {2, 5}
    pooled = later.select([3, 1]).pool(eager)
    assert lazy.is_lazy(pooled.matrix) and pooled.outputs["map"].chunks
    xr.testing.assert_identical(pooled.outputs.compute(), eager.select([3, 1]).pool(eager).outputs)


@pytest.mark.filterwarnings("ignore:Set aside", "ignore:The specified chunks")
@pytest.mark.parametrize("source", ["{run}.nc", "all.nc", "all.zarr"])
def test_files_open_lazily(source, client, tmp_path):
    design, outputs, priors, _ = problem(8, 6)
    for run in design.index[1:]:
        outputs[run, :: -1 if run == 3 else 1].to_netcdf(tmp_path / f"{run}.nc")
    (tmp_path / "2.nc").write_bytes((tmp_path / "2.nc").read_bytes()[:500])
    outputs.to_netcdf(tmp_path / "all.nc")
    outputs.to_zarr(tmp_path / "all.zarr", consolidated=False)
    eager, later = (
        bb.open_ensemble(design, tmp_path / source, priors, chunks=each, preprocess=lambda d: 2 * d)
        for each in (None, {"run": 1})
    )
    assert lazy.is_lazy(later.matrix) and later.dropped.keys() == eager.dropped.keys()
    xr.testing.assert_identical(later.outputs.compute(), eager.outputs)


def test_a_lazy_ensemble_is_matched_validated_and_saved(client, small_blocks, tmp_path):
    design, outputs, priors, truth = problem(16, 14)
    observations = bb.Observations(truth.where(truth.x < 0.8), error=SMOOTH)
    eager, later = (bb.Ensemble(design, each, priors) for each in (outputs, outputs.chunk(run=8)))
    assert_same(answers(later, observations), answers(eager, observations))

    emulator = bb.fit_emulator(later, observations)
    bb.save(emulator, tmp_path / "a.nc")
    loaded, whole = bb.load(tmp_path / "a.nc", lazy=True), bb.load(tmp_path / "a.nc")
    assert lazy.is_lazy(loaded.ensemble.matrix) and loaded.basis.span.runs is loaded.ensemble.matrix
    np.testing.assert_array_equal(whole.ensemble.matrix, eager.matrix)
    xr.testing.assert_allclose(loaded.predict(POINTS).sd, emulator.predict(POINTS).sd)
    pd.testing.assert_frame_equal(loaded.validate().runs, whole.validate().runs)

    bb.save(eager, tmp_path / "a.nc")
    with pytest.raises(ValueError, match="was replaced"):
        loaded.ensemble.matrix.compute()


def test_an_ensemble_three_times_the_memory_limit(tmp_path, monkeypatch):
    """This limit is less than a worker's imports, so it is held against what the work allocates."""
    monkeypatch.setattr(lazy, "_BLOCK", 2**19)
    (design, priors), axis = unit_design(70, 2, 0), np.linspace(0, 1, 660)

    def simulate(points):
        a, b = points.T[:, :, None, None]
        return np.sin(3 * axis + a) + b * np.cos(axis[:, None] * (1 + a))

    fields = da.from_array(design.values, (1, 2)).map_blocks(
        simulate, new_axis=2, chunks=(1, 660, 660), meta=np.empty((0, 0, 0))
    )
    outputs = xr.DataArray(fields, {"y": axis, "x": axis}, ["run", "y", "x"])
    noise = 0.05 * np.random.default_rng(0).standard_normal((660, 660))
    observations = bb.Observations(simulate(np.array([[0.4, 0.6]]))[0] + noise, NOISE, 0)

    def implausibility(outputs):
        emulator = bb.fit_emulator(bb.Ensemble(design, outputs, priors), observations, n_vectors=3)
        return bb.history_match(emulator, observations, bound="field").implausibility(POINTS)

    settings = {f"distributed.worker.memory.{k}": False for k in ("spill", "pause", "terminate")}
    settings |= {f"distributed.p2p.{part}.buffer": "4 MiB" for part in ("comm", "storage")}
    with dask.config.set(settings), one_worker(tmp_path, MEMORY_LIMIT) as client:
        client.submit(compress, np.eye(1)).result()  # It imports the library.
        client.run(lambda: tracemalloc.start())
        found = implausibility(outputs)
        [(_, peak)] = client.run(lambda: tracemalloc.get_traced_memory()).values()
    assert 3 * peak < 3 * MEMORY_LIMIT < outputs.nbytes
    # The search for hyperparameters magnifies rounding, which shows where the variance is tiny.
    expected = implausibility(outputs.copy(data=simulate(design.values)))
    np.testing.assert_allclose(found, expected, rtol=0.05)


def test_screening_sends_no_fields_and_uses_one_thread(client, monkeypatch):
    design, outputs, priors, truth = problem(16, 100)
    observations = bb.Observations(truth, error=SMOOTH)
    emulator = bb.fit_emulator(bb.Ensemble(design, outputs, priors), observations)
    nroy = bb.history_match(emulator, observations)
    points = pd.concat([POINTS, nroy.sample(20, random_seed=0)])
    monkeypatch.setattr("bayes_basis.matching.screening._CHUNK", 128)
    np.testing.assert_array_equal(nroy.contains(points, client=client), nroy.contains(points))
    found = nroy.implausibility(points, client=client)
    np.testing.assert_allclose(found, nroy.implausibility(points))
    assert len(pickle.dumps(nroy.rules)) < outputs.nbytes / 10
    assert client.submit(thread_count).result() == 1
    assert {pool["num_threads"] for pool in client.submit(threadpool_info).result()} == {1}
    with pytest.raises(TypeError, match=r"distributed\.Client"):
        nroy.contains(points, client="cluster")


def test_a_killed_worker_loses_no_finished_run(client, tmp_path):
    design, priors = unit_design(6, 2, 0)
    log, worker = tmp_path / "started.txt", client.submit(os.getpid, pure=False).result()

    def simulator(point):
        with log.open("a") as file:
            file.write(f"{point['x1']}\n")
        if len(log.read_text().split()) == 4:
            psutil.Process(worker).kill()
            time.sleep(100)
        return point["x1"] + np.arange(3) * point["x2"]

    ensemble = bb.run_simulator(simulator, design, tmp_path, priors, executor=client, chunks={})
    expected = design[["x1"]].values + np.arange(3) * design[["x2"]].values
    np.testing.assert_array_equal(ensemble.matrix.compute(), expected)
    started = log.read_text().split()
    assert len(started) == 7 and started.count(started[3]) == 2


@pytest.mark.skipif(os.name != "posix", reason="needs the C library's `sleep`")
def test_a_run_that_dies_or_holds_the_gil_leaves_its_worker_well(client, tmp_path):
    design, priors = pd.DataFrame({"a": [0.0, 1, 2]}), {"a": (0, 2)}
    worker = client.submit(os.getpid, pure=False).result()

    def simulator(point):
        if point["a"] == 0:
            os._exit(3)
        if point["a"] == 1:
            ctypes.PyDLL(None).sleep(1)
        return [point["a"], os.getppid()]  # The GIL that it held was not the worker's.

    for _ in range(2):
        with pytest.warns(UserWarning, match="exited with status 3"):
            ensemble = bb.run_simulator(simulator, design, tmp_path, priors, executor=client)
    assert ensemble.matrix.tolist() == [[1, worker], [2, worker]]


def test_a_worker_killed_during_a_fit_changes_nothing(client, small_blocks, tmp_path):
    design, outputs, priors, truth = problem(16, 14)
    observations = bb.Observations(truth, error=SMOOTH)
    trigger = tmp_path / "reads left"

    def read(block):
        if trigger.exists():
            trigger.write_text(trigger.read_text()[1:])
            if not trigger.read_text():
                trigger.unlink()
                os._exit(1)
        return block

    data = outputs.chunk(run=4).data
    later = bb.Ensemble(design, outputs.copy(data=data.map_blocks(read, meta=data)), priors)
    trigger.write_text("x" * 7)  # The mean takes four reads, so it dies among the whitened runs.
    found = answers(later, observations)
    assert not trigger.exists()
    assert_same(found, answers(bb.Ensemble(design, outputs, priors), observations))


def test_a_match_reuses_the_whitening_of_the_fit_only_for_the_same_observations(monkeypatch):
    design, outputs, priors, truth = problem(16, 14)
    observations = bb.Observations(truth, error=SMOOTH)
    emulator = bb.fit_emulator(bb.Ensemble(design, outputs, priors), observations)
    calls, whiten = [], Span.whiten
    monkeypatch.setattr(Span, "whiten", lambda *given: calls.append(1) or whiten(*given))
    threshold = bb.history_match(emulator, observations).threshold
    assert not calls
    observations.values[0, 0] += 0.1
    assert bb.history_match(emulator, observations).threshold != threshold
    bb.history_match(emulator, bb.Observations(observations.values, error=SMOOTH + NOISE))
    assert len(calls) == 2


def test_workers_use_one_thread_each(client):
    def threads():
        return thread_count(), {pool["num_threads"] for pool in threadpool_info()}

    assert client.submit(threads).result() == (1, {1})
