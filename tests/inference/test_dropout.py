import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm
from support import FIXED

from ppl_models.inference.dropout import objective
from ppl_models.models.bnn import BNNSettings


@pytest.mark.parametrize("depth", [1, 2])
def test_the_objective_is_the_models_expected_negative_log_density(depth, float64):
    rng, rate, masks = np.random.default_rng(0), 0.2, 20_000
    model = BNNSettings(depth=depth, width=4, activation="tanh", **FIXED).build(2)
    x, y = rng.normal(size=(6, 2)), rng.normal(size=6)
    sites = {name: rng.normal(size=shape) for name, shape in model.weight_shapes().items()}

    def dropped_energy(keep):
        """Dropping a unit zeroes the weights that leave it."""
        masked = sites | {f"raw_weight_{i + 1}": sites[f"raw_weight_{i + 1}"] * keep[i] for i in range(depth)}
        misfit = -jax.scipy.stats.norm.logpdf(y, model.network(masked)(jnp.asarray(x)), model.noise).sum()
        return misfit + sum(jnp.sum(value**2) for value in masked.values()) / 2

    expected = np.asarray(jax.vmap(dropped_energy)(rng.random((masks, depth, 4)) > rate))
    keys = jax.random.split(jax.random.key(0), masks)
    network = model.network(sites)
    actual = np.asarray(
        jax.vmap(lambda key: objective(network, model, jnp.asarray(x), jnp.asarray(y), rate, key))(keys)
    )
    error = np.hypot(expected.std(), actual.std()) / np.sqrt(masks)
    assert abs(actual.mean() - expected.mean()) < norm.isf(1e-4) * error
