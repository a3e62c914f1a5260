import errno
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr

import bayes_basis as bb
from bayes_basis.workflows import processes, stragglers
from bayes_basis.workflows.campaign import Campaign
from bayes_basis.workflows.executors import Workers
from bayes_basis.workflows.locks import locked
from bayes_basis.workflows.runs import Run

PRIORS = {"a": (0, 9)}
DESIGN = pd.DataFrame({"a": np.arange(1.0, 7.0)})
EXPECTED = DESIGN.to_numpy() * [1, 2]


class Simulator:
    def __init__(self, fails=()):
        self.calls, self.fails = [], fails

    def __call__(self, point):
        self.calls.append(point["a"])
        if point["a"] in self.fails:
            raise ArithmeticError("the solver diverged")
        return point["a"] * np.array([1, 2])


def run(simulator, folder, design=DESIGN, **options):
    with ThreadPoolExecutor(1) as executor:
        return bb.run_simulator(simulator, design, folder, PRIORS, executor=executor, **options)


def test_failures_are_recorded_and_only_new_runs_are_made(tmp_path):
    with pytest.warns(UserWarning, match="the solver diverged"):
        first = run(Simulator(fails=[2]), tmp_path, DESIGN[:4])
    assert first.dropped == {1: "ArithmeticError: the solver diverged"}
    assert "Traceback" in (tmp_path / "run_1.failed").read_text()
    simulator = Simulator()
    with pytest.warns(UserWarning, match="the solver diverged"):
        run(simulator, tmp_path, DESIGN[::-1])
    assert simulator.calls == [6, 5]
    np.testing.assert_array_equal(run(simulator, tmp_path, retry_failed=True).matrix, EXPECTED)
    assert simulator.calls == [6, 5, 2] and not list(tmp_path.glob("*.failed"))
    opened = bb.open_ensemble(tmp_path / "design.csv", tmp_path / "run_{run}.nc", PRIORS)
    np.testing.assert_array_equal(opened.outputs.sortby("run"), EXPECTED)


def test_a_simulator_that_always_failed_is_tried_again(tmp_path):
    with pytest.raises(RuntimeError, match=r"All 6 runs failed.*diverged"):
        run(Simulator(fails=range(9)), tmp_path)
    assert run(Simulator(), tmp_path).n_runs == 6


def test_mistakes_are_caught_before_any_run(tmp_path):
    run(Simulator(), tmp_path)
    simulator = Simulator()
    with pytest.raises(ValueError, match="different design"):
        run(simulator, tmp_path, DESIGN + 0.5)
    with pytest.raises(ValueError, match="column 'a'"):
        run(simulator, tmp_path / "new", DESIGN.add_prefix("x"))
    with pytest.raises(TypeError, match="transfrom"):
        run(simulator, tmp_path / "new", transfrom="log")
    for match, options in {
        "lgo": {"transform": "lgo"},
        "ln": {"transform": {"h": "ln"}},
        "'b'": {"log_parameters": ["b"]},
        "never varies": {"design": DESIGN * 0 + 1},
        "same units": {"design": DESIGN * 1000},
        "seconds": {"timeout": "1h"},
    }.items():
        with pytest.raises(ValueError, match=match):
            run(simulator, tmp_path / "new", **options)
    assert not simulator.calls and not (tmp_path / "new").exists()


def test_a_misspelt_field_stops_the_runs_as_soon_as_one_shows_it(tmp_path):
    calls = []

    def simulator(point):
        calls.append(point["a"])
        time.sleep(0 if len(calls) == 1 else 1)
        return {"speed": point["a"]}

    with pytest.raises(ValueError, match="Did you mean 'speed'"):
        run(simulator, tmp_path, transform={"sped": "log"})
    assert len(list(tmp_path.glob("*.nc"))) == len(calls) < 6


def test_a_damaged_file_is_made_again_on_request_and_kept(tmp_path):
    run(Simulator(), tmp_path)
    (tmp_path / "run_2.nc").write_bytes(damaged := (tmp_path / "run_2.nc").read_bytes()[:300])
    simulator = Simulator()
    with pytest.warns(UserWarning, match="cannot read"):
        run(simulator, tmp_path)
    np.testing.assert_array_equal(run(simulator, tmp_path, retry_failed=True).matrix, EXPECTED)
    assert simulator.calls == [3] and (tmp_path / "run_2.nc.old1").read_bytes() == damaged


def test_a_result_that_cannot_be_stored_is_handed_back_and_no_more_runs_start(tmp_path):
    calls = []

    def simulator(point):
        calls.append(point["a"])
        return {"h": point["a"] * (1j if point["a"] == 3 else 1), "log": None}

    with pytest.raises(TypeError, match="run 2 cannot be stored") as caught:
        run(simulator, tmp_path)
    assert calls == [1, 2, 3] and caught.value.results == {2: {"h": 3j, "log": None}}
    assert pd.read_pickle(tmp_path / "run_2.pickle")["h"] == 3j


def test_a_run_that_an_earlier_call_left_under_way_is_waited_for(tmp_path):
    run(Simulator(), tmp_path)
    (tmp_path / "run_5.nc").rename(tmp_path / "late")
    simulator = Simulator()
    with ThreadPoolExecutor(1) as caller, locked(tmp_path / "run_5.lock"):
        call = caller.submit(run, simulator, tmp_path)
        time.sleep(0.3)
        (tmp_path / "late").rename(tmp_path / "run_5.nc")
    assert call.result().n_runs == 6 and not simulator.calls


def test_awkward_labels_and_attributes_are_stored(tmp_path):
    def simulator(point):
        attrs = {"converged": True, "solver": None, "steps": 3, "units": "m"}
        return {"h": xr.DataArray([point["a"]], {"x": [1.5]}, attrs=attrs), "total": point["a"]}

    design = DESIGN.set_axis(["../up", "a/b", "{x}", "é", "NA", "007"])
    for _ in range(2):
        outputs = run(simulator, tmp_path / "runs", design).outputs
    assert outputs.total.to_series().to_dict() == design.a.to_dict()
    assert outputs.h.attrs["units"] == "m" and os.listdir(tmp_path) == ["runs"]


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_full_disk_loses_no_finished_run(tmp_path, monkeypatch, everywhere):
    folder, simulator, fsync = tmp_path / "runs", Simulator(), os.fsync

    def fill_up(descriptor):
        if len(simulator.calls) > 2 and (everywhere or list(folder.glob("*.partial"))):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space") as caught:
        patch.setattr(tempfile, "tempdir", str(tmp_path))
        patch.setattr(os, "fsync", fill_up)
        run(simulator, folder)
    assert sorted(os.listdir(folder)) == ["design.csv", "run_0.nc", "run_1.nc"]
    assert bool(caught.value.unsaved) == everywhere
    for path, content in caught.value.unsaved.items():
        path.write_bytes(content)
    for path in caught.value.rescue.iterdir():
        path.rename(folder / path.name)
    np.testing.assert_array_equal(run(simulator, folder).matrix, EXPECTED)
    assert sorted(simulator.calls) == [1, 2, 3, 4, 5, 6]


def test_workers_need_not_see_the_directory(tmp_path):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, task, job):
            def hidden():
                (tmp_path / "runs").rename(tmp_path / "hidden")
                result = task(job)
                (tmp_path / "hidden").rename(tmp_path / "runs")
                return result

            future = super().submit(hidden)
            future.result()
            return future

    with Elsewhere(1) as executor:
        ensemble = bb.run_simulator(
            Simulator(), DESIGN, tmp_path / "runs", PRIORS, executor=executor
        )
    np.testing.assert_array_equal(ensemble.matrix, EXPECTED)


SCRIPT = """
import ctypes, os, pathlib, subprocess
import numpy as np, pandas as pd
import bayes_basis as bb

def simulator(point):
    with open("calls", "a") as file:
        file.write(f"{point['a']:g}")
    if point["a"] == 2:
        os._exit(1)
    if point["a"] == 5:
        subprocess.Popen(["sleep", "100"], start_new_session=True)
        pathlib.Path("waiting").touch()
        ctypes.PyDLL(None).sleep(100)  # It holds the GIL.
    return point["a"] * np.array([1, 2])

design = pd.DataFrame({"a": np.arange(1.0, 7.0)})
bb.run_simulator(simulator, design, "runs", {"a": (0, 9)}, n_workers=1)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and `sleep`")


def all_end(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while any(map(running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(running, processes))


@posix
def test_a_script_keeps_others_out_takes_its_processes_with_it_and_resumes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    driver, simulator = subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path), Simulator()
    try:
        while not (tmp_path / "waiting").exists():
            assert driver.poll() is None
            time.sleep(0.05)
        family = psutil.Process(driver.pid).children(recursive=True)
        assert "sleep" in [process.name() for process in family]
        with pytest.raises(RuntimeError, match="in use by another call"):
            run(simulator, tmp_path / "runs")
    finally:
        driver.send_signal(signal.SIGTERM)
        driver.wait()
    assert all_end(family) and (tmp_path / "calls").read_text() == "12345"
    np.testing.assert_array_equal(run(simulator, tmp_path / "runs").matrix, EXPECTED)
    assert simulator.calls == [2, 5, 6]


@posix
def test_runs_that_crash_or_hang_are_named_and_leave_no_process(tmp_path):
    state = []

    def simulator(point):
        state.append(point["a"])
        if point["a"] == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if point["a"] == 2:
            sleeper = subprocess.Popen(["sleep", "100"], process_group=0)
            (tmp_path / "pid").write_text(str(sleeper.pid))
            sleeper.wait()
        return sum(state)

    before = set(psutil.Process().children())
    with pytest.warns(UserWarning, match="process died"):
        ensemble = bb.run_simulator(simulator, DESIGN, tmp_path, PRIORS, n_workers=2, timeout=1)
    assert ensemble.matrix.tolist() == [[3], [4], [5], [6]]
    assert ensemble.dropped == {
        0: "its process died twice: it was killed by SIGKILL",
        1: "timed out after 1 s",
    }
    assert set(psutil.Process().children()) <= before
    with suppress(psutil.NoSuchProcess):
        assert all_end([psutil.Process(int((tmp_path / "pid").read_text()))])


def test_a_straggler_is_ended_for_the_runs_behind_it_and_can_be_made_later(tmp_path, monkeypatch):
    def simulator(point):
        time.sleep(100 * (point["a"] == 4))
        return point["a"] * np.array([1, 2])

    monkeypatch.setattr(stragglers, "LEAST_SECONDS", 0.5)
    monkeypatch.setattr(processes, "_WATCH_SECONDS", 0.2)
    campaign = Campaign(DESIGN, tmp_path, PRIORS, {})
    campaign.make(simulator, Workers(n_workers=1), patient=False)
    with pytest.warns(UserWarning, match="Set aside 1"):
        assert campaign.collect().dropped == {3: stragglers.GIVEN_UP}
    np.testing.assert_array_equal(run(Simulator(), tmp_path, retry_failed=True).matrix, EXPECTED)


@pytest.mark.parametrize(("n_timed", "n_slow", "n_ended"), [(6, 2, 2), (6, 3, 0), (2, 1, 0)])
def test_only_a_few_started_runs_count_as_stragglers(
    tmp_path, monkeypatch, n_timed, n_slow, n_ended
):
    monkeypatch.setattr(stragglers, "LEAST_SECONDS", 0)
    runs = [Run(label, {}, tmp_path) for label in range(12)]
    for each in runs[:n_timed]:
        each.output.touch()
        stragglers.Patience(runs).record(each, 0)
    patience = stragglers.Patience(runs)  # It has the times from the file.
    with ExitStack() as stack:
        for each in runs[n_timed:][:n_slow]:
            stack.enter_context(locked(each.path(".lock")))
        for _ in range(2):
            time.sleep(0.02)
            assert not patience.give_up(len(runs) - n_timed)
        assert patience.give_up(n_slow) == bool(n_ended)
    assert sum(map(stragglers.is_given_up, runs)) == n_ended
