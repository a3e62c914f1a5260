"""`fit_emulator`: from an ensemble to a basis and the regressions of its coefficients."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from numbers import Integral
from typing import Literal

import numpy as np

from bayes_basis._progress import activity
from bayes_basis._threads import small_matrices
from bayes_basis._types import Floats
from bayes_basis.basis import Basis, Span
from bayes_basis.basis.basis import Metric, check_metric
from bayes_basis.basis.metric import Norm, coordinates
from bayes_basis.basis.selection import (
    Components,
    Recipe,
    added_step,
    rotation_steps,
    run_weights,
    vectors_for_share,
)
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.layout import Labelled
from bayes_basis.emulators.coefficients import (
    MAX_AUTOMATIC_VECTORS,
    Coefficients,
    error_axes,
    field_errors,
    skill_of,
)
from bayes_basis.emulators.corrections import NO_CORRECTIONS, Corrections
from bayes_basis.emulators.emulator import Emulator, LeftOut
from bayes_basis.emulators.gaussian_process import GaussianProcess, SeparateGaussianProcesses
from bayes_basis.emulators.held_out import correct
from bayes_basis.emulators.kernel import check_size
from bayes_basis.emulators.nearness import DECAY, nearness, target_of
from bayes_basis.emulators.predictors import Trainer
from bayes_basis.emulators.regressors import CrossValidated, Regressor
from bayes_basis.emulators.stochastic_fit import fit_stochastic, is_noisy
from bayes_basis.emulators.subset import MOST_RUNS, OnSubset, design_of
from bayes_basis.emulators.unlisted import warn_of_unlisted

_PAPER_SHARE = 0.95


@activity("Fitting the emulator")
def fit_emulator(
    ensemble: Ensemble,
    observations: Observations | None = None,
    n_vectors: int | None = None,
    rotate: bool | Literal["auto"] = "auto",
    *,
    stochastic: bool | Literal["auto"] = "auto",
    regressor: Regressor | None = None,
    corrections: Corrections | None = None,
    method: Literal["robust", "paper"] = "robust",
    variance_explained: float | None = None,
    variance_floors: Sequence[float] | None = None,
    basis: Metric | Labelled | Floats = "weighted",
    projection: Metric = "weighted",
) -> Emulator:
    """Choose a basis for the ensemble's fields, and fit a Gaussian process to each coefficient.

    Parameters
    ----------
    ensemble
    observations
        Their errors weight the basis, so that it keeps what the observations can tell apart. The
        emulator still works with other observations, errors and masks.
    n_vectors
        By default, every leading vector that has signal against the errors and can be predicted.
    rotate
        "auto" turns the basis towards the observations if it would otherwise miss a pattern that
        they need and the ensemble has. True always does, and False never.
    stochastic
        True emulates a mean and a noise that varies with the parameters, and predicts one
        realisation. "auto" does so if replicates differ, or if runs are clearly predicted better
        that way; it needs 50 runs, at most 400 cells and 25 inputs, and no other option.
    regressor
        A scikit-learn regressor, or any `Regressor`, in place of the Gaussian processes. Its error
        is measured by cross-validation.
    corrections
        Numbers for any `Corrections` of variance that should not be estimated.
    method
        "paper" is the recipe of Salter and Williamson (2022), for comparison: 95% of the variance,
        independent processes taken at their word, and no variance for what is not emulated. It
        often rules out the true parameters.
    variance_explained
        Choose the number of vectors by this share of the ensemble's variance instead.
    variance_floors
        The least share of variance that each rotated vector must explain.
    basis
        "weighted" or "l2" principal components, or your own vectors, labelled like the outputs
        with one leading dimension.
    projection
        The norm in which runs are projected on the basis.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> ensemble = bb.Ensemble(design, {"peak": 10 * design.rate}, priors)
    >>> prediction = bb.fit_emulator(ensemble).predict({"rate": 0.25})
    >>> round(prediction.mean["peak"].item(), 1)
    2.5
    """
    _check_options(ensemble, observations, n_vectors, rotate, method, variance_explained)
    check_metric("projection", projection)
    _check_corrections(corrections)
    rotate = rotate if rotate == "auto" else bool(rotate)
    chosen = regressor, corrections, variance_explained, variance_floors
    plain = all(each is None for each in chosen) and method == "robust" and rotate is not True
    stochastic = _checked_stochastic(stochastic, plain=plain and isinstance(basis, str))
    if stochastic and observations and observations.realisations > 1:
        stochastic = True
    robust, n = method == "robust", ensemble.n_runs
    kind = basis if isinstance(basis, str) else "own"
    rotatable = observations is not None and kind != "own" and projection == "weighted"
    if rotate is True and not rotatable:
        raise ValueError(
            "rotate=True needs observations, the weighted projection and a basis of principal "
            'components. Pass those, or use rotate="auto".'
        )

    span = Span.of(ensemble.matrix, _patterns(ensemble, basis))
    alignment = observations.first_experiment().align(ensemble) if observations else None
    geometry = span.measure(alignment) if alignment else None
    by_the_paper = rotate is True or variance_floors is not None or not robust
    norms: dict[str, Norm] = {"weighted": "weighted" if by_the_paper else "blended", "l2": "l2"}
    rows = {
        name: coordinates(norms[name], span, ensemble.layout, alignment)
        for name in {kind, projection} - {"own"}
    }
    recipe = Recipe(rows.get(kind), rows[projection], n)
    if not (recipe.metric[:n] - recipe.metric[0]).any():
        raise ValueError(
            "Every run gives the same output, so there is nothing to emulate. Check that the "
            "parameters reached the simulator."
        )

    corrections = corrections or (Corrections() if robust else NO_CORRECTIONS)
    observed = target_of(observations, geometry) if observations and geometry else None
    weights, distances = np.ones(n), None
    if geometry and observed is not None and corrections.local is None:
        distances = np.sum((geometry.rows[:n] - observed) ** 2, axis=1)
        weights = nearness(distances, ensemble.inputs.shape[1])
        if not by_the_paper and kind == "weighted" and variance_explained is None:
            # Far runs still shape the basis, as if they were no further than the near ones.
            recipe = replace(recipe, emphasis=weights ** (1 / DECAY))
    whitened = geometry.rows if geometry else recipe.metric
    design = design_of(ensemble.inputs, weights, distances, whitened[:n])
    processes = OnSubset(GaussianProcess() if robust else SeparateGaussianProcesses())
    trainer: Trainer = processes if regressor is None else CrossValidated(regressor)
    coefficients = Coefficients(design, trainer)

    share = variance_explained or (None if robust else _PAPER_SHARE)
    q = _requested_vectors(recipe, n_vectors, share)
    if not robust and regressor is None:
        check_size(min(n, MOST_RUNS), q or MAX_AUTOMATIC_VECTORS)

    def noisy(recipe: Recipe = recipe) -> Emulator:
        given = ensemble, observations, span, recipe, design, n_vectors, norms[projection]
        with small_matrices(n):
            return warn_of_unlisted(fit_stochastic(*given).corrected_for(whitened, observed))

    if stochastic is True:
        return noisy()
    with small_matrices(n):
        sketch = None if q else coefficients.worthwhile(recipe, whitened)
        subspace = recipe.subspace(np.arange(n), sketch.errors.shape[1] if sketch else q or 1)

        if rotate and geometry and rotatable:
            if by_the_paper:
                fixed = n_vectors if share else subspace.n_vectors
                options = share or 1.0, variance_floors
                floors, q = rotation_steps(geometry, fixed, *options, always=rotate is True)
            else:
                floors, q = added_step(geometry, recipe, subspace, n_vectors, weights)
            if floors:
                recipe = recipe.towards(run_weights(geometry, denoise=robust), floors)
                subspace, sketch = recipe.subspace(np.arange(n), q), None

        misses = None
        if robust:
            sketch = sketch or trainer.sketch(design, subspace.scores)
            misses = field_errors(subspace, sketch.errors, recipe.metric)
            misses *= np.sqrt(weights)[:, None]
            subspace = error_axes(subspace, recipe.metric, misses)
        start = sketch.predictor if sketch else None
        predictor, errors, variances = trainer.train(design, subspace.scores, start)
        held_out = coefficients.cross_validate(recipe, subspace, predictor, misses)
        found, folds = correct(corrections, subspace, held_out, recipe.metric)
    # Vectors are numbered by signal over error.
    merit = subspace.scores.var(axis=0) / (1 + np.mean(errors**2, axis=0))
    order = np.argsort(-merit) if robust else np.arange(len(merit))
    final = replace(subspace.turned(np.eye(len(order))[order]), residual_scale=found.remainder)
    errors, variances, scale = errors[:, order], variances[:, order], found.scale[order]
    emulator = Emulator(
        basis=Basis(ensemble, span, final, rotated=recipe.target is not None),
        predictor=predictor.take(order).scaled(scale),
        skill=skill_of(final.scores, errors),
        mean_variance=variances.mean(axis=0) * scale,
        folds=folds,
        corrections=replace(found, scale=scale),
        observations=observations,
        norm=norms[projection],
        left_out=LeftOut(variances, errors**2 / variances, order, corrections),
    )
    if stochastic and is_noisy(emulator):
        return noisy()
    with small_matrices(n):
        return warn_of_unlisted(emulator.corrected_for(whitened, observed))


def _checked_stochastic(stochastic: object, *, plain: bool) -> bool | Literal["auto"]:
    """The option, which is off unless the other options are `plain` enough to allow it."""
    if stochastic not in ("auto", True, False):
        raise ValueError(f'`stochastic` must be "auto", True or False, but got {stochastic!r}.')
    if stochastic == "auto":
        return "auto" if plain else False
    if stochastic and not plain:
        raise ValueError(
            "stochastic=True has its own regressions and its own basis. Leave out every other "
            "option but `n_vectors`."
        )
    return bool(stochastic)


def _check_corrections(corrections: object) -> None:
    if corrections is None:
        return
    if not isinstance(corrections, Corrections) or any(map(np.ndim, astuple(corrections))):
        raise TypeError(
            "Expected `corrections` as bb.Corrections(...) with single numbers, such as "
            f"bb.Corrections(added=0), but got {corrections!r}."
        )


def _patterns(ensemble: Ensemble, basis: Metric | Labelled | Floats) -> Floats:
    if isinstance(basis, str):
        check_metric("basis", basis)
        return np.empty((0, ensemble.layout.size))
    layout = ensemble.layout
    patterns = layout.flatten(basis, patterns=True)
    if not np.isfinite(patterns).all():
        raise ValueError("The vectors in `basis` need a finite value in every simulated cell.")
    lengths = np.linalg.norm(patterns, axis=1, keepdims=True)
    if not lengths.all() or np.linalg.matrix_rank(patterns / lengths) < len(patterns):
        raise ValueError(
            f"The {len(patterns)} vectors in `basis` must be linearly independent, but some are "
            "zero or combinations of the others. Leave those out."
        )
    return patterns


def _requested_vectors(recipe: Recipe, n_vectors: int | None, share: float | None) -> int | None:
    """The number of vectors that the options fix, if they do."""
    if recipe.components is None:
        return n_vectors or len(recipe.metric) - recipe.n_runs
    if n_vectors is None and share is not None:
        return vectors_for_share(Components.of(recipe.components).shares, share)
    return n_vectors


def _check_options(
    ensemble: object,
    observations: object,
    n_vectors: object,
    rotate: object,
    method: object,
    variance_explained: float | None,
) -> None:
    if not isinstance(ensemble, Ensemble):
        raise TypeError(f"Expected a bb.Ensemble first, but got {type(ensemble).__name__}.")
    if not isinstance(observations, Observations | None):
        raise TypeError(
            f"Expected bb.Observations, but got {type(observations).__name__}. Wrap the values "
            "with their error: bb.Observations(values, error=bb.cov.WhiteNoise(sd=...))."
        )
    if n_vectors is not None and not (
        isinstance(n_vectors, Integral) and 1 <= int(n_vectors) < ensemble.n_runs
    ):
        raise ValueError(
            f"`n_vectors` must be a whole number from 1 to {ensemble.n_runs - 1}, one less than "
            f"the runs, but got {n_vectors!r}. For a share of variance use `variance_explained`."
        )
    if variance_explained is not None and (n_vectors or not 0 < variance_explained <= 1):
        raise ValueError(
            "`variance_explained` must be a share in (0, 1], given instead of `n_vectors`, but "
            f"got {variance_explained!r}."
        )
    if rotate not in ("auto", True, False):
        raise ValueError(f'`rotate` must be "auto", True or False, but got {rotate!r}.')
    if method not in ("robust", "paper"):
        raise ValueError(f'`method` must be "robust" or "paper", but got {method!r}.')
