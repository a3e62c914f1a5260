"""What a simulator returns comes back from its files with the same values, names and labels."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_basis as bb

V = np.array([1.0, 2.0])
DAYS = pd.date_range("2020-03-28", periods=2, freq="2D")


def outputs(simulator, folder):
    """Return the outputs of the run at a = 3."""
    design = pd.DataFrame({"a": [2.0, 3.0]})
    with ThreadPoolExecutor(1) as executor:
        ensemble = bb.run_simulator(
            lambda point: simulator(point["a"]), design, folder, {"a": (0, 9)}, executor=executor
        )
    return ensemble.outputs.sel(run=1, drop=True)


FIELDS = {
    "odd names": (
        lambda a: {"dT/dt": a * V, "": a, " é ": a, 7: a},
        {"dT/dt": [3, 6], "": 3, " é ": 3, "7": 3},
    ),
    "notes": (
        lambda a: {"h": a, "log": None, "status": f"ok {a}", "at": Path("x"), "on": DAYS[0]},
        {"h": 3},
    ),
    "text column": (
        lambda a: pd.DataFrame({"h": a * V, "site": ["n", "s"], "status": f"ok {a}"}),
        {"h": [3, 6]},
    ),
    "integer columns": (lambda a: pd.DataFrame([[a, 1], [2, a]]), {"0": [3, 2], "1": [1, 3]}),
    "nullable": (lambda a: pd.DataFrame({"h": a * V}, dtype="Int64"), {"h": [3, 6]}),
    "tuple": (lambda a: (a * V, xr.DataArray(a, name="q")), {"output_0": [3, 6], "q": 3}),
    "tuple of numbers": (lambda a: (a, 1), {"output": [3, 1]}),
    "named tuple": (lambda a: namedtuple("R", "h q")(a * V, a), {"h": [3, 6], "q": 3}),
    "dataclass": (lambda a: make_dataclass("R", "hq")(a * V, a), {"h": [3, 6], "q": 3}),
    "nested": (
        lambda a: {"ice": {"h": a}, "sea": pd.DataFrame({"t": a * V})},
        {"ice_h": 3, "sea_t": [3, 6]},
    ),
    "half floats": (lambda a: (a * V).astype("float16"), {"output": [3, 6]}),
    "durations": (lambda a: {"lag": pd.Timedelta(hours=12 * a)}, {"lag": 36 * 3600}),
    "masked": (lambda a: np.ma.masked_equal([a, -9], -9), {"output": [3, np.nan]}),
    "packed": (
        lambda a: xr.DataArray(
            np.array([a, -99], "int16"),
            attrs={"scale_factor": 0.5, "add_offset": 270.0, "_FillValue": -99},
        ),
        {"output": [271.5, np.nan]},
    ),
    "valid range": (
        lambda a: xr.DataArray([a, 999], attrs={"valid_range": [0, 10]}),
        {"output": [3, np.nan]},
    ),
}


@pytest.mark.parametrize(("simulator", "expected"), FIELDS.values(), ids=FIELDS)
def test_fields_keep_their_names_and_values(simulator, expected, tmp_path):
    found = outputs(simulator, tmp_path)
    found = dict(found.items()) if isinstance(found, xr.Dataset) else {found.name: found}
    np.testing.assert_equal({name: array.values for name, array in found.items()}, expected)


INDEXES = {
    "text": pd.Index(["south", "north"], name="site/gauge"),
    "zoned": DAYS.tz_localize("Europe/London"),
    "periods": pd.period_range("2020Q1", periods=2, freq="Q-NOV"),
    "dates": pd.Index(DAYS.date),
    "durations": pd.to_timedelta([1, 36], "h"),
    "intervals": pd.interval_range(0, 2, closed="left"),
    "categories": pd.CategoricalIndex(pd.cut([1, 3], [0, 2.5, 4])),
    "360-day": xr.date_range("2000-02-29", periods=2, calendar="360_day"),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_series_keeps_its_labels(index, tmp_path):
    found = outputs(lambda a: pd.Series(a * V, index, name="h"), tmp_path)
    assert found.name == "h" and found.dims == (index.name or "index",)
    assert found.to_series().to_dict() == dict(zip(index, [3, 6], strict=True))


def test_binned_means_keep_their_bins(tmp_path):
    def simulator(a):
        field = xr.DataArray(a * np.arange(4), {"x": np.arange(4)}, name="h")
        return field.groupby_bins("x", [-1, 1, 3]).mean()

    found = outputs(simulator, tmp_path).to_series().to_dict()
    assert found == {pd.Interval(-1, 1): 1.5, pd.Interval(1, 3): 7.5}


def test_a_column_that_names_the_rows_is_a_coordinate(tmp_path):
    found = outputs(FIELDS["text column"][0], tmp_path)
    assert found.site.values.tolist() == ["n", "s"]
