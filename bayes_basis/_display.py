"""Short summaries as text and as HTML, and the wording of numbers in them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

_MOST_NAMED = 8
_LEFT = 'style="text-align:left;vertical-align:top"'


@dataclass(frozen=True)
class Summary:
    """A title, some facts by name, perhaps a table, and anything that calls for attention."""

    title: str
    facts: Mapping[str, str]
    table: pd.DataFrame | None = None
    cautions: tuple[str, ...] = ()

    def text(self) -> str:
        """For a terminal."""
        width = max(map(len, self.facts), default=0)
        lines = [f"{name:<{width}}  {fact}" for name, fact in self.facts.items()]
        if self.table is not None:
            lines += self.table.to_string(**_TABLE).splitlines()
        lines += [f"! {caution}" for caution in self.cautions]
        return "\n  ".join([self.title, *lines])

    def html(self) -> str:
        """For a notebook or a page, in its colours. The classes keep MathJax off users' names."""
        rows = "".join(
            f"<tr><th {_LEFT}>{escape(name)}</th><td {_LEFT}>{escape(fact)}</td></tr>"
            for name, fact in self.facts.items()
        )
        parts = [f"<strong>{escape(self.title)}</strong><table>{rows}</table>"]
        if self.table is not None:
            parts.append(self.table.to_html(**_TABLE, border=0))
        parts += [
            f'<p style="border-left:3px solid #E69F00;padding-left:.6em">{escape(caution)}</p>'
            for caution in self.cautions
        ]
        text = "".join(parts).replace("$", "<span>$</span>")
        return f'<div class="summary tex2jax_ignore mathjax_ignore">{text}</div>'


def representations(
    summarise: Callable[[Any], Summary],
) -> tuple[Callable[[Any], str], Callable[[Any], str]]:
    """A class's `__repr__` and `_repr_html_`."""
    return lambda self: summarise(self).text(), lambda self: summarise(self).html()


def percent(share: float) -> str:
    """A share to two significant figures, however small, and never rounded up to everything."""
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def number(value: float) -> str:
    """Four significant figures, or a whole number with separators."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


_TABLE: dict[str, Any] = {"max_rows": 20, "float_format": number, "na_rep": "–"}


def count(n: int, noun: str) -> str:
    """A number of things."""
    return f"{n:,} {noun}{'s' * (n != 1)}"


def names(items: Iterable[object]) -> str:
    """The first few names, and how many more there are."""
    words = [str(item) for item in items]
    more = f" and {len(words) - _MOST_NAMED} more" * (len(words) > _MOST_NAMED)
    return ", ".join(words[:_MOST_NAMED]) + more or "none"
