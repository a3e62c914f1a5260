"""pandas' labels count as xarray's do."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayes_basis as bb

NOISE, PRIORS = bb.cov.WhiteNoise(sd=0.1), {"a": (0, 1)}
SITES = xr.DataArray([1.0, 5.0], {"site": ["north", "south"]})
SERIES = SITES * xr.DataArray([1.0, 2, 3], {"time": [10, 20, 30]})


def variances(error, ensemble, z=SITES):
    aligned = bb.Observations(z, error).align(ensemble)
    return aligned.covariances()[name := next(iter(aligned.fields))].variance(aligned.cells(name))


@pytest.mark.parametrize("named", [True, False])
def test_observations_in_a_table_are_matched_by_label(build, named):
    table = SERIES.to_pandas().iloc[::-1, [2, 0, 1]]
    table = table if named else table.rename_axis(index=None, columns=None)
    for given in (table, table.T, table.stack()):
        aligned = bb.Observations(given, NOISE).align(build(SERIES))
        assert_array_equal(aligned.values, SERIES.values.ravel())


def test_one_row_or_series_of_observations(build):
    row = pd.DataFrame({"south": [5.0], "north": [1.0]})
    for given in (row, row.iloc[0], row.T, pd.Series([1.0, 5.0]), pd.DataFrame([[1.0, 5.0]])):
        assert_array_equal(bb.Observations(given, NOISE).align(build(SITES)).values, [1, 5])
    with pytest.raises(ValueError, match="No label"):
        bb.Observations(row.rename(columns=str.upper), NOISE).align(build(SITES))


def test_a_table_whose_labels_fit_either_axis_is_refused(build):
    field = xr.DataArray(np.eye(2), {"x": [1.0, 2], "y_": [1.0, 2]})
    with pytest.raises(ValueError, match="rename_axis"):
        bb.Observations(pd.DataFrame(np.eye(2), [1.0, 2], [1.0, 2]), NOISE).align(build(field))


def test_a_series_may_name_the_fields(design):
    outputs = xr.Dataset({"mass": ("run", design.a), "area": ("run", 2 * design.a)})
    ensemble = bb.Ensemble(design, outputs, PRIORS)
    aligned = bb.Observations(pd.Series({"area": 1.0, "mass": 0.5}), NOISE).align(ensemble)
    assert_array_equal(aligned.values, [0.5, 1])


def test_outputs_in_a_table_meet_their_rows_by_label(design):
    outputs = pd.DataFrame({"north": design.a, "south": 5 * design.a})
    shuffled = outputs.sample(frac=1, random_state=0)
    for given in (outputs, shuffled, shuffled.reset_index(names="run")):
        ensemble = bb.Ensemble(design, given, PRIORS)
        assert_array_equal(ensemble.matrix, ensemble.values * [1, 5])
        z = pd.Series({"south": 2.0, "north": 0.4})
        assert_array_equal(bb.Observations(z, NOISE).align(ensemble).values, [0.4, 2])
    ensemble = bb.Ensemble(design, shuffled.north, PRIORS)
    assert_array_equal(ensemble.matrix, ensemble.values)
    with pytest.raises(ValueError, match="by label or by position"):
        bb.Ensemble(design[::-1], outputs, PRIORS)


def test_errors_in_tables_are_matched_by_label(build):
    ensemble, sd = build(SITES), pd.Series({"south": 3.0, "north": 2.0})
    matrix = pd.DataFrame([[1.0, 9], [4, 1]], ["south", "north"], ["north", "south"])
    errors = [bb.cov.WhiteNoise(sd=sd), bb.cov.Matrix(matrix)]
    errors += [bb.cov.LowRank(p) for p in (sd, sd.to_frame("p"), pd.DataFrame([sd, 0 * sd]))]
    for error in errors:
        assert_allclose(variances(error, ensemble), [4, 9])
    unlabelled = build(SITES.drop_vars("site"))
    assert_allclose(variances(errors[0], unlabelled), [4, 9])


def test_weights_in_a_series_are_matched_by_label(build):
    total = bb.WeightedSums(pd.Series({"south": 10.0, "north": 1.0}))
    ensemble = build(SITES)
    aligned = bb.Observations(51.0, NOISE, operator=total).align(ensemble)
    assert_allclose(aligned.observe(ensemble.matrix[0]), [51])


def test_a_table_may_have_a_column_for_each_field(design):
    runs = xr.DataArray(1 + design.a.to_numpy(), dims="run") * SITES
    ensemble = bb.Ensemble(design, xr.Dataset({"u": runs, "v": 2 * runs}), PRIORS)
    table = pd.DataFrame({"v": [10.0, 2], "u": [5.0, 1]}, ["south", "north"])
    aligned = bb.Observations(table, bb.cov.WhiteNoise(sd=table)).align(ensemble)
    assert_array_equal(aligned.values, [1, 5, 2, 10])
    assert_allclose(aligned.covariances()["v"].variance(aligned.cells("v")), [4, 100])


def test_times_in_a_zone_are_compared_in_utc(build):
    times = pd.date_range("2000", periods=2, freq="h")
    z = pd.Series([7.0], times[1:].tz_localize("UTC").tz_convert("Etc/GMT+1"))
    aligned = bb.Observations(z, NOISE).align(build(xr.DataArray([1.0, 2], {"time": times})))
    assert aligned.selection == [1]


def test_runs_without_labels_take_a_table_as_it_lies(design):
    ensemble = bb.Ensemble(design, np.random.default_rng(0).random((12, 2, 2)), PRIORS)
    table = pd.DataFrame({"p": [1.0, 2], "q": [3.0, 4]}, ["a", "b"])
    assert_array_equal(bb.Observations(table, NOISE).align(ensemble).values, [1, 3, 2, 4])


def test_an_sd_follows_the_observations_where_the_runs_have_no_labels(build):
    z = xr.DataArray([1.0, 2, 3], {"x": [0.5, 1.5, 2.5]})
    error = bb.cov.WhiteNoise(sd=z[::-1])
    assert_allclose(variances(error, build(z.drop_vars("x")), z), [1, 4, 9])


def test_errors_without_labels_are_refused_if_the_order_is_in_doubt(build):
    bare = [bb.cov.WhiteNoise(sd=sd) for sd in (SITES.drop_vars("site"), pd.Series([1.0, 5]))]
    for error in (*bare, bb.cov.Matrix(pd.DataFrame(np.diag([1.0, 25])))):
        assert_allclose(variances(error, build(SITES)), [1, 25])
        with pytest.raises(ValueError, match="another order"):
            variances(error, build(SITES), SITES[::-1])
    assert_allclose(variances(bare[0], build(SERIES), SERIES.T[::-1]), [1, 1, 1, 25, 25, 25])
