"""Print the benchmark's tables, and draw the distance from the exact posterior against runs.

A refusal counts as a lost truth, a distance of 1 and a coverage of 0.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.exact import records
from benchmarks.exact.records import GROUPS, PROBLEMS

CLOSE = 0.1  # the distance that counts as having reached the posterior
BUDGETS = (5, 10, 15, 20, 40)  # runs for each parameter


def results(label: str) -> pd.DataFrame:
    """Return the rows of one version of the library and of the peers, with refusals scored."""
    table = records.read()
    table = table[table["method"].isin([label, *records.PEERS]) & table["problem"].isin(PROBLEMS)]
    refused = table["refusal"].notna()
    return table.assign(
        budget=table["runs"] / table["problem"].map({n: p.d for n, p in PROBLEMS.items()}),
        distance=table["distance"].mask(refused, 1.0),
        coverage=table["coverage"].mask(refused, 0.0),
        lost=refused | (table["kept"] == 0),
        refused=refused,
    )


def medians(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the median over seeds for each problem and method, with a column for each budget."""
    wide = table.pivot_table(column, ["problem", "method"], "budget", aggfunc="median")
    return wide.reindex(columns=BUDGETS).rename(columns="{:.0f}d".format)


def runs_needed(rows: pd.DataFrame) -> tuple[float, bool]:
    """Return the median over seeds of the runs that first came close, and whether it is known.

    Where too few seeds came close, the median is only known to exceed the value returned.
    """
    tried = rows.groupby("seed")["runs"].max()
    first = rows[rows["distance"] <= CLOSE].groupby("seed")["runs"].min().reindex(tried.index)
    at_least = first.fillna(tried).median()
    return at_least, at_least == first.fillna(np.inf).median()


def savings(table: pd.DataFrame, label: str) -> tuple[pd.DataFrame, float]:
    """Return the runs that each method needed, and the median ratio of ours to the better peer's.

    A peer that never came close is credited with the runs at which it stopped, while ours is
    then taken as infinite, so the ratio is an upper bound.
    """
    lines, ratios = {}, []
    for name, rows in table.groupby("problem"):
        needed = {method: runs_needed(part) for method, part in rows.groupby("method")}
        lines[name] = {m: f"{'' if known else '> '}{n:.0f}" for m, (n, known) in needed.items()}
        ours, known = needed.pop(label, (None, False))
        if ours and needed:
            best, exactly = min(needed.values())
            ratios.append(ours / best if known else np.inf)
            lines[name]["ratio"] = f"{'' if exactly else '< '}{ratios[-1]:.2f}" if known else "–"
    return pd.DataFrame(lines).T, float(np.median(ratios)) if ratios else np.nan


def safety(ours: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return how often the truth was lost, and how often 90% intervals held it."""
    return ours.groupby(by).agg(
        cases=("lost", "size"),
        lost=("lost", "sum"),
        refused=("refused", "sum"),
        coverage=("coverage", "mean"),
        exact_coverage=("exact_coverage", "mean"),
        share=("share", "mean"),
    )


def goals(ours: pd.DataFrame, ratio: float) -> pd.DataFrame:
    """Return each goal beside what was measured."""
    distances = medians(ours, "distance").droplevel("method")

    def within(budget: str, limit: float) -> str:
        return f"{(distances[budget] <= limit).sum()} of {distances[budget].count()}"

    coverage = ours.groupby("budget")["coverage"].mean().min()
    lines = {
        "Problems within 0.1 at 10d": (within("10d", 0.1), "half"),
        "Problems within 0.06 at 20d": (within("20d", 0.06), "four fifths"),
        f"Runs to reach {CLOSE}, over the better peer's": (f"{ratio:.2f}", "at most 0.5"),
        "Truth lost, over all waves": (f"{ours['lost'].mean():.1%}", "at most 1.5%"),
        "Coverage, at the worst wave": (f"{coverage:.1%}", "at least 85%"),
    }
    if "epidemic" in distances.index:
        lines["epidemic at 40d"] = (f"{distances['40d']['epidemic']:.3f}", "at most 0.15")
    return pd.DataFrame(lines, index=["measured", "goal"]).T


def print_tables(table: pd.DataFrame, label: str) -> None:
    ours, (needed, ratio) = table[table["method"] == label], savings(table, label)
    seeds = table.groupby(["problem", "method"])["seed"].nunique()
    tables = {
        "Median distance from the exact posterior": medians(table, "distance").assign(seeds=seeds),
        f"Median runs to reach {CLOSE}": needed,
    }
    if not ours.empty:
        tables |= {
            "Median ratio of sds to the exact ones": medians(ours, "sd_ratio"),
            "Median CPU seconds so far": medians(ours, "seconds"),
            "Safety by runs for each parameter": safety(ours, "budget"),
            "Safety by problem": safety(ours, "problem"),
            "Goals": goals(ours, ratio),
        }
    for title, body in tables.items():
        print(f"\n{title}\n{body.to_string(na_rep='–', float_format='{:.3f}'.format)}")
    for row in ours[ours["refused"]].drop_duplicates(["problem", "seed"]).itertuples():
        print(f"\nRefused: {row.problem}, seed {row.seed}, at {row.runs} runs. {row.refusal}")


def draw(table: pd.DataFrame, label: str) -> Figure:
    """Draw a panel for each problem: the median over seeds, in a band between the quartiles."""
    names = [name for name in PROBLEMS if name in set(table["problem"])]
    n_rows = math.ceil(len(names) / 4)
    figure = Figure(figsize=(12, 0.6 + 2.6 * n_rows), layout="constrained")
    panels = figure.subplots(n_rows, 4, sharex=True, sharey=True).ravel()
    lines = {}
    for name, panel in zip(names, panels, strict=False):
        for method, colour in zip([label, *records.PEERS], ["C0", "C1", "C2"], strict=True):
            rows = table[(table["problem"] == name) & (table["method"] == method)]
            if not rows.empty:
                by_budget = rows.groupby("budget")["distance"]
                low, middle, high = (by_budget.quantile(q) for q in (0.25, 0.5, 0.75))
                (lines[method],) = panel.plot(middle, ".-", color=colour)
                panel.fill_between(middle.index, low, high, color=colour, alpha=0.2, linewidth=0)
        held_out = ", held out" if PROBLEMS[name] in GROUPS["held-out"] else ""
        panel.axhline(CLOSE, color="grey", linestyle=":")
        panel.set(title=f"{name} (d = {PROBLEMS[name].d}{held_out})", xscale="log", yscale="log")
        panel.set(xlim=(4, 180), ylim=(0.015, 1.1))
        panel.set_xticks(ticks := [5, 10, 20, 40, 80, 160], map(str, ticks))
        panel.set_yticks(ticks := [0.03, 0.1, 0.3, 1], map(str, ticks))
        panel.minorticks_off()
    for panel in panels[len(names) :]:
        panel.remove()
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("Simulator runs for each parameter")
    figure.supylabel("Distance from the exact posterior")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--label", default=records.LIBRARY, help="as given to the run")
    parser.add_argument("--figure", type=Path, default=records.cache() / "distance.png")
    options = parser.parse_args()
    if (table := results(options.label)).empty:
        parser.error(f"{records.cache()} has no results. Run `python -m benchmarks.exact.run`.")
    for group, problems in GROUPS.items():
        if not (rows := table[table["problem"].isin([p.name for p in problems])]).empty:
            print(f"\n# The {group} problems")
            print_tables(rows, options.label)
    draw(table, options.label).savefig(options.figure, dpi=130)
    print(f"\nThe figure is in {options.figure}.")


if __name__ == "__main__":
    main()
