"""The time to write the pulmonary report, against ArviZ's own trace, rank and pair plots.

The target is a ratio of at most 5. Both sides render to PNG at the same resolution. Each report
starts from an NROY space that has measured nothing yet, and a first round is discarded, so that
neither side pays for imports.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import bayes_basis as bb
from bayes_basis.plots._style import DPI
from case_studies.data import pulmonary


def analyse(n_waves: int) -> tuple[bb.NROY, xr.DataTree]:
    """History match the first `n_waves` published waves, and calibrate within what is left."""
    observations, nroy = pulmonary.observations(), None
    for wave in range(1, n_waves + 1):
        emulator = bb.fit_emulator(pulmonary.ensemble(range(1, wave + 1)), observations)
        nroy = bb.history_match(emulator, observations, within=nroy)
    return nroy, bb.calibrate(emulator, observations, within=nroy, random_seed=0)


def arviz_plots(idata: xr.DataTree) -> None:
    for plot in (az.plot_trace, az.plot_rank, az.plot_pair):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            figure = plot(idata, backend="matplotlib").viz["figure"].item()
        figure.savefig(BytesIO(), format="png", dpi=DPI)
        plt.close(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waves", type=int, nargs="+", choices=[1, 2, 3], default=[1, 3])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    plt.switch_backend("agg")

    def seconds(work: Callable[..., object], *arguments: object) -> float:
        start = clock()
        work(*arguments)
        return clock() - start

    print("| Waves | Figures | Size (MB) | Report (s) | ArviZ's three plots (s) | Ratio |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        for n_waves in options.waves:
            nroy, idata = analyse(n_waves)
            rounds = [
                (seconds(bb.write_report, path, replace(nroy), idata), seconds(arviz_plots, idata))
                for _ in range(options.repeats + 1)
            ]
            ours, theirs = np.median(rounds[1:], axis=0)
            page = path.read_bytes()
            print(
                f"| {n_waves} | {page.count(b'<img')} | {len(page) / 1e6:.1f} | {ours:.1f} | "
                f"{theirs:.1f} | {ours / theirs:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
