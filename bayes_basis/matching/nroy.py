"""The space that is not ruled out yet."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_basis._display import Summary, count, names, percent, representations
from bayes_basis._messages import check_count, listing
from bayes_basis._progress import activity
from bayes_basis._types import Bools, Floats, Seed
from bayes_basis.data import Observations
from bayes_basis.data.design_table import with_failures
from bayes_basis.data.usage import unused_note
from bayes_basis.emulators import Corrections, Emulator, FieldEmulator
from bayes_basis.emulators.stochastic import StochasticEmulator
from bayes_basis.matching.outlook import Outlook, outlook
from bayes_basis.matching.planning import next_runs
from bayes_basis.matching.replicates import with_replicates
from bayes_basis.matching.screening import are_kept, in_chunks, largest_scores, unit_scores
from bayes_basis.matching.wave import BasisWave, Wave
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.seeds import with_seeds
from bayes_basis.parameters.space import Points
from bayes_basis.parameters.widening import check_succession, convert, same_prior
from bayes_basis.problem import Domain, Problem, Rule
from bayes_basis.problem.coverage import rule_on
from bayes_basis.problem.discrepancy.learned import LearnedDiscrepancy
from bayes_basis.search.region import Region, Volume

MAX_DESIGN = 1000
LARGE_FACTOR = 10.0  # on an emulator's variance
_CANDIDATES = 600
_SHARE_SAMPLE = 2000  # points, which give a share to about 0.01


def _summary(nroy: NROY) -> Summary:
    """The share that is left, and what each wave rested on."""
    share, error = nroy.volume
    rows, cautions = [], []
    for k, wave in enumerate(nroy.waves, 1):
        rows.append([wave.emulator.ensemble.n_runs, str(wave.bound), wave.threshold])
        if (factor := np.max(getattr(wave, "variance_factors", 1.0))) > LARGE_FACTOR:
            cautions.append(
                f"In wave {k} the emulator's variance had to be multiplied by up to {factor:,.0f}."
                " More runs in this space should sharpen the match."
            )
        if note := unused_note(wave.observations, wave.emulator.ensemble):
            cautions.append(f"In wave {k}: {note}")
    if nroy.space.failures:
        cautions.append(
            f"{nroy.space.failures.note} Leaving out where they surely fail removed "
            f"{percent(nroy.lost_to_failures)} of what the waves kept."
        )
    waves = pd.RangeIndex(1, len(rows) + 1, name="wave")
    table = pd.DataFrame(rows, waves, ["runs", "bound", "threshold"]).rename_axis(
        index=None, columns="wave"
    )
    facts = {
        "share of the prior": f"{percent(share)} ± {percent(error)}",
        "parameters": names(nroy.space.names),
    }
    if nroy.space.constraints:
        facts["constraints"] = names(map(str, nroy.space.constraints))
    if nroy.discrepancy is not None:
        facts["discrepancy"] = nroy.discrepancy.sentence
    return Summary(f"NROY space after {count(len(rows), 'wave')}", facts, table, tuple(cautions))


@dataclass(frozen=True, eq=False)
class NROY:
    """The parameter values that every wave so far has kept. See `history_match`.

    Attributes
    ----------
    waves
        In order.
    seed
        Fixes the estimate of the volume.
    restrictions
        Rules of your own. See `restrict`.
    """

    waves: tuple[Wave, ...]
    seed: int
    restrictions: tuple[Rule, ...] = ()
    _earlier: NROY | None = field(default=None, kw_only=True)  # spares measuring it again
    _space: ParameterSpace | None = field(default=None, kw_only=True)  # see `on`

    __repr__, _repr_html_ = representations(_summary)

    @property
    def emulator(self) -> FieldEmulator:
        """This wave's emulator."""
        return self.waves[-1].emulator

    @property
    def observations(self) -> Observations:
        """This wave's observations."""
        return self.waves[-1].observations

    @property
    def problem(self) -> Problem:
        """This wave's emulator, observations and corrections of variance, as one value."""
        if not isinstance(wave := self.waves[-1], BasisWave):
            raise AttributeError("This needs a wave from bb.history_match with a basis emulator.")
        return wave.problem

    @property
    def corrections(self) -> Corrections:
        """How far this wave raised the emulator's variances, and why."""
        return self.problem.corrections

    @property
    def discrepancy(self) -> LearnedDiscrepancy | None:
        """What this wave learned of the discrepancy, or None if the observations state one."""
        return wave.problem.discrepancy if isinstance(wave := self.waves[-1], BasisWave) else None

    @cached_property
    def wave_of_run(self) -> pd.Series:
        """For each of the last wave's runs, by label, the first wave that had it."""
        designs = [wave.emulator.ensemble.design for wave in self.waves]
        first = np.full(len(designs[-1]), len(designs))
        for number, design in reversed(list(enumerate(designs[:-1], 1))):
            shared = list(design.columns.intersection(designs[-1].columns))
            points = [pd.MultiIndex.from_frame(each[shared]) for each in (designs[-1], design)]
            # A point that is run again in a later wave is a new run.
            turn = designs[-1].groupby(shared, observed=True).cumcount().to_numpy()
            first[turn < points[1].value_counts().reindex(points[0], fill_value=0)] = number
        return pd.Series(first, designs[-1].index, name="wave")

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        """Your own rules, then each wave's. Constraints and failures are those of `space`."""
        waves = (rule_on(self.space, wave.rule, wave.emulator.ensemble) for wave in self.waves)
        return (*self.restrictions, *waves)

    @cached_property
    def space(self) -> ParameterSpace:
        """The last wave's parameters and priors, with the failures of all the waves."""
        return self._space or self._with_failures(self.emulator.ensemble.space)

    @cached_property
    def lost_to_failures(self) -> float:
        """The share of what the waves kept that was taken out because runs surely fail there."""
        if (failures := self.space.failures) is None:
            return 0.0
        region = self.on(self.space, failures=False).region
        unit = region.population(_SHARE_SAMPLE, np.random.default_rng(self.seed))
        return float(np.mean(failures.score(self.space.from_unit(unit)) > 1))

    @property
    def threshold(self) -> float:
        """The largest `implausibility` that this wave keeps."""
        return self.waves[-1].threshold

    @property
    def volume(self) -> Volume:
        """`fraction`, with its standard error."""
        share, error = self.region.volume
        if not self.space.constraints:
            return Volume(share, error)
        mass, doubt = self.space.region.volume
        return Volume(min(share / mass, 1.0), float(np.hypot(error, doubt * share / mass)) / mass)

    @property
    def fraction(self) -> float:
        """The share of the prior's mass that is left, of that which meets its constraints."""
        return self.volume.fraction

    def implausibility(self, points: Points, *, client: Any = None) -> Floats:
        """This wave's full-field I(x). Only inside the earlier waves' space does it mean much.

        A `distributed.Client` shares the points among its workers.
        """
        return in_chunks(self.space, self.waves[-1].rule.implausibility, points, client)

    def contains(self, points: Points, *, client: Any = None) -> Bools:
        """Whether each point is in the priors' support and kept by every wave.

        A `distributed.Client` shares the points among its workers.
        """
        return in_chunks(self.space, partial(are_kept, self.space, self.rules), points, client)

    def explain(self, points: Points) -> pd.DataFrame:
        """The first `wave` that ruled out each point, and the `field` that it matched worst.

        Both are missing for points that are kept. Wave 0 is the prior's support, a constraint, a
        place where runs surely fail, or a rule of your own.
        """
        values = self.space.values(points, controls=False)
        numbers = np.where(are_kept(self.space, self.restrictions, values), np.nan, 0)
        fields = np.full(len(values), None)
        rules = self.rules[len(self.restrictions) :]
        for number, (wave, rule) in enumerate(zip(self.waves, rules, strict=True), 1):
            out = np.isnan(numbers) & (largest_scores(self.space, [rule], values, 1.0) > 1)
            if out.any():
                own = convert(values[out], self.space, wave.emulator.ensemble.space)
                numbers[out], fields[out] = number, wave.field_scores(own).idxmax(axis=1)
        index = points.index if isinstance(points, pd.DataFrame) else None
        return pd.DataFrame({"wave": pd.array(numbers, "Int64"), "field": fields}, index)

    @activity("Sampling the NROY space")
    def sample(self, n: int, *, random_seed: Seed = None) -> pd.DataFrame:
        """Points from the prior, restricted to this space."""
        check_count("n", n)
        unit = self.region.sample(n, np.random.default_rng(random_seed))
        return self.space.frame(self.space.from_unit(unit))

    @activity("Designing the next wave")
    def design(self, n: int, *, random_seed: Seed = None) -> pd.DataFrame:
        """Runs for the next wave, all inside this space.

        Most go where they would sharpen the posterior, and the rest look for a second mode in
        this space. Any controls take the settings of the observed experiments.
        For a stochastic simulator some runs are replicates, and a column gives each run a ``seed``.
        """
        check_count("n", n)
        if n > MAX_DESIGN:
            raise ValueError(f"A design has at most {MAX_DESIGN} runs, but {n:,} were asked for.")
        problem = wave.problem if isinstance(wave := self.waves[-1], BasisWave) else None
        rng = np.random.default_rng(random_seed)
        # Whoever left the earlier runs out of this wave will do so in the next.
        alone = self.wave_of_run.min() == len(self.waves) > 1
        values = next_runs(problem, Domain(self.space, self).for_runs(rng), n, rng, alone=alone)
        if not isinstance(emulator := self.emulator, StochasticEmulator):
            return self.space.frame(values)
        values = with_replicates(emulator, values, self.contains(emulator.ensemble.design))
        return with_seeds(self.space.frame(values), rng)

    @activity("Looking ahead")
    def outlook(self, n: int | None = None, *, random_seed: Seed = 0) -> Outlook:
        """What a wave of `n` runs from `design` should do: by default, five for each parameter."""
        wave, rng = self.waves[-1], np.random.default_rng(random_seed)
        values = self.space.from_unit(self.region.population(_CANDIDATES, rng))
        if not isinstance(wave, BasisWave):
            return wave.outlook(values)
        runs = self.design(5 * len(self.space.names) if n is None else n, random_seed=rng)
        return outlook(wave.rule, values, self.space.values(runs), rng)

    def up_to(self, wave: int) -> NROY:
        """The space as it was after that wave, counting from 1."""
        if not 1 <= wave <= len(self.waves):
            raise ValueError(f"Expected a wave from 1 to {len(self.waves)}, but got {wave}.")
        if wave == len(self.waves):
            return self
        if self._earlier is None:
            return NROY(self.waves[:wave], self.seed, self.restrictions)
        return self._earlier.up_to(wave)

    def restrict(self, rule: Rule) -> NROY:
        """The part of this space that a `Rule` of your own also keeps."""
        if not isinstance(rule, Rule) or not set(rule.names) <= set(self.space.names):
            raise TypeError(
                "Expected a rule with a method score(values, stop) and `names` among "
                f"{listing(self.space.names)}, but got {rule!r}."
            )
        return NROY(self.waves, self.seed, (*self.restrictions, rule))

    def on(self, space: ParameterSpace, *, failures: bool = True) -> NROY:
        """These waves under the priors of `space`. What they did not cover is not ruled out."""
        check_succession(self.space, space)
        self._check_codes(space)
        space = self._with_failures(space) if failures else replace(space, failures=None)
        return NROY(self.waves, self.seed, self.restrictions, _space=space)

    def _check_codes(self, space: ParameterSpace) -> None:
        """Refuse to renumber the levels of a switch that a rule of the user's reads."""
        read = {name for rule in self.restrictions for name in rule.names}
        for name in read & self.space.choices.keys():
            if space.choices[name].levels[: len(old := self.space.choices[name].levels)] != old:
                raise ValueError(
                    f"A rule of yours reads {name!r} by the positions of its levels, which are "
                    f"{listing(old)}. List those first in the new Choice, in the same order."
                )

    def _with_failures(self, space: ParameterSpace) -> ParameterSpace:
        """`space`, with what the runs of all the waves show of where the simulator fails."""
        ensembles = [wave.emulator.ensemble for wave in self.waves]
        ensembles = [each for each in ensembles if set(space.columns) <= set(each.design)]
        if len(ensembles) == 1 and ensembles[0].space is space:
            return space
        return with_failures(space, [e.design for e in ensembles], [e.failed for e in ensembles])

    def problem_of(self, emulator: Emulator, observations: Observations) -> Problem | None:
        """That of the last wave which matched this emulator to these observations, if one did."""
        problems = (wave.problem for wave in self.waves[::-1] if isinstance(wave, BasisWave))
        return next((each for each in problems if each.is_of(emulator, observations)), None)

    @classmethod
    def whole(cls, space: ParameterSpace) -> NROY:
        """The space before any wave: the prior under its constraints, less where runs fail."""
        return cls((), 0, _space=space)

    @classmethod
    def after(cls, within: NROY | None, wave: Wave, rng: np.random.Generator) -> NROY:
        """The part of `within` that `wave` keeps. It remembers what is known of `within`."""
        if within is None:
            return cls((wave,), int(rng.integers(2**31)))
        within._check_codes(wave.emulator.ensemble.space)
        return cls((*within.waves, wave), within.seed, within.restrictions, _earlier=within)

    @cached_property
    def region(self) -> Region:
        """The space in the prior's unit cube."""
        parent = self.up_to(len(self.waves) - 1) if len(self.waves) > 1 else None
        if parent is None or not _nested(self.space, parent.space):
            parent, rules = None, self.rules
        else:
            rules = self.rules[-1:]
        score, d = partial(unit_scores, self.space, rules), len(self.space.names)
        last = self.waves[-1] if self.waves else None
        hints = last.problem.best_fits[:, :d] if isinstance(last, BasisWave) else None
        return Region(score, d, self.seed, parent.region if parent else None, hints)

    def score(self, values: Floats, stop: float = np.inf) -> Floats:
        """The largest score of the rules, which is at most 1 inside."""
        return largest_scores(self.space, self.rules, values, stop)


def _nested(space: ParameterSpace, earlier: ParameterSpace) -> bool:
    """Whether an `earlier` wave's cube is this one's, and all that it left out stays out."""
    return space.names == earlier.names and same_prior(earlier, space) and not earlier.failures
