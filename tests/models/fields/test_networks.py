import jax
import numpy as np
import pytest
from field_support import plan_of, random_canvas, untrained

from ppl_models.inference.fields.settings import FieldTrainSettings
from ppl_models.inference.fields.steps import FieldStepper

pytestmark = pytest.mark.compile_bound


def outputs(network, frames):
    def compute(network, frames):
        encoded = network.encode(frames)
        return network.decode(encoded, encoded.location, frames)

    return np.asarray(jax.jit(compute)(network, frames))


@pytest.mark.parametrize(("preset", "count"), [("thesis", 101_625), ("thesis-xl", 407_801)])
def test_the_presets_have_the_layers_of_table_d_1(preset, count):
    network = plan_of("convcnp", targets=3, preset=preset).assemble(0)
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
        random_canvas((16, 24), sides=1).frames,
    )
    rolled = jax.tree.map(lambda maps: np.roll(maps, (4, 8), (1, 2)), frames)
    np.testing.assert_allclose(
        outputs(network, rolled), np.roll(outputs(network, frames), (4, 8), (1, 2)), atol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "likelihood", "objective"),
    [("convlnp", "bernoulli-gamma", "npvi"), ("convcnp", "gaussian", "npvi"), ("anp", "gaussian", "ml")],
)
def test_what_is_neither_seen_nor_wanted_reaches_no_loss_or_gradient(name, likelihood, objective):
    plan, network = untrained(name, targets=2, sides=1, likelihood=likelihood)
    frames = random_canvas((8, 8), frames=2, targets=2, sides=1).frames
    frames.wanted[:, :3], frames.seen[1], frames.side[:, :2] = False, False, np.nan
    step = jax.jit(
        FieldStepper(plan, FieldTrainSettings(objective=objective, particles=2), 1).loss_and_gradient
    )
    first, *others = (
        jax.tree.leaves(step(network, frames._replace(y=y), jax.random.key(0)))
        for y in (
            np.where(frames.seen | frames.wanted, frames.y.clip(0), np.float32(fill))
            for fill in (0, np.nan, 1e6)
        )
    )
    assert all(np.isfinite(leaf).all() for leaf in first)
    for other in others:
        jax.tree.map(np.testing.assert_array_equal, first, other)


@pytest.mark.parametrize("name", ["convcnp", "convlnp", "acnp"])
def test_a_prediction_does_not_read_its_targets(name):
    network, frames = untrained(name).network, random_canvas((8, 8)).frames
    other = frames._replace(y=np.where(frames.seen, frames.y, np.nan))
    np.testing.assert_array_equal(outputs(network, frames), outputs(network, other))
