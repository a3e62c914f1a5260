"""The case studies are stored clean, and the quick ones run. `make case-studies` runs them all."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "case_studies"

# What each quick notebook's text says, as a last cell that checks it. The others take minutes.
CLAIMS = {
    "famous": "assert 0.03 < regional.fraction < 0.2 and not regional.contains(default)[0]",
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize("name", CLAIMS)
def test_quick_notebooks_run_and_bear_out_their_text(name, reference_data, monkeypatch):
    monkeypatch.setenv("BAYES_BASIS_DATA", str(reference_data.resolve()))
    monkeypatch.delenv("MPLBACKEND")  # so that figures are drawn, as in Jupyter
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[name]))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": FOLDER}}).execute()

    figures = [cell for cell in notebook.cells if "bb.plots." in cell.source and "outputs" in cell]
    assert figures
    for cell in figures:
        assert any("image/png" in output.get("data", {}) for output in cell.outputs), cell.source
