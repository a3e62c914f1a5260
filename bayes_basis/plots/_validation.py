"""Figures of an emulator's predictions of runs that it never saw."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import binom, norm

from bayes_basis._messages import check_count
from bayes_basis.emulators.validation import Validation
from bayes_basis.plots._side_by_side import Z95, Comparison, compare
from bayes_basis.plots._style import (
    BLUE,
    GREY,
    INK,
    RED,
    expect,
    grid,
    legend,
    panels,
    parameter_axis,
    plain,
    styled,
)
from bayes_basis.plots._views import At, Fields, views

_SOURCE = "emulator.validate()"


@styled
def predictions(validation: Validation, *, n_vectors: int = 8) -> Figure:
    """Predicted against true coefficients, for the vectors that vary most, with 95% intervals.

    About one run in twenty should miss. For a per-cell emulator the panels are cells.
    """
    expect(validation, Validation, _SOURCE)
    check_count("n_vectors", n_vectors)
    table, skill = validation.coefficients, validation.skill
    chosen = np.argsort(-table["true"].to_numpy().var(axis=0), kind="stable")[:n_vectors]
    figure, axes = panels(len(chosen), 2.1)
    for ax, k in zip(axes, chosen, strict=True):
        true, mean, sd = (table[name].to_numpy()[:, k] for name in ("true", "predicted", "sd"))
        missed = np.abs(true - mean) > Z95 * sd
        ax.axline((true.mean(), true.mean()), slope=1, color=GREY, linewidth=0.8)
        for runs, colour, marker, label in [
            (~missed, BLUE, ".", "inside its 95% interval"),
            (missed, RED, "x", "missed"),
        ]:
            ends = mean[runs] - Z95 * sd[runs], mean[runs] + Z95 * sd[runs]
            ax.vlines(true[runs], *ends, color=colour, alpha=0.4, linewidth=0.8)
            ax.plot(true[runs], mean[runs], marker, color=colour, markersize=4, label=label)
        ax.set_title(f"{validation.emulator.quantity} {skill.index[k]}: R² {skill.iloc[k]:.3f}")
        ax.locator_params(nbins=4)
    figure.supxlabel("true")
    figure.supylabel("predicted")
    legend(figure)
    return figure


@styled
def errors(validation: Validation) -> Figure:
    """Standardised errors of every vector against each input, with biased ranges shaded.

    They should lie between −2 and 2, mostly, and show no trend.
    """
    expect(validation, Validation, _SOURCE)
    space, design = validation.ensemble.space, validation.ensemble.values
    values = validation.standardised_errors.to_numpy()
    far, flagged = np.abs(values) > 3, validation.bias.query("flagged").reset_index()
    crowd: dict[str, Any] = (
        {"alpha": 0.4, "ms": 4} if values.size > 300 else {"alpha": 0.8, "ms": 7}
    )
    figure, axes = panels(len(space.columns), 1.9, sharey=True)
    for j, (ax, name) in enumerate(zip(axes, space.columns, strict=True)):
        x = np.broadcast_to(design[:, [j]], values.shape)
        ax.plot(x[~far], values[~far], ".", color=BLUE, mew=0, rasterized=True, **crowd)
        ax.plot(x[far], values[far], "x", color=RED, markersize=4, label="beyond 3 sd")
        for level in (-Z95, Z95):
            ax.axhline(level, color=GREY, linestyle="--", linewidth=0.8, label="95% interval")
        for row in flagged[flagged["input"] == name].nsmallest(1, "p_value").to_dict("records"):
            half = 0.4 * (name in space.choices)
            ends = row["lower"] - half, row["upper"] + half
            ax.axvspan(*ends, color=RED, alpha=0.12, lw=0, label="biased")
        ax.set_xlabel(plain(name))
        parameter_axis(ax, space, j)
    figure.supylabel("(true − predicted) / sd")
    legend(figure)
    return figure


@styled
def coverage(validation: Validation) -> Figure:
    """How often intervals hold the truth, and the distribution of the standardised errors.

    Below the diagonal the emulator is overconfident. The band is what chance alone gives that
    many runs, were all the errors of a run to move together.
    """
    expect(validation, Validation, _SOURCE)
    curve, n = validation.coverage_curve, validation.ensemble.n_runs
    levels = curve.index.to_numpy()
    figure, ((left, right),) = grid(1, 2, 2.7)
    lower, upper = binom.interval(0.95, n, levels)
    left.fill_between(levels, lower / n, upper / n, color=GREY, alpha=0.2, lw=0, label="chance")
    left.plot([0, 1], [0, 1], color=INK, linewidth=0.8, label="ideal")
    left.plot(levels, curve.to_numpy(), "o-", color=BLUE, markersize=3, label="emulator")
    left.set(xlabel="interval", ylabel="true values inside")
    for axis in (left.xaxis, left.yaxis):
        axis.set_major_formatter(PercentFormatter(1))

    edges, x = np.linspace(-5, 5, 31), np.linspace(-5, 5, 200)
    values = validation.standardised_errors.to_numpy().ravel().clip(-5, 5)
    right.stairs(np.histogram(values, edges, density=True)[0], edges, fill=True, alpha=0.5)
    right.plot(x, norm.pdf(x), color=INK, linewidth=0.8)
    right.set(xlabel="(true − predicted) / sd, clipped at ±5", ylabel="density")
    right.yaxis.set_major_locator(MaxNLocator(4))
    legend(figure)
    return figure


@styled
def left_out(
    validation: Validation, run: Hashable | None = None, *, fields: Fields = None, at: At = None
) -> Figure:
    """A run's field beside its prediction. By default it is the run that was predicted worst."""
    expect(validation, Validation, _SOURCE)
    ensemble, emulator = validation.ensemble, validation.emulator
    if run is None:
        run = validation.runs["w_error" if "w_error" in validation.runs else "rmse"].idxmax()
    predicted = validation.field(run)
    true = np.asarray(ensemble.matrix[ensemble.design.index.get_loc(run)])
    rows = [
        Comparison(
            replace(view, transform="identity"),
            view.to_user(true[view.cells]),
            view.read(predicted.mean),
            view.read(predicted.sd),
        )
        for view in views(emulator.ensemble.layout, fields, at)
    ]
    return compare(rows, f"run {plain(run)}", "prediction", "emulator's 95% interval")
