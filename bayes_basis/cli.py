"""The `bayes-basis` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill
from typing import Any

import bayes_basis as bb


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="bayes-basis", description=bb.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("demo", help="trace a spill in a river")
    command.add_argument("--seed", type=_natural, default=0, help="of the runs and the sampler")
    command.add_argument("--report", type=_page, default="demo-report.html", help="to write")
    options = parser.parse_args(arguments)
    demo(options.seed, report=options.report)


def demo(seed: int = 0, *, max_runs: int = 100, report: Path | None = None) -> None:
    """Trace a spill in a river from its measurements, with as few simulator runs as it takes."""
    import pandas as pd

    river = bb.river
    print(river.__doc__ or "", end="")
    print("\nThe first use compiles the numerical code, which takes up to a minute.\n", flush=True)
    with TemporaryDirectory() as directory:
        result = bb.run_waves(
            river.simulate,
            river.PRIORS,
            river.observations(random_seed=seed),
            directory,
            max_runs=max_runs,
            n_workers=1,
            report=False,
            random_seed=seed,
        )
    assert result.idata is not None and result.nroy is not None
    draws = result.idata["posterior"].to_dataset().to_dataframe()
    table = {
        name: {
            "range before": "{:g} to {:g}".format(*prior),
            "95% interval now": "{:.2f} to {:.2f}".format(*draws[name].quantile([0.025, 0.975])),
            "truth": river.TRUTH[name],
        }
        for name, prior in river.PRIORS.items()
    }
    print(f"\n{fill(result.stopped, 100)}\n\n{pd.DataFrame(table).T.to_string()}")
    if report:
        story: dict[str, Any] = {"title": "A spill in a river", "note": result.stopped}
        path = bb.write_report(report, result.nroy, result.idata, reference=river.TRUTH, **story)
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
