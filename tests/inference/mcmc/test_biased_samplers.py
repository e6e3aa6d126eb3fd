"""Samplers without a Metropolis test, on a linear model, where their bias can be bounded."""

import numpy as np
import pytest
from support import Linear, sine_table, slow

import ppl_models as ppl

LONG = Linear(rows=1003)


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
@pytest.mark.parametrize(
    ("inference", "settings"),
    [
        ("sgld", {"batch_size": 100, "steps": 200_000}),
        slow("sgld", {"batch_size": 5000, "cyclical": False, "preconditioned": False}),
        slow("sghmc", {"batch_size": 100, "steps": 200_000}),
        slow("sghmc", {}),
        slow("mclmc", {"adjusted": False}),
    ],
    ids=str,
)
def test_it_is_near_the_posterior_of_all_the_rows_and_says_that_it_is_biased(inference, settings):
    run = LONG.fit(inference, **settings)
    LONG.assert_gaussian(run, LONG.covariance, 0.25)
    assert run.check().facts["biased"]
    assert "biased" in run.check().notes[0]
    assert not ppl.compare(run, run).reference_is_exact


def test_a_subspace_that_spans_every_weight_gives_the_posterior():
    run = LONG.fit("subspace", draws=1000)
    assert run.check().converged
    LONG.assert_gaussian(run, LONG.covariance, 0.12)


@pytest.mark.slow
def test_a_smaller_subspace_varies_in_that_many_directions():
    draws = np.concatenate(LONG.coefficients(LONG.fit("subspace", rank=2)))
    spread = np.linalg.svd(draws - draws.mean(axis=0), compute_uv=False)
    assert spread[2] < 1e-3 * spread[1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_a_cycle_that_overheats_is_not_kept():
    settings = {"inference.sghmc": {"step_size": 1, "steps": 10_000}}
    run = ppl.fit(sine_table(), "y", model={"width": 30}, inference="sghmc", settings=settings)
    assert run.predict(sine_table(1))["sd_noise"].item() == pytest.approx(0.1, rel=0.25)
