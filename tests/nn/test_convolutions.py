from functools import partial

import jax
import numpy as np
import pytest

from ppl_models.nn import convolutions

pytestmark = pytest.mark.compile_bound

NATIVE = {
    "plain": convolutions.native,
    "depthwise": convolutions.native_depthwise,
    "halving": partial(convolutions.native, stride=2),
    "doubling": partial(convolutions.native, dilation=2),
}


@pytest.mark.parametrize(("sides", "channels"), [((12,), 3), ((70,), 8), ((6, 8), 3), ((6, 8), 8)])
@pytest.mark.parametrize("kind", NATIVE)
def test_tuned_convolutions_and_their_gradients_are_those_of_lax(kind, sides, channels, float64, monkeypatch):
    monkeypatch.setattr(convolutions, "on_accelerator", lambda: False)
    rng = np.random.default_rng(0)
    maps = rng.normal(size=(2, *sides, channels))
    weight = rng.normal(size=(*[5] * len(sides), channels, *([] if kind == "depthwise" else [4])))

    def value_and_gradients(convolve):
        def both(maps, weight):
            value, pull_back = jax.vjp(convolve, maps, weight)
            return value, *pull_back(jax.numpy.sin(value))

        return jax.jit(both)(maps, weight)

    for tuned, native in zip(
        *map(value_and_gradients, (getattr(convolutions, kind), NATIVE[kind])), strict=True
    ):
        np.testing.assert_allclose(tuned, native, atol=1e-10)
