"""Short summaries of the main objects, as text and as HTML, with what a user should check."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from html import escape
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.stats import binom

if TYPE_CHECKING:
    from bayes_basis.basis import Basis
    from bayes_basis.data import Ensemble, Observations
    from bayes_basis.emulator import Emulator
    from bayes_basis.emulator.cells import CellEmulator
    from bayes_basis.emulator.validation import Validation
    from bayes_basis.matching import NROY
    from bayes_basis.matching.rehearsal import Rehearsal

LARGE_FACTOR = 10.0  # on an emulator's variance
_MOST_NAMED, _MOST_ROWS = 8, 20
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
            lines += self.table.to_string(max_rows=_MOST_ROWS, float_format=number).splitlines()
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
            parts.append(self.table.to_html(max_rows=_MOST_ROWS, float_format=number, border=0))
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


def count(n: int, noun: str) -> str:
    """A number of things."""
    return f"{n:,} {noun}{'s' * (n != 1)}"


def names(items: Iterable[object]) -> str:
    """The first few names, and how many more there are."""
    words = [str(item) for item in items]
    more = f" and {len(words) - _MOST_NAMED} more" * (len(words) > _MOST_NAMED)
    return ", ".join(words[:_MOST_NAMED]) + more or "none"


def ensemble_summary(ensemble: "Ensemble") -> Summary:
    """The fields, and each parameter's prior beside the range of the runs."""
    layout, space, design = ensemble.layout, ensemble.space, ensemble.design
    shapes = (
        f"{name} ({_shape(template.sizes)}"
        + f"; {layout.transforms[name]} scale" * (layout.transforms[name] != "identity")
        + ")"
        for name, template in layout.templates.items()
    )
    facts = {"fields": names(shapes), "cells": f"{layout.size:,} ({layout.n_masked:,} masked)"}
    priors = [
        str(space.priors.get(name, "control")) + ", log scale" * bool(log)
        for name, log in zip(space.columns, space.log, strict=True)
    ]
    runs = design[list(space.columns)]
    table = pd.DataFrame({"prior": priors, "lowest run": runs.min(), "highest run": runs.max()})
    aside = names(f"{label} ({reason})" for label, reason in ensemble.dropped.items())
    cautions = (f"{count(len(ensemble.dropped), 'run')} set aside: {aside}.",)
    title = f"Ensemble of {count(ensemble.n_runs, 'run')}"
    return Summary(title, facts, table, cautions if ensemble.dropped else ())


def observations_summary(observations: "Observations") -> Summary:
    """How much is observed, and with what errors."""
    values = observations.values
    arrays = getattr(values, "data_vars", None) or {getattr(values, "name", None) or "": values}
    counts = (
        f"{name}: ".removeprefix(": ") + f"{np.sum(pd.notna(np.asarray(a))):,} of {a.size:,}"
        for name, a in arrays.items()
    )
    facts = {
        "observed": names(counts),
        "error": _described(observations.error),
        "discrepancy": _described(observations.discrepancy),
    }
    if observations.settings is not None:
        facts["experiments"] = str(len(observations.settings))
    if unknowns := observations.unknowns():
        facts["learned"] = names(unknowns)
    return Summary("Observations", facts)


def basis_summary(basis: "Basis") -> Summary:
    """Its size, and whether it was rotated."""
    ensemble = basis.ensemble
    facts = {
        "from": f"{count(ensemble.n_runs, 'run')} of {count(ensemble.layout.size, 'cell')}",
        "rotated": "towards the observations" if basis.rotated else "no",
    }
    return Summary(f"Basis of {count(basis.n_vectors, 'vector')}", facts)


def emulator_summary(emulator: "Emulator") -> Summary:
    """Its size, and how well its coefficients are predicted."""
    skill, weights = emulator.skill, emulator.basis.subspace.scores.var(axis=0)
    facts = {
        "parameters": names(emulator.ensemble.space.columns),
        **basis_summary(emulator.basis).facts,
        "left-out R²": f"{np.average(skill, weights=weights + 1e-300):.3f} weighted by variance; "
        f"{skill.min():.3f} to {skill.max():.3f} by vector",
        "check with": ".validate()",
    }
    title = f"Emulator of {count(emulator.basis.n_vectors, 'basis vector')}"
    return Summary(title, facts, cautions=_fallbacks(emulator))


def cell_emulator_summary(emulator: "CellEmulator") -> Summary:
    """Its size, and whether its cells share a correlation function."""
    ensemble = emulator.ensemble
    facts = {
        "parameters": names(ensemble.space.columns),
        "from": count(ensemble.n_runs, "run"),
        "length scales": "shared by all cells" if emulator.shared else "fitted to each cell",
        "check with": ".validate()",
    }
    title = f"Per-cell emulator of {count(ensemble.layout.size, 'cell')}"
    return Summary(title, facts, cautions=_fallbacks(emulator))


def validation_summary(validation: "Validation") -> Summary:
    """Skill, coverage and any problems."""
    runs, kind = validation.runs, "left-out run" if validation.cross_validated else "new run"
    facts = {
        "variance predicted": f"{validation.field_skill:.1%}",
        "inside 95% intervals": f"{validation.coverage:.0%}",
        "median RMSE": number(runs["rmse"].median()),
    }
    if "w_error" in runs:
        facts["median W error"] = f"{runs['w_error'].median():.3g} (1 is the observations' error)"
    title = f"Validation on {count(len(runs), kind)}" + ": no problems found" * validation.ok
    return Summary(title, facts, cautions=validation.problems)


def nroy_summary(nroy: "NROY") -> Summary:
    """The share that is left, and what each wave rested on."""
    share, error = nroy.volume
    rows, cautions = [], []
    for k, wave in enumerate(nroy.waves, 1):
        bound = getattr(wave, "bound", "per cell")
        rows.append([wave.emulator.ensemble.n_runs, str(bound), wave.threshold])
        if (factor := np.max(getattr(wave, "variance_factors", 1.0))) > LARGE_FACTOR:
            cautions.append(
                f"In wave {k} the emulator's variance had to be multiplied by up to {factor:,.0f}."
                " More runs in this space should sharpen the match."
            )
    waves = pd.RangeIndex(1, len(rows) + 1, name="wave")
    table = pd.DataFrame(rows, waves, ["runs", "bound", "threshold"]).rename_axis(
        index=None, columns="wave"
    )
    facts = {
        "share of the prior": f"{percent(share)} ± {percent(error)}",
        "parameters": names(nroy.space.names),
    }
    return Summary(f"NROY space after {count(len(rows), 'wave')}", facts, table, tuple(cautions))


def rehearsal_summary(rehearsal: "Rehearsal") -> Summary:
    """Whether known truths were kept and covered, and which parameters can be learned."""
    n, lost = len(rehearsal.cases), int(rehearsal.cases["ruled_out"].sum())
    facts = {
        "truth ruled out": f"{lost} of {n} (nominally 0.5%)",
        "mean NROY share": percent(rehearsal.fraction),
    }
    cautions, table = [], None
    if binom.sf(lost - 1, n, 0.005) < 0.01:
        cautions.append("The truth is ruled out too often. Add runs, or widen the errors.")
    if len(rehearsal.estimates):
        table = rehearsal.parameters.rename_axis(None)
        facts["inside 90% intervals"] = f"{rehearsal.coverage:.0%}"
        if binom.cdf(round(n * rehearsal.coverage), n, 0.9) < 0.01:
            cautions.append("The posterior is overconfident. Add runs, or widen the errors.")
    return Summary(f"Rehearsal on {count(n, 'held-out run')}", facts, table, tuple(cautions))


def _fallbacks(emulator: "Emulator | CellEmulator") -> tuple[str, ...]:
    failed = emulator.fallbacks
    caution = f"A constant variance stands in for {emulator.quantity} {names(failed)}."
    return (caution,) if len(failed) else ()


def _shape(sizes: Mapping[Any, int]) -> str:
    return ", ".join(f"{dim}: {size:,}" for dim, size in sizes.items()) or "one value"


def _described(value: Any) -> str:
    """A covariance as it would be written, with arrays and priors named rather than printed."""
    if value is None:
        return "none"
    if isinstance(value, Real):
        return number(float(value))
    if isinstance(value, Mapping):
        return "{" + names(f"{key}: {_described(each)}" for key, each in value.items()) + "}"
    if is_dataclass(value):
        given = {f.name: getattr(value, f.name) for f in fields(value) if f.repr}
        parts = {name: _described(each) for name, each in given.items() if each is not None}
        if sign := {"Sum": " + ", "Product": " * "}.get(type(value).__name__):
            return f"({sign.join(parts.values())})"
        return f"{type(value).__name__}({', '.join(f'{k}={v}' for k, v in parts.items())})"
    if hasattr(value, "owner"):
        return "learned"
    return f"array{np.shape(value)}" if np.ndim(value) else str(value)
