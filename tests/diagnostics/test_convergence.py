import numpy as np
import pytest

from ppl_models.diagnostics.convergence import (
    chain_faults,
    frozen_chains,
    levelled_off,
    mixing_by_region,
    r_hat_limit,
)

REGION = np.repeat(["at_data", "between"], 30)


def chains(seed=0, draws=500):
    return np.random.default_rng(seed).normal(size=(4, draws, len(REGION)))


def test_independent_draws_converge_at_every_probe():
    mixing = mixing_by_region(chains(), REGION)
    assert all(part.converged for part in mixing.values())
    assert mixing["between"].ess_bulk == pytest.approx(2000, rel=0.3)


@pytest.mark.parametrize(("shift", "stretch"), [(1, 1), (0, 3)])
def test_one_stray_chain_at_one_probe_fails_its_region_alone(shift, stretch):
    f = chains()
    f[0, :, -1] = stretch * f[0, :, -1] + shift
    mixing = mixing_by_region(f, REGION)
    assert mixing["at_data"].converged
    assert mixing["between"].r_hat > 1.05


def test_too_few_draws_do_not_converge():
    assert not mixing_by_region(chains(draws=60), REGION)["at_data"].converged


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_constant_or_missing_draws_never_pass(value):
    assert not mixing_by_region(np.full_like(chains(), value), REGION)["at_data"].converged


def test_the_limit_starts_at_the_aim_and_grows_slowly():
    assert r_hat_limit(1, 4) == pytest.approx(1.01)
    assert 1.01 < r_hat_limit(30, 4) < r_hat_limit(300, 4) < 1.025


def test_a_frozen_chain_is_named():
    f = chains()
    f[2, 10:] = f[2, 10]
    assert frozen_chains(f) == [2]


def test_a_climbing_log_density_has_not_levelled_off():
    log_density = chains()[..., 0]
    assert levelled_off(log_density)
    log_density[1] += np.linspace(-20, 0, 500)
    assert not levelled_off(log_density)


@pytest.mark.parametrize("seed", range(3))
def test_divergences_fail_unless_they_are_few_and_scattered_over_the_posterior(seed):
    f, chance = chains(seed), np.random.default_rng(seed + 9).random((4, 500))
    assert not chain_faults(f, {"diverging": chance < 0.02})
    assert "9% of transitions" in chain_faults(f, {"divergence_rate": np.full((4, 500), 0.09)})[0]
    for region in (f[..., 7] > 1.6, np.abs(f[..., 7]) < 0.06):  # a tail, and the neck of a funnel
        assert "unlike the others" in chain_faults(f, {"diverging": region & (chance < 0.2)})[0]
