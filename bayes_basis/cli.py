"""The `bayes-basis` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import bayes_basis as bb


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="bayes-basis", description=bb.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("demo", help="calibrate the idealised simulator")
    command.add_argument("--seed", type=_natural, default=0, help="of the runs and the sampler")
    command.add_argument("--report", type=_page, default="demo-report.html", help="to write")
    options = parser.parse_args(arguments)
    demo(options.seed, report=options.report)


def demo(seed: int = 0, *, waves: int = 3, runs: int = 60, report: Path | None = None) -> None:
    """History match the idealised simulator in waves, then calibrate it within what is left."""
    import arviz as az
    import numpy as np
    import pandas as pd

    rng, nroy = np.random.default_rng(seed), None
    observations = bb.idealised.observations(random_seed=rng)
    ensemble = bb.idealised.ensemble(runs, random_seed=rng)
    print("The first run compiles the numerical code, which takes up to a minute.", flush=True)
    for wave in range(1, waves + 1):
        if nroy:
            design = nroy.design(runs, random_seed=rng)
            ensemble = ensemble.pool(bb.idealised.ensemble(design=design, random_seed=rng))
        emulator = bb.fit_emulator(ensemble, observations)
        nroy = bb.history_match(emulator, observations, within=nroy)
        print(f"Wave {wave}: NROY is {nroy.fraction:.3%} of the prior", flush=True)

    idata = bb.calibrate(emulator, observations, within=nroy, random_seed=seed)
    columns = ["mean", "sd", "eti95_lb", "eti95_ub", "ess_bulk", "r_hat"]
    summary = pd.DataFrame(az.summary(idata, ci_prob=0.95, round_to=3))[columns]
    summary.insert(0, "truth", pd.Series(bb.idealised.TRUTH))
    print(f"\n{summary.to_string()}")
    if report and nroy:
        path = bb.write_report(report, nroy, idata, reference=bb.idealised.TRUTH)
        print(f"\nThe report is in {path.resolve()}")


def _page(text: str) -> Path:
    from bayes_basis.plots.report import report_path

    try:
        return report_path(text)
    except (ValueError, OSError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, but got {text!r}")
    return int(text)
