"""Run PyVBMC or ES-MDA on the benchmark's problems. They are in the dependency group `peers`."""

import contextlib
import itertools
import time
from typing import Any

import numpy as np
from iterative_ensemble_smoother import ESMDA
from pyvbmc import VBMC
from scipy import special, stats

from benchmarks.exact import records
from benchmarks.exact.posterior import distance, exact_posterior, score
from benchmarks.exact.problem import Floats, Problem

DRAWS = 4000  # as many as `calibrate` returns

# Runs for each parameter. ES-MDA is cheap, so it goes on until it has had a chance to get close.
SMOOTHER_BUDGETS = (5, 10, 15, 20, 30, 40, 60, 80, 120, 160, 320)
VBMC_BUDGET, VBMC_REFINED_AT = 40, (10, 20)


def smooth(
    problem: Problem, seed: int, members: int, inflation: Floats, truncation: float
) -> Floats:
    """Return ES-MDA's last ensemble, on the probit scale, where the prior is a standard normal."""
    rng, z = np.random.default_rng(seed), problem.observe(seed)[1]
    smoother = ESMDA(np.full(z.size, problem.sd**2), z, alpha=inflation, seed=rng)
    ensemble = special.ndtri(stats.qmc.LatinHypercube(problem.d, rng=rng).random(members))
    for _ in inflation:
        outputs = problem.simulate(special.ndtr(ensemble))
        smoother.prepare_assimilation(Y=outputs.T, truncation=truncation)
        ensemble = smoother.assimilate_batch(X=ensemble.T).T
    return ensemble


def es_mda(problem: Problem, seed: int) -> list[dict[str, Any]]:
    """Return the best of several settings at each budget, as judged by the exact posterior.

    No user could choose so well, so this favours ES-MDA. A few members cannot trace a distribution
    closely, so draws from a normal fitted to them are tried too.
    """
    exact, rng, rows = exact_posterior(problem, seed), np.random.default_rng(seed), []
    for budget in SMOOTHER_BUDGETS:
        tries = []
        for steps, fall, truncation in itertools.product((2, 4, 8, 16), (1, 2), (0.99, 1.0)):
            if (members := budget * problem.d // steps) <= problem.d + 1:
                continue
            start = time.process_time()
            ensemble = smooth(problem, seed, members, 1 / fall ** np.arange(steps), truncation)
            seconds = time.process_time() - start
            normal = rng.multivariate_normal(ensemble.mean(axis=0), np.cov(ensemble.T), DRAWS)
            note = f"{members} members; {steps} steps; inflation / {fall}; truncation {truncation}"
            tries.append((special.ndtr(ensemble), seconds, note))
            tries.append((special.ndtr(normal), seconds, f"{note}; fitted normal"))
        draws, seconds, note = min(tries, key=lambda attempt: distance(attempt[0], exact))
        row = {"runs": budget * problem.d, "seconds": seconds, "note": note}
        rows.append(row | score(draws, problem, seed))
    return rows


def pyvbmc(problem: Problem, seed: int, cap: float) -> list[dict[str, Any]]:
    """Run PyVBMC once, for at most `cap` CPU seconds, and score its best fit at each iteration.

    The plausible box is the prior's central 68%, as its manual advises. The refinement with which
    it ends a run is slow, so it is applied only at the end and at the budgets in the tables.
    """
    z, d = problem.observe(seed)[1], problem.d
    start, times = time.process_time(), []

    def log_density(point: Floats) -> float:
        times.append(time.process_time() - start)
        if times[-1] > cap:
            raise TimeoutError
        return float(problem.log_likelihood(np.atleast_2d(point), z)[0])

    options = dict.fromkeys(["min_fun_evals", "max_fun_evals"], VBMC_BUDGET * d)
    options |= {"display": "off", "show_tips": False, "do_final_boost": False}
    centre_and_bounds = (np.full((1, d), value) for value in (0.5, 0.0, 1.0, 0.16, 0.84))
    vbmc = VBMC(log_density, *centre_and_bounds, options=options, seed=seed)
    with contextlib.suppress(TimeoutError):
        vbmc.optimize()

    rows = []
    last_iterations = {int(n): i for i, n in enumerate(vbmc.iteration_history["func_count"])}
    for runs, iteration in last_iterations.items():
        fit, *_, best = vbmc.determine_best_vp(max_idx=iteration)
        if runs / d in VBMC_REFINED_AT or runs == max(last_iterations):
            fit = vbmc.final_boost(fit, vbmc.get_gp(best))[0]
        row = {"runs": runs, "seconds": times[runs - 1]}
        rows.append(row | score(fit.sample(DRAWS)[0], problem, seed))
    if times[-1] > cap:
        rows[-1]["note"] = f"stopped by the cap of {cap:.0f} CPU seconds"
    return rows


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("peer", choices=records.PEERS)
    parser.add_argument("--cap", type=float, default=240, help="CPU seconds for a run of PyVBMC")
    parser.add_argument("--again", action="store_true", help="replace earlier results")
    options = parser.parse_args()
    for problem, seed in records.cases(options):
        if options.again or records.recorded(options.peer, problem, seed).empty:
            if options.peer == "PyVBMC":
                rows = pyvbmc(problem, seed, options.cap)
            else:
                rows = es_mda(problem, seed)
            records.append(options.peer, problem, seed, rows)
            records.show(problem, seed, rows[-1])


if __name__ == "__main__":
    main()
