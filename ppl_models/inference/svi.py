"""Mean-field variational inference: NumPyro's SVI with `AutoNormal`."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO, init_to_value
from numpyro.infer.autoguide import AutoMultivariateNormal, AutoNormal
from numpyro.infer.svi import SVIState
from numpyro.infer.util import log_density
from pydantic import Field

from ppl_models.inference.backend import Backend, Data, numpy_generator
from ppl_models.inference.compiling import jit
from ppl_models.inference.descent import Descent, DescentSettings, adam, descend
from ppl_models.inference.weight_draws import WeightDraws
from ppl_models.models.bnn import BNN
from ppl_models.settings import Count, Positive


class SVISettings(DescentSettings):
    learning_rate: Positive = Field(0.03, description="Adam's first rate; it falls when the ELBO stalls")
    particles: Count = Field(2, description="draws in each estimate of the ELBO")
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


def infers_scales(model: BNN, rows: int, settings: SVISettings) -> bool:
    """Under a mean field, each well-determined weight adds noise²/rows to the expected squared residual.

    So with as many weights as rows the ELBO is highest where the data are all noise and the function is flat.
    """
    if settings.infer_scales is not None:
        return settings.infer_scales
    return model.depth == 0 or rows >= 10 * model.weight_count


class _MeanField(AutoNormal):
    scale_constraint = constraints.positive  # The sd is the exponential of a free parameter.


Sampler = Callable[[PRNGKeyArray], tuple[dict[str, Array], Array]]
"""From a key to one draw of the model's latent sites and its log density under the guide."""


def starting_point(
    model: BNN, key: PRNGKeyArray, initialisation: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The guide's first means, and those first sds that differ from 0.01, in the units of the sites."""
    rng, scales = numpy_generator(key), model.typical_scales()
    if initialisation == "prior":
        return scales | {name: rng.normal(size=shape) for name, shape in model.weight_shapes().items()}, {}
    means, sds = [], []
    for shape, (weight_sd, bias_sd) in zip(model.layer_shapes, model.prior_sds(scales), strict=True):
        means.append((rng.normal(0, (2 * shape[0]) ** -0.5, shape) / weight_sd, np.zeros(shape[0])))
        sds.append((np.full(shape, 1e-5) / weight_sd, np.full(shape[0], 1e-5) / bias_sd))
    return scales | model.weight_sites(means), model.weight_sites(sds)


def fit_guide(
    model: BNN, data: Data, key: PRNGKeyArray, settings: SVISettings, *, full_rank: bool = False
) -> tuple[Sampler, Descent]:
    """A fitted guide, and the record of its fit."""
    means, sds = starting_point(model, key, settings.initialisation)
    family, elbo = (AutoMultivariateNormal, Trace_ELBO) if full_rank else (_MeanField, TraceMeanField_ELBO)
    first_sds = {} if full_rank else {f"{name}_auto_scale": sd for name, sd in sds.items()}

    def set_up() -> tuple[SVI, SVIState]:
        # A guide learns the model's shape by running it, which outside `jit` compiles hundreds of single
        # operations and takes longer than the fit. So each compiled function sets up one of its own.
        start = init_to_value(values=jax.tree.map(jnp.asarray, means))
        svi = SVI(
            model, family(model, init_loc_fn=start, init_scale=0.01), adam(settings), elbo(settings.particles)
        )
        return svi, svi.init(key, data.x, data.y, init_params=first_sds or None)

    descent = descend(
        lambda state: set_up()[0].update(state, data.x, data.y),
        lambda state: state.optim_state[1][0],
        jit(lambda: set_up()[1])(),
        settings,
        rows=len(data.y),
        title="Variational inference",
    )

    def sample(key: PRNGKeyArray) -> tuple[dict[str, Array], Array]:
        svi, _ = set_up()
        parameters = svi.constrain_fn(descent.parameters)
        log_guide, trace = log_density(handlers.seed(svi.guide, key), (data.x, data.y), {}, parameters)
        return {name: trace[name]["value"] for name in means}, log_guide

    return sample, descent


def draw_many(draw: Callable[[PRNGKeyArray], Any], key: PRNGKeyArray, count: int) -> Any:
    """Independent results of `draw`, as one chain."""
    results = jit(lambda: jax.lax.map(draw, jax.random.split(jax.random.fold_in(key, 2**20), count)))()
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], results)


def fit(model: BNN, data: Data, key: PRNGKeyArray, settings: SVISettings) -> WeightDraws:
    sample, descent = fit_guide(model, data, key, settings)
    sites = draw_many(lambda key: sample(key)[0], key, settings.draws)
    return WeightDraws(model=model, sites=sites, **descent.outcome())


BACKEND = Backend(
    "svi",
    "mean-field variational inference, by NumPyro's SVI with AutoNormal",
    SVISettings,
    fit,
    infers_scales=infers_scales,
)
