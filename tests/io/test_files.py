import os
import tracemalloc
from functools import partial
from pathlib import Path

import dask
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bayes_basis as bb
from bayes_basis.io.netcdf import open_dataset

PRIORS = {"drag": (0, 1), "Höhe max": (1000, 3000)}
DESIGN = bb.design(PRIORS, 12, random_seed=0)
TIME = np.arange(1.0, 201.0)
OUTPUTS = xr.DataArray(
    DESIGN.to_numpy() @ [TIME, TIME**-2], {"run": range(12), "time": TIME}, name="speed"
)


def write_runs(folder, name="out_{}.nc", **options):
    for run in range(12):
        OUTPUTS[run].to_netcdf(folder / name.format(run), **options)


def test_files_meet_rows_by_label_not_by_order(tmp_path):
    write_runs(tmp_path, "out_{:03d}.nc")
    OUTPUTS[5, ::-1].to_netcdf(tmp_path / "out_005.nc")
    bb.write_design(DESIGN.sample(frac=1, random_state=0), tmp_path / "design.csv")
    ensemble = bb.open_ensemble(tmp_path / "design.csv", tmp_path / "out_{run:03d}.nc", PRIORS)
    xr.testing.assert_identical(ensemble.outputs.sortby("run"), OUTPUTS)
    np.testing.assert_array_equal(ensemble.design.sort_index(), DESIGN)
    for name in ("ID", "case"):
        table = DESIGN[::-1].reset_index(names=name)
        pattern = tmp_path / ("out_{run:03d}.nc" if name == "ID" else "out_{case:03d}.nc")
        np.testing.assert_array_equal(
            bb.open_ensemble(table, pattern, PRIORS).matrix, OUTPUTS[::-1]
        )


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_missing_truncated_and_blown_up_runs_are_named(tmp_path, kind):
    options = {"format": kind, "engine": "netcdf4"}
    write_runs(tmp_path, **options)
    OUTPUTS[0, :195].to_netcdf(tmp_path / "out_0.nc", **options)
    (tmp_path / "out_1.nc").unlink()
    (tmp_path / "out_2.nc").write_bytes(b"")
    os.truncate(tmp_path / "out_3.nc", (tmp_path / "out_3.nc").stat().st_size - 16)
    os.truncate(tmp_path / "out_4.nc", 100)
    (OUTPUTS[5] * 1e8).to_netcdf(tmp_path / "out_5.nc", **options)
    with pytest.warns(UserWarning, match="6 of 12 runs"):
        ensemble = bb.open_ensemble(DESIGN, tmp_path / "out_{run}.nc", PRIORS)
    xr.testing.assert_identical(ensemble.outputs, OUTPUTS[6:])
    causes = ["lacks 5", "no file", "cannot read", "cannot read", "out_4.nc", "blew up"]
    assert all(cause in ensemble.dropped[run] for run, cause in enumerate(causes))


@pytest.mark.parametrize("name", ["all.nc", "all.zarr"])
def test_one_store(tmp_path, name):
    store = OUTPUTS[::-1].rename(run="member").to_dataset().assign(other=lambda d: -d.speed)
    path = tmp_path / name
    store.to_netcdf(path) if name == "all.nc" else store.to_zarr(path, consolidated=False)
    ensemble = bb.open_ensemble(
        DESIGN, path, PRIORS, variables="speed", preprocess=lambda d: d.isel(time=[0, 1])
    )
    xr.testing.assert_identical(ensemble.outputs, OUTPUTS[::-1, :2])
    np.testing.assert_array_equal(ensemble.design, DESIGN[::-1])


def test_mistakes_name_their_cause(tmp_path):
    write_runs(tmp_path)
    pattern = tmp_path / "out_{run}.nc"
    with pytest.raises(ValueError, match=r"None of the 12.*wrong_0\.nc"):
        bb.open_ensemble(DESIGN, tmp_path / "wrong_{run}.nc", PRIORS)
    with pytest.raises(ValueError, match="Did you mean 'speed'"):
        bb.open_ensemble(DESIGN, pattern, PRIORS, variables="sped")
    with pytest.raises(FileNotFoundError, match="braces"):
        bb.open_ensemble(DESIGN, tmp_path / "out_*.nc", PRIORS)
    DESIGN.to_csv(tmp_path / "bare.csv", index=False)
    with pytest.raises(ValueError, match="run_column"):
        bb.open_ensemble(tmp_path / "bare.csv", pattern, PRIORS)
    with pytest.raises(ValueError, match="run_column"):
        bb.open_ensemble(
            DESIGN.reset_index(drop=True).assign(id=range(12), member=1), pattern, PRIORS
        )
    with pytest.raises(ValueError, match="one grid"):
        bb.open_ensemble(
            DESIGN, pattern, PRIORS, preprocess=lambda d: d.assign_coords(time=d.speed.values)
        )


@pytest.mark.parametrize("saved", [False, True])
def test_an_unnamed_index_does_not_win_over_a_column_of_labels(tmp_path, saved):
    for run in range(12):
        OUTPUTS[run].to_netcdf(tmp_path / f"out_{run + 1}.nc")
    pattern = tmp_path / "out_{run}.nc"
    design = DESIGN.reset_index(drop=True).assign(case=range(1, 13), seed=range(900, 912))
    if saved:
        design.to_csv(design := tmp_path / "design.csv")
    with pytest.raises(ValueError, match="run_column='case'"):
        bb.open_ensemble(design, pattern, PRIORS)
    ensemble = bb.open_ensemble(design, pattern, PRIORS, run_column="case")
    np.testing.assert_array_equal(ensemble.matrix, OUTPUTS)
    np.testing.assert_array_equal(ensemble.design, DESIGN)
    with pytest.raises(ValueError, match="0 to 11, but the outputs are 1 to 12"):
        bb.open_ensemble(DESIGN, pattern, PRIORS)


def test_labels_are_doubted_only_where_the_outputs_fit_others(tmp_path):
    OUTPUTS.to_netcdf(tmp_path / "all.nc")
    design = DESIGN.reset_index(drop=True).assign(seed=range(900, 912), case=range(12))
    np.testing.assert_array_equal(
        bb.open_ensemble(design, tmp_path / "all.nc", PRIORS).matrix, OUTPUTS
    )
    with pytest.raises(ValueError, match="run_column='case'"):
        bb.open_ensemble(design.assign(case=range(12)[::-1]), tmp_path / "all.nc", PRIORS)
    write_runs(tmp_path)
    with pytest.raises(ValueError, match="1 to 12, but the outputs are 0 to 11"):
        bb.open_ensemble(DESIGN.set_axis(range(1, 13)), tmp_path / "out_{run}.nc", PRIORS)
    with pytest.raises(ValueError, match=r"several labels give.*out_1\.nc"):
        labels = ["01", *map(str, range(1, 12))]
        bb.open_ensemble(DESIGN.set_axis(labels), tmp_path / "out_{run:d}.nc", PRIORS)


@pytest.mark.parametrize("chunks", [None, {"run": 1}])
def test_flags_are_masked_before_preprocess_sees_them(tmp_path, chunks):
    flagged = OUTPUTS.copy().assign_attrs(valid_min=0.0)
    flagged[:, 0], flagged[:, 1] = -999, netCDF4.default_fillvals["f8"]
    flagged.encoding["_FillValue"] = None
    flagged.to_netcdf(tmp_path / "all.nc")
    for run in range(12):
        flagged[run].to_netcdf(tmp_path / f"{run}.nc")
    for name in ("all.nc", "{run}.nc"):
        ensemble = bb.open_ensemble(
            DESIGN, tmp_path / name, PRIORS, preprocess=lambda d: d.mean("time"), chunks=chunks
        )
        np.testing.assert_allclose(ensemble.outputs, OUTPUTS[:, 2:].mean("time"))


def test_variables_that_describe_others_are_not_outputs(tmp_path):
    attrs = {"cell_measures": "volume: size", "ancillary_variables": "flag error"}
    runs = xr.Dataset(
        {
            "speed": OUTPUTS.assign_attrs(attrs, grid_mapping="crs: time"),
            "volume": OUTPUTS.sum("time"),
            "size": ("time", TIME),
            "flag": (OUTPUTS > 5).astype("i1"),
            "error": OUTPUTS / 10,
            "crs": 0,
        }
    )
    for run in range(12):
        runs.isel(run=run).to_netcdf(tmp_path / f"{run}.nc")
    opened = partial(bb.open_ensemble, DESIGN, tmp_path / "{run}.nc", PRIORS)
    assert list(opened().outputs) == ["speed", "volume"]
    assert list(opened(variables=["speed", "error"]).outputs) == ["speed", "error"]
    weighted = opened(preprocess=lambda d: (d["speed"] * d["size"]).sum("time"))
    np.testing.assert_allclose(weighted.outputs, OUTPUTS.values @ TIME)


def write_zarr(path, values, chunks, **coords):
    """Write as a simulator would, without xarray: the fill value is zero."""
    group = zarr.open_group(path, mode="w")
    dims = ["run", "time"][-values.ndim :]
    array = group.create_array(
        "speed", shape=values.shape, chunks=chunks, dtype="f8", dimension_names=dims
    )
    array[...] = values
    xr.Dataset(coords=coords).to_zarr(path, mode="a", consolidated=False)


@pytest.mark.parametrize("layout", ["labelled", "lazy", "unlabelled", "a store each"])
def test_unwritten_zarr_runs_are_set_aside(tmp_path, layout):
    values = OUTPUTS.values.copy()
    values[:, :50] = values[3] = values[7, 150:] = values[9, 60] = 0
    path, options = tmp_path / "all.zarr", {}
    if layout == "a store each":
        for run in range(12):
            write_zarr(tmp_path / f"{run}.zarr", values[run], (50,))
        path = tmp_path / "{run}.zarr"
    elif layout == "unlabelled":
        write_zarr(path, values, (4, 50))
    else:
        write_zarr(path, values[::-1], (1, 50), run=np.arange(12)[::-1])
        options = {"preprocess": lambda d: d.sortby("run")}
    with pytest.warns(UserWarning, match="2 of 12 runs"):
        ensemble = bb.open_ensemble(
            DESIGN, path, PRIORS, chunks={} if layout == "lazy" else None, **options
        )
    assert ["never written" in ensemble.dropped[run] for run in (3, 7)] == [True, True]
    np.testing.assert_array_equal(ensemble.outputs, np.delete(values, [3, 7], axis=0))


def test_zeros_in_a_sparse_zarr_store_are_kept(tmp_path):
    values = OUTPUTS.values * (np.arange(200) < 20 + 15 * np.arange(12)[:, None])
    write_zarr(tmp_path / "all.zarr", values, (1, 50))
    ensemble = bb.open_ensemble(DESIGN, tmp_path / "all.zarr", PRIORS)
    np.testing.assert_array_equal(ensemble.outputs, values)


@pytest.mark.parametrize("size", [3, 2**19 + 1])
@pytest.mark.parametrize("unlimited", [[], ["x"]])
@pytest.mark.parametrize("kind", ["scipy", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_a_classic_file_is_refused_only_if_cut_short(tmp_path, kind, unlimited, size):
    path = tmp_path / "a.nc"
    whole = xr.Dataset({"y": (("x", "z"), np.ones((1, size), "i2"))}, attrs={"note": "x" * 5000})
    options = {"engine": "scipy"} if kind == "scipy" else {"engine": "netcdf4", "format": kind}
    whole.to_netcdf(path, unlimited_dims=unlimited, **options)
    with open_dataset(path, {}) as opened:
        xr.testing.assert_identical(opened, whole)
    os.truncate(path, path.stat().st_size - 4)
    with pytest.raises(OSError, match="shorter"):
        open_dataset(path, {})


@pytest.mark.parametrize("open_kwargs", [{}, {"engine": "netcdf4"}])
@pytest.mark.parametrize("chunks", [None, {"run": 1}])
def test_a_large_classic_file_is_read_only_where_it_is_needed(tmp_path, open_kwargs, chunks):
    wide = (OUTPUTS * xr.DataArray(np.ones(1000), dims="x")).rename("speed")
    wide.to_netcdf(tmp_path / "all.nc", format="NETCDF3_64BIT")
    options = {"preprocess": lambda d: d.isel(x=0), "chunks": chunks, "open_kwargs": open_kwargs}
    opened = partial(bb.open_ensemble, DESIGN, tmp_path / "all.nc", PRIORS, **options)
    opened()  # so that imports are not counted
    with dask.config.set(scheduler="synchronous"):
        tracemalloc.start()
        ensemble, peak = opened(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < wide.nbytes / 2
    np.testing.assert_array_equal(ensemble.outputs, OUTPUTS)


@pytest.mark.skipif("BAYES_BASIS_DATA" not in os.environ, reason="BAYES_BASIS_DATA is not set")
def test_greenland_files():
    root = Path(os.environ["BAYES_BASIS_DATA"]) / "pism"
    table = root / "data/samples/velocity_calibration_samples_50.csv"
    ranges = pd.read_csv(table, index_col="id").agg(["min", "max"])
    with pytest.warns(UserWarning, match="18 of 500"):
        ensemble = bb.open_ensemble(
            table,
            root / "tests/training_data/velsurf_mag_gris_g9000m_id_{id}_0_50.nc",
            {name: tuple(ranges[name]) for name in ranges},
            blow_up=1e5,
        )
    assert sum("blew up" in reason for reason in ensemble.dropped.values()) == 14
    assert sum("no file" in reason for reason in ensemble.dropped.values()) == 4


def test_an_opened_store_is_held_once_and_a_users_array_is_never_shared(tmp_path):
    priors = {"a": (0, 1)}
    design = bb.design(priors, 40, random_seed=0)
    values = design.to_numpy() + np.linspace(0, 1, 200)
    xr.DataArray(values, {"run": design.index}, ("run", "x"), "y").to_netcdf(tmp_path / "runs.nc")
    opened = bb.open_ensemble(design, tmp_path / "runs.nc", priors)
    np.testing.assert_array_equal(opened.matrix, values)
    assert not opened.matrix.flags.owndata and not opened.matrix.flags.writeable

    view = values[:]
    view.flags.writeable = False  # its owner can still change it
    for given in (values, view):
        assert not np.shares_memory(bb.Ensemble(design, given, priors).matrix, values)
    assert values.flags.writeable
