"""The projector's factorisation."""

from unittest.mock import Mock

import numpy as np

import bayes_basis as bb


def test_the_projector_survives_an_svd_that_does_not_converge(monkeypatch):
    ensemble = bb.idealised.ensemble(20, random_seed=0)
    basis = bb.fit_emulator(ensemble, n_vectors=2).basis
    rows = basis.span.measure(bb.idealised.observations(random_seed=0).align(ensemble)).rows
    expected = basis.subspace.projector(rows)

    monkeypatch.setattr(np.linalg, "svd", Mock(side_effect=np.linalg.LinAlgError))
    found = basis.subspace.projector(rows)

    np.testing.assert_allclose(found.log_det, expected.log_det)
    precisions = [each.whitening @ each.whitening.T for each in (found, expected)]
    np.testing.assert_allclose(*precisions, atol=1e-10)
