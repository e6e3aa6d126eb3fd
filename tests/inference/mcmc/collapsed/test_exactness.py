"""If data are drawn from the model, an exact sampler's draws are distributed as the true parameters are."""

from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import Predictive
from scipy.stats import kstest, norm
from support import FIXED, encoded, slow

from ppl_models.diagnostics.probes import Probes
from ppl_models.inference.backend import Data
from ppl_models.inference.mcmc import auto
from ppl_models.inference.mcmc.collapsed.exchange import exchange, mirror
from ppl_models.inference.mcmc.collapsed.kernels import CrankNicolson, Hamiltonian
from ppl_models.inference.mcmc.collapsed.target import Position, Target
from ppl_models.models.settings import ModelSettings

X = np.random.default_rng(0).normal(size=(8, 2))


@pytest.mark.parametrize("kernel_name", [slow("pCN"), slow("HMC"), "HMC in strides"])
def test_transitions_from_the_truth_leave_the_joint_distribution_unchanged(kernel_name, float64):
    """Geweke's (2004) test, on the scales, the weights' size and the fit to the data."""
    scales = FIXED if kernel_name == "pCN" else {"noise_floor": 0.2}
    model = ModelSettings(depth=2, width=3, activation="tanh", **scales).build(2)
    template = Target.of(model, encoded(X, np.zeros(len(X))))

    def change(key):
        truth_key, start_key, chain_key = jax.random.split(key, 3)
        trace = handlers.trace(handlers.seed(model, truth_key)).get_trace(X)
        sites = {name: site["value"] for name, site in trace.items()}
        target = replace(template, y=jnp.zeros_like(template.y).at[: len(X)].set(sites["y"]))
        position = Position(
            tuple(jnp.column_stack([sites[f"raw_weight_{i}"], sites[f"raw_bias_{i}"]]) for i in range(2)),
            {name: biject_to(prior.support).inv(sites[name]) for name, prior in model.scale_priors().items()},
        )
        root = jax.tree.map(lambda _: jnp.ones(()), position)
        root = root._replace(layers=(jnp.tril(jnp.full((3, 3), 0.7)), root.layers[1]))
        leapfrogs = (4,) if kernel_name == "HMC" else (6, 3)
        kernel = CrankNicolson() if kernel_name == "pCN" else Hamiltonian(root, *leapfrogs)
        start = kernel.start(position, target.regress(position).log_likelihood, start_key)
        end, acceptance = jax.lax.scan(
            lambda state, key: ((moved := kernel(target, state, 0.3, key))[0], moved[1].acceptance),
            start,
            jax.random.split(chain_key, 10),
        )

        def statistics(state):
            sizes = [jnp.mean(layer**2, axis=0) for layer in state.position.layers]
            return jnp.hstack([state.log_likelihood, *sizes, *jax.tree.leaves(state.position.scales)])

        return statistics(end) - statistics(start), acceptance.mean()

    changes, acceptance = jax.jit(lambda keys: jax.lax.map(change, keys))(
        jax.random.split(jax.random.key(0), 6000)
    )
    assert 0.2 < acceptance.mean() < 0.9  # The chains move, and the Metropolis test has work to do.
    np.testing.assert_array_less(
        np.abs(changes.mean(axis=0)), 4 * changes.std(axis=0) / np.sqrt(len(changes))
    )


def test_exchanges_from_the_truth_leave_the_joint_distribution_unchanged(float64):
    model = ModelSettings(width=5, activation="relu", **FIXED | {"noise": 0.05}).build(2)
    template = Target.of(model, encoded(X, np.zeros(len(X))))

    def change(key):
        sites = {
            name: value["value"]
            for name, value in handlers.trace(handlers.seed(model, key)).get_trace(X).items()
        }
        target = replace(template, y=jnp.zeros_like(template.y).at[: len(X)].set(sites["y"]))
        start = Position((jnp.column_stack([sites["raw_weight_0"], sites["raw_bias_0"]]),), {})
        end = jax.lax.fori_loop(
            100, 104, lambda n, value: exchange(target, value, jax.random.fold_in(key, n)), start
        )
        before, after = (
            jnp.hstack(
                [target.regress(value).log_likelihood, *(jnp.mean(value.layers[0] ** n, 0) for n in (1, 2))]
            )
            for value in (start, end)
        )
        return after - before, jnp.isin(end.layers[0], start.layers[0]).mean()

    changes, kept = jax.jit(lambda keys: jax.lax.map(change, keys))(
        jax.random.split(jax.random.key(0), 10_000)
    )
    assert 0.1 < kept.mean() < 0.7
    np.testing.assert_array_less(
        np.abs(changes.mean(axis=0)), 4 * changes.std(axis=0) / np.sqrt(len(changes))
    )


def test_mirroring_visits_each_pattern_of_signs_in_proportion_to_its_likelihood(float64):
    model, rng = ModelSettings(width=3, **FIXED | {"noise": 0.7}).build(2), np.random.default_rng(1)
    target = Target.of(model, encoded(X, rng.normal(size=len(X))))
    start, signs = target.start(rng), np.array(list(product([1, -1], repeat=3)))
    exact = jax.nn.softmax(
        jax.vmap(
            lambda value: target.regress(Position((value[:, None] * start.layers[0],), {})).log_likelihood
        )(signs)
    )
    _, layers = jax.lax.scan(
        lambda value, key: (value := mirror(target, value, key), value.layers[0]),
        start,
        jax.random.split(jax.random.key(0), 20_000),
    )
    visits = (layers[:, None] == signs[:, :, None] * start.layers[0]).all(axis=(2, 3)).mean(axis=0)
    assert np.ptp(exact) > 0.1
    np.testing.assert_allclose(visits, exact, atol=0.015)


@pytest.mark.slow
def test_auto_passes_simulation_based_calibration_on_function_values():
    """Talts et al. (2018), through the whole backend: its starting points, warm-up and stopping rule."""
    model, simulations = ModelSettings(width=3, activation="tanh", noise_floor=0.2).build(2), 80
    probes = Probes(np.array([X[0], [0.0, 0.0], [3.0, -3.0]]), np.array(["at_data", "between", "outside"]))
    truth = Predictive(model, num_samples=simulations)(jax.random.key(0), np.vstack([probes.x, X]))
    settings, ranks = auto.AutoSettings(chains=2, draws=200, max_evaluations=5000), []
    for index, (f, y) in enumerate(zip(truth["f"][:, :3], truth["y"][:, 3:], strict=True)):
        posterior = auto.fit(model, Data(X, np.asarray(y, float), probes), jax.random.key(index), settings)
        draws = posterior.draws_at(probes.x).reshape(-1, 3)
        ranks.append((np.sum(draws < np.asarray(f), axis=0) + 0.5) / (len(draws) + 1))
    for column in np.transpose(ranks):
        assert kstest(column, "uniform").pvalue > 0.003
        assert np.mean(norm.ppf(column) ** 2) == pytest.approx(1, abs=3 * np.sqrt(2 / simulations))
