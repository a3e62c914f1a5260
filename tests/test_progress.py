import io
import threading
import time

import pytest

from bayes_basis import _progress
from bayes_basis._progress import activity, progress


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    for name in ("QUIET_SECONDS", "LOG_SECONDS", "_TICK"):
        monkeypatch.setattr(_progress, name, 0.01)


def wait_for(stream, text):
    deadline = time.monotonic() + 10
    while text not in stream.getvalue() and time.monotonic() < deadline:
        time.sleep(0.01)


@pytest.mark.parametrize("terminal", [False, True])
def test_one_long_step_is_named_while_it_lasts(hurried, monkeypatch, terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: terminal})()
    monkeypatch.setattr("sys.stderr", stream)
    with activity("Fitting"):
        for step in progress(range(3), "Folds"):
            if step == 1:
                wait_for(stream, "Folds 1/3")
    assert "] Fitting > Folds 1/3 (00:" in stream.getvalue()
    assert ("\r" in stream.getvalue()) == terminal


def test_quick_work_shows_nothing_and_leaves_no_thread(capsys):
    before = set(threading.enumerate())
    assert list(progress("abc", "Reading")) == ["a", "b", "c"]
    assert capsys.readouterr().err == "" and set(threading.enumerate()) <= before


def test_it_can_be_turned_off(hurried, monkeypatch, capsys):
    monkeypatch.setenv("TQDM_DISABLE", "1")
    with activity("Fitting"):
        time.sleep(0.1)
    assert capsys.readouterr().err == ""


def test_an_error_ends_the_line():
    with pytest.raises(ZeroDivisionError), activity("Fitting"):
        held = progress([0, 1], "Folds")
        _ = 1 / next(held)
    assert not _progress._tasks
