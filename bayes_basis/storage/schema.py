"""The classes that a file may hold, under names that never change.

Saved files must open in every later release, so this table is the format. If an attribute is
renamed, keep its key and map it in `renamed`. If one is added, list it, give older files its value
in `added`, and raise `VERSION`. A test compares the table with the classes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from bayes_basis import cov, data
from bayes_basis.basis import Basis, Misfit, Span
from bayes_basis.basis.subspace import Subspace
from bayes_basis.emulators import Emulator
from bayes_basis.emulators.cell_processes import SeparateProcesses, SharedProcesses
from bayes_basis.emulators.cells import CellEmulator
from bayes_basis.emulators.coefficients import Fold
from bayes_basis.emulators.kernel import Kernel
from bayes_basis.matching import NROY
from bayes_basis.matching.cell_wave import CellWave
from bayes_basis.matching.match import Match
from bayes_basis.matching.wave import BasisWave
from bayes_basis.parameters import ParameterSpace, Prior

VERSION = 1


@dataclass(frozen=True)
class Record:
    """How one class is stored.

    Attributes
    ----------
    keys
        The names in the file, separated by spaces.
    build
        Takes the attributes as keywords, where the class itself does not.
    derived
        Attributes that are not stored, because `build` works them out.
    renamed
        The attribute behind each key that is no longer its name.
    added
        The value of each key in files that were saved before it existed.
    """

    kind: type
    keys: str
    build: Callable[..., Any] | None = None
    derived: tuple[str, ...] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    added: Mapping[str, Any] = field(default_factory=dict)

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute behind each key."""
        return {key: self.renamed.get(key, key) for key in self.keys.split()}

    def mismatches(self) -> set[str]:
        """Return the attributes that either the class or this record has, but not both."""
        actual = getattr(self.kind, "_fields", None) or [each.name for each in fields(self.kind)]
        return set(actual) ^ {*self.attributes.values(), *self.derived}

    def take_apart(self, instance: Any) -> dict[str, Any]:
        """Return the values to store, by key."""
        if differing := self.mismatches():  # Such a file would not load, or would load wrongly.
            raise RuntimeError(f"{self.kind.__name__} and its record disagree on {differing}.")
        return {key: getattr(instance, name) for key, name in self.attributes.items()}

    def put_together(self, stored: Mapping[str, Any]) -> Any:
        """Undo `take_apart`."""
        stored = {**self.added, **stored}
        return (self.build or self.kind)(**{a: stored[key] for key, a in self.attributes.items()})


RECORDS = {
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
    "Prior": Record(Prior, "family arguments", lambda **parts: Prior.from_dict(parts)),
    "ParameterSpace": Record(ParameterSpace, "priors controls log centre width"),
    "Layout": Record(data.Layout, "templates indices transforms is_dataset attrs"),
    "Ensemble": Record(
        data.Ensemble, "space layout design matrix dropped", data.Ensemble.from_parts
    ),
    "Stations": Record(data.Stations, "field locations"),
    "RegionMeans": Record(data.RegionMeans, "field regions weights"),
    "WeightedSums": Record(data.WeightedSums, "field weights"),
    "Observations": Record(data.Observations, "values error discrepancy operator settings"),
    "Span": Record(Span, "runs mean patterns"),
    "Subspace": Record(Subspace, "runs weights scores residual_scale"),
    "Basis": Record(Basis, "ensemble span subspace rotated"),
    "Misfit": Record(
        Misfit, "loadings target variance_factors reconstruction_error normaliser band"
    ),
    "Kernel": Record(Kernel, "scale anchors weights triangle variance nugget"),
    "Fold": Record(Fold, "held_out subspace mean variance slope"),
    "Emulator": Record(
        Emulator, "basis kernel skill folds caution mean_variance robust observations norm"
    ),
    "SharedProcesses": Record(SharedProcesses, "matrix runs inputs settings variance"),
    "SeparateProcesses": Record(SeparateProcesses, "matrix runs inputs settings variance"),
    "CellEmulator": Record(CellEmulator, "runs processes folds"),
    "CellWave": Record(
        CellWave, "emulator observations nth summary cutoff", CellWave.of, derived=("targets",)
    ),
    "Match": Record(Match, "emulator setting misfit limit"),
    "BasisWave": Record(BasisWave, "emulator observations bound matches"),
    "NROY": Record(NROY, "waves seed"),
}
