"""Every public call at small, usual and tenfold sizes: time, memory, growth and threads.

python -m benchmarks.calls [SIZE ...]

Each size runs in a new process, with compiled code already on disk. It needs Linux.
"""

import gc
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .workload import SIZES, Analysis, Size

_REPEAT_BELOW = 8.0  # seconds; a longer call is timed once
_SLACK = 0.15  # on a power, for the caches that a larger problem outgrows
_WATCHED = 0.25  # seconds that a call must last for its threads and growth to be judged


class Result(NamedTuple):
    first: float
    second: float
    mebibytes: float
    peer: float | None
    powers: list[float]
    start: float
    end: float
    threads: float = np.nan


def _memory(key: str) -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[key].split()[0]) / 1024


def _twice(call: Callable[[], Any], name: str, made: dict[str, Any]) -> list[float]:
    """The seconds of a first and a second call, the last of whose results is kept."""
    times: list[float] = []
    while len(times) < 2 and sum(times) < _REPEAT_BELOW:
        made.pop(name, None)
        gc.collect()
        start = time.perf_counter()
        made[name] = call()
        times.append(time.perf_counter() - start)
    return [times[0], times[-1]]


def measure(size: Size) -> None:
    """Print a line of JSON for each call."""
    with tempfile.TemporaryDirectory() as folder:
        analysis = Analysis(size, Path(folder))
        for name, powers, ours, peer in analysis.calls():
            gc.collect()
            Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
            before, start = _memory("VmRSS"), time.time()
            times = _twice(ours, name, analysis.made)
            peak, end = _memory("VmHWM") - before, time.time()
            theirs = peer and _twice(peer, f"{name} (peer)", analysis.made)[1]
            if name != "fit_emulator":
                analysis.made.pop(f"{name} (peer)", None)
            print(json.dumps([name, *times, peak, theirs, powers, start, end]), flush=True)


def watch(name: str) -> dict[str, Result]:
    """Measure one size in a new process, while counting the machine's runnable threads."""
    command, samples = [sys.executable, "-m", __spec__.name, "--measure", name], []
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(command, stdout=output)
        while child.poll() is None:
            time.sleep(0.02)
            runnable = Path("/proc/stat").read_text().partition("procs_running")[2].split()[0]
            samples.append((time.time(), int(runnable) - 1))  # less this one
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        output.seek(0)
        results = {call: Result(*rest) for call, *rest in map(json.loads, output)}
    times, counts = np.transpose(samples)
    for call, result in results.items():
        if result.end - result.start > _WATCHED:
            during = counts[(times > result.start) & (times < result.end)]
            results[call] = result._replace(threads=during.mean())
    return results


def table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def timing(result: Result | None) -> str:
    if result is None:
        return "–"
    ratio = f", **×{result.peer / result.second:.1f}**" if result.peer else ""
    return f"{result.first:.2f} / {result.second:.2f}, {result.mebibytes:.0f}{ratio}"


def growth(results: dict[str, dict[str, Result]]) -> None:
    """From the usual size to each that differs from it in one entry."""
    usual, steps = results["usual"], {}
    for name in results:
        ratios = np.divide(SIZES[name], SIZES["usual"])
        if np.count_nonzero(ratios != 1) == 1:
            steps[name] = int(ratios.argmax()), ratios.max()
    rows = []
    for call in (call for call in usual if all(call in results[name] for name in steps)):
        rows.append([call])
        for name, (axis, ratio) in steps.items():
            power = np.log(results[name][call].second / usual[call].second) / np.log(ratio)
            bound = usual[call].powers[axis]
            cell = f"{round(power, 1) + 0.0:.1f} ({bound})"
            steep = power > bound + _SLACK and results[name][call].second > _WATCHED
            rows[-1].append(f"**{cell}**" if steep else cell)
    table(["Call", *(f"{Size._fields[axis]} × {r:.3g}" for axis, r in steps.values())], rows)


def main(names: list[str]) -> None:
    results = {name: watch(name) for name in names}
    columns = results.values()
    calls = dict.fromkeys(call for column in columns for call in column)
    sizes = zip(Size._fields, *map(SIZES.get, names), strict=True)
    rows = [[f"*{label}*", *(f"{value:,}" for value in values)] for label, *values in sizes]
    rows += [[call, *(timing(column.get(call)) for column in columns)] for call in calls]
    table(["Call", *names], rows)
    if "usual" in results and len(results) > 1:
        growth(results)
    threads = {call: [c[call].threads for c in columns if call in c] for call in calls}
    most = {call: np.nanmax(each) for call, each in threads.items() if np.isfinite(each).any()}
    busiest = sorted(most, key=most.__getitem__, reverse=True)[:3]
    shown = dict.fromkeys([*busiest, *(c for c in most if "calibrate" in c or "Dask" in c)])
    table(["Call", "Runnable threads"], [[call, f"{most[call]:.1f}"] for call in shown])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(SIZES[sys.argv[2]])
    else:
        main(sys.argv[1:] or list(SIZES))
