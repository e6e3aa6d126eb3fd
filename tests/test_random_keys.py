import jax
import numpy as np
import pytest
from scipy.stats import kstest

from ppl_models.random_keys import quick_key


def test_the_stream_is_splitmix64():
    """The published first outputs from the state 1234567."""
    key = jax.random.wrap_key_data(np.array([1234567, 0], "uint32"), impl=jax.random.key_impl(quick_key(0)))
    with jax.enable_x64(True):
        found = jax.random.bits(key, (3,), "uint64").tolist()
    assert found == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize("seed", [0, jax.random.key(0)])
def test_keys_that_are_split_folded_or_seeded_in_turn_give_independent_normals(seed):
    @jax.jit
    def streams(seed):
        key, numbers = quick_key(seed), np.arange(20)
        families = (
            key[None],
            jax.random.split(key, 20),
            jax.vmap(jax.random.fold_in, (None, 0))(key, numbers),
            jax.vmap(quick_key)(numbers + 1),
        )
        return [jax.vmap(lambda key: jax.random.normal(key, (2000,)))(keys) for keys in families]

    normals = np.concatenate(streams(seed))
    assert kstest(normals.ravel(), "norm").pvalue > 0.001
    lagged = np.concatenate([normals[:, 1:], normals[:, :-1]])
    assert np.abs(np.triu(np.corrcoef(lagged), 1)).max() < 4.8 / np.sqrt(2000)
