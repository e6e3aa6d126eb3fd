from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from ppl_models.checkpoints import Checkpoint
from ppl_models.inference.mcmc.sampling import STRETCH, Chains, Draws, Sampling, SamplingSettings


class Independent(Chains):
    """Standard normals, but the first chain is far off during the stretches that are `astray`."""

    def __init__(self, astray, steps=0.5):
        self.step_sizes, self.positions, self.note = steps, [], ""
        self.data = SimpleNamespace(probes=SimpleNamespace(region=np.array(["at_data"] * 3)))
        self.astray, self.evaluations, self.rng = astray, 0, np.random.default_rng(0)

    def cost(self, thinning):
        return STRETCH * thinning

    def draw(self, thinning):
        f = self.rng.normal(size=(4, STRETCH, 3))
        f[0] += 5 * (self.evaluations // STRETCH in self.astray)
        self.evaluations += self.cost(thinning)
        return Draws({}, f, {"diverging": self.rng.random(f.shape[:2]) < 0.1 * (self.step_sizes > 0.6)})

    def switch_to(self, model):
        pass

    def info(self):
        return {}


@pytest.mark.parametrize(("astray", "converges"), [(range(8), True), (range(15, 23), False)])
def test_a_longer_warm_up_drops_a_late_start_but_not_a_later_excursion(astray, converges):
    sampling = Sampling(Independent(astray), 1, SamplingSettings(enough_draws=1000), cap=10_000)
    assert not sampling.run(30 * STRETCH)
    sampling.extend_warmup()
    assert sampling.mixing.converged == converges
    assert sampling.draws.f.shape[1] == 20 * STRETCH
    assert sampling.info()["budget"]["warmup"] == 10 * STRETCH


def test_steps_are_shortened_until_the_divergences_stop():
    sampling = Sampling(chains := Independent((), steps=1.0), 1, SamplingSettings(), cap=10_000)
    assert sampling.run(10_000)
    assert 0.5 < chains.step_sizes < 0.6
    assert not sampling.draws.stats["diverging"].any()


def test_restarts_and_thinning_survive_being_cut_off_after_every_stretch(tmp_path):
    class CutOff(Independent):
        def save(self, progress):
            super().save(progress)
            raise KeyboardInterrupt

    straight = Sampling(Independent((), steps=1.0), 1, SamplingSettings(draws=100), cap=10_000)
    straight.run(10_000)
    for _ in range(straight.chains.evaluations // STRETCH + 1):
        resumed = Sampling(CutOff((), steps=1.0), 1, SamplingSettings(draws=100), cap=10_000)
        with suppress(KeyboardInterrupt), Checkpoint(tmp_path / "progress", "fit", 0).kept():
            resumed.run(10_000)
    assert resumed.restarts == straight.restarts > 0
    assert resumed.thinning == straight.thinning > 1
    assert resumed.mixing == straight.mixing
    np.testing.assert_array_equal(resumed.draws.f, straight.draws.f)


def test_chains_go_on_to_the_effective_sample_size_that_is_asked_for():
    usual, longer = (
        Sampling(Independent((), steps=0.1), 1, SamplingSettings(enough_draws=50, **settings), cap=10_000)
        for settings in ({}, {"ess": 2000})
    )
    assert usual.run(10_000)
    assert longer.run(10_000)
    assert usual.mixing.ess_bulk < 1000 < 2000 <= longer.mixing.ess_bulk
