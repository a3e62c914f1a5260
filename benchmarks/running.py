"""`run_waves` under hardship, with a program that is not Python as the simulator.

    python -m benchmarks.running kills             # killed at ten random moments, and resumed
    python -m benchmarks.running local dask slurm  # some runs crash, and one hangs

The program is awk. `slurm` needs dask-jobqueue and a SLURM to submit to.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy.stats import ks_1samp

import bayes_basis as bb

PRIORS = {"damping": (0.05, 0.6), "frequency": (1.0, 2.0)}
TIMES, SD = np.arange(1, 41) / 5, 0.03
SPRING = r"""
{ value[$1] = $3 }
END {
    if (hard && run % 9 == 4) { print "the solver diverged" > "/dev/stderr"; exit 3 }
    if (hard && run == 6) system("kill -KILL $PPID")
    if (hard && run == 11) system("exec sleep 3600")
    if (!hard) system("sleep 0.2")
    for (k = 1; k <= 40; k++)
        printf "%.17g\n", exp(-value["damping"] * k / 5) * cos(value["frequency"] * k / 5)
}
"""


def spring(damping: Any, frequency: Any) -> np.ndarray:
    return np.exp(-damping * TIMES) * np.cos(frequency * TIMES)


Z = np.random.default_rng(0).normal(spring(0.3, 1.4), SD)


def calibrate(directory: Path, *, hard: bool, **options: Any) -> Any:
    command = bb.Command(
        ["awk", "-v", "run={{run}}", "-v", f"hard={hard:d}", "-f", "spring.awk", "input"],
        {"spring.awk": SPRING, "input": "damping = {{damping}}\nfrequency = {{frequency}}\n"},
    )
    observations = bb.Observations(Z, bb.cov.WhiteNoise(sd=SD), discrepancy=0)
    return bb.run_waves(
        command,
        PRIORS,
        observations,
        directory,
        max_runs=60,
        report=False,
        random_seed=0,
        **options,
    )


def distance(idata: Any) -> float:
    """The mean Kolmogorov–Smirnov distance from the exact marginals, found on a grid."""
    axes = {name: np.linspace(*ends, 1000) for name, ends in PRIORS.items()}
    misfits = [np.sum((spring(x, axes["frequency"][:, None]) - Z) ** 2, 1) for x in axes["damping"]]
    density, distances = np.exp(-0.5 * np.array(misfits) / SD**2), []
    for other, (name, axis) in zip((1, 0), axes.items(), strict=True):
        mass = density.sum(other) / density.sum()
        exact = partial(np.interp, xp=axis, fp=np.cumsum(mass) - mass / 2)
        distances.append(ks_1samp(idata["posterior"][name].values.ravel(), exact).statistic)
    return float(np.mean(distances))


@contextmanager
def workers(kind: str) -> Iterator[dict[str, Any]]:
    if kind == "local":
        yield {"n_workers": 2}
        return
    from distributed import Client, LocalCluster

    if kind == "dask":
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **local)
    else:
        from dask_jobqueue import SLURMCluster

        cluster = SLURMCluster(cores=1, memory="2GB", walltime="01:00:00")
        cluster.adapt(minimum_jobs=2, maximum_jobs=2)
    with cluster, Client(cluster) as client:
        yield {"executor": client}


def hardship(kind: str, folder: Path) -> None:
    """There is no time limit, so the run that hangs has to be given up as a straggler."""
    with workers(kind) as options:
        result = calibrate(folder, hard=True, **options)
    reasons = Counter(
        path.read_text().partition("\n")[0].partition(". See")[0]
        for path in folder.glob("runs/*.failed")
    )
    print(f"{kind}: {result}\n{dict(reasons)}\nDistance from exact: {distance(result.idata):.3f}")


def kills(folder: Path) -> None:
    """Six kills come among the runs, and four after a wave, while it is fitted or sampled."""
    unbroken = calibrate(folder / "unbroken", hard=False, n_workers=1, progress=False)
    broken, rng = folder / "broken", np.random.default_rng(0)
    # Moments are drawn by the number of files that exist, so that they spread over the whole call.
    n_files = len(list(unbroken.directory.glob("runs/*.nc")))
    ends = unbroken.waves["runs"].cumsum().to_numpy()
    moments = np.sort([*rng.integers(0, n_files, 6), *rng.choice(ends[:-1], 4)])
    finished: dict[Path, int] = {}
    for moment in moments:
        call = subprocess.Popen([sys.executable, "-m", __spec__.name, "--resume", broken])
        while call.poll() is None and not (
            _holds(call.pid, broken) and len(list(broken.glob("runs/*.nc"))) >= moment
        ):
            time.sleep(0.1)
        time.sleep(rng.uniform(0, 3 if moment in ends else 0.3))
        running = call.poll() is None
        call.kill()
        call.wait()
        time.sleep(1)
        for mark in broken.glob("runs/run_*[0-9]/.finished"):
            finished.setdefault(mark, mark.stat().st_mtime_ns)
        print(f"{'Killed' if running else 'ENDED ITSELF'} with {len(finished)} runs finished")
    resumed = calibrate(broken, hard=False, n_workers=1, progress=False)
    again = sum(mark.stat().st_mtime_ns != stamp for mark, stamp in finished.items())
    same = resumed.idata["posterior"].to_dataset().equals(unbroken.idata["posterior"].to_dataset())
    pd.testing.assert_frame_equal(resumed.waves, unbroken.waves)
    print(f"Finished runs made again: {again} of {n_files}. Identical draws: {same}.")


def _holds(pid: int, directory: Path) -> bool:
    with suppress(psutil.Error):
        return any(Path(file.path).parent == directory for file in psutil.Process(pid).open_files())
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help="kills, local, dask or slurm")
    parser.add_argument("--resume", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.resume:
        calibrate(options.resume, hard=False, n_workers=1, progress=False)
    for study in options.studies:
        with tempfile.TemporaryDirectory(dir=".") as name:  # SLURM's nodes must see it.
            folder = Path(name).resolve()
            kills(folder) if study == "kills" else hardship(study, folder)


if __name__ == "__main__":
    main()
