"""The mean and the noise of each output of a stochastic simulator, as functions of its inputs.

An output has the mean μ(x) and the variance v(x) = exp(g(x)), where μ and g are Gaussian processes.
One that is never negative and comes near zero, as a count does, has μ = exp(η) and v = μᵇ exp(g)
instead. Each is fitted in turn by Fisher scoring, given the other: μ to the runs with weights 1/v,
and g to the squared residuals. Replicates are not needed, and enter by their mean and scatter.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.emulators.smoothing import KnotFeatures, Ridge, Working

_POWER = 1.3  # b: between 1 for rare events and 2 for growth that compounds. g takes up the rest
_NEAR_ZERO = 0.25  # of an output's mean; one that stays above it gains nothing from a log
_RESOLUTION = 0.1  # of the step between an output's values: the least sd, as where all runs are 0
_ROUNDS, _MEAN_SEARCHES, _NOISE_SEARCHES = 20, (5, 11), (7, 13)
_LONGEST_STEP = 1.5  # in η or g; a scoring step overshoots by far from below
_DISPERSION = (2.0, 8.0)  # the variance of a squared residual over v²: from Gaussian to heavy tails
_OUTLIER = 30.0  # a squared residual over v, beyond which one run would decide the fit
_TRACKED = 16  # outputs whose mean's uncertainty is worked out; their neighbours' is in proportion
_HEADROOM = 3.0  # that η and g may rise above their largest at any run


class Marginals(NamedTuple):
    """Each (points, outputs). `doubt` is the variance of the mean's estimate, over `noise`."""

    mean: Floats
    noise: Floats
    doubt: Floats


@dataclass(frozen=True, eq=False)
class NoisyOutputs:
    """The fitted μ and v. Internally, each output is less its `origin` and over its `unit`.

    Attributes
    ----------
    logged, floor, ceilings
        Whether μ = exp(η), the least v, and the largest η and g.
    mean_weights, noise_weights : (outputs, features)
    roots
        As in a `Ridge`, of the `tracked` outputs' means.
    """

    origin: Floats
    unit: Floats
    logged: Bools
    floor: Floats
    ceilings: Floats
    mean_features: KnotFeatures
    noise_features: KnotFeatures
    mean_weights: Floats
    noise_weights: Floats
    roots: Floats

    def __call__(self, inputs: Floats) -> Marginals:
        rows, (tracked, nearest) = self.mean_features(inputs), _tracked(len(self.unit))
        eta = np.minimum(rows @ self.mean_weights.T, self.ceilings[0])
        g = np.minimum(self.noise_features(inputs) @ self.noise_weights.T, self.ceilings[1])
        mean, slope, noise = _moments(eta, g, self.logged, self.floor)
        variance = np.column_stack([np.square(rows @ root.T).sum(axis=1) for root in self.roots])
        doubt = variance * (slope**2 / noise)[:, tracked]
        return Marginals(self.origin + self.unit * mean, self.unit**2 * noise, doubt[:, nearest])

    def mean_correlation(self, inputs: Floats) -> Floats:
        """Between the errors of the mean at (..., points, d) `inputs`, averaged over outputs."""
        rows = self.mean_features(inputs.reshape(-1, inputs.shape[-1]))
        total = np.zeros((*inputs.shape[:-1], inputs.shape[-2]))
        for root in self.roots:
            seen = (rows @ root.T).reshape(*inputs.shape[:-1], -1)
            seen /= np.linalg.norm(seen, axis=-1, keepdims=True)
            total += seen @ seen.mT
        return total / len(self.roots)

    @classmethod
    def fit(cls, inputs: Floats, outputs: Floats) -> tuple[Self, Marginals]:
        """Fit to columns that all vary. Also predict each run with its site left out."""
        sites, site, counts = np.unique(inputs, axis=0, return_inverse=True, return_counts=True)
        least, unit = outputs.min(axis=0), outputs.std(axis=0)
        logged = (least >= 0) & (least < _NEAR_ZERO * outputs.mean(axis=0))
        origin = np.where(logged, 0, outputs.mean(axis=0))
        values = ((outputs - origin) / unit).T
        steps = np.array([np.diff(np.unique(each)).min() for each in values])
        floor = np.maximum(_RESOLUTION * steps, 1e-4) ** 2
        means = np.array([np.bincount(site, each) for each in values]) / counts
        scatter = np.array([np.bincount(site, each**2) for each in values - means[:, site]])
        link = logged[:, None], floor[:, None]

        start = np.log(np.abs(means) + 0.1 * np.abs(means).mean(axis=1, keepdims=True) + 1e-12)
        eta, g = np.where(link[0], start, means), np.full(means.shape, -2.0)
        of_mean = of_noise = KnotFeatures.among(sites, np.full(sites.shape[1], 0.6))
        mean_scales, noise_scales = np.ones((2, len(values)))
        for step in range(_ROUNDS):
            mean, slope, noise = _moments(eta, g, *link)
            for_mean = Working(eta + (means - mean) / slope, counts * slope**2 / noise)
            if step in _MEAN_SEARCHES:
                of_mean = of_mean.refined(sites, for_mean, mean_scales)
            mean_fit = Ridge.of(of_mean(sites), for_mean, mean_scales)
            eta = np.where(link[0] & (step > 0), _towards(eta, mean_fit.fitted), mean_fit.fitted)

            mean, _, noise = _moments(eta, g, *link)
            freedom = counts - (mean_fit.variance * for_mean.weights).clip(max=0.999)
            excess = (scatter + counts * (means - mean) ** 2) / (freedom * noise) - 1
            dispersion = np.mean(freedom * excess**2, axis=1, keepdims=True).clip(*_DISPERSION)
            share = (1 - link[1] / noise).clip(0.1)  # of v that g can change
            response = g + excess.clip(max=_OUTLIER) / share
            for_noise = Working(response, freedom * share**2 / dispersion)
            if step in _NOISE_SEARCHES:
                of_noise = of_noise.refined(sites, for_noise, noise_scales)
            noise_fit = Ridge.of(of_noise(sites), for_noise, noise_scales)
            g = _towards(g, noise_fit.fitted)
            mean_scales, noise_scales = mean_fit.scales, noise_fit.scales

        tops = np.array([np.where(logged, eta.max(axis=1), np.inf), g.max(axis=1)]) + _HEADROOM
        weights, roots = (mean_fit.weights, noise_fit.weights), mean_fit.roots[_tracked(len(g))[0]]
        model = cls(origin, unit, logged, floor, tops, of_mean, of_noise, *weights, roots)
        eta, variance = mean_fit.left_out(for_mean)
        eta, g = np.minimum(eta, tops[0, :, None]), _towards(g, noise_fit.left_out(for_noise)[0])
        parts = (each.T[site] for each in (*_moments(eta, g, *link), variance))
        mean, slope, noise, variance = parts
        return model, Marginals(origin + unit * mean, unit**2 * noise, variance * slope**2 / noise)


def _moments(eta: Floats, g: Floats, logged: Bools, floor: Floats) -> tuple[Floats, Floats, Floats]:
    """μ, dμ/dη and v."""
    exponent = np.where(logged, eta.clip(-50), 0)
    slope = np.exp(exponent)
    return np.where(logged, slope, eta), slope, np.exp(g + _POWER * exponent) + floor


def _towards(old: Floats, new: Floats) -> Floats:
    return old + (new - old).clip(-_LONGEST_STEP, _LONGEST_STEP)


def _tracked(count: int) -> tuple[Ints, Ints]:
    """Evenly spaced outputs, and which of those is nearest to each output."""
    tracked = np.unique(np.linspace(0, count - 1, _TRACKED).round().astype(np.intp))
    return tracked, np.abs(np.arange(count)[:, None] - tracked).argmin(axis=1)
