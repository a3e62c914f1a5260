"""`Choice`: the prior of a switch between options that have no order."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats
from bayes_basis.parameters.prior import Prior

type Level = str | int | float | bool

MAX_LEVELS = 100
"""The emulator has an input for each level, and needs several runs at each."""


@dataclass(frozen=True, init=False, repr=False)
class Choice(Prior):
    """The prior of a parameter that picks one of several options, such as a convection scheme.

    Designs, results and the simulator get the labels. For whole numbers whose order matters, use
    ``pm.DiscreteUniform.dist(lower, upper)`` instead.

    Parameters
    ----------
    levels
        The label of each option: text, a number, or True and False.
    p
        The prior probability of each level, in order or as a dict by label. They are equal by
        default.
    """

    levels: tuple[Level, ...]

    def __init__(
        self, levels: Iterable[Level], p: ArrayLike | Mapping[Level, float] | None = None
    ) -> None:
        labels = _labels(levels)
        vars(self).update(family="Choice", arguments=_probabilities(p, labels), levels=labels)

    @property
    def p(self) -> Floats:
        """The prior probability of each level."""
        return np.array(self.arguments)

    @property
    def discrete(self) -> bool:
        return True

    @property
    def support(self) -> tuple[float, float]:
        """The first and the last code. In arrays, a level's position in `levels` stands for it."""
        return 0.0, len(self.levels) - 1.0

    def quantile(self, u: ArrayLike) -> Floats:
        return np.searchsorted(np.cumsum(self.p)[:-1], np.asarray(u), side="right").astype(float)

    def cdf(self, x: ArrayLike) -> Floats:
        edges = np.arange(len(self.levels) + 1) - 0.5
        return np.interp(np.asarray(x, dtype=float), edges, np.append(0.0, np.cumsum(self.p)))

    def log_density(self, x: ArrayLike) -> Floats:
        return np.log(self.p)[np.asarray(x).astype(int)]

    def distribution(self) -> Any:
        import pymc as pm

        return pm.Categorical.dist(p=self.p)

    def codes(self, column: pd.Series) -> Floats:
        """Return the position in `levels` of each label in a named column."""
        which, distinct = pd.factorize(column, use_na_sentinel=False)
        codes = np.array([self._codes.get(_spelling(label), np.nan) for label in distinct])[which]
        if np.isnan(codes).any():
            row = int(np.isnan(codes).argmax())
            raise ValueError(
                f"Expected one of the levels {listing(self.levels)} for {column.name!r} in row "
                f"{column.index[row]}, got {listing([column.iloc[row]])}. Correct it, or add it "
                "to the Choice." + suggestion(column.iloc[row], self.levels)
            )
        return codes

    def labels(self, codes: ArrayLike) -> np.ndarray:
        """Return the label for each of `codes`."""
        alike = len({type(level) for level in self.levels}) == 1
        return np.array(self.levels, None if alike else object)[np.asarray(codes).astype(int)]

    def recode(self, codes: Floats, other: Choice) -> Floats:
        """Return these codes as those of `other`, with NaN for a level that it lacks."""
        table = [other._codes.get(_spelling(level), np.nan) for level in self.levels]
        return np.array(table)[codes.astype(int)]

    @cached_property
    def _codes(self) -> dict[str | float, float]:
        return {_spelling(level): float(code) for code, level in enumerate(self.levels)}

    def __repr__(self) -> str:
        uneven = f"; p = {', '.join(f'{p:.3g}' for p in self.p)}" * bool(np.ptp(self.p))
        return f"Choice({listing(self.levels, 6)}{uneven if len(self.levels) <= 6 else ''})"


def _spelling(label: Any) -> str | float:
    """What is left of a label after a trip through a text file, where 2 may return as "2.0"."""
    text = str(label).strip()
    try:
        number = float({"true": 1, "false": 0}.get(text.casefold(), text))
    except ValueError:
        return text
    return number if np.isfinite(number) else text


def _labels(levels: Iterable[Level]) -> tuple[Level, ...]:
    if isinstance(levels, str | set | frozenset | Mapping) or not isinstance(levels, Iterable):
        raise TypeError(f"Expected a list of labels, as in Choice(['a', 'b']), got {levels!r}.")
    labels = tuple(each.item() if isinstance(each, np.generic) else each for each in levels)
    for label in labels:
        if not isinstance(label, str | int | float) or pd.isna(label):
            raise TypeError(f"Expected text, a number, True or False as a level, got {label!r}.")
    if not 2 <= len(labels) <= MAX_LEVELS:
        raise ValueError(
            f"Expected from 2 to {MAX_LEVELS} levels in a Choice, got {len(labels)}. Leave a fixed "
            "quantity out of `priors`, and use pm.DiscreteUniform.dist(...) for a count."
        )
    if len(set(map(_spelling, labels))) < len(labels):
        raise ValueError(
            f"Expected levels that differ, also when read from a table, got {listing(labels)}."
        )
    return labels


def _probabilities(p: Any, labels: tuple[Level, ...]) -> tuple[float, ...]:
    if isinstance(p, Mapping | pd.Series) and set(p.keys()) == set(labels):
        p = [p[label] for label in labels]
    try:
        shares = np.full(len(labels), 1 / len(labels)) if p is None else np.asarray(p, dtype=float)
    except TypeError, ValueError:
        shares = np.empty(0)
    # Probabilities that were typed to two places, such as thirds, miss 1 by a little.
    if shares.shape != (len(labels),) or not (shares > 0).all() or abs(shares.sum() - 1) > 0.02:
        raise ValueError(
            f"Expected `p` as a positive probability for each of {listing(labels)}, with a sum of "
            f"1, got {p!r}."
        )
    return tuple(map(float, shares if abs(shares.sum() - 1) < 1e-12 else shares / shares.sum()))
