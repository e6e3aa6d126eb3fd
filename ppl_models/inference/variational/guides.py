"""Fitting one of NumPyro's Gaussian guides, for `svi` and `importance`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO, init_to_value
from numpyro.infer.autoguide import AutoLowRankMultivariateNormal, AutoMultivariateNormal, AutoNormal
from numpyro.infer.svi import SVIState
from numpyro.infer.util import log_density
from numpyro.primitives import Messenger
from pydantic import Field

from ppl_models.compilation import jit
from ppl_models.inference.backend import Data, beyond_memory, numpy_generator
from ppl_models.inference.batches import batch_size
from ppl_models.inference.density import Density
from ppl_models.inference.descent import Descent, DescentSettings, adam, descend
from ppl_models.inference.variational.local_reparameterisation import LocalELBO
from ppl_models.models.capabilities import HasLayers, has_dense_layers
from ppl_models.models.model import Model, Sites
from ppl_models.settings import Count, Positive

Family = Literal["mean-field", "low-rank", "full-rank"]

Sampler = Callable[[PRNGKeyArray], tuple[dict[str, Array], Array]]
"""From a key to one draw of the model's latent sites and its log density under the guide."""


class GuideSettings(DescentSettings):
    guide: Family | None = Field(
        None, description="mean-field, low-rank or full-rank. Unset, full-rank up to 64 weights"
    )
    rank: Count = Field(10, description="the rank of a low-rank guide's covariance, beside its diagonal")
    learning_rate: Positive = Field(0.03, description="Adam's first rate; it falls when the ELBO stalls")
    particles: Count = Field(2, description="draws in each estimate of the ELBO")
    local_reparameterisation: bool = Field(
        False,
        description="draw each row's pre-activations, not the weights; for a bnn with a mean field. Under "
        "Gaussian noise and fixed scales, svi then takes the last two layers in closed form",
    )
    initialisation: Literal["prior", "thesis"] = Field(
        "prior",
        description="prior: means drawn from the prior, sds a hundredth of its. "
        "thesis: as Foong (2022), weight means of sd 1/√(2 fan-out), bias means of 0, sds of 1e-5",
    )
    infer_scales: bool | None = Field(
        None,
        description="whether the guide covers the scales and noise, or takes point estimates of them. Unset, "
        "it covers them only with no hidden layer, or with ten rows for each weight",
    )


def infers_scales(model: Model, rows: int, settings: GuideSettings) -> bool:
    """Whether the guide covers the scales and noise.

    Under a mean field, each well-determined weight adds noise²/rows to the expected squared residual.
    So with as many weights as rows the ELBO is highest where the data are all noise and the function is flat.
    """
    if settings.infer_scales is not None:
        return settings.infer_scales
    return (isinstance(model, HasLayers) and len(model.layer_shapes) == 1) or rows >= 10 * model.weight_count


def refusal(model: Model, rows: int, settings: GuideSettings) -> str | None:
    if settings.local_reparameterisation and not (has_dense_layers(model) and settings.guide == "mean-field"):
        return "Local reparameterisation needs the model bnn and guide=mean-field. Turn it off."
    if settings.initialisation == "thesis" and not isinstance(model, HasLayers):
        return "The thesis's initialisation needs a built-in model. Use initialisation=prior."
    return refusal_by_memory(settings.guide, settings.rank, model.weight_count)


def refusal_by_memory(family: Family | None, rank: int, unknowns: int) -> str | None:
    cells = unknowns * {"full-rank": unknowns, "low-rank": rank}.get(family or "", 1)
    alternatives = "Set this backend's guide to mean-field, or to low-rank with a small rank."
    return beyond_memory(32 * cells, f"A {family} guide over {unknowns:,} weights", alternatives)


def guide_type(family: Family, rank: int) -> Any:
    low_rank = partial(AutoLowRankMultivariateNormal, rank=rank)
    return {"mean-field": _MeanField, "low-rank": low_rank, "full-rank": AutoMultivariateNormal}[family]


class _MeanField(AutoNormal):
    scale_constraint = constraints.positive  # The sd is the exponential of a free parameter.


class _ScaledLikelihood(Messenger):
    """Makes a batch's likelihood count for all the rows."""

    def __init__(self, model: Model, factor: float) -> None:
        self.factor = factor
        super().__init__(model)

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] == "y":
            msg["scale"] = self.factor * (1 if msg["scale"] is None else msg["scale"])


def starting_point(model: Model, data: Data, key: PRNGKeyArray, initialisation: str) -> tuple[Sites, Sites]:
    """The guide's first means, and those first sds that differ from 0.01, in the units of the sites."""
    if initialisation == "prior" or not isinstance(model, HasLayers):
        density = Density(model, len(data.y))
        sites = density.as_draws(density.start(data, key)[None, None])
        return {name: value[0, 0] for name, value in sites.items()}, {}
    rng, scales, means, sds = numpy_generator(key), model.typical_scales(), [], []
    for shape, (weight_sd, bias_sd) in zip(model.layer_shapes, model.prior_sds(scales), strict=True):
        means.append((rng.normal(0, (2 * shape[0]) ** -0.5, shape) / weight_sd, np.zeros(shape[0])))
        sds.append((np.full(shape, 1e-5) / weight_sd, np.full(shape[0], 1e-5) / bias_sd))
    return scales | model.weight_sites(means), model.weight_sites(sds)


def fit_guide(
    model: Model, data: Data, key: PRNGKeyArray, settings: GuideSettings, family: Family
) -> tuple[Sampler, Descent]:
    """A fitted guide, and the record of its fit."""
    means, sds = starting_point(model, data, key, settings.initialisation)
    first_sds = {f"{name}_auto_scale": sd for name, sd in sds.items() if family == "mean-field"}
    guide = guide_type(family, settings.rank)
    size = batch_size(model, len(data.y), settings.batch_size)
    batch, target = (data.x[:size], data.y[:size]), _ScaledLikelihood(model, len(data.y) / size)
    # Closed-form KL terms would be tempered along with the prior, entropy and all.
    closed_form = family == "mean-field" and model.temperature == 1
    elbo = (TraceMeanField_ELBO if closed_form else Trace_ELBO)(settings.particles)
    if settings.local_reparameterisation:
        assert isinstance(model, HasLayers)
        elbo = LocalELBO(model, len(data.y), settings.particles)

    def set_up() -> tuple[SVI, SVIState]:
        # A guide learns the model's shape by running it, which outside `jit` compiles hundreds of single
        # operations and takes longer than the fit. So each compiled function sets up a new one.
        start = init_to_value(values=jax.tree.map(jnp.asarray, means))
        svi = SVI(target, guide(model, init_loc_fn=start, init_scale=0.01), adam(settings), elbo)
        return svi, svi.init(key, *batch, init_params=first_sds or None)

    descent = descend(
        lambda state, batch, _: set_up()[0].update(state, batch.x, batch.y),
        lambda state: state.optim_state[1][0],
        jit(lambda: set_up()[1])(),
        model,
        data,
        key,
        settings,
        "Variational inference",
    )

    def sample(key: PRNGKeyArray) -> tuple[dict[str, Array], Array]:
        svi, _ = set_up()
        parameters = svi.constrain_fn(descent.parameters)
        log_guide, trace = log_density(handlers.seed(svi.guide, key), batch, {}, parameters)
        return {name: trace[name]["value"] for name in means}, log_guide

    return sample, descent


def draw_many(draw: Callable[[PRNGKeyArray], PyTree], key: PRNGKeyArray, count: int) -> PyTree:
    """Independent results of `draw`, as one chain."""
    results = jit(lambda: jax.lax.map(draw, jax.random.split(jax.random.fold_in(key, 2**20), count)))()
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], results)
