"""The collapsed density is tied to the NumPyro model's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import potential_energy
from support import FIXED, encoded, slow

from ppl_models.inference.mcmc.collapsed.target import Target
from ppl_models.models.settings import ModelSettings

pytestmark = pytest.mark.usefixtures("float64")

MODELS = [slow({"depth": 0}), slow({"depth": 1}), {"depth": 2, "activation": "relu"}, {"depth": 1, **FIXED}]


@pytest.fixture(params=MODELS, ids=str)
def problem(request):
    rng = np.random.default_rng(0)
    model = ModelSettings(width=4, **request.param).build(2)
    data = encoded(rng.normal(size=(9, 2)), rng.normal(size=9))
    return model, data, Target.of(model, data), rng


def test_marginal_times_conditional_is_the_models_joint_density(problem):
    model, data, target, rng = problem

    @jax.jit
    def discrepancy(position, normals):
        regression = target.regress(position)
        sites = target.complete(position, regression, normals)
        free = {name: sites[name] for name in model.weight_shapes()}
        free |= {
            name: biject_to(prior.support).inv(sites[name]) for name, prior in model.scale_priors().items()
        }
        output_sd = jnp.append(*model.prior_sds(sites)[-1])
        conditional = -normals @ normals / 2 + jnp.log(jnp.diag(regression.cholesky) * output_sd).sum()
        collapsed = target.log_prior(position) + regression.log_likelihood + conditional
        return collapsed + potential_energy(model, (data.x, data.y), {}, free)

    features = model.layer_shapes[-1][1] + 1
    values = [discrepancy(target.start(rng), rng.normal(size=features)) for _ in range(5)]
    np.testing.assert_allclose(values, values[0], atol=1e-7)


def test_the_closed_form_is_the_gradient_of_the_log_density(problem):
    *_, target, rng = problem
    position = target.start(rng)
    gradient = jax.jit(jax.grad(lambda at: target.log_prior(at) + target.regress(at).log_likelihood))(
        position
    )
    expected, actual = (
        ravel_pytree(gradient)[0],
        ravel_pytree(jax.jit(Target.logdensity_grad)(target, position))[0],
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
