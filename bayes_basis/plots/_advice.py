"""The report's answer to whether more runs are worth making."""

import numpy as np
import xarray as xr

from bayes_basis._display import percent
from bayes_basis.matching import NROY
from bayes_basis.matching.outlook import emulator_variance
from bayes_basis.matching.wave import BasisWave
from bayes_basis.plots._calibration import parameter_draws
from bayes_basis.plots._survey import survey
from bayes_basis.plots._verdict import CHECKED, Answer

QUESTION = "Would more runs help?"
_NOISY = 1 / 3  # above this share, the rest is mostly noise in the fit, which goes only as 1 / runs
NOTICEABLE = 0.2  # of the variance that would remain: removing it narrows an sd by a tenth


def variance_at_answer(nroy: NROY, idata: xr.DataTree | None) -> tuple[float, float] | None:
    """`emulator_variance` where the posterior is, or across the NROY space if there is none."""
    if not isinstance(wave := nroy.waves[-1], BasisWave):
        return None
    if idata is None:
        return emulator_variance(wave.rule, nroy.space.from_unit(survey(nroy).unit[:CHECKED]))
    draws = parameter_draws(idata, nroy.space)
    return emulator_variance(wave.rule, draws[:: -(-len(draws) // CHECKED)])


def more_runs(nroy: NROY, idata: xr.DataTree | None) -> Answer:
    """With no posterior to judge by, a yes comes with what the next wave should rule out."""
    if (variance := variance_at_answer(nroy, idata)) is None:
        detail = "This is estimated only for a wave that matches values with sds on a basis."
        return Answer(QUESTION, "neutral", "Not estimated", detail)
    if idata is not None:
        return advice(*variance, "Where the posterior is")
    answer = advice(*variance, "Across the space that is left")
    if answer.short != "Yes":
        return answer
    kept = percent(nroy.outlook(random_seed=nroy.seed).share_kept)
    forecast = f"A wave of {5 * len(nroy.space.names)} runs should keep about {kept} of this space."
    return answer._replace(detail=f"{answer.detail} {forecast}")


def advice(variance_ratio: float, noise_share: float, where: str) -> Answer:
    """Weigh what runs can remove against what they cannot: the errors, and a simulator's noise."""
    noise = variance_ratio * noise_share
    removable = (variance_ratio - noise) / (1 + noise)
    sd = np.sqrt(variance_ratio)
    size = "under a tenth of" if sd < 0.1 else f"{sd:,.{int(sd < 10)}f} times"
    detail = (
        f"{where}, the emulator's sd is {size} that of the error and discrepancy, along its least "
        "certain pattern."
    )
    if noise > NOTICEABLE:
        detail += (
            f" Of its variance, {percent(noise_share)} is noise that varies from run to run, and "
            "that no run removes."
        )
    if noise > 1 and noise_share > _NOISY:
        detail += " Outputs that average over more, such as a longer period, have less of it."
        return Answer(QUESTION, "neutral", "Little, as the simulator's noise is the limit", detail)
    if removable > 1:
        return Answer(QUESTION, "caution", "Yes", f"{detail} Make the runs of nroy.design(n).")
    if removable > NOTICEABLE:
        gain = percent(1 - (1 + removable) ** -0.5)
        detail += f" More runs could narrow the answer by about {gain} at most."
        return Answer(QUESTION, "good", "A little", detail)
    return Answer(QUESTION, "good", "No", f"{detail} The observations are now the limit.")
