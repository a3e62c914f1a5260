"""The joint distribution of a stochastic simulator's outputs, as the coefficients of a basis.

`NoisyOutputs` gives each output's mean and sd. What the runs leave once standardised by those has,
near any x, a mean and a covariance of its own, which a kernel average over neighbouring runs
estimates. Its mean matters too: outputs are often so correlated that errors which are slight in
each are large in their differences.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from bayes_basis._batches import batches
from bayes_basis._types import Floats
from bayes_basis.emulators.noise import Marginals, NoisyOutputs
from bayes_basis.emulators.predictors import Predictor

_NEIGHBOURS = (20, 40, 80, 160, 320, 640)  # to choose among: each within a kernel's length
_EVERYWHERE = 2.0  # runs' worth of weight that is spread over all of them
_UNSHARED = 1e-4  # of each output's variance: the least that is its own
_SCORED = 400  # runs on which the number of neighbours is chosen
# On the covariance. Real noise has heavier tails than a Gaussian, which costs 90% intervals about
# two points of coverage, and the covariance is itself an estimate.
_MARGIN = 1.2
_FEW_OUTPUTS = 64  # up to which one product with every pair of them is the faster way
_BATCH = 2**21  # numbers in one array


@dataclass(frozen=True, eq=False)
class Realisations(Predictor):
    """Coefficients ``(outputs − centre) @ projection``, whose noise is correlated.

    Attributes
    ----------
    inputs, residuals
        Of each run. The residuals are in the noise's sds.
    neighbours
        The number of runs within a kernel's length.
    inflation
        The factor that gives left-out runs errors of unit size, with a margin.
    count
        The number of realisations that are averaged. Infinity leaves only the mean's uncertainty.
    """

    outputs: NoisyOutputs
    centre: Floats
    projection: Floats
    inputs: Floats
    residuals: Floats
    neighbours: int = _NEIGHBOURS[-1]
    inflation: float = 1.0
    count: float = 1.0

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        mean, covariance, _ = self._local(inputs)
        return mean, covariance.diagonal(0, 1, 2) * self.variance

    def covariance(self, inputs: Floats, weights: Floats | None = None) -> Floats:
        _, covariance, shared = self._local(inputs)
        sd = np.sqrt(covariance.diagonal(0, 1, 2) * self.variance)
        between = self._between(inputs, shared)
        if weights is None:
            return sd.T[:, :, None] * sd.T[:, None] * between
        return np.asarray((sd * weights) @ sd.T * between)

    def joint_moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        count, experiments, d = inputs.shape
        mean, covariance, shared = self._local(inputs.reshape(-1, d))
        covariance *= np.sqrt(np.outer(self.variance, self.variance))
        if experiments == 1:
            return mean, covariance
        q, size = len(self.variance), experiments * len(self.variance)
        roots = np.linalg.cholesky(covariance).reshape(count, size, q)
        between = self._between(inputs, shared.reshape(count, experiments))
        return mean.reshape(count, size), roots @ roots.mT * between.repeat(q, 1).repeat(q, 2)

    def learnable(self) -> Self:
        """The noise's covariance is learned too, with (q + 1) / 2 entries for each of the mean."""
        factor = 1.0 if self.count > 1 else (len(self.variance) + 3) / 2
        return replace(self, count=np.inf, inflation=self.inflation * factor)

    def noise(self) -> Floats:
        some = self.inputs[:: len(self.inputs) // _SCORED + 1]
        _, covariance, shared = self._local(some)
        return np.asarray((1 - shared) @ covariance.diagonal(0, 1, 2) / len(some) * self.variance)

    def draws(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        """One realisation of the outputs at each input, with their own means and sds."""
        result = np.empty((len(inputs), len(self.centre)))
        for batch in batches(len(inputs), len(self.inputs), _BATCH):
            (mean, noise, doubt), weights = (
                self.outputs(inputs[batch]),
                self._weights(inputs[batch]),
            )
            mixed = (np.sqrt(weights) * rng.standard_normal(weights.shape)) @ self.residuals
            variance = (weights @ self.residuals**2).clip(1e-300)
            result[batch] = mean + mixed * np.sqrt(noise * (1 + doubt) / variance)
        return result

    def tuned(self, left_out: Marginals, coefficients: Floats, weights: Floats) -> Self:
        """With the `neighbours` and `inflation` that best predict left-out runs' `coefficients`.

        Runs are chosen among those with the most `weights`.
        """
        runs = np.flatnonzero(weights > weights.max() / 2)
        runs = runs[:: len(runs) // _SCORED + 1]
        options = []
        for neighbours in sorted({min(k, len(self.inputs) - 2) for k in _NEIGHBOURS}):
            trial = replace(self, neighbours=neighbours)
            mean, covariance = trial.left_out(left_out, runs)
            root = np.linalg.cholesky(covariance)
            errors = np.linalg.solve(root, (coefficients[runs] - mean)[..., None])[..., 0]
            # A few runs far out in a tail would otherwise widen every prediction.
            sizes = np.mean(errors**2, axis=1)
            size = max(float(sizes.clip(max=np.quantile(sizes, 0.98)).mean()), 1.0)
            score = sizes.clip(max=10 * size).mean() / size + np.log(size)
            score += 2 * np.log(root.diagonal(0, 1, 2)).mean()
            options.append((score, replace(trial, inflation=_MARGIN * size)))
        return min(options, key=lambda option: option[0])[1]

    def left_out(self, left_out: Marginals, runs: np.ndarray) -> tuple[Floats, Floats]:
        """The mean and covariance of some runs' coefficients, without their own sites."""
        marginals = Marginals(*(part[runs] for part in left_out))
        return self._local(self.inputs[runs], marginals)[:2]

    def _local(
        self, inputs: Floats, left_out: Marginals | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """The mean, the covariance, and the share of that which is the mean's uncertainty."""
        (n, c), q = self.residuals.shape, len(self.variance)
        means, covariances = np.empty((len(inputs), q)), np.empty((len(inputs), q, q))
        shared = np.empty(len(inputs))
        for batch in batches(
            len(inputs), n + c * c if c <= _FEW_OUTPUTS else max(n, c) * q, _BATCH // 8
        ):
            points = inputs[batch]
            mean, noise, doubt = (x[batch] for x in left_out) if left_out else self.outputs(points)
            weights = self._weights(points, apart=left_out is not None)
            shift, effective = weights @ self.residuals, np.sum(weights**2, axis=1, keepdims=True)
            means[batch] = (mean + np.sqrt(noise) * shift - self.centre) @ self.projection
            doubt = np.maximum(doubt, effective)
            loadings = np.sqrt(noise * (1 / self.count + doubt))[:, :, None] * self.projection
            centre = shift[:, None] @ loadings
            spread = self._second_moment(weights, loadings) - centre.mT * centre
            # Few runs for many outputs would make some combinations look free of noise.
            own = (_UNSHARED + q * effective**2)[:, :, None] * (loadings.mT @ loadings)
            covariances[batch] = spread / (1 - effective[:, :, None]) + own
            shared[batch] = np.mean(doubt / (1 / self.count + doubt), axis=1)
        return means, covariances * self.inflation, shared

    def _second_moment(self, weights: Floats, loadings: Floats) -> Floats:
        """Of ``residuals @ loadings``, under each point's `weights`."""
        if (c := self.residuals.shape[1]) <= _FEW_OUTPUTS:
            return loadings.mT @ (weights @ self._products).reshape(-1, c, c) @ loadings
        projected = self.residuals @ loadings
        return np.asarray((projected.mT * weights[:, None]) @ projected)

    @cached_property
    def _products(self) -> Floats:
        products = self.residuals[:, :, None] * self.residuals[:, None]
        return products.reshape(len(products), -1)

    def _weights(self, inputs: Floats, *, apart: bool = False) -> Floats:
        """Of the runs, (points, runs). `apart` leaves out those at the point itself."""
        lengths, n = self.outputs.mean_features.lengths, len(self.inputs)
        squares = cdist(inputs / lengths, self.inputs / lengths, "sqeuclidean")
        others = squares > 0 if apart else np.True_
        k = min(self.neighbours, n - 1)
        reach = np.partition(squares, k, axis=1)[:, [k]]
        weights = (np.exp(-squares / reach.clip(1e-12)) + _EVERYWHERE / n) * others
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def _between(self, inputs: Floats, shared: Floats) -> Floats:
        """The correlation between points: of their means' errors, as their noise is their own."""
        root = np.sqrt(shared)
        correlation = root[..., None] * self.outputs.mean_correlation(inputs) * root[..., None, :]
        return correlation + (1 - shared)[..., None] * np.eye(shared.shape[-1])
