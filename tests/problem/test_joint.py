import numpy as np
import pytest

from bayes_basis.basis import Misfit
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


def test_a_tile_of_points_gives_the_dense_terms():
    rng, q = np.random.default_rng(0), 9
    h, target, factors = np.tril(rng.standard_normal((q, q))), rng.standard_normal(q), rng.random(q)
    mean, variance = rng.standard_normal((45, q)), rng.lognormal(0, 3, (45, q))
    found = Mixture.of([Misfit(h, target, factors, 0.0, 0.0, q)]).terms(mean, variance)
    total, gaps = np.eye(q) + h * (variance * factors)[:, None] @ h.T, target - mean @ h.T
    quadratic = np.sum(gaps * np.linalg.solve(total, gaps[..., None])[..., 0], axis=1)
    np.testing.assert_allclose(np.squeeze(found), [quadratic, np.linalg.slogdet(total)[1]])
