"""Fitting one of NumPyro's Gaussian guides, for `svi` and `importance`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
import numpyro
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO, init_to_feasible, init_to_value
from numpyro.infer.autoguide import AutoLowRankMultivariateNormal, AutoMultivariateNormal, AutoNormal
from numpyro.infer.svi import SVIState
from numpyro.infer.util import log_density
from numpyro.primitives import Messenger
from pydantic import Field

from ppl_models.compilation import jit
from ppl_models.concurrency import call_compiled
from ppl_models.inference.backend import Data, beyond_memory, numpy_generator
from ppl_models.inference.batches import Batch, batch_size
from ppl_models.inference.density import Density
from ppl_models.inference.descent import Descent, DescentSettings, adam, descend
from ppl_models.inference.variational.local_reparameterisation import LocalELBO
from ppl_models.models.capabilities import HasLayers, has_dense_layers
from ppl_models.models.model import Model, Sites
from ppl_models.random_keys import quick_key
from ppl_models.settings import Count, Positive

Family = Literal["mean-field", "low-rank", "full-rank"]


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


@jax.tree_util.register_static
@dataclass(frozen=True)
class Guide:
    """One of NumPyro's guides for a model, and its SVI. Equal ones share their compiled code.

    `batch` rows stand for all of the table's `rows`.
    """

    model: Model
    family: Family
    rank: int
    particles: int
    is_local: bool
    learning_rate: float
    rows: int
    batch: int

    def start(self, means: Sites, sds: Sites, key: PRNGKeyArray, x: Array, y: Array) -> SVIState:
        first_sds = {f"{name}_auto_scale": sd for name, sd in sds.items() if self.family == "mean-field"}
        return self._set_up(x, y, init_to_value(values=means), key, first_sds or None)[1]

    def __call__(self, state: SVIState, batch: Batch, key: PRNGKeyArray) -> tuple[SVIState, Array]:
        """A step of Adam."""
        svi, _ = self._set_up(batch.x, batch.y)
        with numpyro.validation_enabled(False):
            return svi.update(state, batch.x, batch.y)

    def sample(self, key: PRNGKeyArray, parameters: Any, x: Array, y: Array) -> tuple[Sites, Array]:
        """One draw of the model's latent sites, and its log density under the guide."""
        batch, names = (x[: self.batch], y[: self.batch]), Density(self.model, self.rows).shapes
        svi, _ = self._set_up(*batch)
        with numpyro.validation_enabled(False):
            log_guide, trace = log_density(
                handlers.seed(svi.guide, key), batch, {}, svi.constrain_fn(parameters)
            )
        return {name: trace[name]["value"] for name in names}, log_guide

    def _set_up(
        self, x: Array, y: Array, start: Any = init_to_feasible, key: Any = 0, parameters: Any = None
    ) -> tuple[SVI, SVIState]:
        """A guide learns the model's shape by running it, so each compiled function sets up a new one.

        Outside `jit` that would compile hundreds of single operations, and take longer than the fit.
        """
        # Closed-form KL terms would be tempered along with the prior, entropy and all.
        closed_form = self.family == "mean-field" and self.model.temperature == 1
        elbo = (TraceMeanField_ELBO if closed_form else Trace_ELBO)(self.particles)
        if self.is_local:
            assert isinstance(self.model, HasLayers)
            elbo = LocalELBO(self.model, self.rows, self.particles)
        guide = guide_type(self.family, self.rank)(self.model, init_loc_fn=start, init_scale=0.01)
        target = _ScaledLikelihood(self.model, self.rows / self.batch)
        svi = SVI(target, guide, optax.flatten(adam(self.learning_rate)), elbo)
        with numpyro.validation_enabled(False):
            return svi, svi.init(quick_key(key), x, y, init_params=parameters)


def fit_guide(
    model: Model, data: Data, key: PRNGKeyArray, settings: GuideSettings, family: Family
) -> tuple[Guide, Descent]:
    """The guide, and the record of its fit, which holds its parameters."""
    size = batch_size(model, len(data.y), settings.batch_size)
    options = settings.rank, settings.particles, settings.local_reparameterisation, settings.learning_rate
    guide = Guide(model, family, *options, len(data.y), size)
    means, sds = starting_point(model, data, key, settings.initialisation)
    state = call_compiled(jit(Guide.start), guide, means, sds, key, data.x[:size], data.y[:size])
    return guide, descend(guide, _parameters, state, model, data, key, settings, "Variational inference")


def _parameters(state: SVIState) -> Any:
    return state.optim_state[1][0]


def draw_many(draw: Callable[..., PyTree], key: PRNGKeyArray, count: int, *arguments: Any) -> PyTree:
    """Independent results of `draw(key, *arguments)`, as one chain."""

    def many(key: PRNGKeyArray, arguments: tuple[Any, ...]) -> PyTree:
        keys = jax.random.split(jax.random.fold_in(key, 2**20), count)
        return jax.lax.map(lambda key: draw(key, *arguments), keys)

    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], call_compiled(jit(many), key, arguments))
