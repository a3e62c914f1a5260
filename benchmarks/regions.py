"""Volume and uniformity for tiny regions whose answers are known."""

import resource
import time
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats
from scipy.special import gamma

from bayes_basis._types import Floats
from bayes_basis.search.region import Region


@dataclass(frozen=True)
class Ellipsoid:
    """The points that `to_ball` takes into the unit ball."""

    centre: Floats
    to_ball: Floats

    @classmethod
    def with_volume(cls, volume: float, d: int, random_seed: int, centre: float = 0.45) -> Self:
        """Randomly turned, with its longest axis ten times its shortest."""
        radius = (volume * gamma(d / 2 + 1) / np.pi ** (d / 2)) ** (1 / d)
        turn = stats.ortho_group.rvs(d, random_state=random_seed)
        return cls(np.full(d, centre), turn / (radius * np.logspace(-0.5, 0.5, d)))

    def score(self, unit: Floats) -> Floats:
        return np.sum(((unit - self.centre) @ self.to_ball) ** 2, axis=1)


def two_pieces(volume: float, d: int) -> tuple[Ellipsoid, Ellipsoid]:
    """Ellipsoids far apart, with three quarters and a quarter of `volume`."""
    return (
        Ellipsoid.with_volume(0.75 * volume, d, 1, centre=0.3),
        Ellipsoid.with_volume(0.25 * volume, d, 2, centre=0.7),
    )


def uniformity(ellipsoid: Ellipsoid, unit: Floats) -> float:
    """The Bonferroni p-value of Kolmogorov-Smirnov tests on the radius and on each axis."""
    ball, d = (unit - ellipsoid.centre) @ ellipsoid.to_ball, unit.shape[1]
    margin = stats.beta((d + 1) / 2, (d + 1) / 2, loc=-1, scale=2)
    tests = [stats.kstest(np.sum(ball**2, axis=1) ** (d / 2), "uniform")]
    tests += [stats.kstest(column, margin.cdf) for column in ball.T]
    return min(1.0, len(tests) * min(test.pvalue for test in tests))


def main() -> None:
    cases = {
        "Ellipsoid, d = 8": (1e-9, [Ellipsoid.with_volume(1e-9, 8, 0)]),
        "Smaller ellipsoid, d = 8": (1e-12, [Ellipsoid.with_volume(1e-12, 8, 0)]),
        "Two pieces (3 : 1), d = 8": (1e-9, two_pieces(1e-9, 8)),
    }
    print("| Region | Volume | Estimate / volume | Share in first piece | Uniformity p | Seconds |")
    print("|---|---|---|---|---|---|")
    for name, (volume, pieces) in cases.items():
        start = time.perf_counter()
        region = Region(
            lambda u, limit, p=pieces: np.min([e.score(u) for e in p], axis=0), 8, seed=0
        )
        unit = region.sample(5000, np.random.default_rng(0))
        seconds, first = time.perf_counter() - start, pieces[0].score(unit) <= 1
        ratio, error = np.divide(region.volume, volume)
        p = min(uniformity(piece, unit[piece.score(unit) <= 1]) for piece in pieces)
        print(
            f"| {name} | {volume:g} | {ratio:.2f} ± {error:.2f} | {first.mean():.2f} | {p:.2f} "
            f"| {seconds:.1f} |"
        )
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
