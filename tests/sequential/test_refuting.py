import numpy as np
import pytest

import bayes_basis as bb
from bayes_basis.sequential.refuting import unrefuted


@pytest.mark.parametrize(("error", "n_waves"), [(0.0, 2), (0.15, 1)])
def test_a_wave_falls_if_a_sharp_emulator_finds_good_fits_beyond_it(error, n_waves):
    priors = {"a": (0, 1), "b": (0, 1)}
    design = bb.design(priors, 20, random_seed=0)
    observations = bb.Observations({"y": 0.5, "w": 0.5}, bb.cov.WhiteNoise(sd=0.04), discrepancy=0)
    nroy = None
    for offset in (error, 0.0):
        runs = bb.Ensemble(design, {"y": design["a"] + offset, "w": design["b"]}, priors)
        nroy = bb.history_match(bb.fit_emulator(runs, observations), observations, nroy)
    point = {"a": 0.52, "b": 0.5}
    assert nroy.contains(point)[0] == (not error)
    standing = unrefuted(nroy, np.random.default_rng(0))
    assert len(standing.waves) == n_waves and standing.contains(point)[0]
