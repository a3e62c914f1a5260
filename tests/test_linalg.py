"""The decompositions, against their definitions."""

import numpy as np
import pytest

from bayes_basis._linalg import leading_svd, whitening_of


@pytest.mark.parametrize("size", [0.1, 1e2, 1e7])
def test_whitening_is_a_root_of_the_inverse(size):
    roots = np.random.default_rng(0).normal(0, size, (2, 3, 5))
    for root, found in zip(roots, whitening_of(roots), strict=True):
        _, spread, axes = np.linalg.svd(root)
        expected = axes.T / (1 + np.pad(spread**2, (0, 2))) @ axes
        np.testing.assert_allclose(found @ found.T, expected, atol=1e-8)
        assert np.linalg.slogdet(found)[1] == pytest.approx(-np.log1p(spread**2).sum() / 2)


def test_the_leading_vectors_of_a_large_matrix_are_those_of_its_svd():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(400, 320)) / np.arange(1, 321) @ rng.normal(size=(320, 320))
    (left, spread, axes), exact = leading_svd(matrix, 5), np.linalg.svd(matrix, False)
    assert len(spread) < 50
    np.testing.assert_allclose(spread[:5], exact.S[:5], 1e-8)
    np.testing.assert_allclose(np.abs(axes[:5] @ exact.Vh[:5].T), np.eye(5), atol=1e-4)
    np.testing.assert_allclose(left.T @ matrix, spread[:, None] * axes, atol=1e-9)
