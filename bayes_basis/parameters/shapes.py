"""The posterior over regions in which a simulator fails, sampled by parallel tempering.

A region is a union of up to four pieces, and a piece an intersection of up to four faces. A face is
``height(x) > level``, where the height reads a few inputs: a weighted sum of them (a threshold), a
weighted sum of their logs (a product, as in a stability limit), or the distance from a point. The
prior favours few pieces, faces and inputs, so a handful of failures can locate a simple region.

Runs fail at one unknown rate inside the region and at another outside. Both are integrated out, so
the likelihood needs only counts, and failures that have no pattern favour no region at all.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayes_basis._compiled import compiled
from bayes_basis._types import Bools, Floats

_PIECE_ODDS = (0.5, 0.15, 0.08, 0.04)  # the prior chance of each piece
_FACE_ODDS = (1.0, 0.45, 0.2, 0.05)  # and of each of its faces
_TERMS, _ONE_MORE = 6, 0.4  # a face's most inputs, and the chance that it has one more
_SUM, _PRODUCT, _BALL, _SHELL = range(4)
_KIND_ODDS = (0.55, 0.8, 0.95)  # cumulative
_ALWAYS = 0.75  # the prior chance that every run inside fails; otherwise any rate is as likely
_NEVER = 0.5  # and that none outside does

# A face is a row: its count of inputs (0 if it is unused), kind, level, place of that level in the
# runs' range, then a weight, a centre and an input for each term. Place, weights and centres are
# standard normal under the prior.
COUNT, _KIND, _LEVEL, _PLACE, _WEIGHT = range(5)
_CENTRE, INPUT, _WIDTH = (_WEIGHT + k * _TERMS for k in (1, 2, 3))

_BLUR = 0.02  # of the runs' range; without it, a round corner is too surely taken as square
_RENEW = 0.25  # the share of moves that replace a whole piece
_DRAWS, _REPEATS, _TEMPERATURES = 256, 2, 8
_SWEEPS = 16_000  # in each repeat: enough to find a corner among ten parameters


class Shapes(NamedTuple):
    """Draws of the region.

    Attributes
    ----------
    faces : (faces, width)
        Those in use, in order of draw and piece.
    owners : (faces, 2)
        The draw and the piece that each belongs to.
    rates : (draws,)
        The chance that the region makes a run inside it fail. Zero for a draw that has none.
    """

    faces: Floats
    owners: np.ndarray
    rates: Floats

    def risk(self, features: Floats) -> Floats:
        """Return the chance that each point fails for its own sake, given (2, inputs, points)."""
        return _risk(self.faces, self.owners, self.rates, np.ascontiguousarray(features))


def sample_shapes(features: Floats, failed: Bools) -> Shapes:
    """Return the posterior, given the runs' inputs and their logs, (2, inputs, runs)."""
    n, k, rng = len(failed), int(failed.sum()), np.random.default_rng(0)
    factorials = gammaln(np.arange(n + 3) + 1.0)
    # At the hottest, explaining every failure gains a few units of log likelihood.
    gain = factorials[n] - factorials[k] - factorials[n - k]
    powers = np.geomspace(1.0, min(0.3, 4 / max(gain, 1.0)), _TEMPERATURES)
    given = np.ascontiguousarray(features), failed.astype(np.uint8), factorials, powers
    parts = [_sample(*given, _DRAWS // _REPEATS, _SWEEPS, rng) for _ in range(_REPEATS)]
    faces, rates = (np.concatenate(each) for each in zip(*parts, strict=True))
    used = (faces[..., COUNT] > 0) & (rates > 0)[:, None, None]
    for draw, piece in np.argwhere(used[..., 0]):
        _blur(faces[draw, piece], given[0], rng)
    return Shapes(faces[used], np.ascontiguousarray(np.argwhere(used)[:, :2]), rates)


def _blur(piece: Floats, features: Floats, rng: np.random.Generator) -> None:
    """Move each face a little, since any shape but a plain threshold only resembles the truth."""
    faces = [face for face in piece if face[COUNT]]
    heights = np.empty((len(faces), features.shape[2]))
    for face, own in zip(faces, heights, strict=True):
        _heights(face, features, own)
    above = heights > np.array([[face[_LEVEL]] for face in faces])
    for face, own, cut in zip(faces, heights, above, strict=True):
        plain = np.ptp(face[INPUT:][: int(face[COUNT])]) == 0 and (cut == above.all(axis=0)).all()
        moved = face[_LEVEL] + _BLUR * np.ptp(own) * rng.standard_normal()
        if not plain and own.min() < moved < own.max():
            face[_LEVEL] = moved


@compiled("contract")
def _heights(face: Floats, features: Floats, out: Floats) -> None:
    kind = int(face[_KIND])
    out[:] = 0.0
    for m in range(int(face[COUNT])):
        row, weight = features[int(kind == _PRODUCT), int(face[INPUT + m])], face[_WEIGHT + m]
        if kind < _BALL:
            for i in range(len(out)):
                out[i] += weight * row[i]
        else:
            weight, centre = math.exp(0.5 * weight), 0.3 * face[_CENTRE + m]
            for i in range(len(out)):
                out[i] += weight * (row[i] - centre) ** 2
    if kind >= _BALL:
        sign = -1.0 if kind == _BALL else 1.0
        for i in range(len(out)):
            out[i] = sign * math.sqrt(out[i])


@compiled()
def _risk(faces: Floats, owners: np.ndarray, rates: Floats, features: Floats) -> Floats:
    n = features.shape[2]
    total, heights = np.zeros(n), np.empty(n)
    in_piece, in_region = np.ones(n, np.bool_), np.zeros(n, np.bool_)
    for f in range(len(faces)):
        _heights(faces[f], features, heights)
        level = faces[f, _LEVEL]
        for i in range(n):
            in_piece[i] &= heights[i] > level
        ends_draw = f + 1 == len(faces) or owners[f + 1, 0] != owners[f, 0]
        if ends_draw or owners[f + 1, 1] != owners[f, 1]:
            for i in range(n):
                in_region[i] |= in_piece[i]
                in_piece[i] = True
        if ends_draw:
            rate = rates[owners[f, 0]] / len(rates)
            for i in range(n):
                total[i] += rate * in_region[i]
                in_region[i] = False
    return total


@compiled()
def _evidence(inside: int, hits: int, n: int, k: int, factorials: Floats) -> tuple[float, float]:
    """The log likelihood when `hits` of the `k` failures are inside, and the region's own rate."""
    outside, misses = n - inside, k - hits
    # The rate outside has a Beta(1, 2) prior: a campaign in which most runs fail is rare.
    stray = factorials[misses] + factorials[outside - misses + 1] - factorials[outside + 2]
    stray += math.log(2 * (1 - _NEVER))
    value, background = stray, (misses + 1) / (outside + 3)
    if misses == 0:
        value = math.log(_NEVER + math.exp(stray))
        background *= math.exp(stray - value)
    if inside == 0:
        return value, 0.0
    if hits * outside <= misses * inside:  # Runs must fail more often inside.
        return -np.inf, 0.0
    some = factorials[hits] + factorials[inside - hits] - factorials[inside + 1]
    own = some = some + math.log(1 - _ALWAYS)
    if hits == inside:
        own = math.log(_ALWAYS + math.exp(some))
    rate = 1 - math.exp(some - own) * (1 - (hits + 1) / (inside + 2))
    return value + own, max((rate - background) / (1 - background), 0.0)


@compiled()
def _propose(piece: Floats, n_inputs: int, rng: np.random.Generator) -> None:
    """Change a piece that is in use, by a move that is reversible under the prior."""
    move, j = rng.random(), int(rng.random() * len(piece))
    if move < 0.3:
        _draw(piece[j], rng.random() < _FACE_ODDS[j], n_inputs, rng)
        return
    while not piece[j, COUNT]:
        j = int(rng.random() * len(piece))
    face = piece[j]
    if move < 0.5:  # Keep the terms that both counts share.
        old, face[COUNT] = int(face[COUNT]), _count(n_inputs, rng)
        for m in range(old, int(face[COUNT])):
            _draw_term(face, m, n_inputs, rng)
        if move < 0.35:
            face[_KIND] = _kind(rng)
        return
    # Crank-Nicolson steps, from a thousandth of the prior's width to all of it.
    step = 10 ** (-3 * rng.random() ** 2)
    keep = math.sqrt(1 - step**2)
    face[_PLACE] = keep * face[_PLACE] + step * rng.standard_normal()
    for m in range(int(face[COUNT]) * (move < 0.85)):
        for at in (_WEIGHT + m, _CENTRE + m):
            face[at] = keep * face[at] + step * rng.standard_normal()


@compiled()
def _draw(face: Floats, on: bool, n_inputs: int, rng: np.random.Generator) -> None:
    face[COUNT] = 0
    if on:
        face[COUNT], face[_KIND] = _count(n_inputs, rng), _kind(rng)
        face[_PLACE] = rng.standard_normal()
        for m in range(int(face[COUNT])):
            _draw_term(face, m, n_inputs, rng)


@compiled()
def _draw_term(face: Floats, m: int, n_inputs: int, rng: np.random.Generator) -> None:
    face[_WEIGHT + m], face[_CENTRE + m] = rng.standard_normal(), rng.standard_normal()
    face[INPUT + m] = int(rng.random() * n_inputs)


@compiled()
def _count(n_inputs: int, rng: np.random.Generator) -> int:
    count = 1
    while count < min(_TERMS, n_inputs) and rng.random() < _ONE_MORE:
        count += 1
    return count


@compiled()
def _kind(rng: np.random.Generator) -> int:
    u = rng.random()
    return int(u > _KIND_ODDS[0]) + int(u > _KIND_ODDS[1]) + int(u > _KIND_ODDS[2])


@compiled("contract", "nnan", "nsz", "reassoc")
def _cut(face: Floats, features: Floats, heights: Floats, inside: np.ndarray) -> None:
    """Set the face's level among the runs' heights, and keep `inside` only those above it."""
    _heights(face, features, heights)
    low = high = heights[0]
    for i in range(len(heights)):
        low, high = min(low, heights[i]), max(high, heights[i])
    level = face[_LEVEL] = low + (high - low) * 0.5 * math.erfc(-face[_PLACE] / math.sqrt(2))
    for i in range(len(heights)):
        inside[i] &= heights[i] > level


@compiled()
def _sample(
    features: Floats,
    failed: np.ndarray,
    factorials: Floats,
    powers: Floats,
    draws: int,
    sweeps: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The faces, (draws, pieces, faces, width), and rates of the coldest chain's second half."""
    n, k, chains, pieces = len(failed), int(failed.sum()), len(powers), len(_PIECE_ODDS)
    state = np.zeros((chains, pieces, len(_FACE_ODDS), _WIDTH))
    member = np.zeros((chains, n), np.uint8)  # a bit for each piece that holds the run
    values, rates = np.full(chains, _evidence(0, 0, n, k, factorials)[0]), np.zeros(chains)
    at, piece, heights = np.arange(chains), state[0, 0].copy(), np.empty(n)
    inside, bits = np.empty(n, np.uint8), np.empty(n, np.uint8)
    n_inputs = features.shape[1]
    kept, kept_rates = np.zeros((draws, pieces, len(_FACE_ODDS), _WIDTH)), np.zeros(draws)
    for sweep in range(sweeps):
        for t, c in enumerate(at):
            for p in range(pieces):
                u, used = rng.random(), state[c, p, 0, COUNT] > 0
                if u < _RENEW:  # Draw the piece afresh, which may leave it out.
                    on = u < _RENEW * _PIECE_ODDS[p]
                    if not (on or used):
                        continue
                    for j in range(len(piece)):
                        _draw(piece[j], on and rng.random() < _FACE_ODDS[j], n_inputs, rng)
                elif used:
                    piece[:] = state[c, p]
                    _propose(piece, n_inputs, rng)
                else:
                    continue
                inside[:] = piece[0, COUNT] > 0
                for face in piece:
                    if face[COUNT]:
                        _cut(face, features, heights, inside)
                size, hits, others = 0, 0, np.uint8(255 - (1 << p))
                for i in range(n):
                    bits[i] = (member[c, i] & others) | (inside[i] << p)
                    size += bits[i] > 0
                    hits += (bits[i] > 0) & failed[i]
                value, rate = _evidence(size, hits, n, k, factorials)
                if -rng.standard_exponential() < powers[t] * (value - values[c]):
                    state[c, p], member[c], values[c], rates[c] = piece, bits, value, rate
        for t in range(sweep % 2, chains - 1, 2):
            gain = (powers[t] - powers[t + 1]) * (values[at[t + 1]] - values[at[t]])
            if -rng.standard_exponential() < gain:
                at[t], at[t + 1] = at[t + 1], at[t]
        if 2 * sweep >= sweeps:
            draw = (2 * sweep - sweeps) * draws // sweeps
            kept[draw], kept_rates[draw] = state[at[0]], rates[at[0]]
    return kept, kept_rates
