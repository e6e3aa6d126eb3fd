"""Mean-field variational inference: NumPyro's SVI with `AutoNormal`."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO, init_to_value
from numpyro.infer.autoguide import AutoGuide, AutoMultivariateNormal, AutoNormal
from pydantic import Field

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.descent import Descent, DescentSettings, adam, descend
from ppl_models.inference.weight_draws import WeightDraws
from ppl_models.models.bnn import BNN
from ppl_models.settings import Count


class SVISettings(DescentSettings):
    particles: Count = Field(2, description="draws in each estimate of the ELBO")
    initialisation: Literal["prior", "thesis"] = Field(
        "prior",
        description="prior: means drawn from the prior, sds a hundredth of its. "
        "thesis: as Foong (2022), weight means of sd 1/√(2 fan-out), bias means of 0, sds of 1e-5",
    )


class _MeanField(AutoNormal):
    scale_constraint = constraints.positive  # The sd is the exponential of a free parameter.


def starting_point(
    model: BNN, key: PRNGKeyArray, initialisation: str
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The guide's first means, and those first sds that differ from 0.01, in the units of the sites."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    scales = model.typical_scales()
    if initialisation == "prior":
        means, sds = {name: rng.normal(size=shape) for name, shape in model.weight_shapes().items()}, {}
    else:
        layers = list(zip(model.layer_shapes, model.prior_sds(scales), strict=True))
        means = model.weight_sites(
            [
                (rng.normal(0, (2 * shape[0]) ** -0.5, shape) / sd[0], np.zeros(shape[0]))
                for shape, sd in layers
            ]
        )
        sds = model.weight_sites(
            [(np.full(shape, 1e-5) / sd[0], np.full(shape[0], 1e-5) / sd[1]) for shape, sd in layers]
        )
    return jax.tree.map(jnp.asarray, (scales | means, sds))


def fit_guide(
    model: BNN, data: Data, key: PRNGKeyArray, settings: SVISettings, *, full_rank: bool = False
) -> tuple[AutoGuide, dict[str, Any], Descent]:
    """A guide, its fitted parameters, and the record of the fit."""
    start_key, svi_key = jax.random.split(key)
    means, sds = starting_point(model, start_key, settings.initialisation)
    family, elbo = (AutoMultivariateNormal, Trace_ELBO) if full_rank else (_MeanField, TraceMeanField_ELBO)
    guide = family(model, init_loc_fn=init_to_value(values=means), init_scale=0.01)
    svi = SVI(model, guide, adam(settings), elbo(settings.particles))
    x, y = jnp.asarray(data.x), jnp.asarray(data.y)
    first_sds = {} if full_rank else {f"{name}_auto_scale": sd for name, sd in sds.items()}
    descent = descend(
        lambda state: svi.update(state, x, y),
        lambda state: svi.optim.get_params(state.optim_state),
        svi.init(svi_key, x, y, init_params=first_sds or None),
        settings,
        rows=len(y),
        title="Variational inference",
    )
    return guide, svi.constrain_fn(descent.parameters), descent


def fit(model: BNN, data: Data, key: PRNGKeyArray, settings: SVISettings) -> WeightDraws:
    fit_key, draw_key = jax.random.split(key)
    guide, parameters, descent = fit_guide(model, data, fit_key, settings)
    names = [*model.inferred, *model.weight_shapes()]

    @jax.jit
    def draw(key: PRNGKeyArray) -> dict[str, Array]:
        sites = guide.sample_posterior(key, parameters, sample_shape=(1, settings.draws))
        return {name: sites[name] for name in names}

    return WeightDraws(model=model, sites=jax.device_get(draw(draw_key)), **descent.outcome())


BACKEND = Backend(
    "svi", "mean-field variational inference, by NumPyro's SVI with AutoNormal", SVISettings, fit
)
