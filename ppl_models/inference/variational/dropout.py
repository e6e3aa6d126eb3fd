"""Monte Carlo dropout, as variational inference (Gal 2016), with a tuned rate and weight decay.

Masks are plain zeros and ones, without rescaling. Convolutions are never dropped. Linear terms are dropped
like the hidden units beside them, or else they could take over the fit and leave it no variance.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product, starmap
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from pydantic import Field

from ppl_models.compilation import jit
from ppl_models.concurrency import call_compiled
from ppl_models.inference.backend import Backend, Data, KeptDraws, numpy_generator
from ppl_models.inference.batches import Batch, batch_size
from ppl_models.inference.descent import DescentSettings, minimise
from ppl_models.inference.variational.closed_form import expected_log_likelihood
from ppl_models.inference.variational.preset import HasThesisPreset
from ppl_models.models.capabilities import HasLayers, has_gaussian_noise, has_gaussian_prior
from ppl_models.models.model import Model
from ppl_models.nn.mlp import Layer
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.random_keys import quick_key
from ppl_models.settings import Positive

# The rates, the share held out and the batch are Gal's, in yaringal/DropoutUncertaintyExps.
_RATES, _HELD_OUT, _BATCH = (0.005, 0.01, 0.05, 0.1), 0.2, 128
_DECAYS = (1.0, 0.1, 0.01)  # His penalty is far weaker than that of our priors.
_MOST_STEPS = 8000  # of the search. It has only to rank the candidates, whose number multiplies its cost.
_MOST_HELD_OUT, _MASKS = 500, 100  # rows and passes, by which a candidate is scored

Networks = list[tuple[Array, Array]]
"""The weights and the biases of each layer, with a first axis if there are several networks."""


class DropoutSettings(DescentSettings, KeptDraws, HasThesisPreset):
    thesis: ClassVar = {"rate": 0.05}

    rate: Positive | None = Field(
        None, lt=1, description="the chance that a unit is dropped. Unset, it is chosen on held-out rows"
    )
    weight_decay: Positive | None = Field(
        None,
        description="the weight penalty, as a multiple of the one that the prior implies. Unset, it is 1 if "
        "the rate is set, and is otherwise chosen with it",
    )
    drop_inputs: bool = Field(False, description="drop the inputs too, as in Theorem 3 of Foong (2022)")

    def dropping(self, model: HasLayers) -> tuple[bool, ...]:
        """Whether each layer loses some of its inputs."""
        first = self.drop_inputs or bool(model.channels)
        return (*[False] * len(model.channels), first, *[True] * model.depth)

    def candidates(self) -> list[tuple[float, float]]:
        """Pairs of a rate and a weight decay."""
        decays = (self.weight_decay,) if self.weight_decay else (1.0,) if self.rate else _DECAYS
        return list(product((self.rate,) if self.rate else _RATES, decays))


@dataclass(frozen=True)
class Objective:
    """Minus the ELBO, up to a constant, averaged over a network for each of the `candidates`.

    Masks are drawn afresh for each row. Under Gaussian noise of a fixed size the last one is averaged over in
    closed form, so with one hidden layer and the inputs kept nothing is random.
    """

    model: HasLayers
    dropping: tuple[bool, ...]
    candidates: tuple[tuple[float, float], ...]

    def __call__(self, networks: Networks, batch: Batch, key: PRNGKeyArray) -> Array:
        if len(self.candidates) == 1:
            return self.loss(jax.tree.map(lambda leaf: leaf[0], networks), *self.candidates[0], batch, key)
        rates, decays = np.transpose(self.candidates)
        return jax.vmap(self.loss, (0, 0, 0, None, None))(networks, rates, decays, batch, key).mean()

    def loss(self, layers: Networks, rate: Any, decay: Any, batch: Batch, key: PRNGKeyArray) -> Array:
        model, x, network = self.model, batch.x[:, : self.model.inputs], self._masked(layers, rate, key)
        if has_gaussian_noise(model):
            units, last = network.features(x), Layer(*layers[-1])
            mean, variance = last((1 - rate) * units), rate * (1 - rate) * last.weight**2 @ units**2
            log_likelihood = expected_log_likelihood(model, mean.T, variance.T, batch)
        else:
            log_likelihood = jnp.sum(batch.weight * model.observe(network(x), {}, batch.x).log_prob(batch.y))
        penalty = sum(
            (1 - rate * drops) * jnp.sum((weight / sds[0]) ** 2) + jnp.sum((bias / sds[1]) ** 2)
            for (weight, bias), drops, sds in zip(layers, self.dropping, model.prior_sds({}), strict=True)
        )
        return decay * penalty / 2 - log_likelihood

    def log_predictive(self, networks: Networks, x: Array, y: Array, key: PRNGKeyArray) -> Array:
        """Of each candidate, summed over some rows."""

        def of_pass(layers: Networks, rate: ArrayLike, key: PRNGKeyArray) -> Array:
            outputs = self._masked(layers, rate, key)(x[:, : self.model.inputs])
            return self.model.observe(outputs, {}, x).log_prob(y)

        each = partial(jax.vmap(of_pass, (0, 0, None)), networks, np.array(self.candidates)[:, 0])
        return jax.nn.logsumexp(jax.lax.map(each, jax.random.split(quick_key(key), _MASKS)), axis=0).sum(
            axis=1
        )

    def _masked(self, layers: Networks, rate: ArrayLike, key: PRNGKeyArray) -> Any:
        def dropped(layer: Layer, key: PRNGKeyArray, units: Array) -> Array:
            return layer(units * (jax.random.uniform(key, units.shape) >= rate))

        parts = zip(starmap(Layer, layers), self.dropping, jax.random.split(key, len(layers)), strict=True)
        return self.model.assemble(
            [partial(dropped, layer, key) if drops else layer for layer, drops, key in parts]
        )


def fit(model: HasLayers, data: Data, key: PRNGKeyArray, settings: DropoutSettings) -> WeightDraws:
    rng = numpy_generator(key)

    def uniform(shape: tuple[int, ...], fan_in: int) -> Any:
        return rng.uniform(-1, 1, (1, *shape)) / np.sqrt(fan_in)

    starts = [(uniform(shape, shape[1]), uniform(shape[:1], shape[1])) for shape in model.layer_shapes]
    objective = Objective(model, settings.dropping(model), tuple(settings.candidates()))
    rate, decay = _best(objective, starts, data, key, settings)
    objective = replace(objective, candidates=((rate, decay),))
    descent = minimise(objective, starts, model, data, key, settings, title="MC dropout")

    # Dropping a unit zeroes the weights that leave it, so a mask is just a draw of the model's own sites.
    draws = []
    layers, prior_sds = jax.device_get((descent.parameters, jit(lambda: model.prior_sds({}))()))
    for (weight, bias), drops, sds in zip(layers, objective.dropping, prior_sds, strict=True):
        kept = rng.random((1, settings.draws, 1, len(sds[0]))) >= rate * drops
        draws.append((weight / sds[0] * kept, np.tile(bias / sds[1], (1, settings.draws, 1))))
    outcome = descent.outcome(rate=rate, weight_decay=decay)
    return WeightDraws(model=model, sites=model.weight_sites(draws), **outcome)


def _best(
    objective: Objective, starts: Networks, data: Data, key: PRNGKeyArray, settings: DropoutSettings
) -> tuple[float, float]:
    """The candidate that predicts a share of the training rows best, when it is trained on the rest."""
    if len(candidates := objective.candidates) == 1:
        return candidates[0]
    order = numpy_generator(key).spawn(1)[0].permutation(len(data.y))
    held, rest = np.split(order, [int(np.clip(_HELD_OUT * len(order), 1, _MOST_HELD_OUT))])
    size = min(batch_size(objective.model, len(rest), settings.batch_size), _BATCH)
    brief = settings.model_copy(
        update={"max_steps": min(settings.max_steps, _MOST_STEPS), "batch_size": size}
    )
    networks = jax.tree.map(lambda leaf: np.repeat(leaf, len(candidates), axis=0), starts)
    rows = replace(data, x=data.x[rest], y=data.y[rest])
    descent = minimise(objective, networks, objective.model, rows, key, brief, title="Choosing the rate")
    scores = call_compiled(jit(objective.log_predictive), descent.parameters, data.x[held], data.y[held], key)
    return candidates[int(np.nan_to_num(scores, nan=-np.inf).argmax())]


def accepts(model: Model, rows: int) -> bool:
    has_hidden_layer = isinstance(model, HasLayers) and model.depth >= 1
    return has_hidden_layer and has_gaussian_prior(model) and model.temperature == 1


BACKEND = Backend(
    "dropout",
    "Monte Carlo dropout, with its rate and weight decay chosen on held-out rows",
    DropoutSettings,
    fit,
    infers_scales=False,
    needs="a built-in model with a Gaussian prior, temperature 1 and at least one hidden layer (model.depth)",
    accepts=accepts,
)
