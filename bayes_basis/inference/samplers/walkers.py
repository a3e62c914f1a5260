"""Many Markov chains, called walkers, that step together so that the density is taken in batches.

All their proposals come from a mixture g that is fitted to them. It is never refitted while draws
are kept, so that each walker is then a Metropolis-Hastings chain of its own.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np

from bayes_basis._progress import progress
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.inference.samplers.chains import Chains, Effort
from bayes_basis.inference.samplers.target import Target
from bayes_basis.search.mixture import StudentMixture, by_component
from bayes_basis.search.moves import resample
from bayes_basis.search.populations import next_rise

_WALKERS = 1024  # in warm-up; enough to show a mode that has half a percent of the mass
_MAX_ROUNDS, _SWEEPS = 40, 10  # of warm-up, and the most sweeps in one round
_RENEWED = 1.0  # the `travel` after which the walkers have mostly forgotten where they were
_EFFICIENT = 0.4  # share of effective proposals at which a better mixture would save little
_SELDOM = 0.55  # acceptance under which a draw takes three proposals, so a cheaper target pays
_COPIES = 3  # of each effective proposal, so that they count about as much as the walkers' paths
_THIN = 0.15  # acceptance of the first proposals, below which the walkers may lie on a ridge
_BENT = 2.5  # the mixture's gain in log density over one piece, above which they may too
_SLOW = 0.04  # travel a sweep, under which gradients are worth their cost
_MANY, _UNEVEN = 25, 2.0  # dimensions, and an sd of the log weights, at which some walkers stick
_MAX_LEAPS = 16  # in one Hamiltonian move; a longer one would leave its component's shape
_STRETCH = 32  # draws from each walker, or half in short runs: unmixed walkers then fail the checks
_APART = 0.7  # travel between draws, at which about a third of them are effective
_MAX_THINNING = 128
_MAX_STAGES = 300  # temperatures; each narrows the walkers several times over


class Walkers:
    """Points that follow g^(1 − power) × target^power.

    Attributes
    ----------
    acceptance
        Of the latest independent proposals.
    pace
        The `travel` of one sweep at the end of warm-up.
    travel
        The sum over sweeps of the share of a fresh draw that each walker gained, on average.
    """

    def __init__(
        self, target: Target, points: Floats, mixture: StudentMixture, rng: np.random.Generator
    ) -> None:
        self.target, self.mixture, self.rng = target, mixture, rng
        self.points, self.densities = points, target.restricted(points)
        self.power, self.acceptance, self.travel, self.adapting = 1.0, 1.0, 0.0, True
        self.pace = 1.0
        self.step, self.leap, self.hamiltonian = 0.5, target.size**-0.25 / 2, False

    @classmethod
    def settled(cls, target: Target, rng: np.random.Generator) -> Self:
        """Walkers that follow the target, and a mixture that fits it."""
        points, searched = target.start(rng)
        walkers = cls._from(target, points, rng, searched=searched)
        # A quick search loses the ends of a thin ridge, which walkers would take long to find.
        thin = searched and target.size < _MANY and walkers._are_on_ridge()
        if thin and (spread := target.spread(walkers.points, rng)) is not None:
            # Some stay as they were, in case the others have wandered out of a narrow mode.
            points = np.vstack([spread, rng.permutation(walkers.points)[: len(spread) // 8]])
            walkers = cls._from(target, points, rng, searched=True)
        walkers._warm_up()
        return walkers

    @classmethod
    def _from(
        cls, target: Target, points: Floats, rng: np.random.Generator, *, searched: bool
    ) -> Self:
        mixture, count = StudentMixture.fit(points, rng), max(_WALKERS, 8 * target.size)
        walkers = cls(target, points if searched else mixture.draw(count, rng), mixture, rng)
        if not np.isfinite(walkers.densities).any():
            walkers, searched = cls(target, points, mixture, rng), True
        if not (alive := np.isfinite(walkers.densities)).any():
            raise ValueError(
                "Expected a finite log density at some draws from the prior, but found none. "
                "Look for the cause with model.debug()."
            )
        walkers.take(resample(alive, count, rng))
        if not searched:
            walkers._anneal()
        return walkers

    @property
    def log_weights(self) -> Floats:
        """The target over the mixture, at each walker."""
        return self.densities - self.mixture.log_density(self.points)

    def take(self, chosen: Ints) -> None:
        """Go on with the walkers at these positions."""
        self.points, self.densities = self.points[chosen], self.densities[chosen]

    def sweep(self) -> None:
        """An independent proposal for each walker, and then a local one unless that is needless."""
        n, rng = len(self.points), self.rng
        moved, weights = self._propose(offered := self.mixture.draw(n, rng))
        self.acceptance, self._offer = float(moved.mean()), (offered, weights)
        if self.hamiltonian:
            self._leapfrog()
            return
        self.travel += self.acceptance
        if self.acceptance < 0.5:
            steps = np.minimum(self.step * rng.lognormal(0, 0.7, n), 1.0)
            moved, _ = self._propose(self.mixture.nudge(self.points, steps, rng))
            self.travel += np.mean(moved * (1 - np.sqrt(1 - steps**2)))
            if self.adapting:  # towards the best acceptance of a random walk
                self.step = min(self.step * np.exp(2 * (moved.mean() - 0.3)), 1.0)

    def chains(self, effort: Effort) -> Iterator[Chains]:
        """Ever longer runs. Each chain is the paths of several walkers, one after another."""
        stretch = _STRETCH if effort.chains * effort.draws >= 4000 else _STRETCH // 2
        each = -(-effort.draws // stretch)
        self.take(np.resize(self.rng.permutation(len(self.points)), effort.chains * each))
        path: list[Floats] = []
        thinning = int(np.clip(np.ceil(_APART / max(self.pace, 1e-9)), 1, _MAX_THINNING // 2))
        seen: list[Floats] = []
        while thinning <= _MAX_THINNING:
            for _ in progress(range(stretch - len(path)), "Sampling"):
                for _ in range(thinning):
                    self.sweep()
                path.append(self.points.copy())
            points = np.stack(path, axis=1).reshape(effort.chains, -1, self.target.size)
            yield Chains("walkers", self.target, points[:, : effort.draws])
            thinning *= 2
            if self.hamiltonian:
                path = path[1::2]
                continue
            # Walkers linger where the mixture is too thin, so their paths show how to mend it.
            seen, path = [*seen, *path], []
            self.mixture = StudentMixture.fit(np.vstack(seen), self.rng, self.mixture).widened()

    def _are_on_ridge(self) -> bool:
        """Whether the mixture fails to follow the walkers, or needs many pieces to do so."""
        whole = StudentMixture.fit(self.points, self.rng, most=1)
        gain = np.mean(self.mixture.log_density(self.points) - whole.log_density(self.points))
        self.sweep()
        return bool(gain > _BENT or self.acceptance < _THIN)

    def _warm_up(self) -> None:
        """Move and refit, until the density has stopped rising and the mixture improving.

        The mixture is judged by its fresh proposals, as it flatters the walkers it was fitted to.
        It also learns from them, as their weights show a neglected tail before walkers fill it.
        """
        level, best, calm, exact = np.nan, 0.0, 0.0, self.target
        for number in progress(iter(range(_MAX_ROUNDS)), "Warming up"):
            visited: list[Floats] = []
            offers: list[tuple[Floats, Floats]] = []
            self.travel = 0.0
            while len(visited) < _SWEEPS and self.travel < 1.5 * _RENEWED:
                self.sweep()
                visited.append(self.points.copy())
                offers.append(self._offer)
            weighted, efficiency = self._weighted(*map(np.concatenate, zip(*offers, strict=True)))
            before, level, self.pace = level, self.densities.mean(), self.travel / len(visited)
            noise = self.densities.std() * np.sqrt(2 / len(self.points))
            calm = 0.0 if abs(level - before) > 3 * noise else calm + self.travel
            learned, best = (
                efficiency > _EFFICIENT or efficiency < 1.1 * best + 0.005,
                max(best, efficiency),
            )
            cheaper = exact.cheaper(self.points) if self.acceptance < _SELDOM else exact
            if cheaper is not self.target:
                self.target, self.densities = cheaper, cheaper.log_density(self.points)
            if number and learned and calm > 2 * _RENEWED:
                break
            if number and self.pace < _SLOW:
                self.hamiltonian = self.target.has_gradient
            pool = np.vstack([*visited[:: -1 - len(visited) // 5], weighted])
            self.mixture = StudentMixture.fit(pool, self.rng, self.mixture).widened()
        stuck = self.target.size >= _MANY and self.log_weights.std() > _UNEVEN
        if stuck and self.target.has_gradient and not self.hamiltonian:
            self._free()
        self.adapting = False

    def _free(self) -> None:
        """Go on with Hamiltonian moves, and with fewer walkers, as the mixture needs no more."""
        self.take(self.rng.permutation(len(self.points))[: _WALKERS // 8])
        self.hamiltonian, self.travel = True, 0.0
        for _ in progress(range(_SWEEPS), "Warming up"):
            self.sweep()
        self.pace, self.acceptance = self.travel / _SWEEPS, 0.0

    def _weighted(self, offered: Floats, logs: Floats) -> tuple[Floats, float]:
        """Proposals resampled towards the target, and the share of them that is effective.

        No weight may pass √n times the mean (Ionides 2008), and too few effective give nothing.
        """
        heavy = np.argsort(-logs)[: len(self.points)]  # the rest are too light to be worth testing
        logs[heavy[~self.target.allows(offered[heavy])]] = -np.inf
        if not np.isfinite(logs.max()):
            return offered[:0], 0.0
        weights = np.exp(logs - logs.max())
        effective = weights.sum() ** 2 / np.sum(weights**2)
        weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)))
        count = int(_COPIES * weights.sum() ** 2 / np.sum(weights**2))
        chosen = resample(weights, count, self.rng) if count else heavy[:0]
        return offered[chosen], effective / len(weights)

    def _anneal(self) -> None:
        """Sequential Monte Carlo from the first mixture, from which the walkers were drawn."""
        self._base, self.power = self.mixture, 0.0
        for _ in progress(iter(range(_MAX_STAGES)), "Searching"):
            gaps = self.densities - self._base.log_density(self.points)
            gaps -= gaps.max()
            rise = next_rise(gaps, 1 - self.power)
            self.power = 1.0 if rise == 1 - self.power else self.power + rise
            self.take(resample(np.exp(rise * gaps), len(gaps), self.rng))
            self.mixture, self.travel = StudentMixture.fit(self.points, self.rng, self.mixture), 0.0
            for _ in range(_SWEEPS):
                if self.travel < _RENEWED:
                    self.sweep()
            if self.power == 1:
                break
        self.power = 1.0

    def _propose(self, proposals: Floats) -> tuple[Bools, Floats]:
        """Decide on proposals that are reversible under the mixture, and give their log weights."""
        densities = np.fmax(self.target.log_density(proposals), -np.inf)
        here, there = np.split(self.mixture.log_density(np.vstack([self.points, proposals])), 2)
        return self._decide(proposals, densities, here - there), densities - there

    def _decide(self, proposals: Floats, densities: Floats, odds: Floats) -> Bools:
        """The Metropolis-Hastings rule. Only proposals that pass it are tested against the wall."""
        odds = odds + self.power * (densities - self.densities)
        if self.power < 1:
            base = self._base.log_density
            odds += (1 - self.power) * (base(proposals) - base(self.points))
        moved = -self.rng.standard_exponential(len(odds)) < odds
        if moved.any():
            moved[moved] = self.target.allows(proposals[moved])
        self.points[moved], self.densities[moved] = proposals[moved], densities[moved]
        return moved

    def _leapfrog(self) -> None:
        """A Hamiltonian move, with one of the mixture's components as each walker's metric.

        It may cross the wall on its way, as only where it ends matters.
        """
        mixture, rng, points = self.mixture, self.rng, self.points
        chosen, leaps = mixture.assign(points, rng), min(int(np.ceil(1.3 / self.leap)), _MAX_LEAPS)
        sizes = self.leap * rng.lognormal(0, 0.4, (len(points), 1))
        momenta = rng.standard_normal(points.shape)
        odds = 0.5 * np.sum(momenta**2, axis=1) - mixture.log_share(points, chosen)
        for leap in range(leaps + 1):
            densities, slopes = self.target.with_gradient(points)
            # Any force keeps the move exact, so a bounded one can keep stray paths finite.
            kick = sizes * by_component(
                mixture.roots.mT, chosen, np.nan_to_num(slopes, False, 0, 0, 0)
            )
            momenta += (0.5 if leap in (0, leaps) else 1.0) * kick.clip(-100, 100)
            if leap < leaps:
                points = points + sizes * by_component(mixture.roots, chosen, momenta)
        odds += mixture.log_share(points, chosen) - 0.5 * np.sum(momenta**2, axis=1)
        accuracy = np.exp(np.fmax(odds + densities - self.densities, -np.inf).clip(max=0)).mean()
        moved = self._decide(points, densities, odds)
        self.travel += moved.mean() * (1 - np.cos(self.leap * leaps))
        if self.adapting:  # towards the best acceptance of Hamiltonian moves
            self.leap = min(self.leap * np.exp(accuracy - 0.6), 1.3)
