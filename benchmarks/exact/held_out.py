"""Problems that were written after the defaults had been fixed, and are reported apart."""

import numpy as np

from benchmarks.exact.problem import Floats, Problem
from benchmarks.exact.simulators import softplus, stretch

DEPTHS, MONTHS = np.linspace(0.5, 8, 16), np.arange(12)
CENSUSES = np.arange(1, 31)
RAIN_DAYS = np.arange(120)
CHANNELS = np.linspace(0, 1, 200)


def borehole(unit: Floats) -> Floats:
    """Monthly temperatures down a borehole, as the seasons diffuse into ground that water cools."""
    log_diffusivity, swing, seepage = stretch(unit, (1.5, 3.8), (6, 14), (-3, 3))[..., None, None]
    diffusivity, frequency = np.exp(log_diffusivity), 2 * np.pi
    decay = (seepage - np.sqrt(seepage**2 + 4j * frequency * diffusivity)) / (2 * diffusivity)
    wave = swing * np.exp(decay * DEPTHS[:, None] + 1j * frequency * MONTHS / 12)
    return (8 + wave.real).reshape(len(unit), -1)


def predators(unit: Floats) -> Floats:
    """The log numbers of prey and of their predators, which cycle, in thirty censuses."""
    growth, capacity, attack, handling, death, *first = stretch(
        unit, (0.7, 1.2), (4, 8), (0.6, 1.1), (0.1, 0.4), (0.3, 0.55), (-0.5, 0.7), (-1, 0)
    )

    def rates(logs: Floats) -> Floats:
        prey, hunters = np.exp(logs)
        eaten = attack / (1 + attack * handling * prey)
        return np.array(
            [growth * (1 - prey / capacity) - eaten * hunters, eaten * prey / 2 - death]
        )

    logs, history = np.array(first), []
    for _ in CENSUSES:
        for _ in range(4):  # the midpoint rule, with half a year between censuses
            logs = logs + rates(logs + rates(logs) / 16) / 8
        history.append(logs)
    return np.transpose(history).reshape(len(unit), -1)


def catchment(unit: Floats) -> Floats:
    """The log flow of a river fed by snow, soil, a fast store and groundwater, over one spring."""
    threshold, melting, capacity, shape, drying, split, fast, slow, snow = stretch(
        unit,
        (-2, 2),
        (1, 5),
        (60, 200),
        (1, 4),
        (1, 3),
        (0.3, 0.8),
        (0.2, 0.6),
        (0.01, 0.06),
        (50, 200),
    )
    weather = np.random.default_rng(0)
    rains = weather.exponential(12, RAIN_DAYS.size) * (weather.random(RAIN_DAYS.size) < 0.3)
    warmths = -3 + RAIN_DAYS / 8 + weather.normal(0, 2.5, RAIN_DAYS.size)
    soil, quick, ground, flows = capacity / 2, 0.0, 30.0, []
    for rain, warmth in zip(rains, warmths, strict=True):
        melted = snow * -np.expm1(-melting * softplus(warmth - threshold) / (snow + 1))
        snow, water = snow - melted, rain + melted
        runoff = water * np.minimum(soil / capacity, 1) ** shape
        soil = (soil + water - runoff) * (1 - drying / capacity)
        quick, ground = quick + split * runoff, ground + (1 - split) * runoff
        flows.append(fast * quick + slow * ground)
        quick, ground = quick * (1 - fast), ground * (1 - slow)
    return np.log(flows).T


def spectrum(unit: Floats) -> Floats:
    """Light through four overlapping absorption lines, each with a centre, width and depth."""
    centres = np.linspace(0.2, 0.8, 4) + 0.1 * (unit[:, :4] - 0.5)
    widths, depths = 0.04 + 0.06 * unit[:, 4:8], 0.3 + 1.2 * unit[:, 8:]
    offsets = (CHANNELS - centres[..., None]) / widths[..., None]
    return np.exp(-np.sum(depths[..., None] / (1 + offsets**2), axis=1))


HELD_OUT = (
    Problem("borehole", 3, borehole, 0.2, {"depth": DEPTHS, "month": MONTHS}),
    Problem("predators", 7, predators, 0.1, {"species": ["prey", "predator"], "census": CENSUSES}),
    Problem("catchment", 9, catchment, 0.1, {"day": RAIN_DAYS}),
    Problem("spectrum", 12, spectrum, 0.02, {"channel": CHANNELS}),
)
