import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_basis as bb
from bayes_basis.io.tables import read_design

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


def test_a_written_design_is_not_lost_to_another(tmp_path):
    path = tmp_path / "design.csv"
    bb.write_design(DESIGN, path)
    bb.write_design(DESIGN, path)
    with pytest.raises(FileExistsError, match="overwrite"):
        bb.write_design(DESIGN * 2, path)
    np.testing.assert_array_equal(read_design(path, list(PRIORS))[list(PRIORS)], DESIGN)


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b c\n007,-0.5,1500\n8,2.25,1e-3\n",
        "\ufeffid;A;B C\r\n007;-0,5;1500\r\n\r\n;;\r\n8;2,25;1,0E-03\r\n",
        "Design of a, b c\n\nb c\tid\ta\t\n1500\t007\t−0.5\t\n1.0D-03\t8\t2.25\t\n",
        '# id   a  "b c"\n  007  -.5  1500\n# a comment\n8 2.25 0.001\n',
        'id,note,a,b c\n007,"two\nlines",-0.5,1500\n8,,2.25,0.001\n',
        'sep=,\n"id", "a", "b c"\n"007", "-0.5", "1500"\nid,a,b c\n8,2.25,.001',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "t").write_bytes(text.encode())
    table = read_design(tmp_path / "t", ["a", "b c"])
    assert table[["id", "a", "b c"]].values.tolist() == [["007", -0.5, 1500], ["8", 2.25, 0.001]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;a\n1;1,500\n2;2,250\n", "line 2.*'1,500'"),
        ("id;a\n1;1.500\n2;2,25\n", "line 3.*'2,25'"),
        ("id,a\n1,1,5\n2,2\n", "2 values on line 2"),
        ("id,a\n1,1,5\n2,2,5\n", "2 values on line 2"),
        ("id,a\n1,5 m\n", "line 2.*'5 m'"),
        ("id,aa\n1,5\n", "Did you mean 'aa'"),
        ("id,a,a\n1,5,6\n", "one column 'a'"),
        ('id,a,note\n1,5,"x\n2,6,y\n', "quotes"),
        ("id,a\n", "only the header"),
        ("", "column 'a'"),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, text, message):
    (tmp_path / "t").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_design(tmp_path / "t", ["a"])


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
