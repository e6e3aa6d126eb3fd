import jax
import numpy as np
import optax
import pytest

from ppl_models.training.packing import Packing
from ppl_models.training.trainer import _matrices

SHAPES = [(16, 20), (3,), (2, 8, 20), (5, 16, 16), (16, 20), (), (2, 20)]


def some_tree(seed):
    return [
        np.random.default_rng([seed, index]).normal(size=shape).astype("f4")
        for index, shape in enumerate(SHAPES)
    ]


@pytest.mark.parametrize("stacks", [False, True])
def test_unpacking_undoes_packing(stacks):
    packing = Packing.of(tree := some_tree(0), stacks=stacks)
    packed = jax.jit(packing.pack)(tree)
    assert len(packed) == (4 if stacks else 2)
    jax.tree.map(np.testing.assert_array_equal, packing.unpack(jax.device_get(packed)), tree)


@pytest.mark.compile_bound
def test_muon_moves_a_stack_as_it_would_each_matrix(no_tf32):
    tree, gradient = some_tree(0), some_tree(1)
    packing = Packing.of(tree, stacks=True)

    def update(gradient, tree, axes):
        muon = optax.contrib.muon(0.1, consistent_rms=0.2, muon_weight_dimension_numbers=axes)
        return muon.update(gradient, muon.init(tree), tree)[0]

    packed = jax.jit(lambda *trees: packing.unpack(update(*map(packing.pack, trees), _matrices)))(
        gradient, tree
    )
    alone = jax.jit(lambda *trees: update(*(one[4] for one in trees), None))(gradient, tree)
    np.testing.assert_allclose(packed[4], alone, atol=1e-5)
