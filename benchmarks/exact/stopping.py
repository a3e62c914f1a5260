"""Let `run_waves` stop by itself, and compare that with when it first reached the exact posterior.

Cases are added to `stopping.csv` in the cache, and those already there are skipped.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_basis as bb
from benchmarks.exact import records
from benchmarks.exact.posterior import score
from benchmarks.exact.problem import Problem
from benchmarks.exact.run import REFUSALS, describe, labelled

REACHED, FAR = 0.06, 0.15  # Kolmogorov–Smirnov distances


def trial(problem: Problem, seed: int, budget: int, directory: Path) -> dict[str, Any]:
    """Run one case. The simulator scores each wave's posterior when it finds a new one saved."""
    priors = {f"x{i}": (0.0, 1.0) for i in range(1, problem.d + 1)}
    z = labelled(problem, problem.observe(seed)[1])[0]
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=problem.sd), discrepancy=0)
    saved, distances, seen, n_runs = directory / "posterior.nc", {}, set(), 0

    def look() -> None:
        if saved.exists() and (stamp := saved.stat().st_mtime_ns) not in seen:
            seen.add(stamp)
            posterior = bb.load(saved)["posterior"]
            draws = np.column_stack([posterior[name].values.ravel() for name in priors])
            distances[n_runs] = score(draws, problem, seed)["distance"]

    def simulator(point: dict[str, float]) -> Any:
        nonlocal n_runs
        look()
        n_runs += 1
        return labelled(problem, problem.simulate(np.array([[point[x] for x in priors]])))[0]

    options = {"max_runs": budget * problem.d, "report": False, "progress": False}
    row: dict[str, Any] = {"settled": False, "refusal": ""}
    try:
        with ThreadPoolExecutor(1) as executor:
            row["settled"] = bb.run_waves(
                simulator,
                priors,
                observations,
                directory,
                executor=executor,
                random_seed=seed,
                **options,
            ).settled
    except REFUSALS as error:
        row["refusal"] = describe(error)
    look()
    needed = min((n for n, distance in distances.items() if distance <= REACHED), default=np.nan)
    return row | {"runs": n_runs, "needed": needed, "distance": distances.get(n_runs, np.nan)}


def summarise(table: pd.DataFrame) -> None:
    """A case that settled before it reached the posterior would have needed at least its runs."""
    ratio = (table["runs"] / table["needed"].fillna(table["runs"])).where(table["settled"], np.inf)
    judged = table.assign(ratio=ratio.where(table["settled"] | table["needed"].notna()))
    medians = judged.groupby("problem")[["runs", "needed", "ratio", "distance"]].median()
    print(medians.join(table.groupby("problem")["settled"].agg(["sum", "size"])).round(3))
    claims = table[table["settled"]]
    print(f"\nSettled: {len(claims)} of {len(table)}")
    print(f"Neither settled nor reached {REACHED}: {judged['ratio'].isna().sum()}")
    print(f"Median runs over those needed: {judged['ratio'].median():.2f}")
    print(f"Settled at a distance over {FAR}: {(claims['distance'] > FAR).sum()}")
    print(f"Distance when settled: {claims['distance'].quantile([0.5, 1]).round(3).tolist()}")


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("--budget", type=int, default=40, help="runs a parameter")
    options, path = parser.parse_args(), records.cache() / "stopping.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    for problem, seed in records.cases(options):
        if not any((row["problem"], row["seed"]) == (problem.name, seed) for row in rows):
            with tempfile.TemporaryDirectory() as directory:
                row = trial(problem, seed, options.budget, Path(directory))
            records.show(problem, seed, row)
            rows.append({"problem": problem.name, "seed": seed} | row)
            pd.DataFrame(rows).to_csv(path, index=False)
    summarise(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
