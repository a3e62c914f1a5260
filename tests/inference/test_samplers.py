"""Each sampler alone, on densities whose draws can be made exactly."""

from itertools import islice

import numpy as np
import pytest
from scipy import stats

from bayes_basis.inference.samplers import Effort, Target, draw
from bayes_basis.inference.samplers.independent import independent_chains
from bayes_basis.inference.samplers.nuts import nuts_chains, run_nutpie
from bayes_basis.inference.samplers.walkers import Walkers
from bayes_basis.search.mixture import StudentMixture

EFFORT = Effort(500, 300, 4)


class Banana(Target):
    """x is a standard normal cut off at `edge`, and y is x² with a little noise."""

    size, has_gradient = 2, True

    def __init__(self, edge=np.inf, sd=0.2):
        self.edge, self.sd = edge, sd

    def start(self, rng):
        return 3 * rng.standard_normal((512, 2)), False

    def log_density(self, points):
        return self.with_gradient(points)[0]

    def with_gradient(self, points):
        x, y = points.T
        gap = (y - x**2) / self.sd
        slopes = np.column_stack([2 * x * gap / self.sd - x, -gap / self.sd])
        return -0.5 * (x**2 + gap**2), slopes

    def score(self, points, stop=np.inf):
        return np.exp((points[:, 0] - self.edge).clip(max=50))

    def variables(self, points):
        return {"x": points[:, 0], "y": points[:, 1]}

    def distance(self, points):
        x, y = points.T
        cut = stats.truncnorm(-np.inf, self.edge)
        return max(stats.kstest(x, cut.cdf)[0], stats.kstest((y - x**2) / self.sd, "norm")[0])


def first_sound(attempts):
    return next(chains for chains in attempts if not chains.faults)


@pytest.mark.parametrize("sampler", ["metropolis", "walkers", "hamiltonian", "nuts"])
def test_each_sampler_follows_a_ridge_up_to_a_wall(sampler):
    target, rng = Banana(edge=0.5), np.random.default_rng(0)
    walkers = Walkers.settled(target, rng)
    walkers.hamiltonian = sampler == "hamiltonian"
    if sampler == "nuts":
        chains = first_sound(nuts_chains(target, walkers.points, EFFORT._replace(chains=2), rng))
        assert chains.kept < 1 and "energy" not in chains.statistics
        assert chains.statistics["tree_depth"].min() >= 1
    elif sampler == "metropolis":
        chains = first_sound(independent_chains(walkers, EFFORT))
    else:
        chains = first_sound(walkers.chains(EFFORT))
    assert target.allows(chains.flat).all()
    assert target.distance(chains.flat) < 2 / np.sqrt(chains.convergence.ess)
    assert Banana().distance(chains.flat) > 0.2


def test_hamiltonian_moves_alone_keep_the_target():
    target, rng = Banana(edge=0.5), np.random.default_rng(0)
    walkers = Walkers.settled(target, rng)
    x = stats.truncnorm(-np.inf, 0.5).rvs(4000, random_state=rng)
    start = np.column_stack([x, x**2 + 0.2 * rng.standard_normal(len(x))])
    moved = Walkers(target, start.copy(), walkers.mixture, rng)
    for _ in range(10):
        moved._leapfrog()
    assert (moved.points != start).all(axis=1).mean() > 0.9
    assert target.distance(moved.points) < 0.03


def test_a_nudge_keeps_the_mixture_whose_density_is_normalised():
    rng = np.random.default_rng(0)
    mixture = StudentMixture.fit(
        np.append(rng.normal(-3, 0.1, 50), rng.normal(size=99))[:, None], rng
    )
    grid = np.linspace(-60, 60, 200_001)
    cdf = np.exp(mixture.log_density(grid[:, None])).cumsum() * (grid[1] - grid[0])
    points = mixture.draw(20_000, rng)
    for _ in range(5):
        points = mixture.nudge(points, np.full(len(points), 0.6), rng)
    assert cdf[-1] == pytest.approx(1, abs=1e-4)
    assert stats.kstest(points[:, 0], lambda x: np.interp(x, grid, cdf)).pvalue > 0.01


def test_walkers_that_do_not_mix_fail_their_checks_and_then_mend_their_proposals():
    walkers = Walkers.settled(Banana(), np.random.default_rng(0))
    mixture = walkers.mixture
    walkers.mixture = StudentMixture(mixture.weights, mixture.means + 50, mixture.roots)
    walkers.step = 1e-3
    attempts = walkers.chains(Effort(1000, 1, 4))
    assert next(attempts).faults
    chains = first_sound(islice(attempts, 3))
    assert Banana().distance(chains.flat) < 2 / np.sqrt(chains.convergence.ess)


class Wide(Banana):
    size = 40

    def start(self, rng):
        return rng.standard_normal((64, self.size)), False

    def with_gradient(self, points):
        return -0.5 * np.sum(points**2, axis=1), -points


def test_unthinned_nuts_keeps_its_true_energy():
    chains = draw(Wide(), Effort(500, 200, 2), np.random.default_rng(0), nuts=True)
    energy = chains.statistics["energy"]
    kinetic = energy - 0.5 * np.sum(chains.points**2, axis=-1)
    assert chains.sampler == "nuts" and kinetic.mean() == pytest.approx(20, rel=0.1)
    assert np.mean(np.diff(energy) ** 2) / energy.var() == pytest.approx(1, abs=0.3)


def test_nutpie_starts_where_it_is_told_and_leaves_out_its_warm_up():
    seen, start = [], np.array([0.3, -0.7])

    def density(point):
        seen.append(point.copy())
        return -0.5 * float(point @ point), -point

    path = run_nutpie(density, start, 60, Effort(60, 50, 1), np.random.default_rng(0))
    np.testing.assert_array_equal(seen[0], start)
    assert path["point"].shape == (60, 2) and path["diverging"].shape == (60,)
