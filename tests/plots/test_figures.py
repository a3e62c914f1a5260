import io
import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.formatters import DisplayFormatter
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.collections import PathCollection, QuadMesh

import bayes_basis as bb
from bayes_basis.plots._style import plain


def render(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return figure


def line(figure, label):
    return next(each for ax in figure.axes for each in ax.lines if each.get_label() == label)


@pytest.fixture
def printed(monkeypatch):
    """The text that reaches the canvas as plain text."""
    found = []

    def draw_text(self, gc, x, y, text, prop, angle, ismath=False, mtext=None):
        assert not ismath, text
        found.append(text)

    monkeypatch.setattr(RendererAgg, "draw_text", draw_text)
    return found


# The figure of `compare_methods` is tested with it.
FIGURES = [name for name in bb.plots.__all__ if name != "methods"]


def arguments(name, case):
    if name in ("truncation", "reconstruction", "coefficients", "basis_vectors", "main_effects"):
        return (case.emulator,)
    if name in ("predictions", "errors", "coverage", "left_out"):
        return (case.emulator.validate(),)
    if name in ("posterior_fields", "draws"):
        return case.idata, case.emulator, case.observations
    if name in ("marginals", "pairs"):
        return case.idata, case.nroy
    if name == "sobol":
        return (case.emulator.sobol(64),)
    return (case.idata,) if name in ("traces", "ranks") else (case.nroy,)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", FIGURES)
def test_names_stay_text_and_nothing_global_changes(name, odd, printed):
    plt.close(plt.figure())  # which settles the backend
    before = dict(mpl.rcParams)
    render(getattr(bb.plots, name)(*arguments(name, odd)))
    assert dict(mpl.rcParams) == before
    assert not plt.get_fignums()
    text, (field,) = "".join(printed).replace(" ", ""), odd.ensemble.layout.fields
    if name in ("errors", "lattice", "marginals", "pairs", "traces", "ranks", "sobol", "failures"):
        assert all(each.replace(" ", "") in text for each in odd.nroy.space.names)
    elif name not in ("truncation", "coefficients", "predictions", "coverage", "waves", "cutoff"):
        assert field.replace(" ", "") in text
        assert "$t_$" in text or name == "misses"


@given(st.text("$\\_^{}a", min_size=1, max_size=12))
def test_matplotlib_reads_any_escaped_name_back(name):
    assert mpl.text.Text()._preprocess_math(plain(name)) == (name, False)


@pytest.mark.parametrize("name", FIGURES)
def test_the_wrong_object_is_refused(name, odd):
    with pytest.raises((TypeError, ValueError), match="Expected the result of"):
        wrong = odd.emulator if name == "failures" else odd.ensemble
        getattr(bb.plots, name)(wrong, *arguments(name, odd)[1:])


def test_a_notebook_gets_one_picture(toy):
    data, _ = DisplayFormatter().format(bb.plots.waves(toy.nroy))
    assert set(data) == {"text/plain", "image/png"}


def test_the_reconstruction_is_the_least_squares_fit(toy):
    figure = bb.plots.reconstruction(toy.emulator)
    z, runs = toy.observations.values.to_numpy(), toy.ensemble.matrix
    anomalies = (runs - runs.mean(axis=0)).T
    fit = runs.mean(axis=0) + anomalies @ np.linalg.lstsq(anomalies, z - runs.mean(axis=0), 1e-9)[0]
    np.testing.assert_allclose(line(figure, "observed").get_ydata(), z)
    np.testing.assert_allclose(line(figure, "reconstruction").get_ydata(), fit, atol=1e-6)
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("time (s)", "flow")


def test_the_terminal_case_lies_above_the_bound(toy):
    far = bb.Observations(toy.observations.values + 3, toy.observations.error, 0)
    with pytest.raises(bb.TerminalCaseError):
        bb.history_match(toy.emulator, far)
    for observations, terminal in [(far, True), (toy.observations, False)]:
        errors, _, bound = bb.plots.truncation(toy.emulator, observations).axes[0].lines
        assert (errors.get_ydata().min() > bound.get_ydata()[0]) == terminal


def test_misses_are_marked(toy):
    validation = toy.emulator.validate()
    axes = bb.plots.predictions(validation).axes
    missed = sum(len(ax.lines[-1].get_xdata()) for ax in axes)
    assert missed == (validation.standardised_errors.abs() > 1.96).sum().sum()


def test_a_transformed_run_is_drawn_in_the_users_units(analyse, series):
    case = analyse(series, transform="log")
    figure = bb.plots.left_out(case.emulator.validate(), 3)
    run = case.ensemble.outputs.sel(run=3)
    np.testing.assert_allclose(line(figure, "run 3").get_ydata(), run)
    np.testing.assert_allclose(line(figure, "prediction").get_ydata(), run, rtol=0.01)


def zeros(**coords):
    return xr.DataArray(np.zeros([len(c) for c in coords.values()]), coords, list(coords))


SITES = np.random.default_rng(0).random((2, 30))
MONTHS = xr.date_range("2000", periods=24, freq="MS", calendar="360_day", use_cftime=True)
TEMPLATES = {
    "dates": (zeros(time=pd.date_range("2000", periods=30)), None),
    "calendar": (zeros(time=MONTHS), None),
    "regions": (zeros(region=["$a$", "_b", "c", "d", "e"]), None),
    "one value": (xr.DataArray(0.0), None),
    "volume": (zeros(lat=[3.0, 2, 1], lon=[0.0, 1, 2, 3], time=[1, 2]), QuadMesh),
    "sites": (
        zeros(site=range(30)).assign_coords(lon=("site", SITES[0]), lat=("site", SITES[1])),
        PathCollection,
    ),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_coordinates_decide_how_a_field_is_drawn(name, analyse):
    template, kind = TEMPLATES[name]
    case = analyse(template)
    ax = render(bb.plots.outputs(case.nroy)).axes[0]
    assert isinstance(ax.collections[0], kind) if kind else ax.lines


def test_a_masked_map_is_drawn_the_right_way_round(analyse):
    template = zeros(time=[1, 2], lon=[0.0, 1, 2, 3], lat=[3.0, 2, 1])
    case = analyse(template.where((template.lon > 0) | (template.lat > 1)))
    ax = bb.plots.reconstruction(case.emulator, at={"time": 1}).axes[0]
    expected = case.observations.values.sel(time=1).sortby("lat").transpose("lat", "lon")
    np.testing.assert_allclose(ax.collections[0].get_array().filled(np.nan), expected)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon", "lat")
    for options in [{"at": {"tme": 1}}, {"fields": "speed"}]:
        with pytest.raises(ValueError, match="among"):
            bb.plots.reconstruction(case.emulator, **options)


def test_a_large_map_is_thinned_without_losing_sparse_observations(analyse):
    case = analyse(zeros(y=np.arange(300.0), x=np.arange(600.0)), sd=5, n_runs=10)
    z = case.observations.values
    sparse = bb.Observations(z.where((z.x % 60 == 1) & (z.y % 60 == 1)), case.observations.error)
    drawn = bb.plots.reconstruction(case.emulator, sparse).axes[0].collections[0].get_array()
    assert max(drawn.shape) <= 250
    assert drawn.count() == 50


def test_pooled_runs_are_drawn_once(toy):
    first = bb.history_match(bb.fit_emulator(toy.ensemble.select(range(12))), toy.observations)
    figure = bb.plots.outputs(nroy := bb.history_match(toy.emulator, toy.observations, first))
    colours = [line(figure, f"wave {k} runs").get_color() for k in (1, 2)]
    drawn = [each.get_color() for each in figure.axes[0].lines if len(each.get_xdata())]
    assert [drawn.count(colour) for colour in colours] == [12, 8]
    assert nroy.wave_of_run.tolist() == [1] * 12 + [2] * 8
    expected = bb.match_runs(toy.ensemble, toy.observations)["flow"]
    np.testing.assert_allclose(bb.plots.misses(nroy).axes[0].lines[1].get_xdata(), expected[12:])


def test_named_series_are_drawn_apart_with_error_bars(analyse):
    case = analyse(zeros(site=["north", "south"], time=np.arange(10.0)))
    axes = bb.plots.outputs(case.nroy).axes
    assert [ax.get_ylabel().split()[-1] for ax in axes] == ["north", "south"]
    ends = np.array(axes[1].collections[0].get_segments())[..., 1]
    z = case.observations.values.sel(site="south").to_numpy()
    np.testing.assert_allclose(ends, z[:, None] + np.array([-0.3, 0.3]) * 1.645)
    with pytest.raises(ValueError, match="`experiment` among"):
        bb.plots.outputs(case.nroy, experiment="wet")


def test_summaries_need_no_matplotlib_and_figures_no_pymc():
    code = (
        "import sys, bayes_basis as bb; repr(bb.idealised.ensemble());"
        "assert 'matplotlib' not in sys.modules; bb.write_report; assert 'pymc' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.filterwarnings("error::UserWarning")
def test_maps_and_curves_share_a_figure(toy):
    flow = toy.ensemble.outputs
    outputs = xr.Dataset(
        {"flow": flow, "map": flow.isel(time=3, drop=True) + zeros(y=[0, 1], x=[0, 1])}
    )
    ensemble = bb.Ensemble(toy.ensemble.design, outputs, {"a": (0, 1), "b": (0, 1)})
    figure = render(bb.plots.left_out(bb.fit_emulator(ensemble).validate()))
    assert sum(ax.bbox.width > figure.bbox.width / 6 for ax in figure.axes) == 5
