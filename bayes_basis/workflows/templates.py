"""Text with places, written ``{{name}}``, for the values of one run."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_basis._messages import listing, suggestion

# Single braces belong to the program: JSON, awk and shells are full of them.
_PLACE = re.compile(r"\{\{([^{}\n]+)\}\}")


@dataclass(frozen=True)
class Template:
    """`text`, and what to call it in a message."""

    text: str
    source: str

    def names(self, known: Collection[str]) -> set[str]:
        """Return the names in its places."""
        return {self._parse(place, known)[0] for place in _PLACE.finditer(self.text)}

    def fill(self, values: Mapping[str, Any]) -> str:
        """Put in `values`. A number gets as many digits as it takes to read it back exactly."""

        def written(place: re.Match[str]) -> str:
            name, spec = self._parse(place, values)
            value = values[name]
            value = value.item() if isinstance(value, np.number) else value
            try:
                return format(value, spec)
            except (ValueError, TypeError) as error:
                raise ValueError(
                    f"Cannot write {value!r} as {place[0]} in {self._where(place)}: {error}."
                ) from None

        return _PLACE.sub(written, self.text)

    def _parse(self, place: re.Match[str], known: Collection[str]) -> tuple[str, str]:
        """Return a place's name, and the format that follows a colon."""
        name, spec = place[1].strip(), ""
        if name not in known and ":" in name:
            name, _, spec = name.rpartition(":")
        if name not in known:
            raise ValueError(
                f"Expected one of {listing(known)} between double braces, got {place[0]} in "
                f"{self._where(place)}.{suggestion(name, known)}"
            )
        return name, spec

    def _where(self, place: re.Match[str]) -> str:
        line = self.text.count("\n", 0, place.start()) + 1
        return f"line {line} of {self.source}" if "\n" in self.text else self.source
