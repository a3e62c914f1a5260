"""Run the ```python blocks of each page, top to bottom, as a reader would."""

import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import pytest

from docs import make_api

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^ *```python[ \t]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def python_blocks(page):
    """Return each block's source, padded so that tracebacks give the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(1)) + textwrap.dedent(match[1])
        for match in BLOCK.finditer(text)
    ]


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if python_blocks(page)
]


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Run a page as a script's ``__main__``, in an empty folder, and return its namespace."""

    def run(page):
        main = ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", main)
        for source in python_blocks(page):
            exec(compile(source, page, "exec"), vars(main))
        return main

    monkeypatch.chdir(tmp_path)
    yield run
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, run_page):
    run_page(page)


def test_blocks_share_a_namespace_and_failures_give_their_line(tmp_path, run_page):
    page = tmp_path / "page.md"
    text = "```python\na = 1\n```\n```py\na = 5\n```\n- In a list:\n  ```python\n  a += 1\n  ```\n"
    page.write_text(text)
    assert run_page(page).a == 2

    page.write_text(text + "```python\n1 / 0\n```\n")
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 12


def test_the_api_reference_is_current():
    assert make_api.PAGE.read_text("utf-8") == make_api.render(), "run python -m docs.make_api"


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("[cdm]*/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
