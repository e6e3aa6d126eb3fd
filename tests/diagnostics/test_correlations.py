import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppl_models.diagnostics.correlations import JOINT_LIMIT, joint_distance, some_probes


def pairs(correlation, draws, seed):
    """Of 100 probes, each is correlated with one other alone."""
    first, second = np.random.default_rng(seed).normal(size=(2, 1, draws, 50))
    return np.dstack([first, correlation * first + np.sqrt(1 - correlation**2) * second])


def test_it_is_the_error_in_correlation_however_few_pairs_have_one():
    assert joint_distance(pairs(0.8, 20_000, 0), pairs(0.2, 20_000, 1)) == pytest.approx(0.6, abs=0.01)


def test_two_exact_runs_with_the_least_ess_are_within_the_limit():
    assert (
        max(joint_distance(pairs(0.8, 400, 2 * n), pairs(0.8, 400, 2 * n + 1)) for n in range(20))
        < JOINT_LIMIT
    )


@given(st.integers(0, 2**32 - 1))
def test_the_marginals_have_no_bearing_on_it(seed):
    rng, f = np.random.default_rng(seed), pairs(0.5, 30, seed)
    assert joint_distance(f, f * rng.lognormal(size=100) + rng.normal(size=100)) == pytest.approx(0, abs=1e-9)


def test_one_draw_or_one_probe_has_none():
    f = pairs(0.5, 30, 0)
    assert np.isnan([joint_distance(f, f[:, :1]), joint_distance(f[..., :1], f[..., :1])]).all()


def test_many_probes_and_classes_are_thinned():
    assert len(range(2000)[some_probes(2000, 10)]) <= 60
