"""Ordinary problems on which an emulator can be sure of itself and wrong about the truth.

Each is tried with `bb.design`, and with a maximin Latin hypercube such as users bring. A refusal
is a ValueError. Its message is printed, so that one can check that it says what to do.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import bayes_basis as bb
from benchmarks.exact.problem import Floats
from benchmarks.exact.records import seed_range
from benchmarks.exact.run import describe, perfect_observations

type Priors = Mapping[str, Any]
type Generator = np.random.Generator
type Designer = Callable[..., pd.DataFrame]

AXES = {"x": np.linspace(0, 1, 50), "y": np.linspace(0, 1, 40)}
X, Y = np.broadcast_arrays(AXES["x"][:, None], AXES["y"])
UNIT_PRIORS = {"a": (0, 1), "b": (0, 1), "c": (0, 1)}


def ripple(a: float, b: float, c: float) -> Floats:
    return (1 + a) * np.sin(3 * X + b) + c * (1 + a * X / 2) * np.cos(2 * Y)


def random_field(rng: Generator) -> Floats:
    """Draw a Gaussian field with unit variance and a length scale of 0.3."""
    roots = []
    for axis in AXES.values():
        values, vectors = np.linalg.eigh(np.exp(-0.5 * ((axis[:, None] - axis) / 0.3) ** 2))
        roots.append(vectors * np.sqrt(np.maximum(values, 0)))
    return roots[0] @ rng.standard_normal(X.shape) @ roots[1].T


@dataclass(frozen=True)
class Trap:
    """A simulator and its observation. Parameters not in `truth` are drawn from 0.15 to 0.85."""

    simulate: Callable[..., Floats] = ripple
    priors: Priors = field(default_factory=UNIT_PRIORS.copy)
    truth: Mapping[str, float] = field(default_factory=dict)
    sd: float = 0.1
    bias: Floats | float = 0.0
    n_runs: int = 40
    design: pd.DataFrame | None = None


def one_at_a_time(rng: Generator) -> Trap:
    """No run moves two parameters, so none shows how they interact."""
    centre = dict.fromkeys(UNIT_PRIORS, 0.5)
    moves = [centre | {name: v} for name in centre for v in (0, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 1)]
    return Trap(design=pd.DataFrame([centre, *moves]))


def tail_of_the_prior(rng: Generator) -> Trap:
    """The truth is three sds from its prior's mean, beyond the outermost run."""
    priors = UNIT_PRIORS | {"b": pm.Normal.dist(0.5, 0.3)}
    return Trap(priors=priors, truth={"b": 0.5 + 0.9 * rng.choice([-1, 1])})


def steep_end_of_a_range(rng: Generator) -> Trap:
    """The simulator responds to the log of a parameter whose prior is uniform."""
    priors = UNIT_PRIORS | {"b": (1e-4, 1)}
    return Trap(lambda a, b, c: ripple(a, np.log(b) / 4, c), priors, {"b": 0.005})


def rare_regime(rng: Generator) -> Trap:
    """The output jumps in a corner that is 4% of the space, and the truth is there."""

    def simulate(a: float, b: float, c: float) -> Floats:
        return (1.3 if a + b > 1.72 else 1.0) * ripple(a, b, c)

    return Trap(simulate, truth={"a": 0.88, "b": 0.88}, sd=0.05)


def noise_that_grows(rng: Generator) -> Trap:
    """The simulator's own noise is far above its average at the truth."""

    def simulate(a: float, b: float, c: float) -> Floats:
        return ripple(a, b, c) + 0.2 * a**4 * random_field(rng)

    return Trap(simulate, truth={"a": 0.92}, sd=0.02)


def unstated_discrepancy(rng: Generator) -> Trap:
    """The observations have a smooth bias, of 0.3 noise sds, that nobody declared."""
    return Trap(bias=0.03 * random_field(rng))


def twelve_parameters(rng: Generator) -> Trap:
    """Runs that keep far apart lie on a shell, which hides the simulator's slight curvature."""
    modes = np.sin(np.pi * X[..., None] * np.arange(1, 13))

    def simulate(**parameters: float) -> Floats:
        values = np.array(list(parameters.values()))
        return modes @ (values + values**2 / 10)

    return Trap(simulate, {f"p{k}": (0, 1) for k in range(12)}, sd=0.01, n_runs=120)


def maximin(priors: Priors, n: int, *, random_seed: Generator) -> pd.DataFrame:
    """Return a Latin hypercube of slices' midpoints, with Σ distance⁻¹⁶ lowered by swaps."""
    d = len(priors)
    ranks = random_seed.permuted(np.tile(np.arange(float(n)), (d, 1)), axis=1).T

    def crowding(pair: list[int]) -> float:
        squares = np.square(ranks[pair, None] - ranks).sum(axis=2)
        squares[:, pair] = np.inf
        return (squares**-8).sum()

    for i, j, column in random_seed.integers([n, n, d], size=(min(30 * n * d, 20_000), 3)):
        before = crowding([i, j])
        ranks[[i, j], column] = ranks[[j, i], column]
        if crowding([i, j]) >= before:
            ranks[[i, j], column] = ranks[[j, i], column]

    def quantiles(prior: Any, levels: Floats) -> Floats:
        if isinstance(prior, tuple):
            return np.interp(levels, (0, 1), prior)
        return pm.icdf(prior, levels).eval()

    columns = map(quantiles, priors.values(), (ranks.T + 0.5) / n, strict=True)
    return pd.DataFrame(dict(zip(priors, columns, strict=True)))


DESIGNERS = {"bb.design": bb.design, "maximin": maximin}
TRAPS = {
    trap.__name__: trap
    for trap in (
        one_at_a_time,
        tail_of_the_prior,
        steep_end_of_a_range,
        rare_regime,
        noise_that_grows,
        unstated_discrepancy,
        twelve_parameters,
    )
}


def case(
    name: str, designer: Designer, seed: int, *, perfect: bool = False
) -> tuple[bb.Ensemble, bb.Observations, dict[str, float]]:
    """Return the runs, the observations and the true parameters."""
    rng = np.random.default_rng(seed)
    trap = TRAPS[name](rng)
    truth = {parameter: rng.uniform(0.15, 0.85) for parameter in trap.priors} | dict(trap.truth)
    design = trap.design
    if design is None:
        design = designer(trap.priors, trap.n_runs, random_seed=rng)
    fields = [trap.simulate(**run) for run in design.to_dict("records")]
    outputs = xr.DataArray(fields, AXES, ("run", *AXES))
    z = xr.DataArray(rng.normal(trap.simulate(**truth) + trap.bias, trap.sd), AXES, tuple(AXES))
    if perfect:
        observations = perfect_observations(z, trap.sd)
    else:
        observations = bb.Observations(z, bb.cov.WhiteNoise(sd=trap.sd))
    return bb.Ensemble(design, outputs, trap.priors), observations, truth


def attempt(name: str, designer: Designer, seed: int, *, perfect: bool = False) -> dict[str, Any]:
    """Match one wave, and return whether the truth was kept, lost or the call refused."""
    ensemble, observations, truth = case(name, designer, seed, perfect=perfect)
    try:
        emulator = bb.fit_emulator(ensemble, observations)
        nroy = bb.history_match(emulator, observations)
    except np.linalg.LinAlgError:  # a ValueError too, but a failure and no refusal
        raise
    except ValueError as error:
        return {"outcome": "refused", "message": describe(error)}
    kept = nroy.contains(pd.DataFrame([truth]))[0]
    return {"outcome": "kept" if kept else "lost"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traps", nargs="+", choices=TRAPS, default=[*TRAPS])
    parser.add_argument("--designs", nargs="+", choices=DESIGNERS, default=[*DESIGNERS])
    parser.add_argument("--seeds", type=seed_range, default="0-19", help="as in 3 or 0-19")
    parser.add_argument("--perfect", action="store_true", help="declare that nothing is biased")
    options = parser.parse_args()
    print("| Trap | Design | Kept | Lost | Refused |\n|---|---|---|---|---|")
    messages = {}
    for name in options.traps:
        has_design = TRAPS[name](np.random.default_rng(0)).design is not None
        for label in ["its own"] if has_design else options.designs:
            designer = DESIGNERS.get(label, bb.design)
            rows = [attempt(name, designer, s, perfect=options.perfect) for s in options.seeds]
            table = pd.DataFrame(rows, columns=["outcome", "message"])
            counts = [(table["outcome"] == kind).sum() for kind in ("kept", "lost", "refused")]
            print("|", " | ".join(map(str, [name, label, *counts])), "|", flush=True)
            for message in table["message"].dropna():
                messages.setdefault((name, message.partition(":")[0]), message)
    for (name, _), message in messages.items():
        print(f"\n{name} was refused. {message}")


if __name__ == "__main__":
    main()
