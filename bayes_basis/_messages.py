"""Pieces of error messages and warnings, and the checks that every layer makes."""

import contextlib
import difflib
import warnings
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

# Calls that show their progress pass through a wrapper in contextlib.
_LIBRARY = str(Path(__file__).parent), contextlib.__file__.removesuffix(".py")


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Join the first few `items`, and count the rest."""
    words = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    rest = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest if words else "none"


def suggestion(name: object, known: Iterable[object]) -> str:
    """Return a sentence that points to the likely meaning of a misspelt name, if there is one."""
    spellings = {str(other).casefold(): str(other) for other in known}
    close = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""


def check_count(name: str, count: object) -> None:
    """Refuse anything but a positive whole number."""
    if not isinstance(count, Integral) or int(count) < 1:
        raise ValueError(f"`{name}` must be a positive whole number, but got {count!r}.")


def warn(message: str) -> None:
    """Warn at the line of the user's code that called the library."""
    warnings.warn(message, skip_file_prefixes=_LIBRARY, stacklevel=2)
