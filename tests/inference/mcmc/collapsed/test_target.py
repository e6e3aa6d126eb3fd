"""The collapsed density is tied to the NumPyro model's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpyro.distributions import Gamma
from numpyro.distributions.transforms import biject_to
from numpyro.infer import Predictive
from numpyro.infer.util import potential_energy
from support import FIXED, LIKELIHOODS, encoded, slow, slow_but, small_default_model, with_a_category

from ppl_models.inference.mcmc.collapsed.target import Tails, Target
from ppl_models.models.settings import ModelSettings

pytestmark = pytest.mark.usefixtures("float64")

PLAIN = [
    slow({"depth": 0}),
    slow({"depth": 1}),
    slow({"depth": 2, "activation": "relu"}),
    {"depth": 1, **FIXED},
]


@pytest.fixture(params=[*PLAIN, *slow_but(["hurdle"], LIKELIHOODS)], ids=str)
def problem(request):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9, 2))
    if isinstance(request.param, dict):
        model, y = ModelSettings(width=4, **request.param).build(2), rng.normal(size=9)
    else:
        model, x = small_default_model(request.param), with_a_category(x)
        y = np.asarray(
            jax.jit(lambda key: Predictive(model, num_samples=1)(key, x)["y"][0])(jax.random.key(3))
        )
    target = Target.of(model, data := encoded(x, y))
    return model, data, target.given(target.tails and Tails(3.0, rng.gamma(2, size=(1, len(target.x))))), rng


def test_marginal_times_conditional_is_the_models_joint_density(problem):
    model, data, target, rng = problem

    @jax.jit
    def discrepancy(position, key):
        evaluation = target.evaluate(position)
        sites = target.complete(position, evaluation, key)
        free = {name: sites[name] for name in model.weight_shapes()}
        free |= {
            name: biject_to(prior.support).inv(sites[name]) for name, prior in model.scale_priors().items()
        }
        total = target.log_prior(position) + evaluation.log_likelihood
        if found := evaluation.regressions:
            last, output_sd = model.layers(sites)[-1], jnp.append(*model.prior_sds(sites)[-1])
            weights = jnp.column_stack([last.weight, last.bias])[: model.targets]
            normals = jnp.einsum("tij,ti->tj", found.cholesky, weights) - found.whitened_mean
            total += (
                jnp.log(jnp.diagonal(found.cholesky, 0, 1, 2) * output_sd).sum() - jnp.sum(normals**2) / 2
            )
        if position.head is not None:
            change = jax.jacfwd(lambda head: target.evaluate(position._replace(head=head)).head)(
                position.head
            )
            total -= jnp.linalg.slogdet(change.reshape(position.head.size, -1))[1]
        if target.tails:  # The precisions' prior, less their conditional, turns a normal into a Student-t.
            df, precisions = target.tails.df, target.tails.precisions[0, :9]
            noise = model.observe(model.outputs(sites, data.x), sites, data.x)
            conditional = Gamma((df + 1) / 2, (df + ((data.y - noise.loc) / noise.scale) ** 2) / 2)
            total += jnp.sum(Gamma(df / 2, df / 2).log_prob(precisions) - conditional.log_prob(precisions))
        return total + potential_energy(model, (data.x, data.y), {}, free)

    values = [discrepancy(target.start(rng), jax.random.key(seed)) for seed in range(5)]
    np.testing.assert_allclose(values, values[0], atol=1e-7)


def test_the_closed_form_is_the_gradient_of_the_log_density(problem, no_tf32):
    *_, target, rng = problem
    position = target.start(rng)
    gradient = jax.jit(jax.grad(lambda at: target.log_prior(at) + target.evaluate(at).log_likelihood))(
        position
    )
    expected, actual = (
        ravel_pytree(gradient)[0],
        ravel_pytree(jax.jit(Target.logdensity_grad)(target, position))[0],
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_the_value_that_comes_with_a_gradient_is_the_log_density(problem, no_tf32):
    *_, target, rng = problem
    rounded, exact = jax.jit(
        lambda at: (
            target.logdensity_and_grad(at)[0],
            target.log_prior(at) + target.evaluate(at).log_likelihood,
        )
    )(target.start(rng))
    assert float(rounded) == pytest.approx(float(exact), rel=1e-5, abs=1e-3)
