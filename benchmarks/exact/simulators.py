"""The problems that the defaults were developed on.

Each function maps (runs, d) in the unit cube to (runs, cells).
"""

import numpy as np
from scipy.special import exprel

from bayes_basis import idealised as paper
from benchmarks.exact.problem import Floats, Problem, central_truth

DAYS = np.arange(2, 151, 2)
WELL_LINE = np.linspace(0.005, 0.995, 100)
MAP_AXIS = np.linspace(0, 1, 24)
HOURS = np.linspace(0.25, 24, 96)
TRANSECT, SURVEYS = np.linspace(0, 1, 80), np.array([0.25, 0.5, 0.75, 1.0])
FLOWLINE = np.linspace(0.025, 1, 40)

# The standard deviation with which each of the climate model's targets is known.
CLIMATE_TARGETS = {
    "warming 1940": 0.02,
    "warming 1970": 0.02,
    "warming 2000": 0.02,
    "warming 2020": 0.02,
    "volcanic cooling": 0.01,
    "volcanic recovery": 0.01,
    "upper heat 2020": 0.3,
    "deep heat 1990": 0.5,
    "deep heat 2020": 0.5,
    "imbalance 2020": 0.03,
    "glacial cooling": 0.15,
    "pliocene warming": 0.15,
}


def stretch(unit: Floats, *ranges: tuple[float, float]) -> Floats:
    """Return a row for each parameter, moved from the unit interval to its range."""
    low, high = np.transpose(ranges)
    return np.ascontiguousarray((low + (high - low) * unit).T)


def logistic(x: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def softplus(x: Floats) -> Floats:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def epidemic(unit: Floats) -> Floats:
    """Prevalence and onsets in an SEIR model with a lockdown. The posterior is a curved ridge."""
    contact, onset, recovery, log_first, reduction, lockdown = stretch(
        unit, (0.25, 0.6), (0.15, 0.35), (0.08, 0.2), (-4, -2.5), (0.2, 0.7), (30, 60)
    )
    half_days = np.arange(2 * DAYS[-1] + 1)[:, None] / 2
    transmission = contact * (1 - reduction * logistic((half_days - lockdown) / 2))

    def rates(state: Floats, half_day: int) -> Floats:
        infected, fell_ill = transmission[half_day] * state[0] * state[2], onset * state[1]
        return np.array([-infected, infected - fell_ill, fell_ill - recovery * state[2]])

    history = np.zeros((DAYS[-1] + 1, 3, len(unit)))
    history[0, :2] = 1 - 10**log_first, 10**log_first
    for day, state in enumerate(history[:-1]):  # classical Runge-Kutta, a day at a time
        k1 = rates(state, 2 * day)
        k2 = rates(state + k1 / 2, 2 * day + 1)
        k3 = rates(state + k2 / 2, 2 * day + 1)
        k4 = rates(state + k3, 2 * day + 2)
        history[day + 1] = state + (k1 + k4) / 6 + (k2 + k3) / 3
    return np.vstack([100 * history[DAYS, 2], 500 * onset * history[DAYS, 1]]).T


def aquifer(unit: Floats) -> Floats:
    """Water levels between two rivers under three recharges, given a cosine series for log K."""
    order = np.arange(1, 11)[:, None]
    resistivity = np.exp((2 - 4 * unit) @ (np.cos(np.pi * order * WELL_LINE) / order))
    wells = 5 * np.exp(-np.square((WELL_LINE - [[0.3], [0.75]]) / 0.08))
    recharged = np.vstack([np.ones_like(WELL_LINE), wells]).cumsum(axis=1) / WELL_LINE.size
    # The flow into the first river is the one that makes both rivers stand at the same level.
    outflow = resistivity @ recharged.T / resistivity.sum(axis=1, keepdims=True)
    gradient = resistivity[:, None] * (outflow[..., None] - recharged)
    return gradient.cumsum(axis=2)[..., 1::2].reshape(len(unit), -1) / WELL_LINE.size


def plume(unit: Floats) -> Floats:
    """A map of a thin plume, whose source, heading, spread, strength and decay are unknown."""
    source_x, source_y, heading, spread, strength, decay = stretch(
        unit, (0.1, 0.4), (0.3, 0.7), (-0.5, 0.5), (0.1, 0.25), (1, 3), (0, 2)
    )[..., None, None]
    dx, dy = MAP_AXIS - source_x, MAP_AXIS[:, None] - source_y
    cos, sin = np.cos(heading), np.sin(heading)
    downwind, crosswind = dx * cos + dy * sin, dy * cos - dx * sin
    width = 0.03 + spread / 20 * softplus(20 * downwind)
    profile = np.exp(-decay * downwind - np.square(crosswind / width) / 2) / width
    return (0.05 * strength * logistic(downwind / 0.03) * profile).reshape(len(unit), -1)


def _whitened_patterns() -> Floats:
    """Return the idealised function's patterns and a constant, times Σ_e^(−1/2)."""
    values, vectors = np.linalg.eigh(np.exp(-np.square(np.arange(10) - np.arange(10)[:, None])))
    root = vectors / np.sqrt(values) @ vectors.T
    return np.vstack([paper.default_patterns().values.reshape(8, -1), np.ones(100)]) @ np.kron(
        root, root
    )


WHITENED_PATTERNS = _whitened_patterns()


def idealised(unit: Floats) -> Floats:
    """The function of Salter et al. (2019) without its noise, whitened by its stated error."""
    a, b, c, d, e, f = 2 * unit.T - 1
    signal = np.exp(-50 * (d - 0.2) ** 2) / (0.1 * np.sqrt(2 * np.pi)) * e / (1.3 + f) / 2
    weights = [signal, 10 * b**2 + 5 * c**2, c + 1.5 * a * b, 2 * b, a * c, a * b, b**3]
    return 3 * np.column_stack([*weights, (b + c) ** 2, np.full_like(a, 2)]) @ WHITENED_PATTERNS


def published_truth(rng: np.random.Generator, d: int) -> Floats:
    """Return the paper's parameters, at which the leading components miss the observations."""
    return (np.array(list(paper.TRUTH.values())) + 1) / 2


def drug(unit: Floats) -> Floats:
    """A drug's level in the blood after a tablet.

    Swapping the rates of absorption and elimination leaves it unchanged, so there are two modes.
    """
    rates = (np.log(0.1), np.log(2))
    *logs, delay = stretch(unit, rates, rates, (np.log(0.5), np.log(2)), (0, 2))[..., None]
    absorption, elimination, clearance = np.exp(logs)
    elapsed = softplus(5 * (HOURS - delay)) / 5
    curve = elapsed * np.exp(-elimination * elapsed) * exprel((elimination - absorption) * elapsed)
    return 10 * absorption * elimination / clearance * curve


def distinct_rates(rng: np.random.Generator, d: int) -> Floats:
    """Draw a truth whose two rates differ enough for the modes to be separate."""
    while True:
        truth = central_truth(rng, d)
        if abs(truth[0] - truth[1]) > 0.3:
            return truth


def front(unit: Floats) -> Floats:
    """Four surveys of a sharp wetting front, which slows as it goes and drains behind."""
    start, reach, exponent, width, drainage = stretch(
        unit, (0, 0.2), (0.3, 0.75), (0.5, 1), (0.008, 0.03), (0, 1.5)
    )[..., None, None]
    behind = start + reach * SURVEYS[:, None] ** exponent - TRANSECT
    return (logistic(behind / width) * np.exp(-drainage * behind)).reshape(len(unit), -1)


def climate(unit: Floats) -> Floats:
    """Twelve targets from a two-layer energy balance whose feedback weakens as it warms.

    Each is in units of its own standard deviation.
    """
    feedback, weakening, upper, deep, exchange, efficacy, doubling, aerosol = stretch(
        unit, (0.8, 2), (0, 0.05), (5, 12), (40, 200), (0.4, 1.1), (0.8, 1.8), (3, 4.5), (-1.6, 0)
    )
    years = np.arange(1850, 2021)
    doublings = 0.75 * np.expm1((years - 1850) / 55) / np.expm1(170 / 55)
    pollution = logistic((years - 1960) / 12)
    eruption = -3.0 * (years == 1992) - 1.2 * (years == 1993)
    surface, abyss = {1849: np.zeros(len(unit))}, {1849: np.zeros(len(unit))}
    for year, gas, haze, ash in zip(years, doublings, pollution, eruption, strict=True):
        warming = surface[year - 1]
        uptake = exchange * (warming - abyss[year - 1])
        forcing = doubling * gas + aerosol * haze + ash
        imbalance = forcing - (feedback - weakening * warming) * warming - (efficacy - 1) * uptake
        surface[year] = warming + (imbalance - uptake) / upper
        abyss[year] = abyss[year - 1] + uptake / deep

    def equilibrium(forcing: Floats) -> Floats:
        return 2 * forcing / (feedback + np.sqrt(feedback**2 - 4 * weakening * forcing))

    targets = [
        *(surface[year] for year in (1940, 1970, 2000, 2020)),
        *(surface[year] - surface[1991] for year in (1993, 1997)),
        upper * surface[2020],
        *(deep * abyss[year] for year in (1990, 2020)),
        imbalance,
        equilibrium(-0.6 * doubling - 4),
        equilibrium(0.6 * doubling),
    ]
    return np.column_stack(targets) / list(CLIMATE_TARGETS.values())


def glacier(unit: Floats) -> Floats:
    """The surface and the log speed of steady, shallow ice along a flowline of 400 km.

    The parameters are the snowfall, its trend inland, the softness, and six knots each for the
    sliding and the bed. Heights are in units of 10 m, and speeds in units of 3%.
    """
    log_snow, trend, log_softness = stretch(unit[:, :3], (-1.9, -0.5), (-0.8, 0.8), (-1, 1))
    knots = np.exp(-0.5 * np.square((FLOWLINE[:, None] - np.linspace(0, 1, 6)) / 0.12))
    knots /= knots.sum(axis=1, keepdims=True)
    sliding = 1e-13 * np.exp(knots @ (4 * unit[:, 3:9].T - 2))
    bed = knots @ (600 * unit[:, 9:].T - 300)
    x = FLOWLINE[:, None]
    flux = 4e5 * np.exp(log_snow) * x * (1 + trend * (x - 1))
    deformation = 4e-17 * np.exp(log_softness)
    surface = np.empty_like(bed)
    height = bed[-1] + 900
    for i in reversed(range(FLOWLINE.size)):  # from the outlet up to the divide
        surface[i], thickness = height, height - bed[i]
        stress = np.cbrt(flux[i] / (thickness * (deformation * thickness + sliding[i])))
        height = height + 1e4 * stress / (9000 * thickness)
    return np.vstack([surface / 10, np.log(flux / (surface - bed)) / 0.03]).T


DEVELOPMENT = (
    Problem("epidemic", 6, epidemic, 0.3, {"series": ["prevalence", "onsets"], "day": DAYS}),
    Problem("aquifer", 10, aquifer, 0.004, {"test": [1, 2, 3], "x": WELL_LINE[1::2]}),
    Problem("plume", 6, plume, 0.1, {"y": MAP_AXIS, "x": MAP_AXIS}),
    Problem(
        "idealised", 6, idealised, 1.0, dict.fromkeys(["s1", "s2"], range(1, 11)), published_truth
    ),
    Problem("drug", 4, drug, 0.03, {"hour": HOURS}, distinct_rates),
    Problem("front", 5, front, 0.05, {"time": SURVEYS, "x": TRANSECT}),
    Problem("climate", 8, climate, 1.0, {"target": list(CLIMATE_TARGETS)}),
    Problem("glacier", 15, glacier, 1.0, {"quantity": ["surface", "speed"], "x": FLOWLINE}),
)
