"""Run the ```python blocks of each page, top to bottom, as a reader would."""

import inspect
import re
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayes_basis as bb
from docs import run

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [
    page for page in MANUAL if run.python_blocks(page) and run.LONG not in page.read_text("utf-8")
]
# These are left to make case-studies.
SLOW_EXAMPLES = {"run_simulator", "run_waves", "sample", "write_report"}


@pytest.fixture
def run_page(tmp_path):
    yield partial(run.run_page, folder=tmp_path)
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


@pytest.mark.parametrize("name", sorted(set(run.with_examples()) - SLOW_EXAMPLES))
def test_examples_give_their_output(name, tmp_path):
    run.run_examples(name, tmp_path)


def test_the_site_has_every_public_name_and_every_page():
    reference = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    assert set(bb.__all__) <= set(re.findall(r"::: bayes_basis\.(\w+)$", reference, re.MULTILINE))
    listed = set(re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8")))
    assert listed == {page.relative_to(ROOT / "docs").as_posix() for page in MANUAL[1:]}


def test_links_lead_to_files():
    for page in [*MANUAL, *ROOT.glob("[cm]*/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_public_call_can_show_its_signature():
    calls = [getattr(module, name) for module in (bb, bb.plots) for name in module.__all__]
    signatures = [inspect.signature(each) for each in calls if inspect.isfunction(each)]
    assert len(signatures) > 20
