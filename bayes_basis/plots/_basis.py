"""Figures of the basis: can it represent the observations?"""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from bayes_basis._messages import check_count
from bayes_basis._types import Ints
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.plots._side_by_side import Comparison, compare
from bayes_basis.plots._style import BLUE, GREY, PALETTE, RED, expect, grid, legend, stack, styled
from bayes_basis.plots._views import At, Fields, observe, views
from bayes_basis.problem.bounds import Bound, check_bound, total_threshold
from bayes_basis.problem.null import NullDistribution

_MOST_COEFFICIENTS = 30


@styled
def truncation(
    emulator: Emulator, observations: Observations | None = None, *, bound: Bound = "calibrated"
) -> Figure:
    """Reconstruction error and variance explained against the number of vectors, q.

    An error above the bound at the emulator's q is the terminal case. `observations` default to
    those of the fit, and `bound` is as for `history_match`.
    """
    observations = _experiment(emulator, observations)
    check_bound(bound)
    basis, table = emulator.basis, emulator.basis.truncation(observations)
    geometry = basis.span.measure(observations.align(emulator.ensemble))
    limit = total_threshold(bound, RISK, geometry)
    if bound == "calibrated":
        limit = NullDistribution.measure(emulator, geometry).most_reconstruction_error
    table = table.loc[: max(3 * basis.n_vectors, 15)]

    figure, ((left, right),) = grid(1, 2, 2.7)
    for ax, column in zip((left, right), table, strict=True):
        ax.plot(table.index, table[column], "o-", color=BLUE, markersize=3)
        ax.axvline(basis.n_vectors, color=GREY, ls=":", label=f"emulated: {basis.n_vectors}")
        ax.set(xlabel="number of vectors", ylabel=str(column).replace("_", " "))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if np.isfinite(limit):
        left.axhline(limit, color=RED, ls="--", label="bound: above it is the terminal case")
    low, high = left.dataLim.intervaly
    if high > 30 * low > 1e-6 * high:
        left.set_yscale("log")
        left.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure)
    return figure


@styled
def basis_vectors(
    emulator: Emulator, *, n_vectors: int = 4, fields: Fields = None, at: At = None
) -> Figure:
    """The vectors that vary most, each times the standard deviation of its coefficient."""
    expect(emulator, Emulator, "bb.fit_emulator")
    check_count("n_vectors", n_vectors)
    basis, chosen = emulator.basis, leading(emulator)[:n_vectors]
    scale = basis.subspace.scores.std(axis=0)[chosen, None]
    shown, names = views(emulator.ensemble.layout, fields, at), [f"vector {k + 1}" for k in chosen]
    parts = [
        (view, slice(start, start + 4) if view.spatial else slice(None))
        for view in shown
        for start in range(0, len(chosen) if view.spatial else 1, 4)
    ]
    figure, axes = stack(
        [len(names[part]) if view.spatial else 1 for view, part in parts],
        [view.height(len(names[part])) for view, part in parts],
    )
    for (view, part), row in zip(parts, axes, strict=True):
        rows = (basis.matrix[np.ix_(chosen, view.cells)] * scale)[part]
        vectors = dict(zip(names[part], rows, strict=True))
        if view.spatial:
            view.maps(row, vectors, view.emulated_label, signed=True)
            continue
        for k, (name, vector) in enumerate(vectors.items()):
            dashes = ("-", "--", ":")[k // len(PALETTE) % 3]
            view.lines(row[0], vector, name, color=PALETTE[k % len(PALETTE)], linestyle=dashes)
        row[0].axhline(0, color=GREY, linewidth=0.8)
        row[0].set_ylabel(view.emulated_label)
    legend(figure)
    return figure


@styled
def reconstruction(
    emulator: Emulator,
    observations: Observations | None = None,
    *,
    fields: Fields = None,
    at: At = None,
) -> Figure:
    """The observations, the closest field that the basis can give, and what is left over.

    What is left should look like observation error plus discrepancy.
    """
    observations = _experiment(emulator, observations)
    alignment, basis = observations.align(emulator.ensemble), emulator.basis
    field = basis.fields(basis.project(observations).to_numpy())
    sd = alignment.sd()
    rows = [
        Comparison(
            view,
            alignment.values[view.cells],
            observe(alignment, view, field.take),
            sd[view.cells],
        )
        for view in views(alignment.layout, fields, at)
    ]
    return compare(rows, "observed", "reconstruction", "95% of error and discrepancy")


@styled
def coefficients(emulator: Emulator, observations: Observations | None = None) -> Figure:
    """The runs' coefficients on each vector, with those of the observations marked.

    Where the mark lies outside the runs, the emulator has to extrapolate to match it.
    """
    observations = _experiment(emulator, observations)
    chosen = leading(emulator)[:_MOST_COEFFICIENTS]
    runs = emulator.basis.subspace.scores[:, chosen]
    centre, sd = runs.mean(axis=0), runs.std(axis=0).clip(1e-300)
    observed = emulator.basis.project(observations).to_numpy()[chosen]
    x = np.arange(len(chosen))
    jitter = np.linspace(-0.22, 0.22, len(runs))[:, None]

    figure, ((ax,),) = grid(1, 1, 2.7, min(9, 5 + 0.4 * len(x)))
    size = np.clip(800 / len(runs), 5, 20)
    ax.scatter(x + jitter, (runs - centre) / sd, size, BLUE, alpha=0.5, linewidths=0, label="runs")
    ax.plot(x, (observed - centre) / sd, "D", color=RED, mec="white", ms=7, label="observed")
    ax.set_xticks(x, [str(k + 1) for k in chosen])
    ax.set(xlabel="vector, by variance", ylabel="coefficient (sds of the runs)")
    ax.set_xlim(-0.6, len(x) - 0.4)
    legend(figure)
    return figure


def leading(emulator: Emulator) -> Ints:
    """The positions of the vectors, those whose coefficients vary most first."""
    return np.argsort(-emulator.basis.subspace.scores.var(axis=0), kind="stable")


def _experiment(emulator: Emulator, observations: Observations | None) -> Observations:
    """The first experiment of `observations`, or of those that the emulator was fitted with."""
    expect(emulator, Emulator, "bb.fit_emulator")
    observations = emulator.observations if observations is None else observations
    if observations is None:
        raise ValueError(
            "This figure needs observations, and the emulator was fitted without any. Pass them "
            "as the second argument."
        )
    expect(observations, Observations, "bb.Observations")
    return observations.first_experiment()
