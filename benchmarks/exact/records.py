"""Where the benchmark keeps its results, and the options that choose which cases to run."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.exact.held_out import HELD_OUT
from benchmarks.exact.problem import Problem
from benchmarks.exact.simulators import DEVELOPMENT

GROUPS = {"development": DEVELOPMENT, "held-out": HELD_OUT}
PROBLEMS = {problem.name: problem for group in GROUPS.values() for problem in group}
RUNS_PER_PARAMETER = 5  # in each wave
LIBRARY, PEERS = "bayes_basis", ("ES-MDA", "PyVBMC")
CASE = ["method", "problem", "seed"]
COLUMNS = [
    *CASE,
    *("runs", "distance", "sd_ratio", "coverage", "exact_coverage"),
    *("kept", "share", "seconds", "refusal", "note"),
]


def cache() -> Path:
    """Return the folder of exact posteriors and results, named by BAYES_BASIS_BENCHMARK_CACHE."""
    default = Path(__file__).parents[2] / ".benchmark_cache"
    folder = Path(os.environ.get("BAYES_BASIS_BENCHMARK_CACHE") or default)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def append(method: str, problem: Problem, seed: int, rows: Iterable[dict[str, Any]]) -> None:
    """Add rows to the results in a single write, so that several processes can share the file."""
    case = {"method": method, "problem": problem.name, "seed": seed}
    table = pd.DataFrame([case | row for row in rows], columns=COLUMNS)
    with open(cache() / "results.csv", "a", encoding="utf-8", newline="") as file:
        file.write(table.to_csv(index=False, header=file.tell() == 0, float_format="%.5g"))


def show(problem: Problem, seed: int, row: dict[str, Any]) -> None:
    """Print a row as a line of progress."""
    parts = (f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items())
    print(f"{problem.name}, seed {seed}: {', '.join(parts)}", flush=True)


def read() -> pd.DataFrame:
    """Return a row for each case and number of runs, from the last time that the case was run."""
    if not (path := cache() / "results.csv").exists():
        return pd.DataFrame(columns=COLUMNS)
    table = pd.read_csv(path, dtype={"method": str, "refusal": str, "note": str})
    # A case's runs rise from row to row, so a fall marks a fresh start.
    table["attempt"] = table.groupby(CASE)["runs"].transform(lambda n: (n.diff() <= 0).cumsum())
    return table[table["attempt"] == table.groupby(CASE)["attempt"].transform("max")][COLUMNS]


def recorded(method: str, problem: Problem, seed: int) -> pd.DataFrame:
    """Return the rows of one case."""
    table = read()
    return table[(table[CASE] == [method, problem.name, seed]).all(axis=1)]


def seed_range(text: str) -> range:
    """Read "3", or "0-19" with both ends included."""
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that `cases` reads."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--problems", nargs="+", choices=[*PROBLEMS, *GROUPS], default=[*GROUPS])
    options.add_argument("--seeds", type=seed_range, default="0-19", help="as in 3 or 0-19")
    return options


def cases(options: argparse.Namespace) -> list[tuple[Problem, int]]:
    """Return the chosen problems and seeds, with every problem's first seed first."""
    groups = GROUPS | {name: (problem,) for name, problem in PROBLEMS.items()}
    problems = [problem for name in options.problems for problem in groups[name]]
    return [(problem, seed) for seed in options.seeds for problem in problems]
