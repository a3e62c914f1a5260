"""Errors that say no parameters fit, and what would change that."""

from typing import Any, Literal

type Cause = Literal[
    "truncated basis", "ensemble cannot reach", "errors too small", "intervals not met"
]

_EXPLANATIONS: dict[Cause, str] = {
    "truncated basis": (
        "The ensemble has the pattern that the observations need, but the basis leaves it out. "
        'Refit with these observations and rotate="auto", or with more vectors.'
    ),
    "ensemble cannot reach": (
        "The observations have a pattern that the runs cannot reproduce. Check their units, widen "
        "the priors and add runs, or describe the pattern as discrepancy."
    ),
    "errors too small": (
        "What is left over looks like noise, but larger than stated. Check that `sd` is a standard "
        "deviation on the emulated scale, or learn it by giving it a prior."
    ),
    "intervals not met": (
        "The simulator cannot meet all the intervals at once. Check their units, or widen the "
        "priors and add runs. Multiplying the sd of an interval widens it about its midpoint."
    ),
}


class MismatchError(ValueError):
    """No parameter values are consistent with the observations and their stated errors.

    Attributes
    ----------
    cause : {"truncated basis", "ensemble cannot reach", "errors too small", "intervals not met"}
    implausibility : float
        The least I(x) that any parameter values could give, or that the search found.
    threshold : float
        What it would have to be under.
    error_multiplier : float
        Multiplying every sd, of error and discrepancy, by this would resolve it.
    discrepancy_multiplier : float
        So would multiplying the discrepancy's sd alone by this; infinite if no multiple does.
        Where there is no discrepancy, it is the sd of a new one, as a multiple of the error's.
    detail : str
        Names the targets that are missed, where the observations have names.
    discrepancy : dict of Covariance, or None
        One that would fit, by field, to pass to `Observations`.
    advice : str
        What was found and what to do about it, where more is known than the cause.
    """

    headline = ""
    detail = ""
    discrepancy: Any = None

    def __init__(
        self,
        cause: Cause,
        implausibility: float,
        threshold: float,
        error_multiplier: float,
        discrepancy_multiplier: float,
        advice: str = "",
    ) -> None:
        multipliers = error_multiplier, discrepancy_multiplier
        super().__init__(cause, implausibility, threshold, *multipliers, advice)
        self.advice = advice
        self.cause, self.implausibility, self.threshold = cause, implausibility, threshold
        self.error_multiplier = error_multiplier
        self.discrepancy_multiplier = discrepancy_multiplier

    def __str__(self) -> str:
        if self.advice:
            return f"Terminal case. {self.advice} {self.detail}".rstrip()
        alone = (
            f"the discrepancy's alone by {self.discrepancy_multiplier:.3g} (if there is none, add "
            "one that many times the error)"
            if self.discrepancy_multiplier < float("inf")
            else "add discrepancy of another form, as no multiple of the present one is enough"
        )
        return (
            f"{self.headline} {self.implausibility:.5g}, against a threshold of "
            f"{self.threshold:.5g}. {_EXPLANATIONS[self.cause]} To pass as things are, multiply "
            f"every sd by {self.error_multiplier:.3g}, or {alone}." + f" {self.detail}".rstrip()
        )


class TerminalCaseError(MismatchError):
    """No coefficients on this basis reproduce the observations, whatever the parameters."""

    headline = "Terminal case: the reconstruction error of the observations is"

    @property
    def reconstruction_error(self) -> float:
        return self.implausibility


class EmptyNROYError(MismatchError):
    """The basis can reproduce the observations, but no parameters in the prior lead there."""

    headline = "Every point is ruled out: the least implausibility found is"
