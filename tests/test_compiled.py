"""What the package relies on in numba's cache and in SciPy's BLAS."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import cython_blas, cython_lapack

import bayes_basis as bb
from bayes_basis import _lapack

PACKAGE = Path(bb.__file__).parent
DECORATED = "from bayes_basis._compiled import compiled\n@compiled()\n"


def python(code, folder, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    environment = inherited | {"PYTHONPATH": str(PACKAGE.parent)} | environment
    arguments = [sys.executable, "-B", "-c", code]
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout.split()


def test_a_cached_caller_follows_other_files_and_the_users_cache_is_untouched(tmp_path):
    (package := tmp_path / "toy").mkdir()
    (package / "numbers.py").write_text("SCALE = 10")
    (package / "callee.py").write_text(f"{DECORATED}def callee(): return 1")
    (package / "caller.py").write_text(
        "from toy.callee import callee\nfrom toy.numbers import SCALE\n"
        f"{DECORATED}def caller(): return SCALE * callee()"
    )
    (tmp_path / "own.py").write_text("import numba\n@numba.njit(cache=True)\ndef own(): return 0")
    code = (
        "from toy.caller import caller; from own import own; "
        "print(caller(), len(caller.stats.cache_hits), caller.__qualname__, own.stats.cache_path)"
    )
    assert python(code, tmp_path) == ["10", "0", "caller", str(tmp_path / "__pycache__")]
    assert python(code, tmp_path)[:2] == ["10", "1"]
    (package / "callee.py").write_text(f"{DECORATED}def callee(): return 2")
    assert python(code, tmp_path)[:2] == ["20", "0"]
    (package / "numbers.py").write_text("SCALE = 100")
    assert python(code, tmp_path)[:2] == ["200", "0"]


@pytest.mark.skipif(os.name != "posix", reason="blocks the home directory by its variable")
def test_a_design_is_made_where_nothing_can_be_written(tmp_path):
    copy = tmp_path / "bayes_basis"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(copy.rglob("__init__.py")):  # A file in the way stops even the superuser.
        (module.parent / "__pycache__").touch()
    code = (
        "import bayes_basis as bb; bb.fit_emulator, bb.history_match, bb.cov.Matern32; "
        "print(bb.__file__, len(bb.design({'a': (0, 1), 'b': (0, 1)}, 8)))"
    )
    assert python(code, tmp_path, HOME=os.devnull) == [str(copy / "__init__.py"), "8"]


def test_integers_are_as_wide_as_scipy_declares():
    for routine in (cython_blas.__pyx_capi__["dtrmm"], cython_lapack.__pyx_capi__["dpotrf"]):
        assert (" int *" in repr(routine)) == (_lapack.WIDTH == 4)
    rows = np.random.default_rng(0).normal(size=(3, 5))
    square = rows @ rows.T
    assert _lapack.triangularise_rows(rows)
    np.testing.assert_allclose(abs(np.tril(rows[:, :3])), abs(lower := np.linalg.cholesky(square)))
    assert _lapack.invert_cholesky(square) and not _lapack.invert_cholesky(-np.eye(2))
    np.testing.assert_allclose(square @ lower, np.eye(3), atol=1e-12)
