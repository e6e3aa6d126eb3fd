import equinox as eqx
import jax
import numpyro
import numpyro.distributions as dist
import pytest

from ppl_models.models import capabilities
from ppl_models.models.function import Function
from ppl_models.models.settings import ModelSettings


def line(x, y=None):
    slope = numpyro.sample("slope", dist.Normal())
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(slope * x[:, 0]), obs=y)


def capabilities_of(model):
    found = {
        "scales": isinstance(model, capabilities.HasPriorScales),
        "layers": isinstance(model, capabilities.HasLayers),
        "dense": capabilities.has_dense_layers(model),
        "prior": capabilities.has_gaussian_prior(model),
        "noise": capabilities.has_gaussian_noise(model),
        "last": capabilities.has_gaussian_last_layer(model),
    }
    return " ".join(name for name, has in found.items() if has)


@pytest.mark.parametrize(
    ("settings", "data", "expected"),
    [
        ({}, {}, "scales layers dense prior noise last"),
        ({}, {"targets": 2}, "scales layers dense prior noise"),
        ({"temperature": 0.5}, {}, "scales layers dense prior noise"),
        ({"prior": "laplace"}, {}, "scales layers dense noise"),
        ({"likelihood": "heteroscedastic"}, {}, "scales layers dense prior"),
        ({"likelihood": "student-t"}, {}, "scales layers dense prior"),
        ({"name": "cnn"}, {"image": (4, 4)}, "scales layers prior noise"),
    ],
)
def test_a_built_in_network_has_what_its_settings_allow(settings, data, expected):
    assert capabilities_of(ModelSettings(**settings).build(16, **data)) == expected


def test_a_users_model_cannot_be_taken_apart():
    module = eqx.nn.Linear(2, 1, key=jax.random.key(0))
    assert capabilities_of(ModelSettings().build(2, module=module)) == "scales prior noise"
    assert capabilities_of(Function.of(line, 1, (), 1.0)) == ""
