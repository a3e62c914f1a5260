"""What the observations say of the discrepancy: its effect on Theorem 1, and its evidence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import logsumexp

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry, Misfit
from bayes_basis.basis.subspace import Projector
from bayes_basis.basis.theorem import build_misfit, triangularise
from bayes_basis.problem.belief import Belief
from bayes_basis.problem.discrepancy import family
from bayes_basis.problem.discrepancy.family import NONE, Form
from bayes_basis.problem.discrepancy.features import Features, setting_of
from bayes_basis.problem.discrepancy.lookalike import (
    lookalike_variance,
    remainder_by_cell,
    spread_by_cell,
)
from bayes_basis.problem.discrepancy.products import Products, firm_cholesky, marginalised
from bayes_basis.problem.discrepancy.reweighing import Reweigher
from bayes_basis.problem.experiment import Experiment
from bayes_basis.problem.mixture import joined
from bayes_basis.problem.null import remainder_size

type Node = tuple[Form, ...]  # a form for each set of features
type Reweigh = Callable[[Mapping[str, float]], Evidence]  # at values of the learned errors

_LARGEST = 1e5  # error sds of the mean of a field, beyond which rounding would hide the error
SLIGHT = 0.05  # misses, over the error's variance, that are not worth another pass


@dataclass(frozen=True, eq=False)
class Widened(Experiment):
    """An experiment whose `geometry` is under other errors than its observations state."""

    measure: Callable[[], Geometry]

    @cached_property
    def geometry(self) -> Geometry:
        return self.measure()


class Weighed(NamedTuple):
    """The posterior over the forms of one field, with its discrepancy taken to exist.

    Attributes
    ----------
    log_priors, log_factors
        Each form's prior, and its Bayes factor against no discrepancy.
    effects
        How much variance each would add to the best determined combinations of the coefficients.
    """

    forms: list[Form]
    log_priors: Floats
    log_factors: Floats
    effects: Floats

    @property
    def log_factor(self) -> float:
        """The Bayes factor for some discrepancy against none."""
        return float(logsumexp(self.log_priors + self.log_factors))

    def with_none(self, probability: float) -> Weighed:
        """With this prior probability of no discrepancy."""
        return Weighed(
            [NONE, *self.forms],
            np.r_[np.log(probability), self.log_priors + np.log1p(-probability)],
            np.r_[0.0, self.log_factors],
            np.r_[0.0, self.effects],
        )

    def quantiles(self, levels: Floats | float) -> list[int]:
        """The positions of the forms at these quantiles of their effect."""
        order = np.argsort(self.effects, kind="stable")
        shares = np.exp(self.log_priors + self.log_factors - self.log_factor)[order].cumsum()
        return order[shares.searchsorted(np.atleast_1d(levels) * shares[-1])].tolist()  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Evidence:
    """The experiments, under errors that are known, beside the features of a discrepancy.

    Attributes
    ----------
    ratios
        `Corrections.outside`, for each experiment.
    """

    experiments: Sequence[Experiment]
    features: tuple[Features, ...]
    ratios: Floats

    @classmethod
    def of(
        cls, experiments: Sequence[Experiment], features: tuple[Features, ...], size: float = 1.0
    ) -> Self:
        """With `size` times the `ratios` that held-out runs give under these errors."""
        ratios = np.array([each.null.outside for each in experiments])
        return cls(experiments, features, size * ratios)

    @cached_property
    def products(self) -> list[Products]:
        return [Products.of(each, self.features) for each in self.experiments]

    @cached_property
    def projectors(self) -> list[Projector]:
        subspace = self.experiments[0].emulator.basis.subspace
        return [subspace.projector(each.geometry.rows) for each in self.experiments]

    @cached_property
    def outside(self) -> Floats:
        """For each experiment, what a new run adds outside the span, as a multiple of W."""
        subspace = self.experiments[0].emulator.basis.subspace
        return self.ratios * [remainder_size(subspace, each.geometry) for each in self.experiments]

    @cached_property
    def misfits(self) -> list[Misfit]:
        """Each experiment's, with no discrepancy."""
        given = zip(self.experiments, self.projectors, self.outside, strict=True)
        return [projector.misfit(each.geometry, outside) for each, projector, outside in given]

    @cached_property
    def base(self) -> Misfit:
        return joined(self.misfits)

    @cached_property
    def mixings(self) -> list[sparse.csr_array]:
        """For each experiment, the map from the weights of all copies to those of its features."""
        if not self.features:
            return [sparse.csr_array((0, 0))] * len(self.experiments)
        settings = [setting_of(each.emulator, each.controls) for each in self.experiments]
        return [
            sparse.block_diag(
                [
                    sparse.kron(f.mixing(each)[None], sparse.eye_array(f.count))
                    for f in self.features
                ],
                "csr",
            )
            for each in settings
        ]

    @cached_property
    def gram(self) -> Floats:
        """Inner products, under all that `base` counts as error.

        The fields are the axes of `base.target`, what those leave of z, and all the features.
        """
        total, q = len(self.base.target), len(self.misfits[0].target)
        gram = np.zeros((total + 1 + self.mixings[0].shape[1],) * 2)
        gram[: total + 1, : total + 1] = np.diag([*[1] * total, self.base.reconstruction_error])
        for e, (each, projector) in enumerate(zip(self.experiments, self.projectors, strict=True)):
            own, r = self.products[e].gram, len(each.geometry.observed)
            inside, kept, mixing = own[r + 1 :, :r], 1 / (1 + self.outside[e]), self.mixings[e]
            whitened = inside @ projector.whitening
            left = (each.geometry.observed - projector.centre) @ projector.whitening
            left -= self.misfits[e].target @ projector.frame
            square = whitened @ whitened.T + kept * (own[r + 1 :, r + 1 :] - inside @ inside.T)
            gram[total + 1 :, total + 1 :] += mixing.T @ square @ mixing
            gram[total + 1 :, e * q : (e + 1) * q] = mixing.T @ (whitened @ projector.frame.T)
            gram[total + 1 :, total] += mixing.T @ (whitened @ left + kept * own[r + 1 :, r])
        gram[: total + 1, total + 1 :] = gram[total + 1 :, : total + 1].T
        return gram

    @cached_property
    def misses(self) -> Floats:
        """`outside`, raised where the emulator's own misses look like a discrepancy."""
        misses = self.outside.copy()
        for e, each in enumerate(self.experiments):
            if misses[e] * each.geometry.n_outside > 1:
                nodes = ((form,) * len(self.features) for form in family.LOOKALIKE_FORMS)
                variance = lookalike_variance(
                    each, self.products[e].gram, map(self.field_root, nodes)
                )
                misses[e] = max(variance, misses[e])
        return misses

    @cached_property
    def wary(self) -> Evidence:
        """The evidence that is left once those `misses` count as error."""
        if (self.misses <= np.maximum(self.outside, SLIGHT)).all():
            return self
        if self.is_white:
            return self.reweigher(self.experiments, self.misses)({})
        # A variance that differs by cell would cost correlated errors their structure.
        return self.with_ratios(self.ratios * self.misses / self.outside.clip(1e-300))

    @property
    def is_white(self) -> bool:
        return all(each.is_white for each in self.products)

    def reweigher(self, unfixed: Sequence[Experiment], misses: Floats | None = None) -> Reweigh:
        """This evidence as a function of the errors that the same experiments, `unfixed`, learn.

        Any `misses` take the place of `outside`, and count cell by cell beside white errors.
        """
        evidence, parts = self if misses is None else replace(self, ratios=0 * self.ratios), []
        for e, (known, each) in enumerate(zip(self.experiments, unfixed, strict=True)):
            added = None if misses is None else misses[e] * self._shares[e]
            parts.append(Reweigher(known, each.alignment, self.features, added))
        return lambda errors: evidence.under([each.at(errors) for each in parts])

    @cached_property
    def _shares(self) -> list[Floats]:
        by_cell = remainder_by_cell(self.experiments[0])
        return [spread_by_cell(each, by_cell) for each in self.experiments]

    def with_ratios(self, ratios: Floats) -> Evidence:
        """The same, with no new pass over the cells."""
        evidence = replace(self, ratios=ratios)
        vars(evidence).update(products=self.products, projectors=self.projectors)
        return evidence

    def under(self, parts: Sequence[tuple[Geometry, Products]]) -> Evidence:
        """The same fields, with each experiment measured under another W."""
        geometries, products = zip(*parts, strict=True)
        evidence = replace(self, experiments=self._with_geometries(geometries.__getitem__))
        vars(evidence).update(products=products, mixings=self.mixings)
        return evidence

    def root(self, node: Node) -> Floats:
        """Of the covariance of all the features' weights."""
        return block_diag(*(f.root(form) for f, form in zip(self.features, node, strict=True)))

    def field_root(self, node: Node) -> Floats:
        """`root`, for one experiment alone."""
        return block_diag(*(f.field_root(x) for f, x in zip(self.features, node, strict=True)))

    def misfit(self, node: Node) -> Misfit:
        """Theorem 1 for all the experiments, with this discrepancy."""
        base, q = self.base, len(self.base.target)
        if not any(form.size for form in node):
            return base
        gram, log_det = marginalised(self.gram, q + 1, self.root(node))
        lower = firm_cholesky(gram)
        anomaly = base.target @ lower[:q] + lower[q]
        frame, loadings = triangularise(base.loadings.T @ lower[:q])
        return build_misfit(frame, loadings, anomaly, base.normaliser + log_det)

    def geometry(self, e: int, node: Node) -> Geometry:
        """That of one experiment, with this discrepancy counted in W.

        The emulator's misses count in W too. Otherwise they would be read as the part of a bias
        that lies off the basis, and the rest of that bias would be taken out of the coefficients.
        """
        base, basis = self.experiments[e].geometry, self.experiments[e].emulator.basis
        vectors, misses = basis.subspace.weights @ base.rows, self.misses[e]
        return self.products[e].geometry(base, self.field_root(node), vectors, misses)

    def widened(self, node: Node) -> tuple[Experiment, ...]:
        """The experiments, with this discrepancy counted in W."""
        if not any(form.size for form in node):
            return tuple(self.experiments)
        return self._with_geometries(partial(self.geometry, node=node))

    def _with_geometries(self, geometry: Callable[[int], Geometry]) -> tuple[Experiment, ...]:
        """The experiments, each with the `geometry` of its position once that is asked for."""
        return tuple(
            Widened(each.emulator, each.observations, each.controls, partial(geometry, e))
            for e, each in enumerate(self.experiments)
        )

    def given(self, belief: Belief) -> tuple[Floats, Floats]:
        """Inner products of z and the features with the coefficients integrated out.

        Also returns the features' pull on each direction of the coefficients that `belief` leaves
        free, weighted by how little it restrains them.
        """
        gram, q = self.gram, len(self.base.target)
        axes, variances, gap = belief.against(self.base)
        cross = gram[q + 1 :, :q] @ axes.T
        free = cross * np.sqrt(variances / (1 + variances))
        result = gram[q:, q:].copy()
        result[0, 0] += np.sum(gap**2 / (1 + variances))
        result[0, 1:] = result[1:, 0] = result[1:, 0] + cross @ (gap / (1 + variances))
        result[1:, 1:] -= free @ free.T
        return result, free

    def weigh(self, belief: Belief, forms: Sequence[Form] | None = None) -> list[Weighed]:
        """The posterior of each field's form, given a central one for each of the others.

        It is among `forms`, or else among the whole family.
        """
        gram, free = self.given(belief)
        ends = np.cumsum([1, *(each.count * len(each.settings) for each in self.features)])
        owns = [np.arange(start, stop) for start, stop in pairwise(ends)]
        node, weighed = [NONE] * len(owns), []
        for final in (False, True) if len(owns) > 1 else (True,):
            for g, (features, own) in enumerate(zip(self.features, owns, strict=True)):
                order = np.concatenate([[0], own, *owns[:g], *owns[g + 1 :]])
                roots = [f.root(x) for f, x in zip(self.features, node, strict=True)]
                others = block_diag(*roots[:g], *roots[g + 1 :], np.empty((0, 0)))
                alone = marginalised(gram[np.ix_(order, order)], len(own) + 1, others)[0]
                found = _weigh(features, alone, free[own - 1], forms if final else family.FEW_FORMS)
                either = found.with_none(family.PERFECT)
                node[g] = either.forms[either.quantiles(0.5)[0]]
                weighed += [found] * final
        return weighed


def _weigh(features: Features, gram: Floats, free: Floats, forms: Sequence[Form] | None) -> Weighed:
    """Each form takes one eigendecomposition, after which every size is a sum."""
    largest = min(30 * np.sqrt(max(gram[0, 0], 1.0)), _LARGEST / np.sqrt(features.n_observed))
    sizes, log_priors = family.sizes(features.n_observed, max(largest, 30.0))
    factors, effects = {}, {}

    def add(form: Form) -> None:
        if form in factors:
            return
        root = features.root(form)
        values, vectors = np.linalg.eigh(root.T @ gram[1:, 1:] @ root)
        pulls = (gram[0, 1:] @ root @ vectors) ** 2 * (values > 1e-13 * values.max(initial=0))
        ratios = np.outer(sizes**2, values.clip(0))
        factors[form] = (sizes**2 * (pulls / (1 + ratios)).sum(1) - np.log1p(ratios).sum(1)) / 2
        effects[form] = sizes**2 * np.sum((free.T @ root) ** 2)

    n_axes = len(features.places.axes)
    for form in (forms or family.FORMS) if n_axes else family.SCALAR_FORMS:
        add(form)
    error = features.amplitudes[family.AS_ERROR]
    kinds = family.variations(
        n_axes, uneven=bool(error.max() > 2 * error.min()), controls=features.varies
    )
    for changes in () if forms else kinds:
        best = max(factors, key=lambda form: logsumexp(factors[form] + log_priors))
        for change in changes:
            add(best._replace(**change))
    return Weighed(
        [form._replace(size=size) for form in factors for size in sizes.tolist()],
        np.tile(log_priors, len(factors)) - np.log(len(factors)),
        np.concatenate(list(factors.values())),
        np.concatenate(list(effects.values())),
    )
