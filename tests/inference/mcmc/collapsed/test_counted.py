"""`nuts`, `hmc` and `mclmc` on the collapsed posterior."""

import numpy as np
import pytest
from support import sine_table, slow

import ppl_models as ppl
from ppl_models.inference.mcmc.nuts import NUTSSettings
from ppl_models.models.settings import ModelSettings

MODEL = {"width": 32, "weight_scale": 2.0, "bias_scale": 1.0}


@pytest.mark.parametrize(
    ("settings", "depth", "collapses"),
    [
        ({}, 1, True),
        ({"draws": 10, "warmup": 200}, 2, True),
        ({}, 0, False),
        ({"collapse": False}, 1, False),
        ({"step_size": 0.1}, 1, False),
        ({"warmup": 10}, 1, False),
    ],
)
def test_chains_collapse_unless_that_would_ignore_a_setting(settings, depth, collapses):
    stored = NUTSSettings(**settings).model_dump()  # A run's config has every setting.
    assert NUTSSettings(**stored).collapses(ModelSettings(depth=depth).build(2), 100) == collapses


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["nuts", "hmc", "mclmc"])
def test_they_converge_to_the_posterior_of_auto(backend):
    rows = sine_table(30)
    reference, run = (ppl.fit(rows, "y", model=MODEL, inference=name) for name in ("auto", backend))
    assert run.check().converged
    assert run.check().facts["sampler"].startswith("collapsed")
    first, second = (one.diagnostics.function for one in (reference, run))
    errors = (first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))) / first.std(axis=(0, 1))
    assert np.abs(errors).max() < 4 * np.sqrt(2 / 400)
    np.testing.assert_allclose(second.std(axis=(0, 1)), first.std(axis=(0, 1)), rtol=0.2)


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
@pytest.mark.parametrize("backend", [pytest.param("nuts", marks=pytest.mark.compile_bound), slow("hmc")])
def test_the_draws_that_were_asked_for_are_kept_with_their_statistics(backend):
    settings = {f"inference.{backend}": {"warmup": 50, "draws": 30, "chains": 2}}
    run = ppl.fit(sine_table(12), "y", model=MODEL, inference=backend, settings=settings)
    assert run.check().facts["sampler"].startswith("collapsed")
    for name in ("lp", "energy", "n_steps", "diverging"):
        assert run.datatree["sample_stats"][name].shape == (2, 30)
