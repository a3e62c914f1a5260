import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.ice_sheet import PRIORS, halfar, simulate
from models.ice_sheet.climate import SEASONAL_AMPLITUDE, Climate, mass_balance
from models.ice_sheet.flow import ICE_DENSITY, ICE_WEIGHT, flow
from models.ice_sheet.geography import continent
from models.ice_sheet.simulator import MANTLE_DENSITY, State, evolve, refine

CENTRE = {name: (low + high) / 2 for name, (low, high) in PRIORS.items()}


@pytest.fixture(scope="module")
def central_run():
    return simulate(**CENTRE)


def test_flow_converges_to_halfars_dome():
    solutions = [halfar.solve(spacing) for spacing in (80e3, 40e3, 20e3)]
    errors = [np.abs(numerical - exact).sum() / exact.sum() for numerical, exact in solutions]
    assert errors[2] < errors[1] < errors[0] < 0.02
    assert errors[2] < 0.003
    numerical, exact = solutions[-1]
    assert exact.max() < 0.7 * halfar.HEIGHT
    assert numerical.max() == pytest.approx(exact.max(), rel=1e-3)


def test_a_ripple_on_a_sliding_slab_decays_at_the_linear_rate():
    length, depth, sliding, years = 1e6, 1000.0, 1e-3, 5000
    wave = np.cos(np.pi * (np.arange(50) + 0.5) / 50)
    slab = depth + np.tile(wave, (101, 1))
    final, _ = flow(slab, 0 * slab, spacing=length / 50, years=years, softness=0, sliding=sliding)
    rate = ICE_WEIGHT * sliding * depth**2 * (np.pi / length) ** 2
    np.testing.assert_allclose(final[50] - depth, np.exp(-rate * years) * wave, atol=2e-3)


@given(seed=st.integers(0, 2**32 - 1))
def test_flow_conserves_mass_and_stays_positive_on_a_rough_bed(seed):
    rng, shape = np.random.default_rng(seed), (9, 12)
    initial = rng.normal(200, 500, shape).clip(0)
    settings = {"spacing": 4e4, "years": 300, "softness": 1e-16, "sliding": 1e-3}
    bed = rng.normal(0, 1000, shape)

    moved, _ = flow(initial, bed, **settings)
    assert moved.sum() == pytest.approx(initial.sum(), rel=1e-12)
    assert np.abs(moved - initial).max() > 1

    sources = {"balance": rng.normal(0, 2, shape), "calving": rng.uniform(0, 1, shape)}
    final, budget = flow(initial, bed, **settings, **sources)
    assert final.min() >= 0
    expected = initial.sum() + (budget.surface - budget.calved) / 4e4**2
    assert final.sum() == pytest.approx(expected, rel=1e-12)


def test_sources_are_applied_at_their_rates():
    slab = np.full((4, 5), 100.0)
    final, budget = flow(slab, slab, spacing=10, years=40, softness=0, balance=0.5, calving=0.2)
    np.testing.assert_allclose(final, 112)
    assert budget == pytest.approx((0.5 * 40 * 2000, 0.2 * 40 * 2000))


def test_the_coupled_budget_closes_across_both_grids():
    coarse, fine = continent(coarsening=2), continent()
    grown, early = evolve(State(0 * coarse.bed, 0 * coarse.bed), coarse, CENTRE, 10_000)
    final, late = evolve(refine(grown), fine, CENTRE, 250)
    assert min(early.calved, late.calved) > 0
    net = early.surface + late.surface - early.calved - late.calved
    assert final.thickness.sum() * (1000 * fine.spacing) ** 2 == pytest.approx(net, rel=1e-11)


def test_a_fast_mantle_floats_the_ice():
    land = continent(coarsening=2)
    parameters = CENTRE | {"mantle_relaxation": 1.0}
    state, _ = evolve(State(0 * land.bed, 0 * land.bed), land, parameters, 1000)
    dry = land.bed > 0
    assert state.thickness[dry].max() > 100
    np.testing.assert_allclose(
        MANTLE_DENSITY * state.depression[dry], ICE_DENSITY * state.thickness[dry], atol=1e-6
    )


def test_mass_balance_equals_a_sum_over_the_year():
    mean = np.linspace(-20, 20, 81)
    phase = 2 * np.pi * (np.arange(20_000)[:, None] + 0.5) / 20_000
    temperature = mean + SEASONAL_AMPLITUDE * np.cos(phase)
    degree_days = 365 * temperature.clip(0).mean(axis=0)
    snow = 0.6 * (temperature < 0).mean(axis=0)
    spent_on_snow = np.minimum(degree_days, snow / 0.003)
    expected = snow - 0.003 * spent_on_snow - 0.008 * (degree_days - spent_on_snow)
    climate = Climate(mean, np.full_like(mean, 0.6))
    actual = mass_balance(climate, 0 * mean, lapse_rate=6, snow_melt=3, ice_melt=8)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_the_central_run_is_a_continental_ice_sheet(central_run):
    assert central_run.sizes == {"y": 150, "x": 194}
    assert 8000 < (central_run > 0).sum() < 11_000
    assert 3 < central_run.max() < 5
    assert central_run.isel(y=[0, -1]).max() == central_run.isel(x=[0, -1]).max() == 0


@pytest.mark.parametrize("name", PRIORS)
def test_every_parameter_moves_the_ice(central_run, name):
    change = simulate(**CENTRE | {name: PRIORS[name][0]}) - central_run
    assert np.sqrt((change.where(central_run > 0) ** 2).mean()) > 0.01


def test_bad_parameters_are_named():
    with pytest.raises(TypeError, match="remove \\['slidding'\\]"):
        simulate(**CENTRE, slidding=1.0)
    for value in (-1.0, np.nan, 1e9):
        with pytest.raises(ValueError, match="Expected sliding from"):
            simulate(**CENTRE | {"sliding": value})
