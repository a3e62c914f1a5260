import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayes_basis as bb
from bayes_basis._display import percent
from bayes_basis.parameters import Prior
from bayes_basis.workflows.rehearsal import Rehearsal


def test_summaries_are_short_and_keep_names_as_text(odd):
    emulator, name = odd.emulator, odd.nroy.space.names[0]
    rehearsal = bb.rehearse(odd.ensemble, odd.observations, n_cases=2, random_seed=0)
    named = [odd.ensemble, emulator, bb.fit_cell_emulator(odd.ensemble), odd.nroy, rehearsal]
    for each in [*named, odd.observations, emulator.basis, emulator.validate()]:
        text, html = repr(each), each._repr_html_()
        assert len(text.splitlines()) < 12
        assert text.splitlines()[0] in html
        assert "<script" not in html and "<img" not in html
        if any(each is other for other in named):
            assert name in text and "&lt;script&gt;" in html
    assert percent(odd.nroy.fraction) in repr(odd.nroy)


def test_errors_are_shown_as_they_were_written(toy):
    z = toy.observations.values
    error = bb.cov.WhiteNoise(sd=0 * z + 1) + bb.cov.Matern32(sd=2, lengthscale={"time": 5})
    text = repr(bb.Observations(z.where(z.time > 9), error))
    assert "flow: 30 of 40" in text
    assert "WhiteNoise(sd=<40 values: 1>) + Matern32(sd=2, lengthscale={time: 5})" in text


def test_a_tabulated_prior_is_described():
    assert (
        repr(Prior(pm.math.exp(pm.Uniform.dist(np.log(0.01), np.log(5))))) == "LogUniform(0.01, 5)"
    )
    assert repr(Prior(pm.Triangular.dist(0, 2, 1))) == "median 1, with 90% from 0.316 to 1.68"


def test_failed_runs_are_named(toy):
    outputs = toy.ensemble.outputs
    with pytest.warns(UserWarning):
        ensemble = bb.Ensemble(
            toy.ensemble.design, outputs.where(outputs.run != 7), {"a": (0, 1), "b": (0, 1)}
        )
    assert "1 run set aside: 7" in repr(ensemble)


@pytest.mark.parametrize("lost", [1, 5])
def test_a_rehearsal_warns_only_of_more_losses_than_chance_gives(lost):
    cases = pd.DataFrame({"ruled_out": np.arange(50) < lost, "fraction": 0.1})
    assert ("too often" in repr(Rehearsal(cases, pd.DataFrame()))) == (lost == 5)


def test_shares_never_round_to_nothing_or_everything():
    shown = [percent(share) for share in (1, 0.999, 0.25, 0.0999, 0.0123, 3e-9, 0)]
    assert shown == ["100%", "over 99%", "25%", "10%", "1.2%", "3e-07%", "0%"]
