from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.inference.mcmc import auto
from ppl_models.inference.mcmc.collapsed import warmup
from ppl_models.inference.mcmc.collapsed.kernels import CrankNicolson
from ppl_models.inference.mcmc.collapsed.target import Position

FIXED = {"width": 50, "input_scales": False, "bias_scale": 1}


def smooth_table():
    x = (rng := np.random.default_rng(0)).normal(size=(300, 3))
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2], 0.3))


@pytest.mark.parametrize(
    ("step", "leapfrogs", "negligible", "thinning", "kernel"),
    [
        (0.25, 3, 1e9, 8, CrankNicolson),
        (0.25, 3, 0, 1, str),
        (0.25, 30, 0, 8, CrankNicolson),
        (0.01, 30, 1e9, 1, str),
    ],
)
def test_the_choice_of_kernel_follows_their_costs(step, leapfrogs, negligible, thinning, kernel, monkeypatch):
    chains = SimpleNamespace(
        evaluations=0,
        positions=[Position((np.zeros(1),), {})],
        kernel=CrankNicolson(),
        target=SimpleNamespace(moved=()),
    )
    monkeypatch.setattr(warmup, "_tune_crank_nicolson", lambda *_: step)
    monkeypatch.setattr(warmup, "tune_hamiltonian", lambda *_: setattr(chains, "kernel", "HMC") or leapfrogs)
    assert warmup.warm_up(chains, 1000, negligible) == thinning
    assert isinstance(chains.kernel, kernel)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "model", "sampler"),
    [
        (smooth_table(), {"noise": 0.3, "weight_scale": 1.5}, "collapsed HMC"),
        (
            ppl.example("two-clusters").eval("y = y / 10"),
            {"noise": 0.1, "activation": "relu", "weight_scale": 4},
            "collapsed pCN",
        ),
    ],
)
def test_where_crank_nicolson_looks_dear_the_cheaper_kernel_is_kept(table, model, sampler, monkeypatch):
    tuned, tune = [], warmup._tune_crank_nicolson
    monkeypatch.setattr(warmup, "_tune_crank_nicolson", lambda *given: tuned.append(tune(*given)) or tuned[0])
    monkeypatch.setattr(auto, "default_cap", lambda *_: 3000)
    settings = {"inference.auto.max_evaluations": 60_000, "data.standardize": False}
    check = ppl.fit(table, table.columns[-1], model=FIXED | model, settings=settings).check()
    assert tuned[0] > warmup._LEAST_PCN_STEP
    assert check.facts["sampler"] == sampler
    assert check.converged
