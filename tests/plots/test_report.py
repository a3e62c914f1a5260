import html
import json
import os
import re
import select
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import bayes_basis as bb
from bayes_basis import cli
from bayes_basis.emulators.corrections import NO_CORRECTIONS
from bayes_basis.plots import _advice, _verdict
from bayes_basis.plots import report as module


def answers(path):
    return re.findall(r"<h3>.*?<strong>(.*?)</strong>", path.read_text(encoding="utf-8"))


def chains(**variables):
    posterior = xr.Dataset({name: (("chain", "draw"), each) for name, each in variables.items()})
    return xr.DataTree.from_dict({"posterior": posterior})


def test_the_verdict_comes_first_and_names_stay_text(report, odd):
    page = report.read_text(encoding="utf-8")
    assert [answer.split(",")[0] for answer in answers(report)][1:] == ["Yes", "Yes", "All", "No"]
    assert page.index("Which parameters were learned?") < page.index("<img")
    assert "<script" not in page and "<img src=x" not in page
    assert all(name in html.unescape(page) for name in odd.nroy.space.names)
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert "Simulator and reality" in page and f"numpy {np.__version__}" in page


def test_chains_that_disagree_are_not_believed(toy):
    a, b = np.random.default_rng(0).normal(0.5, 0.02, (2, 4, 500))
    apart, stuck = a + 0.02 * np.arange(4)[:, None], np.full_like(a, 0.5)
    cases = [(a, "good"), (apart, "bad"), (stuck, "bad"), (a + 0.4, "caution")]
    for values, tone in cases:
        idata = chains(a=values, b=b)
        assert _verdict.convergence(idata, _verdict.diagnostics(idata), toy.nroy).tone == tone
    idata = chains(a=a, b=b)
    idata["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), a > 0.53)})
    assert _verdict.convergence(idata, _verdict.diagnostics(idata), toy.nroy).short == "No"


def test_only_parameters_that_narrowed_are_learned(toy):
    rng = np.random.default_rng(0)
    idata = chains(a=rng.exponential(0.03, (2, 500)), b=rng.random((2, 500)))
    answer = _verdict.learning(_verdict.estimates(toy.nroy, idata), True, True)
    assert answer.short == "a"
    assert "Pressed against an end of the prior: a." in answer.detail


def test_a_lax_bound_does_not_hide_that_the_simulator_cannot_reach(toy):
    far = bb.Observations(toy.observations.values + 3, toy.observations.error, 0)
    assert _verdict.reach(bb.history_match(toy.emulator, far, bound=1e9)).short == "No"
    assert (
        _verdict.reach(bb.history_match(toy.emulator, toy.observations, bound=1e9)).tone == "good"
    )


def test_an_emulator_of_noise_is_not_trusted(toy):
    noise = np.random.default_rng(0).normal(size=(20, 30))
    ensemble = bb.Ensemble(toy.ensemble.design, noise, {"a": (0, 1), "b": (0, 1)})
    validations = [bb.fit_emulator(ensemble).validate(), toy.emulator.validate()]
    answer = _verdict.trust(validations)
    assert answer.tone == "caution"
    assert "Wave 1: " in answer.detail


def test_a_variance_that_had_to_be_raised_is_in_the_verdict(toy):
    validations = [toy.emulator.validate()]
    assert _verdict.trust(validations, NO_CORRECTIONS).short == "Yes"
    for name in ("variance_factors", "local"):
        answer = _verdict.trust(validations, replace(NO_CORRECTIONS, **{name: [1, 14]}))
        assert answer.tone == "caution" and "14-fold" in answer.detail


def test_more_runs_are_advised_against_ignorance_and_not_against_noise(toy):
    priors, centre = {"a": (0, 1), "b": (0, 1)}, toy.ensemble.matrix.mean(axis=0)
    design = bb.design(priors, 100, random_seed=0)
    jolts = np.random.default_rng(0).normal(0, 0.1, design.shape)
    ensemble = bb.Ensemble(design, toy.emulator.predict(design + jolts).mean.to_numpy(), priors)
    z = bb.Observations(centre, bb.cov.WhiteNoise(sd=0.01), 0)
    noisy = bb.history_match(bb.fit_emulator(ensemble, z), z)
    assert "noise is the limit" in _advice.more_runs(noisy, None).short
    assert _advice.advice(30, 0, "").short == "Yes"
    assert _advice.advice(0.5, 0, "").short == "A little"


def test_a_per_cell_match_and_foreign_draws_make_a_report(toy, tmp_path):
    nroy = bb.match_cells(bb.fit_cell_emulator(toy.ensemble), toy.observations)
    a, b = np.random.default_rng(0).normal(0.5, 0.02, (2, 2, 200))
    path = bb.write_report(tmp_path / "cells.html", nroy, chains(a=a, b=np.add(b, [[0], [0.2]])))
    assert answers(path)[2:] == ["No", "Unknown", "Not estimated"]
    assert "Posterior fields are left out" in path.read_text(encoding="utf-8")
    assert module.report_path(path) == path  # A report may replace a report.


def test_bad_input_and_failures_leave_the_old_file(toy, odd, tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    path.touch()
    with pytest.raises(ValueError, match="hold the parameters 'a', 'b'"):
        bb.write_report(path, toy.nroy, odd.idata)
    with pytest.raises(TypeError, match="file name first"):
        bb.write_report(toy.nroy, path)
    with pytest.raises(ValueError, match="html"):
        bb.write_report(tmp_path / "results.nc", toy.nroy)
    with pytest.raises(FileNotFoundError, match="no folder"):
        bb.write_report(tmp_path / "absent" / "report.html", toy.nroy)
    path.write_text("old")
    with pytest.raises(FileExistsError, match="not a report"):
        bb.write_report(path, toy.nroy)
    monkeypatch.setattr(module, "_encoded", lambda figure: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        bb.write_report(path, toy.nroy, overwrite=True)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]


class Browser:
    """Headless Chromium, driven over its DevTools pipe."""

    def __init__(self, process):
        self.process, self.buffer, self.events, self.count = process, b"", [], 0

    def send(self, method, session=None, **params):
        self.count += 1
        message = {"id": self.count, "method": method, "params": params}
        message |= {"sessionId": session} if session else {}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        return self.until(lambda reply: reply.get("id") == self.count)["result"]

    def until(self, wanted):
        while not (found := [event for event in self.events if wanted(event)]):
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium is silent"
            data = self.process.stdout.read(2**20)
            assert data, "Chromium has stopped"
            *messages, self.buffer = (self.buffer + data).split(b"\0")
            self.events += map(json.loads, messages)
        return found[0]

    def visit(self, path):
        """What the page asked for, what it logged, and the width of each of its images."""
        self.events = []
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        session = self.send("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Network", "Log", "Runtime", "Page"):
            self.send(f"{domain}.enable", session)
        self.send("Page.navigate", session, url=path.as_uri())
        loaded = (
            "new Promise(done => document.readyState == 'complete' ? done() : onload = done)"
            ".then(() => [...document.images].map(image => image.naturalWidth))"
        )
        options = {"expression": loaded, "awaitPromise": True, "returnByValue": True}
        widths = self.send("Runtime.evaluate", session, **options)["result"]["value"]
        events = [(event.get("method", ""), event.get("params")) for event in self.events]
        urls = [p["request"]["url"] for name, p in events if name == "Network.requestWillBeSent"]
        noisy = ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
        logged = [params for name, params in events if name in noisy]
        return [url for url in urls if not url.startswith("data:")], logged, widths


@pytest.fixture
def browser(tmp_path):
    if os.name != "posix" or not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", chromium, *flags]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Browser(process)
        process.terminate()


def test_the_report_asks_for_nothing_and_logs_nothing(report, browser, tmp_path):
    requests, logged, widths = browser.visit(report)
    assert requests == [report.as_uri()]
    assert logged == []
    assert len(widths) >= 15 and min(widths) > 300

    faulty = tmp_path / "faulty.html"
    faulty.write_text('<img src="absent.png">')
    requests, logged, widths = browser.visit(faulty)
    assert len(requests) == 2 and logged and widths == [0]


def test_the_demo_writes_a_report(tmp_path, capsys):
    path = tmp_path / "demo.html"
    cli.demo(max_runs=20, report=path)
    assert str(path) in capsys.readouterr().out
    assert len(answers(path)) == 5
    with pytest.raises(SystemExit):
        cli.main(["demo", "--report", str(tmp_path / "absent" / "demo.html")])
    assert "no folder" in capsys.readouterr().err
