import re
from pathlib import Path

import jax
import numpy as np
import pytest
from support import Linear, assert_mean

import ppl_models as ppl
from ppl_models.inference import registry

MANUAL = Path(__file__).parents[2] / "docs/extending.md"
LINEAR = Linear()


@pytest.fixture(autouse=True)
def forgotten():
    before = dict(registry.BACKENDS)
    yield
    registry.BACKENDS.clear()
    registry.BACKENDS.update(before)
    registry.load_custom_backends.cache_clear()


def test_the_manuals_backend_is_exact_and_its_run_opens_without_it(tmp_path, monkeypatch):
    (code,) = [
        block
        for block in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)
        if "register_" in block
    ]
    (tmp_path / "mine.py").write_text(code)
    monkeypatch.setenv("PPL_BACKENDS", str(tmp_path / "mine.py"))
    registry.load_custom_backends.cache_clear()
    assert ppl.catalogue()["settings"]["inference.metropolis.step"]["default"] == 0.05
    run = LINEAR.fit("metropolis")
    assert run.check().converged
    assert_mean(LINEAR.coefficients(run), LINEAR.mean)
    assert_mean((LINEAR.coefficients(run) - LINEAR.mean) ** 2, LINEAR.sd**2)
    with pytest.warns(ppl.ConvergenceWarning):
        LINEAR.fit("metropolis", step=1e-4)
    with pytest.raises(ppl.InputError, match=r"inference\.metropolis\.step"):
        LINEAR.fit("metropolis", stepp=1)

    run.save(tmp_path / "run.nc")
    del registry.BACKENDS["metropolis"]
    assert ppl.load(tmp_path / "run.nc").predict(LINEAR.table).equals(run.predict(LINEAR.table))


def test_its_own_doubts_make_a_run_unconverged():
    def guess(log_density, start, key):
        return jax.vmap(start)(jax.random.split(key, 10)), ["It only guessed."]

    ppl.register_backend("guess", guess)
    with pytest.warns(ppl.ConvergenceWarning, match="only guessed"):
        assert LINEAR.fit("guess").check().r_hat is None


def test_mistakes_are_named():
    ppl.register_backend("flat", lambda log_density, start, key: start(key))
    with pytest.raises(ppl.FitError, match="draws × 3"):
        LINEAR.fit("flat")
    ppl.register_backend("lost", lambda log_density, start, key: np.full((9, 3), np.nan))
    with pytest.raises(ppl.FitError, match="not finite"):
        LINEAR.fit("lost")
    with pytest.raises(ppl.InputError, match="already"):
        ppl.register_backend("nuts", lambda log_density, start, key: None)
    with pytest.raises(ppl.InputError, match="no default"):
        ppl.register_backend("bare", lambda log_density, start, key, *, steps: None)
