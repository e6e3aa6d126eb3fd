import jax
import numpy as np
import pytest
from field_support import architecture_of, random_frames, untrained

from ppl_models.training.settings import TrainSettings
from ppl_models.training.trainer import Trainer

pytestmark = pytest.mark.compile_bound


def outputs(network, frames):
    def compute(network, frames):
        encoded = network.encode(frames)
        return network.decode(encoded, encoded.location, frames.target).parameters

    return np.stack(jax.jit(compute)(network, frames), axis=-1)


@pytest.mark.parametrize(("preset", "count"), [("thesis", 101_625), ("thesis-xl", 407_801)])
def test_the_presets_have_the_layers_of_table_d_1(preset, count):
    network = architecture_of("convcnp", targets=3, preset=preset).assemble(0)
    assert sum(leaf.size for leaf in jax.tree.leaves(network)) == count


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "convcnp"},
        {"name": "convlnp", "global_latent": True},
        {"name": "convlnp", "preset": "thesis"},
    ],
)
def test_circular_padding_makes_it_equivariant_to_rolling(settings):
    network, frames = (
        untrained(**settings, sides=1, circular=True).network,
        random_frames((16, 24), sides=1),
    )
    rolled = jax.tree.map(lambda maps: np.roll(maps, (4, 8), (1, 2)), frames)
    np.testing.assert_allclose(
        outputs(network, rolled), np.roll(outputs(network, frames), (4, 8), (1, 2)), atol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "likelihood", "objective"),
    [("convlnp", "bernoulli-gamma", "npvi"), ("convcnp", "gaussian", "npvi"), ("anp", "gaussian", "ml")],
)
def test_what_is_neither_context_nor_target_reaches_no_loss_or_gradient(name, likelihood, objective):
    trained = untrained(name, targets=2, sides=1, likelihood=likelihood)
    frames = random_frames((8, 8), frames=2, targets=2, sides=1)
    context, target = frames.context, frames.target
    target.live[:, :3], context.live[1], context.side[:, :2] = False, False, np.nan
    step = jax.jit(
        Trainer(trained.architecture, TrainSettings(objective=objective, particles=2), 1).loss_and_gradient
    )
    first, *others = (
        jax.tree.leaves(
            step(trained.network, frames.map(lambda cells, y=y: cells._replace(y=y)), jax.random.key(0))
        )
        for y in (
            np.where(context.live | target.live, context.y.clip(0), np.float32(fill))
            for fill in (0, np.nan, 1e6)
        )
    )
    assert all(np.isfinite(leaf).all() for leaf in first)
    for other in others:
        jax.tree.map(np.testing.assert_array_equal, first, other)


@pytest.mark.parametrize("name", ["convcnp", "convlnp", "acnp"])
def test_a_prediction_does_not_read_its_targets(name):
    network, frames = untrained(name).network, random_frames((8, 8))
    other = frames.map(lambda cells: cells._replace(y=np.where(frames.context.live, cells.y, np.nan)))
    np.testing.assert_array_equal(outputs(network, frames), outputs(network, other))
