"""Checks on what every call that sets an emulator against observations is given."""

from typing import Any

from bayes_basis.data import Ensemble, Observations
from bayes_basis.emulators import CellEmulator, Emulator
from bayes_basis.parameters.widening import check_succession
from bayes_basis.problem.coverage import check_levels
from bayes_basis.problem.domain import Domain


def basis_emulator(emulator: object) -> Emulator:
    """The emulator as Theorem 1 needs it."""
    if isinstance(emulator, CellEmulator):
        return emulator.on_basis
    if not isinstance(emulator, Emulator):
        raise TypeError(
            f"Expected the result of bb.fit_emulator as `emulator`, but got "
            f"{type(emulator).__name__}. For a method of your own, use fit_emulator(regressor=)."
        )
    return emulator


def check_arguments(ensemble: Ensemble, observations: object, within: Any) -> None:
    """Refuse arguments of the wrong type, and waves that do not follow one another."""
    for name, value, right, source in [
        ("observations", observations, isinstance(observations, Observations), "Observations"),
        ("within", within, within is None or hasattr(type(within), "region"), "history_match"),
    ]:
        if not right:
            raise TypeError(
                f"Expected the result of bb.{source} as `{name}`, but got {type(value).__name__}."
            )
    if within is not None:
        check_succession(within.space, ensemble.space)
    check_levels(ensemble, Domain(ensemble.space, within))
