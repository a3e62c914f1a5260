"""Twelve interval targets on an SEIRS epidemic with nine parameters, in three waves of 90 runs.

Reports the share of the NROY space that really meets every target, and the share of what really
meets them that is kept.
"""

import argparse
import time

import numpy as np
import pandas as pd
from numba import njit

import bayes_basis as bb

PRIORS = {
    "birth": (1e-5, 1e-4),
    "death": (1e-5, 1e-4),
    "beta1": (0.2, 0.3),
    "beta2": (0.1, 0.2),
    "beta3": (0.3, 0.5),
    "onset": (0.07, 0.21),
    "fatality": (0.01, 0.025),
    "recovery": (0.05, 0.08),
    "waning": (0.002, 0.004),
}
TRUTH = np.array([1 / 21900, 1 / 27740, 0.214, 0.107, 0.428, 1 / 7, 1 / 50, 1 / 14, 1 / 365])
DAYS = (25, 40, 100, 200, 300, 350)
NAMES = [f"{group}{day}" for group in "IR" for day in DAYS]
STEP = 2.5


@njit
def _slope(state: np.ndarray, day: float, x: np.ndarray, out: np.ndarray) -> None:
    s, e, i, r = state
    birth, death, beta1, beta2, beta3, onset, fatality, recovery, waning = x
    beta = beta1 + (beta2 - beta1) * min(day / 100, 1.0)
    beta += (beta3 - beta2) * min(max((day - 180) / 90, 0.0), 1.0)
    infections = beta * s * i / (s + e + i + r)
    out[0] = birth * (s + e + i + r) - infections + waning * r - death * s
    out[1] = infections - (onset + death) * e
    out[2] = onset * e - (fatality + recovery + death) * i
    out[3] = recovery * i - (waning + death) * r


@njit
def _solve(points: np.ndarray) -> np.ndarray:
    result, slopes, trial = np.empty((len(points), 12)), np.zeros((5, 4)), np.empty(4)
    for p, x in enumerate(points):
        state, found = np.array([900.0, 100.0, 0.0, 0.0]), 0
        for step in range(int(DAYS[-1] / STEP)):
            for k, share in enumerate((0.0, 0.5, 0.5, 1.0)):  # Runge-Kutta
                for j in range(4):
                    trial[j] = state[j] + share * STEP * slopes[k, j]
                _slope(trial, (step + share) * STEP, x, slopes[k + 1])
            for j in range(4):
                ends, middles = slopes[1, j] + slopes[4, j], slopes[2, j] + slopes[3, j]
                state[j] += STEP * (ends + 2 * middles) / 6
            if (step + 1) * STEP == DAYS[found]:
                result[p, found], result[p, 6 + found], found = state[2], state[3], found + 1
    return result


def model(design: pd.DataFrame) -> pd.DataFrame:
    """The numbers infectious and recovered on six days, for each row of `design`."""
    points = np.ascontiguousarray(design[list(PRIORS)])
    return pd.DataFrame(_solve(points), design.index, NAMES)


def match(targets: pd.DataFrame, seed: int, n_waves: int = 3) -> bb.NROY:
    """All that a user writes beside the model."""
    observations = bb.Observations.from_table(targets)
    design, waves, nroy = bb.design(PRIORS, 90, random_seed=seed), [], None
    for _ in range(n_waves):
        waves.append(bb.Ensemble(design, model(design), PRIORS))
        emulator = bb.fit_emulator(bb.Ensemble.concat(waves), observations)
        nroy = bb.history_match(emulator, observations, nroy)
        design = nroy.design(90, random_seed=seed)
    return nroy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--width", type=float, default=0.15, help="each side, as a share")
    options = parser.parse_args()
    centre = pd.Series(_solve(TRUTH[None])[0], NAMES)
    targets = pd.DataFrame({"lower": 1 - options.width, "upper": 1 + options.width}, NAMES)
    targets = targets.mul(centre, axis=0)

    def meets(points: pd.DataFrame) -> pd.Series:
        outputs = model(points)
        return ((outputs >= targets.lower) & (outputs <= targets.upper)).all(axis=1)

    low, high = np.array(list(PRIORS.values())).T
    prior = pd.DataFrame(np.random.default_rng(0).uniform(low, high, (300_000, 9)), columns=PRIORS)
    found = prior[meets(prior)].to_numpy()
    print(f"{len(found):,} of {len(prior):,} points of the prior meet every target.")
    rng, chains = np.random.default_rng(1), np.resize(found, (3000, 9))
    for _ in range(100):  # Metropolis steps part the copies, and keep them uniform.
        moved = chains + 0.15 * (rng.permutation(chains) - rng.permutation(chains))
        accepted = meets(pd.DataFrame(moved, columns=PRIORS)).to_numpy()
        accepted = accepted & ((moved > low) & (moved < high)).all(axis=1)
        chains[accepted] = moved[accepted]
    good = pd.DataFrame(chains, columns=PRIORS)
    # The margin was settled on the first five seeds.
    for seed in range(5, 5 + options.seeds):
        start = time.process_time()
        nroy = match(targets, seed)
        print(f"seed {seed}, {time.process_time() - start:.0f} CPU seconds")
        margins = ", ".join(f"{wave.rule.margin:.1f}" for wave in nroy.waves)
        print(
            f"  {meets(nroy.sample(1500, random_seed=0)).mean():.1%} meet, "
            f"{nroy.contains(good).mean():.2%} kept, margins {margins}"
        )


if __name__ == "__main__":
    main()
