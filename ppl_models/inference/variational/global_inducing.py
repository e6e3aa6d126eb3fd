"""Variational inference with global inducing points (Ober and Aitchison 2021).

Given the layers below, each layer's weights are the posterior of a linear regression from the inducing
points' activations onto learned pseudo-targets. So the layers are correlated, and the guide is not Gaussian.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, PRNGKeyArray, PyTree
from pydantic import Field

from ppl_models.inference.backend import Backend, Data, KeptDraws, beyond_memory, numpy_generator
from ppl_models.inference.batches import Batch
from ppl_models.inference.density import Density
from ppl_models.inference.descent import DescentSettings, minimise
from ppl_models.inference.variational.guides import draw_many
from ppl_models.models.capabilities import HasLayers, has_dense_layers
from ppl_models.models.model import Model
from ppl_models.nn.activations import ACTIVATIONS
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.random_keys import quick_key
from ppl_models.settings import Count


class GlobalInducingSettings(DescentSettings, KeptDraws):
    inducing_points: Count = Field(
        100, description="they start at training rows, so there are no more than rows"
    )
    max_steps: Count = Field(30_000, description="the cap on steps")


def draw(model: HasLayers, guide: PyTree, key: PRNGKeyArray) -> tuple[dict[str, Array], Array]:
    """One draw of the sites, and its log density under the guide.

    `guide` holds the inducing points, and each layer's pseudo-targets with the log root of their precisions.
    """
    points, layers = guide
    units, drawn, log_guide = model.correlated(points.T), list[tuple[Array, Array]](), jnp.zeros(())
    for (weight_sd, bias_sd), (targets, log_root), layer_key in zip(
        model.prior_sds({}), layers, jax.random.split(key, len(layers)), strict=True
    ):
        units = jnp.vstack([units, points.T]) if model.linear and len(drawn) == model.depth else units
        design = jnp.vstack([units * weight_sd[:, None], jnp.full(units.shape[1], bias_sd)])
        weighted = design * jnp.exp(log_root)
        factor = jnp.linalg.cholesky(weighted @ weighted.T + jnp.eye(len(design)))
        normals = jax.random.normal(layer_key, (len(design), targets.shape[1]), jnp.float32)
        mean = solve_triangular(factor, weighted @ (targets * jnp.exp(log_root)[:, None]), lower=True)
        raw = solve_triangular(factor, mean + normals, lower=True, trans=1).T
        log_guide += jax.scipy.stats.norm.logpdf(normals).sum() + len(raw) * jnp.log(jnp.diag(factor)).sum()
        drawn.append((raw[:, :-1], raw[:, -1]))
        units = ACTIVATIONS[model.activation](raw @ design)
    return model.weight_sites(drawn), log_guide


def fit(model: HasLayers, data: Data, key: PRNGKeyArray, settings: GlobalInducingSettings) -> WeightDraws:
    density = Density(model, len(data.y))

    def loss(guide: PyTree, batch: Batch, key: PRNGKeyArray) -> Array:
        sites, log_guide = draw(model, guide, key)
        vector = jnp.hstack([sites[name].ravel() for name in density.shapes])
        return log_guide - density.of_batch(vector, batch)

    with jax.enable_x64(True):
        start = _first_guide(model, data, numpy_generator(key), settings.inducing_points)
        descent = minimise(loss, start, model, data, key, settings, title="Global inducing points")
        sites = draw_many(lambda key: draw(model, descent.parameters, key)[0], quick_key(key), settings.draws)
    sites = {name: value.astype(np.float32) for name, value in sites.items()}
    return WeightDraws(model=model, sites=sites, **descent.outcome())


def _first_guide(model: HasLayers, data: Data, rng: np.random.Generator, most: int) -> PyTree:
    """Hidden layers near their prior, and an output layer that regresses on some training rows."""
    rows = rng.permutation(len(data.y))[:most]
    x, y, count = data.x[rows].astype(float), data.y[rows], len(rows)
    targets, noise = np.zeros((count, model.output_count)), np.full(count, 0.3 * model.target_sd)
    if model.family.support == "classes":
        targets[np.arange(count), y] = 3.0
    else:
        values = y.reshape(count, -1)
        targets[:, : model.targets] = (
            np.log(values + 0.5) - model.offset if model.family.support == "counts" else values
        )
        noise = x[:, -1] if model.known_noise else np.full(count, np.mean(model.noise or noise))
    hidden = [(rng.normal(size=(count, model.width)), np.full(count, -2.0)) for _ in range(model.depth)]
    return x[:, : model.inputs], [*hidden, (targets, np.log(np.sqrt(len(data.y) / count) / noise))]


def refusal(model: Model, rows: int, settings: GlobalInducingSettings) -> str | None:
    assert isinstance(model, HasLayers)
    cells = sum(fan_in * (fan_in + min(settings.inducing_points, rows)) for _, fan_in in model.layer_shapes)
    return beyond_memory(80 * cells, "The layers' covariances", "Take a narrower network, or use svi.")


BACKEND = Backend(
    "global-inducing",
    "variational inference with global inducing points, correlated across layers",
    GlobalInducingSettings,
    fit,
    infers_scales=False,
    needs="the model bnn",
    accepts=lambda model, rows: has_dense_layers(model),
    refusal=refusal,
)
