"""Draws of a learned discrepancy, as the weights of its features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import softmax

from bayes_basis._types import Floats, Ints
from bayes_basis.problem.belief import Belief
from bayes_basis.problem.discrepancy.features import setting_of
from bayes_basis.problem.discrepancy.learned import LearnedDiscrepancy
from bayes_basis.problem.discrepancy.places import correlation
from bayes_basis.problem.discrepancy.products import firm_cholesky


@dataclass(frozen=True, eq=False)
class Bias:
    """For each draw, its node of the `learned` discrepancy and the weights of all the features."""

    learned: LearnedDiscrepancy
    nodes: Ints
    weights: Floats

    @classmethod
    def fresh(cls, learned: LearnedDiscrepancy, count: int, rng: np.random.Generator) -> Bias:
        """New biases, of the kind that was learned."""
        nodes = rng.choice(len(learned.shares), count, p=learned.shares)
        weights = np.zeros((count, learned.evidence.mixings[0].shape[1]))
        for j in np.unique(nodes):
            root = learned.evidence.root(learned.nodes[j])
            weights[nodes == j] = rng.standard_normal((np.sum(nodes == j), root.shape[1])) @ root.T
        return cls(learned, nodes, weights)

    @classmethod
    def given(
        cls, learned: LearnedDiscrepancy, priors: Sequence[Belief], rng: np.random.Generator
    ) -> Bias:
        """The bias given z, for each prior of the coefficients: a node, coefficients, then weights.

        Any learned errors are taken at their best fit.
        """
        evidence, q = learned.evidence, len(priors[0].mean)
        nodes, gaps = np.empty(len(priors), np.intp), np.ones((len(priors), q + 1))
        for i, prior in enumerate(priors):
            odds = learned.log_weights + [prior.log_evidence(each) for each in learned.misfits]
            nodes[i] = rng.choice(len(odds), p=softmax(odds))
            drawn = prior.draw_given(learned.misfits[nodes[i]], rng)
            gaps[i, :q] = evidence.base.target - evidence.base.loadings @ drawn
        gram, weights = evidence.gram, np.zeros((len(priors), len(evidence.gram) - q - 1))
        for j in np.unique(nodes):
            if (root := evidence.root(learned.nodes[j])).size:
                lower = firm_cholesky(
                    root.T @ gram[q + 1 :, q + 1 :] @ root + np.eye(root.shape[1])
                )
                pulls = root.T @ gram[q + 1 :, : q + 1] @ gaps[nodes == j].T
                noise = solve_triangular(lower.T, rng.standard_normal(pulls.shape))
                weights[nodes == j] = (root @ (cho_solve((lower, True), pulls) + noise)).T
        return cls(learned, nodes, weights)

    def of_experiment(self, e: int, columns: Ints) -> Floats:
        """The bias in experiment `e`, at some cells of a run."""
        return self.learned.fields(self.weights @ self.learned.evidence.mixings[e].T, columns)

    def at_setting(self, controls: Floats, columns: Ints, rng: np.random.Generator) -> Floats:
        """The bias at new `controls`: like that of nearby experiments, and otherwise fresh."""
        setting, parts, start = setting_of(self.learned.emulator, controls), [], 0
        for g, features in enumerate(self.learned.features):
            shape = len(features.settings), features.count
            copies = self.weights[:, start : (start := start + shape[0] * shape[1])]
            parts.append(own := np.zeros((len(self.nodes), features.count)))
            for j in np.unique(self.nodes):
                form, here = self.learned.nodes[j][g], self.nodes == j
                points = np.vstack([features.settings, setting]) / form.control_length
                joint, root = correlation(1.5, points, points), features.field_root(form)
                gain = np.linalg.lstsq(joint[:-1, :-1], joint[:-1, -1], rcond=1e-10)[0]
                fresh = rng.standard_normal((here.sum(), root.shape[1])) @ root.T
                own[here] = gain @ copies[here].reshape(-1, *shape)
                own[here] += np.sqrt(np.maximum(1 - gain @ joint[:-1, -1], 0.0)) * fresh
        return self.learned.fields(np.hstack(parts), columns)
