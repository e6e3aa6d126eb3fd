"""If data are drawn from the model, an exact sampler's draws are distributed as the true parameters are."""

from dataclasses import replace
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import Predictive
from scipy.stats import kstest, norm
from support import (
    FIXED,
    LIKELIHOODS,
    assert_same_mean,
    encoded,
    slow,
    small_default_model,
    with_a_category,
)

from ppl_models.diagnostics.probes import Probes
from ppl_models.inference.backend import Data
from ppl_models.inference.mcmc import auto, nuts
from ppl_models.inference.mcmc.collapsed.ensemble import _stretch
from ppl_models.inference.mcmc.collapsed.exchange import exchange, mirror
from ppl_models.inference.mcmc.collapsed.kernels import CrankNicolson, Hamiltonian
from ppl_models.inference.mcmc.collapsed.target import Position, Tails, Target
from ppl_models.inference.mcmc.collapsed.trajectories import Isokinetic, NoUTurn
from ppl_models.models.capabilities import whitened_outputs
from ppl_models.models.settings import ModelSettings
from ppl_models.predictors.weight_draws import WeightDraws

X = np.random.default_rng(0).normal(size=(8, 2))


@pytest.mark.parametrize(
    "kernel_name", [slow("pCN"), slow("HMC"), "HMC in strides", slow("NUTS"), slow("MCLMC")]
)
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
        kernel_type = {"NUTS": partial(NoUTurn, max_tree_depth=3), "MCLMC": Isokinetic}.get(
            kernel_name, Hamiltonian
        )
        kernel = CrankNicolson() if kernel_name == "pCN" else kernel_type(root, *leapfrogs)
        start = kernel.start(target, position, start_key)._replace(evaluation=target.evaluate(position))
        end, acceptance = jax.lax.scan(
            lambda state, key: ((moved := kernel(target, state, 0.3, key))[0], moved[1].acceptance),
            start,
            jax.random.split(chain_key, 10),
        )

        def statistics(state):
            sizes = [jnp.mean(layer**2, axis=0) for layer in state.position.layers]
            return jnp.hstack(
                [state.evaluation.log_likelihood, *sizes, *jax.tree.leaves(state.position.scales)]
            )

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
                [target.evaluate(value).log_likelihood, *(jnp.mean(value.layers[0] ** n, 0) for n in (1, 2))]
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
            lambda value: target.evaluate(Position((value[:, None] * start.layers[0],), {})).log_likelihood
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
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_a_stretch_from_the_truth_leaves_the_default_models_joint_distribution_unchanged(likelihood, float64):
    """Geweke's test again, on all that a chain does between its draws."""
    model, x = small_default_model(likelihood), with_a_category(X)
    truth = Predictive(model, num_samples=600, return_sites=["y", *model.inferred, *model.weight_shapes()])
    truths, changes = jax.device_get(truth(jax.random.key(0), x)), []
    stretch, rng = jax.jit(_stretch), np.random.default_rng(0)
    for index, y in enumerate(truths.pop("y")):
        sites = {name: values[index] for name, values in truths.items()}
        target = Target.of(model, Data(x, y, Probes(x[:1], np.array(["at_data"]))))
        layers = [np.column_stack([sites[f"raw_weight_{i}"], sites[f"raw_bias_{i}"]]) for i in range(2)]
        scales = {name: np.log(sites[name] - model.scale_floors()[name]) for name in target.moved}
        head, tails = layers[1][len(target.regressed) :], target.tails
        position = Position((layers[0],), scales, head if len(head) else None)
        if whitened_outputs(model):  # The raw weights are affine in the whitened ones.
            zero = jax.tree.map(np.asarray, position._replace(head=0 * head))
            origin, slopes = raw_head(target, zero)
            position = position._replace(head=np.linalg.solve(slopes[0, :, 0], (head - origin)[0])[None])
        if tails:
            noise = model.observe(model.outputs(sites, x), sites, x)
            squares = np.resize(((y - noise.loc) / noise.scale) ** 2, tails.precisions.shape)
            df = sites["likelihood_df"]
            tails = Tails(df, rng.gamma((df + 1) / 2, 2 / (df + squares)))
        kernel = Hamiltonian(jax.tree.map(lambda _: np.ones(()), position), np.int64(3))
        drawn = stretch(target, kernel, 1, 0.0, 0.0, position, tails, 0.25, index)[-1]
        ends = {name: values[-1] for name, values in drawn.sites.items()}
        changes.append(
            [statistics(model, ends) - statistics(model, sites), drawn.stats["acceptance_rate"].mean()]
        )
    changes, acceptance = map(np.array, zip(*changes, strict=True))
    assert 0.3 < acceptance.mean() < 0.97
    assert changes.std(axis=0).min() > 0.1  # Everything moves.
    np.testing.assert_array_less(
        np.abs(changes.mean(axis=0)), 4 * changes.std(axis=0) / np.sqrt(len(changes))
    )


@jax.jit
def raw_head(target, position):
    def raw(head):
        return target.evaluate(position._replace(head=head)).head

    return raw(position.head), jax.jacfwd(raw)(position.head)


def statistics(model, sites):
    logs = [np.log(sites[name] - floor).ravel() for name, floor in model.scale_floors().items()]
    return np.hstack([*logs, *(np.mean(np.square(sites[name])) for name in model.weight_shapes())])


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_auto_passes_simulation_based_calibration_on_function_values(likelihood):
    """Talts et al. (2018), through the whole backend: its starting points, warm-up and stopping rule."""
    model, simulations = small_default_model(likelihood), 80
    points = np.column_stack([[X[0], [0.0, 0.0], [3.0, -3.0]], np.eye(3)])  # The last has a new category.
    probes, x = Probes(points, np.array(["at_data", "between", "outside"])), with_a_category(X)
    truths = jax.device_get(Predictive(model, num_samples=simulations)(jax.random.key(0), x))
    functions = WeightDraws(model=model, sites={name: site[None] for name, site in truths.items()}).draws_at(
        points
    )
    settings, ranks = auto.AutoSettings(chains=2, draws=200, max_evaluations=8000), []
    for index, (f, y) in enumerate(zip(functions[0], truths["y"], strict=True)):
        posterior = auto.fit(
            model,
            Data(x, y * (1 if y.dtype.kind == "i" else np.float64(1)), probes),
            jax.random.key(index),
            settings,
        )
        assert posterior.info["sampler"] == "collapsed HMC"
        draws = np.concatenate(posterior.draws_at(points))
        ranks.append(((np.sum(draws < f, axis=0) + 0.5) / (len(draws) + 1)).reshape(3, -1)[:, -1])
    for column in np.transpose(ranks):
        assert kstest(column, "uniform").pvalue > 0.001
        assert np.mean(norm.ppf(column) ** 2) == pytest.approx(1, abs=3.5 * np.sqrt(2 / simulations))


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_auto_agrees_with_a_long_nuts_run_of_the_same_numpyro_function(likelihood):
    model, x = small_default_model(likelihood), with_a_category(np.random.default_rng(1).normal(size=(16, 2)))
    sites = {
        name: np.ones(shape) / 2 for name, shape in model.weight_shapes().items()
    } | model.typical_scales()
    sites |= {"noise": np.full(np.shape(sites["noise"]), 0.6)} if "noise" in sites else {}
    y = np.asarray(model.observe(model.outputs(sites, x), sites, x).sample(jax.random.key(2)))
    data = Data(x, y * (1 if y.dtype.kind == "i" else np.float64(1)), Probes(x[:6], np.repeat("at_data", 6)))
    ours = auto.fit(model, data, jax.random.key(0), auto.AutoSettings(draws=3000))
    theirs = nuts.fit(
        model, data, jax.random.key(0), nuts.NUTSSettings(collapse=False, draws=3000, target_accept=0.95)
    )
    functions = [posterior.draws_at(x[:6]) for posterior in (ours, theirs)]
    assert_same_mean(*functions)
    assert_same_mean(*(np.abs(f - functions[1].mean(axis=(0, 1))) for f in functions))
    for name in model.inferred:
        assert_same_mean(*(np.log(posterior.sites[name]) for posterior in (ours, theirs)))
