"""`write_report`: the verdict, the figures and the settings in one HTML file."""

import platform
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from io import BytesIO
from numbers import Integral
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bayes_basis import _display
from bayes_basis._progress import activity, progress
from bayes_basis.emulators import Emulator
from bayes_basis.emulators.validation import Validation
from bayes_basis.io.writing import PathLike, destination, write_atomically
from bayes_basis.matching import NROY, match_runs
from bayes_basis.matching.wave import BasisWave
from bayes_basis.parameters.space import Points
from bayes_basis.plots import _basis, _calibration, _fields, _matching, _validation, _verdict
from bayes_basis.plots._advice import NOTICEABLE, more_runs, variance_at_answer
from bayes_basis.plots._failures import failures
from bayes_basis.plots._lattice import MAX_PARAMETERS, lattice, read_point
from bayes_basis.plots._misses import draw_misses
from bayes_basis.plots._style import DPI, expect
from bayes_basis.plots._targets import MAX_TARGETS
from bayes_basis.plots._views import MAX_FIELDS

_LIBRARIES = ("bayes-basis", "numpy", "scipy", "xarray", "numba", "pymc", "arviz", "matplotlib")
_MOST_EXPERIMENTS = 4


class _Entry(NamedTuple):
    section: str
    draw: Callable[..., Figure]
    title: str
    caption: str


@activity("Writing the report")
def write_report(
    path: PathLike,
    nroy: NROY,
    idata: xr.DataTree | None = None,
    *,
    title: str = "Calibration report",
    reference: Points | None = None,
    note: str = "",
    overwrite: bool = False,
) -> Path:
    """Write one self-contained HTML file: a plain verdict, the figures, then the settings.

    An earlier report at `path` is replaced, but only once the new one is whole.

    Parameters
    ----------
    path
        Ends in ``.html``, so that a slip cannot replace a file of results.
    nroy
        Gives the waves, and the last one's emulator and observations.
    idata
        The result of `calibrate` or `sample`, if there is one.
    reference
        A point to mark in the figures, such as the default settings.
    note
        Text of your own, to follow the verdict.
    overwrite
        Replace even a page that is not a report.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> ensemble = bb.Ensemble(design, {"peak": 10 * design.rate}, priors)
    >>> observations = bb.Observations({"peak": 4.0}, bb.cov.WhiteNoise(sd=0.5), discrepancy=0)
    >>> emulator = bb.fit_emulator(ensemble, observations)
    >>> nroy = bb.history_match(emulator, observations)
    >>> bb.write_report("report.html", nroy).name
    'report.html'
    """
    path = report_path(path, overwrite=overwrite)
    expect(nroy, NROY, "bb.history_match")
    read_point(reference, nroy.space, list(range(len(nroy.space.names))))
    estimates = _verdict.estimates(nroy, idata)
    diagnostics = None if idata is None else _verdict.diagnostics(idata)
    validations = [wave.emulator.validate(observations=wave.observations) for wave in nroy.waves]
    converged = _verdict.convergence(idata, diagnostics, nroy)
    corrections = nroy.corrections if isinstance(nroy.waves[-1], BasisWave) else None
    usable = None if converged.tone == "bad" else idata
    # However far a variance was raised, it does not matter while it is small beside the errors.
    variance = variance_at_answer(nroy, usable)
    verdict = [
        _verdict.trust(validations, corrections if variance and variance[0] > NOTICEABLE else None),
        _verdict.reach(nroy),
        converged,
        _verdict.learning(estimates, idata is not None, converged.tone != "bad"),
        more_runs(nroy, usable),
    ]

    notes = [*filter(None, [note]), *_omissions(nroy)]
    entries = list(_before_sampling(nroy, validations[-1], reference, notes))
    if idata is not None:
        entries += _after_sampling(nroy, idata, reference, notes)
    sections: dict[str, list[dict[str, object]]] = {}
    for entry in progress(entries, "Drawing the report"):
        figure = entry.draw()
        picture = {"png": _encoded(figure), "inches": figure.get_figwidth()}
        sections.setdefault(entry.section, []).append(entry._asdict() | picture)

    summarised = nroy.emulator.ensemble, nroy.observations, nroy.emulator, validations[-1]
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(
        title=title,
        verdict=verdict,
        estimates=_verdict.presentable(estimates),
        source="the NROY space" if idata is None else "the posterior",
        notes=notes,
        sections=sections,
        diagnostics=diagnostics,
        discrepancy=nroy.discrepancy,
        objects=[*summarised, nroy, *filter(None, [corrections])],
        record=_display.Summary("Seeds and versions", _record(nroy, idata)).html(),
    )
    write_atomically(path, page.encode(errors="xmlcharrefreplace"))
    return path


def report_path(path: PathLike, *, overwrite: bool = False) -> Path:
    """Refuse, before any work is done, a place where no report should go."""
    try:
        path = Path(path).expanduser()
    except TypeError:
        raise TypeError(
            f"Expected a file name first, but got {type(path).__name__}. Call "
            "write_report('report.html', nroy, idata)."
        ) from None
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise ValueError(f"Expected the name of a file that ends in .html, but got {str(path)!r}.")
    destination(path, "a report from bb.write_report", _is_report, overwrite=overwrite)
    return path


def _is_report(path: Path) -> bool:
    """Say whether a page has the heading with which a report of any release ends."""
    return b">Seeds and versions<" in path.read_bytes()


def _encoded(figure: Figure) -> str:
    """The figure as a PNG in base 64. `savefig` would draw it twice."""
    buffer = BytesIO()
    figure.set_dpi(DPI)
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    return b64encode(buffer.getvalue()).decode()


def _omissions(nroy: NROY) -> Iterator[str]:
    if names := _scalar_names(nroy):
        if len(set(names)) > MAX_TARGETS:
            yield f"Figures show {MAX_TARGETS} of the targets. bb.match_runs gives them all."
    elif len(nroy.emulator.ensemble.layout.fields) > MAX_FIELDS:
        yield f"Figures show the first {MAX_FIELDS} fields. For others, use fields= in bb.plots."
    if len(nroy.space.names) > MAX_PARAMETERS:
        yield f"Figures show the {MAX_PARAMETERS} most constrained parameters."
    if len(nroy.observations.experiments()) > _MOST_EXPERIMENTS:
        yield (
            f"Figures show the first {_MOST_EXPERIMENTS} experiments. For others, use experiment= "
            "in bb.plots."
        )


def _scalar_names(nroy: NROY) -> tuple[str, ...] | None:
    """Figures of whole fields say nothing of named scalars, which each have their own units."""
    return nroy.observations.first_experiment().align(nroy.emulator.ensemble).scalar_names


def _each_experiment(entry: _Entry, nroy: NROY) -> Iterator[_Entry]:
    settings = [setting for setting, _ in nroy.observations.experiments()]
    if all(isinstance(each.name, Integral) for each in settings):
        settings.sort(key=attrgetter("name"))
    for k, setting in enumerate(settings[:_MOST_EXPERIMENTS]):
        yield _Entry(
            entry.section,
            partial(entry.draw, experiment=setting.name),
            entry.title + f", experiment {setting.name}" * bool(len(setting)),
            "" if k else entry.caption,
        )


def _before_sampling(
    nroy: NROY, validation: Validation, reference: Points | None, notes: list[str]
) -> Iterator[_Entry]:
    emulator, observations, named = nroy.emulator, nroy.observations, _scalar_names(nroy)
    if isinstance(emulator, Emulator):
        figures: list[tuple[Callable[..., Figure], str, str]] = [
            (
                _basis.truncation,
                "How many vectors",
                "The error should be under the bound at the number of vectors that is emulated.",
            ),
            (
                _basis.reconstruction,
                "The closest field on the basis",
                "What is left over should look like observation error plus discrepancy.",
            ),
            (
                _basis.coefficients,
                "The observations among the runs",
                "Where the mark lies outside the runs, the emulator has to extrapolate.",
            ),
        ]
        for draw, title, caption in figures:
            if not named or draw is not _basis.reconstruction:
                yield _Entry("Basis", partial(draw, emulator, observations), title, caption)
        caption = "The vectors that vary most, each at one standard deviation of its coefficient."
        if not named:
            yield _Entry("Basis", partial(_basis.basis_vectors, emulator), "Basis vectors", caption)

    checks: list[tuple[Callable[[Validation], Figure], str, str]] = [
        (
            _validation.predictions,
            "Predicted against true",
            "Each run is predicted by a fit that never saw it. About one in twenty should miss.",
        ),
        (_validation.errors, "Errors against the inputs", "There should be no trend."),
        (_validation.coverage, "Coverage", "Under the diagonal, the emulator is overconfident."),
        (_validation.left_out, "The worst run", "The left-out run that was predicted least well."),
    ]
    for check, title, caption in checks:
        if not named or check is not _validation.left_out:
            yield _Entry("Emulator", partial(check, validation), title, caption)

    section = "History matching"
    if learned := nroy.space.failures:
        caption = (
            f"{learned.note} Leaving out where they surely fail removed "
            f"{_display.percent(nroy.lost_to_failures)} of what the waves kept."
        )
        yield _Entry(section, partial(failures, nroy), "Where the simulator fails", caption)
    yield _Entry(
        section,
        partial(lattice, nroy, reference=reference),
        "What is not ruled out yet",
        "In the grey, no setting of the other parameters was found that is kept."
        if len(nroy.space.names) > 1
        else "Values whose implausibility is above the cutoff are ruled out.",
    )
    caption = "Later runs, and the space that is left, should close in on the observations."
    outputs = _Entry(section, partial(_matching.outputs, nroy), "Outputs by wave", caption)
    yield from _each_experiment(outputs, nroy)
    try:
        table = match_runs(emulator.ensemble, observations)
    except ValueError as error:
        notes.append(f"The runs' own misses are left out. {error}")
    else:
        caption = (
            "A run matches if it is inside every band, and the legend counts those that do. Only "
            "stated errors count, so a simulator that is biased or noisy may have none."
        )
        yield _Entry(section, partial(draw_misses, table, nroy), "How far each run misses", caption)
    if len(nroy.waves) > 1:
        caption = "Once it levels off, more runs will rule out little."
        yield _Entry(section, partial(_matching.waves, nroy), "Share left by wave", caption)
    caption = "A steep curve means that the share rests on the choice of bound and errors."
    yield _Entry(section, partial(_matching.cutoff, nroy), "Share against the cutoff", caption)


def _after_sampling(
    nroy: NROY, idata: xr.DataTree, reference: Points | None, notes: list[str]
) -> Iterator[_Entry]:
    """The figures of a calibration. Why any is left out goes into `notes`."""
    from bayes_basis.inference import PosteriorFields  # history matching alone needs no PyMC

    section, emulator = "Calibration", nroy.emulator
    yield _Entry(
        section,
        partial(_calibration.marginals, idata, nroy, reference=reference),
        "Prior, NROY space and posterior",
        "A posterior that is as wide as the prior has learned nothing of that parameter alone.",
    )
    if len(nroy.space.names) > 1:
        yield _Entry(
            section,
            partial(_calibration.pairs, idata, nroy, reference=reference),
            "Pairs of parameters",
            "Along a ridge, one parameter makes up for another.",
        )
    try:
        PosteriorFields(idata, emulator, nroy.observations)  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        notes.append(f"Posterior fields are left out. {error}")
    else:
        arguments = idata, emulator, nroy.observations
        fields = _Entry(
            section,
            partial(_fields.posterior_fields, *arguments),  # type: ignore[arg-type]
            "Simulator and reality",
            "The simulator at the calibrated parameters. Reality adds any discrepancy to it.",
        )
        replicates = _Entry(
            section,
            partial(_fields.draws, *arguments, "observations"),  # type: ignore[arg-type]
            "Replicates of the observations",
            "Each is a whole field from one posterior draw. The real one should not stand out.",
        )
        for entry in [fields] if _scalar_names(nroy) else [fields, replicates]:
            yield from _each_experiment(entry, nroy)
    caption = "The chains should overlap, and none should drift or stick."
    yield _Entry("Sampling", partial(_calibration.traces, idata), "Traces", caption)
    if idata["posterior"].sizes["chain"] > 1 and _calibration.rankable(idata):
        caption = "Lines should stay level. ArviZ's test marks in black where chains differ."
        yield _Entry("Sampling", partial(_calibration.ranks, idata), "Ranks", caption)


def _record(nroy: NROY, idata: xr.DataTree | None) -> dict[str, str]:
    record = {"seed of the NROY figures": str(nroy.seed)}
    if idata is not None:
        sizes = idata["posterior"].sizes
        record["chains × draws"] = f"{sizes['chain']} × {sizes['draw']}"
        keys = {"sampler": "sampler", "random_seed": "sampling seed", "versions": "sampled with"}
        record |= {name: str(idata.attrs[key]) for key, name in keys.items() if key in idata.attrs}
    libraries = (f"{name} {version(name)}" for name in _LIBRARIES)
    return record | {"written with": ", ".join([f"Python {platform.python_version()}", *libraries])}
