import errno
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_basis as bb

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
    assert not simulator.calls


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
import os, pathlib, time
import numpy as np, pandas as pd
import bayes_basis as bb

def simulator(point):
    with open("calls", "a") as file:
        file.write(f"{point['a']:g}")
    if point["a"] == 2:
        os._exit(1)
    if point["a"] == 5:
        pathlib.Path("waiting").touch()
        time.sleep(100)
    return point["a"] * np.array([1, 2])

design = pd.DataFrame({"a": np.arange(1.0, 7.0)})
bb.run_simulator(simulator, design, "runs", {"a": (0, 9)}, n_workers=1)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_an_unguarded_script_survives_a_dead_worker_and_resumes_after_a_kill(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    driver = subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, start_new_session=True)
    try:
        while not (tmp_path / "waiting").exists():
            assert driver.poll() is None
            time.sleep(0.05)
    finally:
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()
    assert (tmp_path / "calls").read_text() == "12345"
    simulator = Simulator()
    np.testing.assert_array_equal(run(simulator, tmp_path / "runs").matrix, EXPECTED)
    assert simulator.calls == [2, 5, 6]


def test_a_run_that_always_kills_its_process_is_named(tmp_path):
    def simulator(point):
        return os._exit(1) if point["a"] == 1 else point["a"]

    with pytest.warns(UserWarning, match="process died"):
        ensemble = bb.run_simulator(simulator, DESIGN[:3], tmp_path, PRIORS, n_workers=2)
    assert list(ensemble.dropped) == [0] and ensemble.matrix.tolist() == [[2], [3]]
