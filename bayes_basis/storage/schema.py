"""The classes that a file may hold, under names that never change.

Saved files must open in every later release, so this table is the format. It lists what defines
each class, and leaves out what can be worked out again. When a class gains an attribute, add it to
that class's line. Older files then get the attribute's default, or else its value in `added`. A
test compares the table with the classes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any

from bayes_basis import cov, data
from bayes_basis.basis import Basis, Misfit, Span, Subspace
from bayes_basis.data.experiments import ByExperiment
from bayes_basis.data.repeats import SharedByRepeats
from bayes_basis.data.rows import Rows
from bayes_basis.emulators import CellEmulator, Corrections, Emulator
from bayes_basis.emulators.cell_processes import SeparateProcesses, SharedProcesses
from bayes_basis.emulators.emulator import LeftOut
from bayes_basis.emulators.held_out import Fold
from bayes_basis.emulators.noise import Marginals, NoisyOutputs
from bayes_basis.emulators.predictors import Widened
from bayes_basis.emulators.processes import Process, Processes
from bayes_basis.emulators.realisations import Realisations
from bayes_basis.emulators.smoothing import KnotFeatures
from bayes_basis.emulators.stochastic import StochasticEmulator
from bayes_basis.emulators.warp import Warp
from bayes_basis.matching import NROY
from bayes_basis.matching.cell_rule import CellRule
from bayes_basis.matching.intervals import IntervalRule, IntervalWave
from bayes_basis.matching.wave import BasisWave, CellWave
from bayes_basis.parameters import Choice, LinearConstraint, ParameterSpace, Prior
from bayes_basis.parameters.failures import Failures
from bayes_basis.parameters.joint import Dirichlet, Elliptical, Marginal
from bayes_basis.parameters.shapes import Shapes
from bayes_basis.problem import Problem
from bayes_basis.problem.discrepancy.learned import LearnedDiscrepancy
from bayes_basis.problem.error_fit import ErrorFit
from bayes_basis.problem.experiment import experiments_of
from bayes_basis.problem.rules import FieldRule, Tolerance

VERSION = 2


@dataclass(frozen=True)
class Record:
    """How one class is stored.

    Attributes
    ----------
    keys
        The names in the file, separated by spaces. An array's dimensions may follow in brackets.
        An object that several keys reach is stored under the first.
    build
        Takes the keys as keywords, where the class itself does not.
    derived
        Attributes that are not stored, because `build` works them out.
    taken
        For each key that is not an attribute, the function that takes it from an instance.
    unlisted
        Keys that would tell a reader of the file nothing, and so get no group.
    added
        The value of each key in files that were saved before it existed.
    """

    kind: type
    keys: str
    build: Callable[..., Any] | None = None
    derived: str = ""
    taken: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    unlisted: str = ""
    added: Mapping[str, Any] = field(default_factory=dict)

    @property
    def dims(self) -> dict[str, list[str]]:
        """Each key, with the dimensions that it declares."""
        declared = (key.rstrip("]").replace("[", ",").split(",") for key in self.keys.split())
        return {key: dims for key, *dims in declared}

    def mismatches(self) -> set[str]:
        """Return the attributes that either the class or this record has, but not both."""
        actual = getattr(self.kind, "_fields", None) or [each.name for each in fields(self.kind)]
        return set(actual) ^ {*(self.dims.keys() - self.taken.keys()), *self.derived.split()}

    def take_apart(self, instance: Any) -> dict[str, Any]:
        """Return the values to store, by key."""
        if differing := self.mismatches():  # Such a file would not load, or would load wrongly.
            raise RuntimeError(f"{self.kind.__name__} and its record disagree on {differing}.")
        return {key: self.taken.get(key, attrgetter(key))(instance) for key in self.dims}

    def put_together(self, **stored: Any) -> Any:
        """Undo `take_apart`."""
        return (self.build or self.kind)(**{**self.added, **stored})


def _errors_of(problem: Problem) -> list[tuple[Any, Any]]:
    """Return the error and the discrepancy of each alternative, whose experiments follow."""
    known = (experiments[0].observations for experiments in problem.alternatives)
    return [(each.error, each.discrepancy) for each in known]


def _problem(emulator: Emulator, observations: Any, errors: Any, **rest: Any) -> Problem:
    known = (replace(observations, error=error, discrepancy=other) for error, other in errors)
    alternatives = tuple(experiments_of(emulator, each) for each in known)
    if (learned := rest.get("discrepancy")) is not None:
        alternatives = (learned.experiments,)
    return Problem(emulator, observations, alternatives=alternatives, **rest)


def _cell_wave(emulator: Any, observations: Any, **rule: Any) -> CellWave:
    return CellWave(emulator, observations, CellRule.of(emulator, observations, **rule))


def _interval_wave(emulator: Any, observations: Any, threshold: float, margin: float) -> CellWave:
    rule = IntervalRule.of(emulator, observations, 1, None, threshold)
    return IntervalWave(emulator, observations, replace(rule, margin=margin))


_CELL_PROCESSES = "matrix runs[run] inputs[run,input] settings[set,hyperparameter] variance[cell]"

RECORDS = {
    # Errors and observations
    "WhiteNoise": Record(cov.WhiteNoise, "sd"),
    "Matern12": Record(cov.Matern12, "sd lengthscale"),
    "Matern32": Record(cov.Matern32, "sd lengthscale"),
    "Matern52": Record(cov.Matern52, "sd lengthscale"),
    "ExpQuad": Record(cov.ExpQuad, "sd lengthscale"),
    "KernelConvolution": Record(cov.KernelConvolution, "sd lengthscale knots"),
    "Matrix": Record(cov.Matrix, "covariance"),
    "LowRank": Record(cov.LowRank, "patterns sd"),
    "Sum": Record(cov.Sum, "left right"),
    "Product": Record(cov.Product, "left right"),
    "Scaled": Record(cov.Scaled, "covariance sd"),
    "Stations": Record(data.Stations, "field locations"),
    "RegionMeans": Record(data.RegionMeans, "field regions weights"),
    "WeightedSums": Record(data.WeightedSums, "field weights"),
    "Rows": Record(Rows, "labels intervals[measurement] file"),
    "ByExperiment": Record(ByExperiment, "labels parts chosen"),
    "SharedByRepeats": Record(SharedByRepeats, "covariance"),
    "Observations": Record(
        data.Observations, "values error discrepancy operator settings realisations"
    ),
    # Runs
    "Prior": Record(Prior, "family arguments", lambda **parts: Prior.from_dict(parts)),
    "Choice": Record(
        Choice, "levels p[level]", derived="family arguments", taken={"p": attrgetter("p")}
    ),
    "Elliptical": Record(Elliptical, "names mean scale nu log"),
    "Dirichlet": Record(Dirichlet, "names a"),
    "Marginal": Record(Marginal, "joint position", derived="family arguments"),
    "LinearConstraint": Record(LinearConstraint, "coefficients lower upper"),
    "ParameterSpace": Record(
        ParameterSpace,
        "priors controls log[input] centre[input] width[input] constraints control_choices "
        "failures",
    ),
    "Shapes": Record(Shapes, "faces[face,term] owners[face,owner] rates[draw]"),
    "Failures": Record(Failures, "space values[run,input] failed[run] shapes", unlisted="space"),
    "Layout": Record(data.Layout, "templates indices transforms is_dataset attrs"),
    "Ensemble": Record(
        data.Ensemble,
        "design space layout matrix dropped failed unlisted",
        data.Ensemble.from_parts,
        unlisted="layout matrix failed unlisted",  # The group `outputs` shows the first two.
    ),
    # Emulators
    "Span": Record(Span, "runs patterns[pattern,cell]", Span.of, derived="mean"),
    "Subspace": Record(
        Subspace,
        "runs[run] weights[vector,field] scores[run,vector] residual_scale "
        "nearness[run] near_scale",
    ),
    "Basis": Record(Basis, "ensemble span subspace rotated"),
    "Warp": Record(Warp, "strength[input] lower[input] upper[input]"),
    "Process": Record(
        Process,
        "hyperparameters[hyperparameter] columns[term] shares[term] variance[term] reach warp",
    ),
    "Processes": Record(
        Processes,
        "variance[vector] inputs[run,input] outputs[run,vector] parts variance_runs[variance_run]",
    ),
    "Widened": Record(Widened, "variance[vector] predictor added[vector]"),
    "Fold": Record(
        Fold,
        "held_out[held_out_run] subspace mean[held_out_run,vector] variance[held_out_run,vector] "
        "slope[held_out_run,vector,input] errors[held_out_run,vector] ratios[run,vector]",
    ),
    "Corrections": Record(
        Corrections,
        "scale[vector] remainder local[vector] added floor[vector] "
        "outside[experiment] variance_factors[vector]",
    ),
    "LeftOut": Record(LeftOut, "variances[run,vector] ratios[run,vector] ranks[vector] requested"),
    "Emulator": Record(
        Emulator,
        "ensemble basis predictor skill[vector] mean_variance[vector] folds corrections "
        "observations norm left_out",
        lambda ensemble, **attributes: Emulator(**attributes),
        taken={"ensemble": attrgetter("ensemble")},
    ),
    "KnotFeatures": Record(KnotFeatures, "knots[knot,input] lengths[input]"),
    "Marginals": Record(Marginals, "mean[run,output] noise[run,output] doubt[run,output]"),
    "NoisyOutputs": Record(
        NoisyOutputs,
        "origin[output] unit[output] logged[output] floor[output] ceilings mean_features "
        "noise_features mean_weights[output,feature] noise_weights[output,feature] roots",
    ),
    "Realisations": Record(
        Realisations,
        "variance[vector] outputs centre[output] projection[output,vector] inputs[run,input] "
        "residuals[run,output] neighbours inflation count",
    ),
    "StochasticEmulator": Record(
        StochasticEmulator,
        "ensemble basis predictor skill[vector] mean_variance[vector] folds corrections "
        "observations norm left_out cells[output] cells_left_out",
        lambda ensemble, **attributes: StochasticEmulator(**attributes),
        taken={"ensemble": attrgetter("ensemble")},
    ),
    "SharedProcesses": Record(SharedProcesses, _CELL_PROCESSES),
    "SeparateProcesses": Record(SeparateProcesses, _CELL_PROCESSES),
    "CellEmulator": Record(
        CellEmulator,
        "ensemble processes folds",
        lambda ensemble, **attributes: CellEmulator(ensemble, **attributes),
        derived="runs",
        taken={"ensemble": attrgetter("ensemble")},
    ),
    # Problems and waves
    "Problem": Record(
        Problem,
        "observations emulator corrections errors best_fits[point,parameter] discrepancy error_fit",
        _problem,
        derived="alternatives",
        taken={"errors": _errors_of},
        unlisted="errors",
    ),
    "LearnedDiscrepancy": Record(
        LearnedDiscrepancy,
        "emulator observations forms[node,features,setting] log_weights[node] shares[node] "
        "credible white errors outside[experiment] factors[parameter]",
    ),
    "ErrorFit": Record(
        ErrorFit, "names positions[name] curves[term,score] mode[term] curvature[term,other_term]"
    ),
    "Misfit": Record(
        Misfit,
        "loadings[axis,vector] target[axis] variance_factors[vector] reconstruction_error "
        "normaliser band",
    ),
    "Tolerance": Record(Tolerance, "misfit threshold"),
    "FieldRule": Record(
        FieldRule, "space predictor controls[experiment,control] tolerances order[vector]"
    ),
    "BasisWave": Record(BasisWave, "problem bound rule"),
    "CellWave": Record(
        CellWave,
        "observations emulator nth summary threshold",
        _cell_wave,
        derived="rule",
        taken={key: attrgetter(f"rule.{key}") for key in ("nth", "summary", "threshold")},
    ),
    "IntervalWave": Record(
        IntervalWave,
        "observations emulator threshold margin",
        _interval_wave,
        derived="rule",
        taken={key: attrgetter(f"rule.{key}") for key in ("threshold", "margin")},
    ),
    "NROY": Record(NROY, "waves seed restrictions", derived="_earlier _space"),
}
