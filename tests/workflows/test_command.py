"""A program that is not Python, awk, as the simulator."""

import shutil
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_basis as bb
from bayes_basis.workflows.runs import Run
from bayes_basis.workflows.templates import Template

pytestmark = pytest.mark.skipif(not shutil.which("awk"), reason="needs awk")

PRIORS = {"rate": (0.1, 1), "start": (1, 2)}
DESIGN = pd.DataFrame(
    np.random.default_rng(0).uniform([0.1, 1], [1, 2], (8, 2)), columns=list(PRIORS)
)
DECAY = r"""
{ value[$1] = $3 }
END {
    if (run == 1) { print "the solver diverged" > "/dev/stderr"; exit 3 }
    if (run == 2) system("kill -KILL $PPID")
    if (run == 3) system("echo $$ > pid; exec sleep 100")
    print "t,y" > "out.csv"
    for (t = 0; t < 4; t++)
        printf "%d,%.17g\n", t, value["start"] * exp(-value["rate"] * t) > "out.csv"
}
"""


@contextmanager
def local(folder):
    yield {"n_workers": 2}


@contextmanager
def cluster(folder):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=folder,
    ) as client:
        yield {"executor": client}


@pytest.mark.parametrize("workers", [local, cluster])
def test_a_program_is_run_though_some_runs_crash_and_one_hangs(workers, tmp_path):
    (tmp_path / "decay.awk").write_text(DECAY)
    (tmp_path / "input.txt").write_text("rate = {{rate}}\nstart = {{ start }}\n")
    command = bb.Command(
        ["awk", "-v", "run={{run}}", "-f", tmp_path / "decay.awk", "input.txt"],
        templates=[tmp_path / "input.txt"],
        read=lambda folder: pd.read_csv(folder / "out.csv", index_col="t").y,
    )
    runs = tmp_path / "runs"
    with workers(tmp_path) as options, pytest.warns(UserWarning, match="Set aside 3 of 8"):
        ensemble = bb.run_simulator(command, DESIGN, runs, PRIORS, timeout=2, **options)
    kept = DESIGN.drop([1, 2, 3])
    expected = kept[["start"]].values * np.exp(-kept[["rate"]].values * np.arange(4))
    np.testing.assert_allclose(ensemble.outputs.transpose("run", "t"), expected, rtol=1e-14)
    assert "awk exited with status 3: the solver diverged" in ensemble.dropped[1]
    assert "awk was killed by SIGKILL" in ensemble.dropped[2]
    assert ensemble.dropped[3] == "timed out after 2 s"
    assert (runs / "run_1/stderr.log").read_text() == "the solver diverged\n"
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((runs / "run_3/pid").read_text())).status() == "zombie"


def test_mistakes_are_caught_before_any_run(tmp_path):
    for match, arguments, options in [
        ("Cannot find a program", ["no-such-model"], {}),
        ("no shell", "awk -f model.awk", {}),
        (r"line 2 of.*Did you mean 'rate'", ["awk"], {"templates": {"in": "\n{{rat}}"}}),
        ("argument 2", ["awk", "{{rate}}", "{{end}}"], {}),
        ("Cannot write", ["awk", "{{rate:d}}"], {}),
        ("double braces", ["awk", "{rate}"], {}),
        ("as a file", ["awk"], {"templates": {"in": "absent.nml"}}),
        ("own folder", ["awk"], {"templates": {"../in": "{{rate}}"}}),
        ("own folder", ["awk"], {"read": tmp_path / "out.nc"}),
        ("pass a function", ["awk"], {"read": "out.csv"}),
    ]:
        with pytest.raises((ValueError, TypeError, FileNotFoundError), match=match):
            bb.run_simulator(bb.Command(arguments, **options), DESIGN, tmp_path / "runs", PRIORS)
    assert not list(tmp_path.iterdir())
    with pytest.warns(UserWarning, match="never given 'start'"):
        bb.Command(["awk", "{{rate}}"]).check([Run(0, {"rate": 1, "start": 1}, tmp_path)], PRIORS)


@given(st.floats(allow_nan=False), st.floats(allow_nan=False, width=32), st.integers())
def test_numbers_are_read_back_exactly(x, y, n):
    text = Template("{{x}} {{a:b}} {{n}}", "").fill({"x": x, "a:b": np.float32(y), "n": n}).split()
    assert (float(text[0]), float(text[1]), int(text[2])) == (x, y, n)


def test_text_stays_text_and_a_template_keeps_its_bytes(tmp_path):
    text = "a b; echo $HOME '{{x}}' \\1 *"
    (tmp_path / "in").write_bytes(b"! \xb0C {x}\r\n{{1,2},{3}} {{x:6.2f}}\r\n")
    command = bb.Command(
        ["awk", 'BEGIN { printf "%s", ARGV[1] }', "{{name}}"],
        {"sub/in": tmp_path / "in"},
        lambda folder: ((folder / "stdout.log").read_text(), (folder / "sub/in").read_bytes()),
    )
    assert command({"name": text, "x": 1.5}) == (text, b"! \xb0C {x}\r\n{{1,2},{3}}   1.50\r\n")


def test_output_is_read_from_what_is_printed_or_from_netcdf(tmp_path):
    assert bb.Command(["awk", "BEGIN { print {{a}}, 2 }"])({"a": 0.5}).tolist() == [0.5, 2]
    fields = xr.Dataset({"h": ("x", [1.5, 2.5])}, {"x": [0, 1]})
    fields.to_netcdf(tmp_path / "made.nc")
    assert bb.Command(["cp", tmp_path / "made.nc", "out.nc"], read="out.nc")({}).equals(fields)


def test_a_mistake_in_the_reader_costs_no_run_and_old_output_is_never_taken_for_new(tmp_path):
    def attempt(name, script='BEGIN { print {{a}} > "out" }', again=False):
        command = bb.Command(["awk", script], read=lambda folder: np.loadtxt(folder / name))
        return command.simulate_run(Run(0, {"a": 4}, tmp_path, again))

    for _ in range(2):
        with pytest.raises(RuntimeError, match="cannot read"):
            attempt("typo")
    assert attempt("out", again=True) == 4 and list(tmp_path.iterdir()) == [tmp_path / "run_0"]
    for again in (False, True):
        with pytest.raises(RuntimeError, match="cannot read"):
            attempt("out", "BEGIN { print {{a}} }", again)
    assert (tmp_path / "run_0.old1/out").exists() and (tmp_path / "run_0.old2").exists()


def test_a_command_has_a_time_limit_of_its_own(tmp_path):
    with pytest.raises(TimeoutError, match=r"after 0\.1 s"):
        bb.Command(["sleep", 100], timeout=0.1).simulate_run(Run(0, {}, tmp_path))
