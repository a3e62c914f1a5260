"""Time and memory of fitting and matching large fields, in memory and through Dask.

Each case runs in a fresh process, after a small one that loads the compiled code.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from threading import Event, Thread

import numpy as np

import bayes_basis as bb
from benchmarks.simulators import synthetic, unit_design

RUNS, PARAMETERS = 60, 4
NOISE = 0.05
ERROR = bb.cov.ExpQuad(sd=0.1, lengthscale={"y": 0.1, "x": 0.1}) + bb.cov.WhiteNoise(sd=NOISE)
# Dask's default buffers suit workers of many GB. One that pauses on its own imports never resumes.
SMALL_WORKERS = {
    "distributed.p2p.comm.buffer": "16 MiB",
    "distributed.p2p.storage.buffer": "16 MiB",
    "distributed.worker.memory.pause": False,
}


def problem(n_runs: int, side: int):
    """Return a design, its outputs and priors, and noisy observations of one more run."""
    design, outputs, priors = synthetic(n_runs + 1, PARAMETERS, (side, side), 0)
    truth = outputs[-1] + NOISE * np.random.default_rng(1).standard_normal((side, side))
    return design[:-1], outputs[:-1], priors, bb.Observations(truth, error=ERROR)


def fit_and_match(ensemble: bb.Ensemble, observations: bb.Observations) -> bb.NROY:
    return bb.history_match(bb.fit_emulator(ensemble, observations), observations)


def measure(case: str, side: int) -> dict[str, float]:
    """Run one case here. Peak memory is the whole process's, the user's own outputs included."""
    for each in (30, side):
        design, outputs, priors, observations = problem(RUNS, each)
        wall, cpu = time.perf_counter(), time.process_time()
        if case == "svd":
            np.linalg.svd(outputs.values.reshape(RUNS, -1).T, full_matrices=False)
        else:
            fit_and_match(bb.Ensemble(design, outputs, priors), observations)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
    return {"wall": wall, "cpu": cpu, "peak": peak}


def in_new_process(case: str, side: int) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.large_fields", "--case", case, "--side", str(side)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def in_memory(side: int) -> None:
    tenth = round(side / 10**0.5)
    svd = in_new_process("svd", side)
    small, large = in_new_process("match", tenth), in_new_process("match", side)
    print(f"| {RUNS} runs, ExpQuad + WhiteNoise | Seconds | CPU seconds | Peak GiB |")
    print("|---|---|---|---|")
    rows = {
        f"NumPy's thin SVD, {side} × {side}": svd,
        f"Ensemble, fit and match, {side} × {side}": large,
        f"Ensemble, fit and match, {tenth} × {tenth}": small,
        "Ratio to the SVD": {key: large[key] / svd[key] for key in large},
        "Growth with ten times the cells": {key: large[key] / small[key] for key in large},
    }
    for name, row in rows.items():
        print(f"| {name} | {row['wall']:.2f} | {row['cpu']:.2f} | {row['peak']:.2f} |")


def through_dask(side: int, n_workers: int, megabytes: int) -> None:
    """Compare an ensemble three times the workers' memory with the same one in this process."""
    import dask
    import psutil
    from distributed import Client, LocalCluster

    dask.config.set(SMALL_WORKERS)
    limit = n_workers * megabytes * 10**6
    n_runs = -(-3 * limit // (8 * side**2))
    design, outputs, priors, observations = problem(n_runs, side)
    points = unit_design(2000, PARAMETERS, 2)[0]

    def answers(ensemble: bb.Ensemble) -> list[np.ndarray]:
        nroy = fit_and_match(ensemble, observations)
        prediction = nroy.emulator.predict(points[:2])
        return [prediction.mean, prediction.sd, nroy.implausibility(points), nroy.contains(points)]

    with tempfile.TemporaryDirectory() as folder:
        for run in design.index:
            outputs[run].to_netcdf(Path(folder, f"{run}.nc"))
        del outputs
        pattern, start = Path(folder, "{run}.nc"), time.perf_counter()
        expected = answers(bb.open_ensemble(design, pattern, priors))
        eager = time.perf_counter() - start
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        options["scheduler_kwargs"] = {"dashboard": False}
        cluster = LocalCluster(
            n_workers=n_workers, memory_limit=megabytes * 10**6, local_directory=folder, **options
        )
        with cluster, Client(cluster):
            workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
            peaks, done = [0], Event()

            def watch() -> None:
                while not done.wait(0.05):
                    peaks.extend(w.memory_info().rss for w in workers if w.is_running())

            Thread(target=watch, daemon=True).start()
            start = time.perf_counter()
            found = answers(bb.open_ensemble(design, pattern, priors, chunks={}))
            lazy = time.perf_counter() - start
            done.set()
            restarts = sum(not worker.is_running() for worker in workers)

    print(f"\n| {n_runs} runs on {side} × {side}, {n_workers} workers | Value |\n|---|---|")
    print(f"| Ensemble / the workers' total memory limit | {8 * n_runs * side**2 / limit:.2f} |")
    print(f"| Largest worker / its limit of {megabytes} MB | {max(peaks) / megabytes / 1e6:.2f} |")
    print(f"| Workers restarted | {restarts} |")
    print(f"| Time / time in memory ({eager:.1f} s) | {lazy / eager:.1f} |")
    for name, a, b in zip(["mean", "sd", "implausibility"], found, expected, strict=False):
        print(f"| Largest difference in {name}, relative | {abs(a - b).max() / b.max():.1e} |")
    print(f"| Points of {len(points):,} screened differently | {(found[3] != expected[3]).sum()} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000)
    parser.add_argument("--dask", action="store_true", help="run the comparison through Dask")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--megabytes", type=int, default=700, help="each worker's memory limit")
    parser.add_argument("--case", choices=["svd", "match"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps(measure(options.case, options.side)))
    elif options.dask:
        through_dask(options.side, options.workers, options.megabytes)
    else:
        in_memory(options.side)


if __name__ == "__main__":
    main()
