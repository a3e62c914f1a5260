"""Run the tutorials and the docstrings' examples, as a reader would: `python -m docs.run`."""

import argparse
import doctest
import re
import shutil
import sys
import textwrap
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import bayes_basis as bb

TUTORIALS = Path(__file__).resolve().with_name("tutorials")
LONG = "<!-- Too long for make test: make case-studies runs this page. -->"
_BLOCK = re.compile(r"^ *```python[ \t]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def python_blocks(page: Path) -> list[str]:
    """Return each block's source, padded so that tracebacks give the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(1)) + textwrap.dedent(match[1])
        for match in _BLOCK.finditer(text)
    ]


def run_page(page: Path, folder: Path) -> ModuleType:
    """Run a page in `folder` as a script's ``__main__``, and return its namespace."""
    main, own = ModuleType("__main__"), sys.modules["__main__"]
    sys.modules["__main__"] = main
    try:
        with chdir(folder):
            for source in python_blocks(page):
                exec(compile(source, page, "exec"), vars(main))
    finally:
        sys.modules["__main__"] = own
    return main


def with_examples() -> list[str]:
    """Return the public names whose docstrings have examples."""
    return [name for name in bb.__all__ if ">>>" in (getattr(bb, name).__doc__ or "")]


def run_examples(name: str, folder: Path) -> None:
    """Run the examples of a public name in `folder`, and raise if one does not give its output."""
    examples = doctest.DocTestParser().get_doctest(getattr(bb, name).__doc__, {}, name, None, 0)
    with chdir(folder):
        if doctest.DocTestRunner(verbose=False).run(examples).failed:
            raise AssertionError(f"An example of bb.{name} failed, as printed above.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=sorted(TUTORIALS.glob("*.md")))
    parser.add_argument("--figures", action="store_true", help="replace the pages' pictures")
    options = parser.parse_args()
    for page in options.pages:
        print(f"Running {page.name}", flush=True)
        with TemporaryDirectory() as folder:
            run_page(page.resolve(), Path(folder))
            for picture in Path(folder).glob("*.png") if options.figures else ():
                shutil.copy(picture, TUTORIALS / "figures")
    for name in [] if options.figures else with_examples():
        with TemporaryDirectory() as folder:
            run_examples(name, Path(folder))
