"""Named scalars, tables of measurements, repeats and experiments, against dense answers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import bayes_basis as bb
from bayes_basis.cov import Matern12, Matrix, WhiteNoise

PRIORS = {"a": (0, 1), "b": (0, 1)}
DESIGN = pd.DataFrame(np.random.default_rng(0).random((24, 3)), columns=["a", "b", "load"])
A, B, LOAD = (xr.DataArray(DESIGN[name].to_numpy(), dims="run") for name in DESIGN)
TIME = xr.DataArray(np.arange(11.0), {"time": np.arange(11.0)})
SITE = xr.DataArray([1.0, 2.0], {"site": ["north", "south"]})
RUNS = xr.Dataset(
    {
        "flow": (1 + A * TIME + np.sin(3 * B + TIME / 4) * SITE + 3).assign_attrs(units="m"),
        "peak": 2 + A + B**2,
    }
)
ENSEMBLE = bb.Ensemble(DESIGN, RUNS, PRIORS)
SCALARS = pd.DataFrame({"peak": 2 + A + B**2, "size": 1 + A * B, "end": np.exp(A - B)})
TABLE = pd.DataFrame(
    [
        ("flow", "south", 2.5, 6.9, 0.3),
        ("peak", None, None, 2.7, 0.1),
        ("flow", "north", 7.0, 7.3, 0.2),
        ("flow", "south", 2.5, 6.5, 0.4),
        ("flow", "south", 10.0, 7.4, 0.2),
        ("peak", None, None, 2.6, 0.2),
    ],
    columns=["output", "site", "time", "value", "sd"],
)
POINTS = pd.DataFrame({"a": [0.4, 0.6], "b": [0.5, 0.3]})


def weights_of(table, ensemble):
    """H, a row at a time, from xarray's interpolation of each unit vector."""
    unit = ensemble.layout.label(np.eye(ensemble.layout.size), ["cell"])
    return np.array(
        [
            unit.flow.sel(site=row.site).interp(time=row.time)
            if row.output == "flow"
            else unit.peak
            for row in table.itertuples()
        ]
    )


def dense_log_likelihood(problem, point, operators, z, errors):
    """log N(z; H μ(x), H Var[f(x)] Hᵀ + W), over all the experiments."""
    basis, space = problem.emulator.basis, problem.space
    inputs = np.vstack([space.inputs(point[None], each) for each in problem.controls])
    predictor = problem.emulator.widened
    full = predictor.covariance(inputs) * problem.corrections.variance_factors[:, None, None]
    means = predictor.means(inputs) @ basis.matrix + basis.span.mean
    full = np.einsum("kef,ki,kj->eifj", full, basis.matrix, basis.matrix).reshape(means.size, -1)
    root = basis.subspace.near_root(basis.ensemble.matrix - basis.span.mean)
    full += np.kron(np.eye(len(inputs)), root.T @ root)
    h = block_diag(*operators)
    return multivariate_normal(h @ means.ravel(), h @ full @ h.T + errors).logpdf(z)


def check_likelihood(ensemble, observations, operators, z, errors):
    emulator = bb.fit_emulator(ensemble, observations, corrections=bb.Corrections(outside=0))
    problem = bb.Problem.of(emulator, observations)
    expected = [dense_log_likelihood(problem, x, operators, z, errors) for x in POINTS.to_numpy()]
    assert_allclose(problem.log_likelihood(POINTS), expected, rtol=0, atol=1e-8)
    return problem


@pytest.mark.parametrize("outputs", [SCALARS, dict(SCALARS), SCALARS.to_dict("records")])
def test_named_scalars_in_every_form(outputs):
    ensemble = bb.Ensemble(DESIGN, outputs, PRIORS)
    z, sd = {"end": 1.1, "peak": 2.5}, {"peak": 0.1, "end": 0.2}
    table = pd.DataFrame({"value": z, "sd": sd})
    for observations in (
        bb.Observations(z, WhiteNoise(sd=sd)),
        bb.Observations(pd.Series(z), WhiteNoise(sd=pd.Series(sd))),
        bb.Observations.from_table(table),
        bb.Observations.from_table(table.reset_index(names="target")),
    ):
        aligned = observations.align(ensemble)
        assert aligned.scalar_names == ("peak", "end")
        assert_allclose(aligned.values, [2.5, 1.1])
        assert_allclose(aligned.observe(ensemble.matrix), SCALARS[["peak", "end"]])
        assert_allclose(aligned.factor().whiten(np.ones((1, 2))), [[10, 5]])
    with pytest.raises(ValueError, match=r"an sd .*end"):
        bb.Observations(z, WhiteNoise(sd={"peak": 0.1})).align(ensemble).factor()
    with pytest.warns(UserWarning, match="Did you mean 'size'"):
        bb.Observations(z | {"sise": 1}, WhiteNoise(sd=1)).align(ensemble)
    with pytest.raises(ValueError, match=r"row 'ende'.*Did you mean 'end'"):
        bb.Observations.from_table(table.rename({"end": "ende"})).align(ensemble)


def test_dicts_may_hold_fields_of_different_shapes():
    outputs = {"x": np.outer(A, [1, 2, 3]), "y": np.outer(B, [1, 2]), "peak": SCALARS.peak}
    ensemble = bb.Ensemble(DESIGN, outputs, PRIORS)
    aligned = bb.Observations({"y": [5, 6], "x": [1, 2, 3]}, WhiteNoise(sd=1)).align(ensemble)
    assert_allclose(aligned.values, [1, 2, 3, 5, 6])
    with pytest.raises(ValueError, match="value for each run"):
        bb.Ensemble(DESIGN, {"x": A.values, "y": B.values[:5]}, PRIORS)


def test_a_table_is_in_the_outputs_units_whatever_the_transform():
    ensemble = bb.Ensemble(DESIGN, SCALARS, PRIORS, transform={"peak": "log", "end": "log"})
    columns = {"lower": [2, None], "upper": [8, None], "value": [None, 2], "sd": [None, 0.1]}
    aligned = bb.Observations.from_table(pd.DataFrame(columns, ["peak", "end"])).align(ensemble)
    assert_allclose(aligned.values, np.log([4, 2]))
    assert_allclose(1 / aligned.factor().whiten(np.ones((1, 2)))[0], [np.log(2) / 3, 0.05])


@pytest.mark.parametrize("smooth", [False, True])
def test_rows_are_interpolated_and_repeats_share_the_discrepancy(smooth, tmp_path):
    flow = Matern12(sd=0.5, lengthscale={"time": 3}) if smooth else WhiteNoise(sd=0.5)
    discrepancy = {"flow": flow, "peak": WhiteNoise(sd=0.5)}
    observations = bb.Observations.from_table(TABLE, discrepancy=discrepancy)
    gaps = np.abs(np.subtract.outer(*2 * [TABLE.time.fillna(0).to_numpy()]))
    same = np.equal.outer(*2 * [TABLE.site.fillna("").to_numpy()])
    errors = np.diag(TABLE.sd**2) + 0.25 * same * (np.exp(-gaps / 3) if smooth else gaps == 0)
    h = weights_of(TABLE, ENSEMBLE)
    problem = check_likelihood(ENSEMBLE, observations, [h], TABLE.value, errors)
    bb.save(problem, tmp_path / "p.nc")
    assert_allclose(
        bb.load(tmp_path / "p.nc").log_likelihood(POINTS), problem.log_likelihood(POINTS)
    )


def test_an_array_may_have_repeats_too():
    z = xr.concat([RUNS.flow[3] + 0.1, RUNS.flow[3].where(TIME < 5)], "repeat")
    aligned = bb.Observations(z, WhiteNoise(sd=0.1), WhiteNoise(sd=0.5)).align(ENSEMBLE)
    h = aligned.operator.toarray()
    assert aligned.size == 32
    assert set((aligned.values - h @ ENSEMBLE.matrix[3]).round(9)) == {0, 0.1}
    found = aligned.covariances()["flow"].dense(aligned.cells("flow"))
    assert_allclose(found, 0.01 * np.eye(32) + 0.25 * h @ h.T)


def simulated(table, runs, **options):
    """The first run at each row, whose `value` is replaced by its number."""
    ensemble = bb.Ensemble(DESIGN, (runs + 0 * A + (A - A[0])).rename("y"), PRIORS)
    table = pd.DataFrame(table).assign(value=lambda t: np.arange(len(t)), sd=1.0)
    aligned = bb.Observations.from_table(table, **options).align(ensemble)
    return aligned.observe(ensemble.matrix[0])[np.argsort(aligned.values)]


@pytest.mark.parametrize(("calendar", "march"), [("standard", 60), ("noleap", 59), ("360_day", 60)])
def test_dates_are_placed_in_the_simulators_calendar(calendar, march):
    days = xr.date_range("2024-01-01", periods=8, freq="10D", calendar=calendar)
    runs = xr.DataArray(10.0 * np.arange(8), {"time": days})
    for dates in (
        ["2024-03-01", "2024-01-13T13:00+01:00"],
        ["01/03/2024", "13/01/2024 12:00"],
        ["3/1/2024", "1/13/2024 12:00"],
        ["1 March 2024", "Jan 13, 2024 12:00"],
        pd.to_datetime(["2024-03-01 01:00", "2024-01-13 13:00"]).tz_localize("Europe/Paris"),
    ):
        assert_allclose(simulated({"date": dates}, runs), [march, 12.5])
    assert_allclose(simulated({"time": ["01/03/2024"]}, runs, date_format="%m/%d/%Y"), [2])
    for dates, message in [
        (["2024-01-05", "soon"], "date for 'time' in row 1.*'soon'"),
        (["2024-01-05", "2024-13-45"], "date for 'time' in row 1"),
        (["01/01/2024", "01/02/2024"], "read in one way in row 1"),
        (["2024-01-05", "2023-12-30"], "range of 2024-01-01.* in row 1"),
        ([45300, 45301], "date of the .* in row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            simulated({"time": dates}, runs)


@pytest.mark.parametrize("count", [5, 3000])
def test_scattered_places_and_times(count):
    grid = xr.Dataset(coords={"time": [0.0, 1, 4], "lat": [60, 0, -60], "lon": [0, 120, 240]})
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform([0, -60, 0], [4, 60, 240], (count, 3)), columns=list(grid.dims))
    table = {"time": rows.time, "Latitude": rows.lat, "lon": (rows.lon + 180) % 360 - 180}
    found = simulated(table, grid.time * grid.lat + grid.lon)
    assert_allclose(found, rows.time * rows.lat + rows.lon, atol=0.05)


def test_identifiers_are_never_interpolated_and_levels_must_agree():
    runs = xr.DataArray([1.0, 2, 3], {"station": [101, 103, 105], "plev": 850}, "station")
    assert_allclose(simulated({"station": ["105", "101"], "plev": 850}, runs), [3, 1])
    with pytest.raises(ValueError, match="one of 101, 103, 105 in row 0"):
        simulated({"station": [102]}, runs)
    with pytest.raises(ValueError, match=r"'plev'.* in row 1, got 500"):
        simulated({"station": 101, "plev": [850, 500]}, runs)


def test_a_column_of_units_is_honoured():
    table = TABLE[TABLE.output == "flow"][1:3].assign(units=["cm", "m"], value=[730, 6.5])
    aligned = bb.Observations.from_table(table).align(ENSEMBLE)
    assert_allclose(aligned.values, [6.5, 7.3])
    assert_allclose(aligned.factor().whiten(np.ones((1, 2))), [[2.5, 500]])


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": "flwo"}, "an output among .* in {}.*Did you mean 'flow'"),
        ({"site": "nort"}, "one of 'north', 'south' in {}.*Did you mean 'north'"),
        ({"sd": None}, "positive 'sd' in {}.*got nothing"),
        ({"sd": -1}, "positive 'sd' in {}"),
        ({"time": None}, "value for 'time' in {}"),
        ({"time": 10.2}, "range of 0.0 to 10.0 in {}"),
        ({"time": "noon"}, "number for 'time' in {}"),
        ({"value": -999}, "measurement in {}.*code"),
        ({"sd": None, "lower": 3, "upper": 2}, "'lower' to be below 'upper' in {}"),
        ({"sd": None, "lower": 3}, "number for 'upper' in {}"),
        ({"lower": 2, "upper": 3}, "no sd beside the interval in {}"),
    ],
)
def test_a_bad_row_is_named(tmp_path, as_file, change, message):
    rows = TABLE.to_dict("records")
    rows[2] |= change
    table = pd.DataFrame(rows)
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=message.format("line 4 of t.csv" if as_file else "row 2")):
        bb.Observations.from_table(tmp_path / "t.csv" if as_file else table).align(ENSEMBLE)


def test_files_give_what_their_table_does(tmp_path):
    expected = bb.Observations.from_table(TABLE).align(ENSEMBLE)
    blank = pd.concat([TABLE, TABLE[:1].assign(value=np.nan)])
    blank.rename(columns=str.upper).to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    TABLE.assign(note="checked", site=TABLE.site.str.title()).to_excel(
        tmp_path / "t.xlsx", startrow=2, index=False
    )
    for name in ("t.csv", "t.xlsx"):
        aligned = bb.Observations.from_table(tmp_path / name).align(ENSEMBLE)
        assert_allclose(aligned.values, expected.values)
        assert_allclose(aligned.operator.toarray(), expected.operator.toarray())
        assert aligned.factor().log_det == pytest.approx(expected.factor().log_det)


LOADED = bb.Ensemble(DESIGN, RUNS * (1 + LOAD / 4), PRIORS, controls=["load"])
SETTINGS = pd.DataFrame({"load": [0.2, 0.7]}, ["light", "heavy"])


def test_ragged_experiments_from_a_table(tmp_path):
    table = TABLE.assign(load=[0.2, 0.2, 0.2, 0.7, 0.7, 0.7])
    table["value"] *= 1 + table.load / 4
    observations = bb.Observations.from_table(table, controls=["load"], discrepancy=0)
    operators = [weights_of(rows, LOADED) for _, rows in table.groupby("load")]
    check_likelihood(LOADED, observations, operators, table.value, np.diag(table.sd**2))
    named = TABLE.assign(experiment=np.repeat(SETTINGS.index, 3))
    (_, _), (setting, heavy) = bb.Observations.from_table(named, settings=SETTINGS).experiments()
    assert (setting.load, heavy.align(LOADED).size) == (0.7, 3)
    with pytest.raises(ValueError, match=r"controls=\['load'\]"):
        bb.Observations.from_table(table).align(LOADED)


def test_experiments_with_their_own_errors(tmp_path):
    loads = xr.DataArray(SETTINGS.load.to_numpy(), {"experiment": SETTINGS.index})
    z = (1 + loads / 4) * RUNS.flow.isel(run=3, site=[0], time=[1, 5, 9]).drop_attrs()
    z = z.rename("flow")
    rows = pd.DataFrame({"output": "flow", "site": "north", "time": z.time})
    operators, sd = 2 * [weights_of(rows, LOADED)], 0.03 * z
    variances = np.diag(sd.values.ravel() ** 2)
    own = bb.Observations(z, WhiteNoise(sd=sd[::-1]), 0, settings=SETTINGS)
    check_likelihood(LOADED, own, operators, z.values.ravel(), variances)

    each = [Matrix(variances[:3, :3]), Matrix(variances[3:, 3:])]
    by_label = dict(zip(SETTINGS.index[::-1], each[::-1], strict=True))
    for error in (WhiteNoise(sd=sd.values), each, by_label, {"flow": each}):
        bb.save(bb.Observations(z, error, settings=SETTINGS), tmp_path / "z.nc")
        heavy = bb.load(tmp_path / "z.nc").experiments()[1][1].align(LOADED)
        assert_allclose(heavy.covariances()["flow"].dense(heavy.cells("flow")), variances[3:, 3:])
    with pytest.raises(ValueError, match="experiments 'light', 'heavy', got 'light'"):
        bb.Observations(z, WhiteNoise(sd=sd[:1]), settings=SETTINGS).experiments()

    learned = [WhiteNoise(sd=pm.HalfNormal.dist(1)) for _ in SETTINGS.index]
    observations = bb.Observations(z, learned, settings=SETTINGS)
    values = dict(zip(observations.unknowns(), [0.1, 0.3], strict=True))
    heavy = observations.experiments()[1][1].align(LOADED)
    assert heavy.factor(values).log_det == pytest.approx(6 * np.log(0.3))
