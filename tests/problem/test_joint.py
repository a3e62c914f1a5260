import numpy as np
import pytest

from bayes_basis.basis import Misfit
from bayes_basis.problem.condensing import condensed
from bayes_basis.problem.mixture import Mixture


@pytest.mark.parametrize("rank", [1, 4])  # four points then vary along 4 axes, or along all 14
def test_many_experiments_give_the_dense_terms_whether_or_not_h_is_singular(rank):
    rng, count, q = np.random.default_rng(0), 14, 2
    size, factors = count * q, np.tile([2.0, 5.0], count)
    full = np.tril(rng.normal(0, 0.2, (size, size))) + np.diag(rng.uniform(1, 9, size))
    nodes = [
        full,
        full * (np.arange(size) > 4)[:, None],
        full * np.geomspace(1e-9, 1, size)[:, None],
    ]
    target, mean = rng.standard_normal(size), rng.standard_normal((4, size))
    roots = rng.standard_normal((4, q, count, rank))
    roots = np.concatenate([roots, np.broadcast_to(0.3 * np.eye(count), (4, q, count, count))], -1)
    mixture = Mixture.of([Misfit(h, target, factors, 0.0, 0.0, size) for h in nodes])
    quadratic, log_det = mixture.terms(mean, roots @ roots.mT)
    for p, j in np.ndindex(quadratic.shape):
        v = sum(
            np.kron(r @ r.T, np.diag(factors[:q] * np.eye(q)[k])) for k, r in enumerate(roots[p])
        )
        total, gap = np.eye(size) + nodes[j] @ v @ nodes[j].T, target - nodes[j] @ mean[p]
        assert quadratic[p, j] == pytest.approx(gap @ np.linalg.solve(total, gap), rel=1e-7)
        assert log_det[p, j] == pytest.approx(np.linalg.slogdet(total)[1], rel=1e-7)


@pytest.mark.parametrize(("q", "blocks"), [(9, 1), (4, 3), (130, 1)])
def test_batches_of_points_give_the_dense_terms(q, blocks):
    rng, size = np.random.default_rng(0), q * blocks
    h = np.kron(np.eye(blocks), np.tril(rng.standard_normal((q, q))) + 9 * np.eye(q))
    target, factors = rng.standard_normal(size), rng.random(size)
    mean, variance = rng.standard_normal((75, size)), rng.lognormal(0, 3, (75, size))
    found = Mixture.of([Misfit(h, target, factors, 0.0, 0.0, q)]).terms(mean, variance)
    total, gaps = np.eye(size) + h * (variance * factors)[:, None] @ h.T, target - mean @ h.T
    quadratic = np.sum(gaps * np.linalg.solve(total, gaps[..., None])[..., 0], axis=1)
    np.testing.assert_allclose(np.squeeze(found), [quadratic, np.linalg.slogdet(total)[1]])


def test_fewer_nodes_keep_the_tails_of_a_scale_mixture():
    rng, sds = np.random.default_rng(0), np.geomspace(1, 8, 17)
    one, grid = np.ones(1), np.linspace(-60, 60, 4001)[:, None]
    whole = Mixture.of([Misfit(one[None] / sd, 0 * one, one, 0, 2 * np.log(sd), 0) for sd in sds])
    sample = rng.normal(0, rng.choice(sds, 1000))[:, None]
    few = condensed(whole, sample, 0 * sample)
    found = np.exp(few.log_density(grid, 0 * grid))
    exact = np.sum(np.exp(-0.5 * (grid / sds) ** 2) / sds, axis=1)
    assert len(few.bands) <= 8
    assert np.abs(found / found.sum() - exact / exact.sum()).sum() / 2 < 0.02
