"""Files that must be refused, and saves that are interrupted."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import bayes_basis as bb
from bayes_basis.storage import files, manifest

VALUES = np.arange(1000.0)

# Past the size limit a write fails as on a full disk, or the process dies at once.
INTERRUPTED = """
import resource, signal, sys, numpy as np, bayes_basis as bb
large, save = bb.Observations(np.arange(1e5), bb.cov.WhiteNoise(sd=1)), bb.save
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
try:
    save(large, sys.argv[1])
except OSError as error:
    print(error)
"""


@pytest.fixture
def path(tmp_path):
    bb.save(bb.Observations(VALUES, bb.cov.WhiteNoise(sd=1)), tmp_path / "saved.nc")
    return tmp_path / "saved.nc"


def test_any_changed_or_missing_byte_is_noticed(path):
    content = path.read_bytes()
    for place in [*range(0, len(content), 97), *range(len(content) - 90, len(content))]:
        changed = content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]
        for damaged in (changed, content[:place]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="is damaged"):
                bb.load(path)


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as newer:
        observations = bb.load(path)
        newer.setattr(files, "VERSION", files.VERSION + 1)
        bb.save(observations, path)
    with pytest.raises(ValueError, match=r"newer release.*Upgrade"):
        bb.load(path)


def test_only_listed_classes_are_built(path, monkeypatch):
    monkeypatch.delitem(manifest.RECORDS, "WhiteNoise")
    with pytest.raises(ValueError, match=r"does not know.*WhiteNoise"):
        bb.load(path)


def test_foreign_files(tmp_path):
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "run.nc")
    (tmp_path / "design.csv").write_text("run,a,b\n1,2,3\n")
    for name in ("run.nc", "design.csv"):
        with pytest.raises(ValueError, match=r"not written by bb\.save"):
            bb.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        bb.load(tmp_path / "absent.nc")


def test_netcdf_readers_open_the_file(path):
    dataset = xr.load_dataset(path)
    assert dataset.attrs["bayes_basis_format"] == files.VERSION
    np.testing.assert_array_equal(dataset["values"], VALUES)


@pytest.mark.skipif(sys.platform == "win32", reason="needs limits on file size")
@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
def test_an_interrupted_save_leaves_the_old_file(path, killed):
    command = [sys.executable, "-c", INTERRUPTED, path, "SIG_DFL" if killed else "SIG_IGN"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == (-signal.SIGXFSZ if killed else 0), process.stderr
    np.testing.assert_array_equal(bb.load(path).values, VALUES)
    if not killed:
        assert "Any earlier file is unchanged" in process.stdout
        assert list(path.parent.iterdir()) == [path]
