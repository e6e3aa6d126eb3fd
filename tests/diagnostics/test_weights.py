import numpy as np
import pytest
from scipy.special import logsumexp

from ppl_models.diagnostics.weights import effective_draws, pareto_k_limit, smooth


@pytest.mark.parametrize("shape", [0.2, 1.0])
def test_pareto_k_recovers_the_tail_of_the_ratios(shape):
    log_ratios = shape * np.random.default_rng(0).exponential(size=40_000)
    log_weight, pareto_k = smooth(log_ratios)
    assert pareto_k == pytest.approx(shape, abs=0.15)
    assert logsumexp(log_weight) == pytest.approx(0, abs=1e-9)
    assert np.corrcoef(log_weight, log_ratios)[0, 1] > 0.99


def test_effective_draws_at_both_extremes():
    assert effective_draws(np.full(100, -1e4)) == pytest.approx(100)
    assert effective_draws(np.append(np.zeros(99), 1e3)) == pytest.approx(1)


def test_the_limit_on_pareto_k_depends_on_the_draws():
    assert [pareto_k_limit(draws) for draws in (100, 1000, 4000)] == pytest.approx([1 / 2, 2 / 3, 0.7])
