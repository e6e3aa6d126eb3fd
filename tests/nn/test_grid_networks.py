import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ppl_models.nn.grid_networks import Separable

pytestmark = pytest.mark.compile_bound


@pytest.mark.parametrize("grid", [(20,), (6, 5)])
def test_draws_taken_in_turn_give_the_values_and_gradients_of_one_batch(grid):
    rng = np.random.default_rng(0)
    network = Separable(len(grid), (3, 8, 2), 2, 3, rng)
    draws = rng.normal(size=(4, 2, *grid, 3)).astype("float32")

    @jax.jit
    @jax.value_and_grad
    def summed(arguments):
        values = arguments[0](arguments[1]).ravel()
        return jnp.sin(values + jnp.arange(len(values))).sum()

    in_turn, at_once = (summed((network, maps)) for maps in (draws, draws.reshape(8, *grid, 3)))
    for ours, expected in zip(*map(jax.tree.leaves, (in_turn, at_once)), strict=True):
        np.testing.assert_allclose(ours.ravel(), expected.ravel(), rtol=1e-4, atol=1e-4)
