"""Write docs/api.md from the docstrings. Run it as `python -m docs.make_api`."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import bayes_basis as bb
from bayes_basis.basis import Basis
from bayes_basis.emulators.validation import Validation
from bayes_basis.workflows.rehearsal import Rehearsal

PAGE = Path(__file__).with_name("api.md")
RESULTS = (Basis, Validation, Rehearsal)

# Methods on plain arrays, which serve the layers above.
INTERNAL = {
    "align",
    "batches",
    "cautious_covariance",
    "cautious_kernel",
    "check",
    "dense",
    "experiments",
    "factor",
    "field_draws",
    "field_moments",
    "fields",
    "from_parts",
    "inputs",
    "label",
    "label_moments",
    "left_out_moments",
    "matrix",
    "moments",
    "multiply",
    "on",
    "region",
    "score",
    "score_unit",
    "source",
    "terms",
    "variance",
    "whole",
}


def signature(function: Any) -> str:
    """Without annotations, which make a page of signatures hard to read."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def members(owner: type) -> Iterator[str]:
    for name in dir(owner):
        member = inspect.getattr_static(owner, name)
        is_property = isinstance(member, property | cached_property)
        own = str(getattr(getattr(owner, name, None), "__module__", "")).startswith("bayes_basis")
        if name.startswith("_") or name in INTERNAL or not (is_property or own):
            continue
        if text := inspect.getdoc(getattr(owner, name)):
            call = "" if is_property else signature(getattr(owner, name))
            yield f"- `.{name}{call}`: {' '.join(text.split(chr(10) * 2)[0].split())}"


def entry(prefix: str, name: str, value: Any) -> str:
    made_for_you = value in (*RESULTS, bb.Emulator, bb.NROY) or name.endswith("Error")
    summary, _, rest = (inspect.getdoc(value) or "").partition("\n\n")
    lines = [f"### `{name}`", ""]
    if not made_for_you:
        lines += [f"`{prefix}{name}{signature(value)}`", ""]
    lines += [" ".join(summary.split()), ""]
    if rest:
        lines += ["```text", rest, "```", ""]
    if inspect.isclass(value) and prefix != "bb.cov.":
        lines += [*members(value), ""]
    return "\n".join(lines)


def render() -> str:
    parts = ["# API reference\n\nGenerated from the docstrings by `python -m docs.make_api`.\n"]
    for prefix, module in {"bb.": bb, "bb.cov.": bb.cov, "bb.plots.": bb.plots}.items():
        parts.append(f"## `{module.__name__}`\n")
        for name in sorted(set(module.__all__) - {"Covariance"}, key=str.lower):
            if not isinstance(value := getattr(module, name), ModuleType):
                parts.append(entry(prefix, name, value))
    parts += ["## Results\n", *(entry("", kind.__name__, kind) for kind in RESULTS)]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts)).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
