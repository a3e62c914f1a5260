"""Files that earlier releases saved give the answers that they gave then."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayes_basis as bb
from bayes_basis.emulators.processes import Process, Processes
from bayes_basis.storage.format1 import _processes
from tests.storage.answers import answers, checks, fields
from tests.storage.make_fixture import FOLDER

SAVED = sorted(path.stem for path in FOLDER.glob("*.json"))
WAVES = json.loads((FOLDER / "format_1_waves.json").read_text())
POINTS = pd.DataFrame(WAVES["points"])


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        # A small variance is the difference of two large ones, so rounding shows sooner in an sd.
        rtol = 1e-4 if name.startswith("sd ") else 1e-6
        np.testing.assert_allclose(found[name], values, rtol=rtol, err_msg=name)


@pytest.fixture(scope="module")
def chain():
    return bb.load(FOLDER / "format_1_waves.nc")


@pytest.mark.parametrize("name", SAVED)
def test_old_answers_come_back_and_survive_saving_again(name, tmp_path):
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    points, loaded = pd.DataFrame(expected["points"]), bb.load(FOLDER / f"{name}.nc")
    assert_alike(found := answers(loaded, points), expected["answers"])
    bb.save(loaded, tmp_path / "again.nc")
    assert_alike(answers(bb.load(tmp_path / "again.nc"), points), found)


def test_validation_explanations_and_volume(chain):
    assert_alike(checks(chain, POINTS), WAVES["checks"])
    assert chain.fraction == pytest.approx(WAVES["fraction"], rel=0.02)


def test_corrections(chain):
    learned, paper = chain.up_to(1).corrections, chain.up_to(5).corrections
    np.testing.assert_array_equal(chain.corrections.variance_factors, WAVES["checks"]["factors 6"])
    assert chain.corrections.variance_factors.max() > 1
    assert learned.remainder >= 1 and learned.outside.shape == (2,)
    assert (paper.remainder, paper.added, *paper.outside) == (0, 0, 0, 0)
    assert (paper.scale == 1).all() and (paper.variance_factors == 1).all()


def test_lazily():
    loaded = bb.load(FOLDER / "format_1_waves.nc", lazy=True)
    assert hasattr(loaded.emulator.ensemble.matrix, "dask")
    assert_alike(answers(loaded, POINTS), WAVES["answers"])


def test_an_old_space_leads_to_a_new_wave(chain):
    design = chain.design(6, random_seed=0)
    assert chain.contains(design).all()
    assert repr(chain.outlook())
    observations = chain.up_to(6).observations
    emulator = bb.fit_emulator(chain.emulator.ensemble, observations, n_vectors=3)
    later = bb.history_match(emulator, observations, within=chain)
    assert later.contains({"a": 0.4, "b": 1.1}).all()
    assert chain.contains(later.sample(20, random_seed=0)).all()


@pytest.mark.parametrize("log_nugget", [-21.0, -8.0, 2.0])
@pytest.mark.parametrize("log_trend", [-12.0, 0.0, 12.0, 50.0])
def test_the_variance_of_the_trend_is_recovered(log_nugget, log_trend):
    rng = np.random.default_rng(0)
    inputs, points = rng.random((2, 40, 3)) - 0.5
    outputs = np.sin(inputs @ [[3.0], [1.0], [0.2]])
    hyperparameters = np.array([[0.5, -1.0, -3.0, log_nugget, log_trend]])
    fitted = Processes.of(inputs, outputs, [Process.alone(hyperparameters[0], 0, 1.0)])
    packed = SimpleNamespace(**fitted.kernel._asdict(), scale=np.exp(hyperparameters[:, :3]))
    found = _processes(packed, inputs, outputs).moments(points)
    np.testing.assert_allclose(found, fitted.moments(points), rtol=1e-6)


@pytest.mark.parametrize("name", ["learned", "known"])
def test_an_old_posterior_gives_its_fields(chain, name):
    posterior, expected = bb.load(FOLDER / f"format_1_posterior_{name}.nc"), WAVES[name]
    wave = chain.waves[expected["wave"] - 1]
    for key, found in fields(posterior, wave).items():
        spread = np.abs(expected["fields"][key.replace("mean", "sd")])
        assert (np.abs(np.subtract(found, expected["fields"][key])) < 0.25 * spread).all(), key
    wider = replace(wave.observations, error=bb.cov.WhiteNoise(sd=0.2))
    with pytest.raises(ValueError, match="sampled with"):
        bb.PosteriorFields(posterior, wave.emulator, wider)


def test_an_old_space_calibrates_as_it_did(chain, tmp_path):
    posterior = bb.calibrate(chain.emulator, chain.observations, chain, random_seed=0)["posterior"]
    for name, (mean, sd) in WAVES["known"]["parameters"].items():
        assert float(posterior[name].mean()) == pytest.approx(mean, abs=0.1 * sd)
        assert float(posterior[name].std()) == pytest.approx(sd, rel=0.08)
