"""Designs and outputs as text and as workbooks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_basis as bb
from bayes_basis.io.rows import read_table
from bayes_basis.io.tables import read_design, read_outputs

PRIORS = {"drag": (0, 1), "Höhe max": (1000, 3000)}
DESIGN = bb.design(PRIORS, 12, random_seed=0)
TIME = np.arange(1.0, 6.0) / 2
OUTPUTS = xr.DataArray(
    DESIGN.to_numpy() @ [TIME, TIME**-2], {"run": range(12), "time": TIME}, name="speed"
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
        ("id,a\n1,5\n\n#N/A,#N/A\n", "line 4.*'#N/A'"),
        ("a,id\n5,1\n#DIV/0!,2\n", "line 3.*'#DIV/0!'"),
        ('id,note,a\n1,"x\ny",5\n2,z,\n', "line 4.*''"),
        ("id a b\n1 5 6\n2   7\n", "3 values on line 3"),
        ("id;a\n1;950\n2;1.500\n", r"line 3.*'1\.500'"),
        ("id;a\n1;1.125\n2;1.500\n", r"line 2.*'1\.125'"),
        ("id\ta\n1\t950\n2\t1.125\n", r"line 3.*'1\.125'"),
        ("id,a\n1,1\x005\n", "binary"),
        ("id,a\n", "only the header"),
        ("", "column 'a'"),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, text, message):
    (tmp_path / "t").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_design(tmp_path / "t", ["a"])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("id,a\n1,950\n2,1.500\n", [950, 1.5]),
        ("id a\n1 1.500\n2 2.250\n", [1.5, 2.25]),
        ("id;a\n1;0.5\n2;1.500\n", [0.5, 1.5]),
    ],
)
def test_a_point_that_can_only_be_decimal(tmp_path, text, values):
    (tmp_path / "t").write_text(text)
    assert read_design(tmp_path / "t", ["a"])["a"].tolist() == values


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "xlsx"])
def test_encodings_and_workbooks(tmp_path, encoding):
    design = DESIGN.set_axis([f"año {k} €" for k in range(12)]).rename_axis("run")
    if encoding == "xlsx":
        with pd.ExcelWriter(path := tmp_path / "design.xlsx") as book:
            pd.DataFrame({"notes": ["drag is in m"]}).to_excel(book, sheet_name="Notes")
            design.to_excel(book, sheet_name="Runs", startrow=2, startcol=1)
    else:
        design.to_csv(path := tmp_path / "design.csv", sep=";", decimal=",", encoding=encoding)
    table = read_design(path, list(PRIORS))
    assert table["run"].tolist() == design.index.tolist()
    assert table.index[0] == (4 if encoding == "xlsx" else 2)
    np.testing.assert_allclose(table[list(PRIORS)], DESIGN, rtol=1e-15)


def test_rows_know_their_lines(tmp_path):
    (tmp_path / "t").write_text('Title\n\nsite,value\n"a\nb",1\n# note\n\nc,2\nsite,value\nd,3\n')
    assert read_table(tmp_path / "t", ["value"]).numbers(["value"])["value"].to_dict() == {
        4: 1,
        8: 2,
        10: 3,
    }


def test_a_failed_formula_is_no_label(tmp_path):
    (tmp_path / "t").write_text("run,a\n0,0.1\n#N/A,0.2\n2,0.3\n")
    with pytest.raises(ValueError, match=r"label on line 3.*#N/A"):
        bb.open_ensemble(tmp_path / "t", tmp_path / "{run}.nc", {"a": (0, 1)})


def test_a_label_is_never_written_as_a_formula(tmp_path):
    design = pd.DataFrame({"+a": [-1.0, 2], "note": ["@x", "-3"]}, ["=SUM(1)", "b"])
    bb.write_design(design, tmp_path / "t")
    assert (tmp_path / "t").read_text() == "run,'+a,note\n'=SUM(1),-1.0,'@x\nb,2.0,-3\n"
    assert read_design(tmp_path / "t", ["+a"])["run"].tolist() == ["=SUM(1)", "b"]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(
        st.text("=+-@#'\",; a1é", min_size=1).map(str.rstrip).filter(bool),
        min_size=1,
        max_size=4,
        unique_by=str.strip,
    )
)
def test_any_label_reads_back(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "labels.csv"
    bb.write_design(pd.DataFrame({"x": 0.5}, labels), path, overwrite=True)
    assert read_design(path, ["x"])["run"].tolist() == labels


@pytest.mark.parametrize("options", [{}, {"index": False}, {"sep": ";", "decimal": ","}])
def test_a_csv_file_for_each_run(tmp_path, options):
    for run in range(12):
        rows = OUTPUTS[run, : 3 if run == 0 else None].to_dataframe().reset_index()
        rows[:: -1 if run == 5 else 1].reset_index(drop=True).to_csv(
            tmp_path / f"{run}.csv", **options
        )
    with pytest.warns(UserWarning, match="1 of 12 runs"):
        ensemble = bb.open_ensemble(DESIGN, tmp_path / "{run}.csv", PRIORS)
    xr.testing.assert_identical(ensemble.outputs, OUTPUTS[1:])


def test_one_csv_file_of_all_runs(tmp_path):
    OUTPUTS.to_series().to_csv(tmp_path / "all.csv")
    ensemble = bb.open_ensemble(DESIGN, tmp_path / "all.csv", PRIORS)
    xr.testing.assert_identical(ensemble.outputs, OUTPUTS)


@pytest.mark.parametrize(
    ("text", "index_col", "expected"),
    [
        ("a,b,status\n1,2,ok\n", None, xr.Dataset({"a": 1, "b": 2})),
        ("a\n1\n2\n", None, xr.Dataset({"a": ("row", [1, 2])})),
        ("a,b\n1,2\n3,\n", [], xr.Dataset({"a": ("row", [1, 3]), "b": ("row", [2, np.nan])})),
        ("# by model\n# t a\n0 1\n1 2\n", None, xr.Dataset({"a": ("t", [1, 2])}, {"t": [0, 1]})),
        ("a,site\n1,x\n2,y\n", "site", xr.Dataset({"a": ("site", [1, 2])}, {"site": ["x", "y"]})),
        (
            "day,a\n2020-01-01,1\n2020-01-02,2\n",
            None,
            xr.Dataset({"a": ("day", [1, 2])}, {"day": pd.date_range("2020", periods=2)}),
        ),
        (
            "x,y,a\n0,0,1\n0,1,2\n1,0,3\n1,1,4\n",
            None,
            xr.Dataset({"a": (("x", "y"), [[1, 2], [3, 4]])}, {"x": [0, 1], "y": [0, 1]}),
        ),
    ],
)
def test_shapes_of_output_tables(tmp_path, text, index_col, expected):
    (tmp_path / "t").write_text(text)
    xr.testing.assert_equal(read_outputs(tmp_path / "t", index_col), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", "name for each column"),
        ("t,a\n0,1\n1,*****\n", "line 3"),
        ("t,a\n0,1\n,2\n", "label.*line 3"),
        ("t,a\n0,1\n0,2\n", "Line 3.*repeats"),
    ],
)
def test_bad_output_tables_are_refused(tmp_path, text, message):
    (tmp_path / "t").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_outputs(tmp_path / "t")


def test_a_campaign_with_such_labels_resumes(tmp_path):
    design = DESIGN.set_axis([f"={k}" for k in range(12)]).assign(**{"-note": "@x"})
    with ThreadPoolExecutor(1) as executor:
        for rows in (design[:8], design, design):
            ensemble = bb.run_simulator(
                lambda point: point["drag"] * TIME,
                rows,
                tmp_path,
                PRIORS,
                executor=executor,
            )
    assert ensemble.design.index.tolist() == design.index.tolist()
    assert read_design(tmp_path / "design.csv", ["drag"])["run"].tolist() == design.index.tolist()
