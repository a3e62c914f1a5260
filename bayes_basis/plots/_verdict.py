"""Plain answers to the questions that decide whether an analysis can be used."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from bayes_basis._convergence import MAX_RHAT, Convergence
from bayes_basis._display import count, names, number, percent
from bayes_basis.data.usage import unused_note
from bayes_basis.emulators import Corrections
from bayes_basis.emulators.validation import Validation
from bayes_basis.matching import NROY
from bayes_basis.matching.nroy import LARGE_FACTOR
from bayes_basis.matching.wave import BasisWave
from bayes_basis.parameters.levels import variable_names
from bayes_basis.parameters.spread import CONSTRAINED, contraction
from bayes_basis.plots._calibration import parameter_draws, posterior_of, scalars
from bayes_basis.plots._survey import survey
from bayes_basis.problem import Domain, EmptyNROYError, TerminalCaseError
from bayes_basis.problem.diagnosis import reachable

_MOST_SERIES, CHECKED = 200, 500
_LEVELS = 3  # of a switch, the most probable
_STRETCHED = 5.0  # a variance factor, which is at most 4 unless z lies beyond the runs
_BIASED = 0.95  # the probability of a discrepancy, from which the report calls attention to it


class Answer(NamedTuple):
    """A question, its short answer, and the evidence."""

    question: str
    tone: Literal["good", "caution", "bad", "neutral"]
    short: str
    detail: str


def trust(validations: list[Validation], corrections: Corrections | None = None) -> Answer:
    """Whether every wave's emulator passes its validation: an early one also rules points out.

    The last must also have needed no large `corrections` where the observations are.
    """
    question, last = "Can the emulator be trusted?", validations[-1]
    detail = (
        f"It predicts {last.field_skill:.1%} of the variance of left-out runs, and its 95% "
        f"intervals hold {last.coverage:.0%} of the true values."
    )
    problems = [
        f"Wave {k}: " * (len(validations) > 1) + problem
        for k, each in enumerate(validations, 1)
        for problem in each.problems
    ]
    if raised := _raised(corrections) if corrections else []:
        raised.append("The answer has been widened to allow for that.")
    if problems or raised:
        short = "Not fully" if problems else "Less so near the observations"
        return Answer(question, "caution", short, " ".join([detail, *problems, *raised]))
    return Answer(question, "good", "Yes", detail)


def _raised(corrections: Corrections) -> list[str]:
    """A sentence for each large correction that a validation over all the runs does not show."""
    found = []
    if (factor := np.max(corrections.variance_factors)) > _STRETCHED:
        found.append(
            f"To meet the observations, its variance had to be raised {factor:,.0f}-fold: they lie "
            "beyond every run, along a pattern that it predicts poorly."
        )
    if (factor := np.max(corrections.local)) > LARGE_FACTOR:
        found.append(
            f"Its variance had to be raised {factor:,.0f}-fold to match its errors on the runs "
            "nearest to the observations."
        )
    if np.max(corrections.floor) > 1:
        found.append(
            "The observations lie beyond every run, or near one that is predicted very badly, as "
            "beside a jump."
        )
    return found


def reach(nroy: NROY) -> Answer:
    """Whether the simulator can match the observations, and which of them it was not asked to."""
    answer, notes = _reach(nroy), []
    for k, wave in enumerate(nroy.waves, 1):
        if note := unused_note(wave.observations, wave.emulator.ensemble):
            notes.append(f"Wave {k}: " * (len(nroy.waves) > 1) + note)
    if not notes:
        return answer
    answer = answer._replace(detail=" ".join([answer.detail, *notes]))
    if answer.tone == "good":
        return answer._replace(tone="caution", short=f"{answer.short}, but some are not used")
    return answer


def _reach(nroy: NROY) -> Answer:
    """Whether the calibrated bound keeps anything, whichever bound the last wave used."""
    question, wave = "Can the simulator reach the observations?", nroy.waves[-1]
    detail = f"Within the stated errors, {percent(nroy.fraction)} of the prior is not ruled out."
    if learned := nroy.discrepancy:
        detail = f"{percent(nroy.fraction)} of the prior is not ruled out. "
        detail += f"As for a discrepancy, {learned.sentence}."
    if not isinstance(wave, BasisWave):
        return Answer(question, "good", "Yes, value by value", detail)
    try:
        if wave.bound != "calibrated":
            reachable(wave.problem.alternatives, "calibrated")
            earlier = nroy.up_to(len(nroy.waves) - 1) if len(nroy.waves) > 1 else None
            rng = np.random.default_rng(nroy.seed)
            wave.problem.checked_rule("calibrated", Domain(nroy.space, earlier), rng)
    except (TerminalCaseError, EmptyNROYError) as error:
        detail = f"The bound {wave.bound!r} keeps some points, but the calibrated one does not."
        return Answer(question, "bad", "No", f"{detail} {error}")
    if learned and learned.probability > _BIASED:
        return Answer(question, "caution", "Only with a bias", detail)
    return Answer(question, "good", "Yes", detail)


def diagnostics(idata: xr.DataTree) -> pd.DataFrame:
    """R-hat and effective sample sizes of each variable that varies: the worst, for an array."""
    rows = {}
    for name, variable in posterior_of(idata).items():
        values = variable.transpose("chain", "draw", ...).to_numpy().astype(float)
        values = values.reshape(*values.shape[:2], -1)
        values = values[..., np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)]
        if values.size:
            values = values[..., :: -(-values.shape[-1] // _MOST_SERIES)]
            rhat, ess, _ = Convergence.of(values)
            rows[name] = {
                "R-hat": rhat,
                "bulk ESS": ess,
                "tail ESS": np.min(array_stats.ess(values, 0, 1, method="tail", prob=(0.05, 0.95))),
            }
    return pd.DataFrame.from_dict(rows, "index", columns=["R-hat", "bulk ESS", "tail ESS"])


def convergence(idata: xr.DataTree | None, table: pd.DataFrame | None, nroy: NROY) -> Answer:
    """Judged from the draws themselves, since they may come from any sampler.

    Where it is known which variables were sampled, those derived from them do not count: among
    hundreds of cells, some R-hat would be high by chance.
    """
    question = "Did sampling converge?"
    if idata is None or table is None:
        return Answer(question, "neutral", "Not run", "No calibration was given to this report.")
    draws = parameter_draws(idata, nroy.space)
    if "log_prior" in idata.children:
        table = table[
            table.index.isin([*idata["log_prior"].data_vars, *variable_names(nroy.space)])
        ]
    rhat, ess = table["R-hat"].max(skipna=False), table["bulk ESS"].min(skipna=False)
    statistics: Any = idata.children.get("sample_stats", {})
    divergent = float(statistics["diverging"].mean()) if "diverging" in statistics else 0.0
    detail = (
        f"In {count(len(draws), 'draw')}, the worst R-hat is {rhat:.3f} (at most {MAX_RHAT} is "
        f"good), the least effective sample size is {ess:,.0f}, and {percent(divergent)} diverged."
    )
    moving = set(np.array(nroy.space.names)[~nroy.space.discrete]) <= set(table.index)
    if not moving or Convergence(rhat, ess, divergent).faults(len(draws)):
        return Answer(question, "bad", "No", f"{detail} Do not use these draws.")
    some = nroy.space.frame(draws[:: -(-len(draws) // CHECKED)])
    if (outside := 1 - nroy.contains(some).mean()) > 0.05:
        detail += f" But {percent(outside)} of them are ruled out: calibrate with within=nroy."
        return Answer(question, "caution", "Yes, but outside this space", detail)
    return Answer(question, "good", "Yes", detail)


def estimates(nroy: NROY, idata: xr.DataTree | None) -> pd.DataFrame:
    """Each parameter under the posterior, or else in the NROY space, then any other scalars."""
    space = nroy.space
    values = space.from_unit(survey(nroy).unit) if idata is None else parameter_draws(idata, space)
    unit, table = space.quantiles(values), pd.DataFrame(values, columns=list(space.names))
    if idata is not None:
        posterior = posterior_of(idata)
        for name in [name for name in scalars(posterior) if name not in variable_names(space)]:
            table[name] = posterior[name].to_numpy().ravel().astype(float)
    table = table.quantile([0.05, 0.5, 0.95]).T.set_axis(["5%", "median", "95%"], axis=1)
    columns = {
        "prior": list(map(str, space.priors.values())),
        "contraction": contraction(space, values),
        # In sds from the median: 1.7 for a flat density, 0.7 for one that rises exponentially.
        "edge": (0.5 - np.abs(np.median(unit, axis=0) - 0.5)) / unit.std(axis=0).clip(1e-300),
    }
    own = pd.DataFrame(columns, list(space.names)).assign(levels="")
    own.loc[space.discrete, "edge"] = np.inf  # To settle on the last level is no sign of trouble.
    for j, name in enumerate(space.names):
        if name in space.choices:
            shares = pd.Series(space.choices[name].labels(values[:, j])).value_counts(True)
            own.loc[name, "levels"] = ", ".join(
                f"{k}: {percent(p)}" for k, p in shares.iloc[:_LEVELS].items()
            )
    return table.join(own)


def learning(table: pd.DataFrame, calibrated: bool, usable: bool) -> Answer:
    """Which parameters' spread shrank, and which press against an end of their prior."""
    question, table = "Which parameters were learned?", table.dropna(subset="contraction")
    if not usable:
        return Answer(question, "bad", "Unknown", "The draws cannot be trusted to say.")
    learned = table["contraction"] > CONSTRAINED
    short = "All" if learned.all() else names(table.index[learned]) if learned.any() else "None"
    source = "the posterior" if calibrated else "history matching"
    detail = f"A parameter counts if {source} removes over {CONSTRAINED:.0%} of its prior variance."
    if learned.any() and not learned.all():
        detail += f" Alone, these remain much as they were: {names(table.index[~learned])}."
    if len(pressed := table.index[table["edge"] < 1]):
        detail += (
            f" Pressed against an end of the prior: {names(pressed)}. The prior may be too narrow, "
            "or the parameter may be making up for a discrepancy. To widen it, add runs from "
            "bb.design(wider, n, existing=ensemble) and pool them."
        )
    return Answer(question, "caution" if len(pressed) else "neutral", short, detail)


def presentable(table: pd.DataFrame) -> pd.DataFrame:
    """`estimates` as text, with the digits that it takes to tell the quantiles apart."""
    rows = {}
    for name, row in table.iterrows():
        low, high = row["5%"], row["95%"]
        with np.errstate(all="ignore"):
            needed = np.nan_to_num(np.log10(np.abs([low, high]).max() / np.subtract(high, low)))
        digits = int(np.clip(needed + 2.5, 4, 12))
        rows[name] = {
            "prior": row["prior"] if pd.notna(row["prior"]) else "",
            **{
                key: number(row[key]) if digits == 4 else f"{row[key]:.{digits}g}"
                for key in ("5%", "median", "95%")
            },
            "variance removed": "" if pd.isna(row["edge"]) else percent(row["contraction"]),
        }
        if isinstance(row["levels"], str) and row["levels"]:
            rows[name] |= {"5%": "", "median": row["levels"], "95%": ""}
    return pd.DataFrame.from_dict(rows, "index")
