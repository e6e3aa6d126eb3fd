"""Deep ensembles (Lakshminarayanan et al. 2017), whose members are kept apart by randomised priors and data.

Networks that are trained to the mode of one posterior often find one function. So each member has its prior
centred on a normal draw with the prior's sd (Pearce et al. 2020), and its own perturbed rows (Osband et al.
2018). In a linear model with a Gaussian prior and noise, the members are then exact draws of the posterior.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models.inference.backend import Backend, Data, beyond_memory, numpy_generator
from ppl_models.inference.batches import Batch, batch_size
from ppl_models.inference.density import Density
from ppl_models.inference.descent import LOG_POSTERIOR, minimise
from ppl_models.inference.point.modes import ModeSettings, find_modes
from ppl_models.models.capabilities import HasLayers, HasPriorScales, has_gaussian_noise
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count

# With an output for the noise, a member that starts far off or takes one wild step calls its error noise,
# and seldom recovers. At these values none did so on yacht, where at the usual ones several did.
_SMALL_START, _LOW_RATE = 0.05, 0.003


class EnsembleSettings(ModeSettings):
    members: Count = Field(10, ge=2, description="networks, trained side by side in one computation")
    randomised: bool | None = Field(
        None,
        description="whether each member has its own centre for the prior, and its own perturbed rows. If "
        "not, they differ only in where they start. Unset, it is true but for a cnn, whose members differ "
        "anyway and predict better without it",
    )


@dataclass(frozen=True)
class _RandomisedLoss:
    """Of the members' vectors and the centres of their priors, which do not move.

    A row of `x` ends with so many random `values` for each member. Under Gaussian noise those are standard
    normal, and add noise to the targets. Otherwise they are exponential, and weigh the rows, as in the
    Bayesian bootstrap.
    """

    density: Density
    values: int

    def __call__(self, parameters: tuple[Array, Array], batch: Batch, _: PRNGKeyArray) -> Array:
        (vectors, centres), model = parameters, self.density.model
        x, randoms = jnp.split(batch.x, [batch.x.shape[1] - len(vectors) * self.values], axis=1)

        def log_density(vector: Array, centre: Array, random: Array) -> Array:
            y, weight = batch.y, batch.weight
            if _adds_noise(model):
                assert isinstance(model, HasPriorScales)
                y = y + (model.temperature**0.5 * model.noise_at({}, x) * random).reshape(y.shape)
            else:
                weight = weight * random[:, 0]
            return self.density.log_prior(vector - centre) + self.density.parts(vector, x, y, weight)[2]

        randoms = randoms.reshape(len(x), len(vectors), self.values)
        return -jax.vmap(log_density, (0, 0, 1))(vectors, jax.lax.stop_gradient(centres), randoms).mean()


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: EnsembleSettings) -> WeightDraws:
    density, rng = Density(model, len(data.y)), numpy_generator(key)
    drawn = np.stack(
        [density.start(data, jax.random.key(seed)) for seed in rng.integers(2**31, size=settings.members)]
    )
    starts = drawn * (_SMALL_START if model.noise_varies else 1)
    if model.noise_varies and settings.learning_rate == EnsembleSettings().learning_rate:
        settings = settings.model_copy(update={"learning_rate": _LOW_RATE})
    is_convolutional = isinstance(model, HasLayers) and bool(model.channels)
    if is_convolutional if settings.randomised is None else not settings.randomised:
        descent = find_modes(density, starts, data, key, settings, "Ensemble")
        vectors = descent.parameters
    else:
        values = data.y[0].size if _adds_noise(model) else 1
        draw = rng.standard_normal if _adds_noise(model) else rng.standard_exponential
        rows = replace(data, x=np.hstack([data.x, draw((len(data.y), settings.members * values))]))
        # Only a network's prior is known to keep its shape when it is moved.
        centres = drawn * model.temperature**0.5 * isinstance(model, HasPriorScales)
        loss = _RandomisedLoss(density.bare, values)
        descent = minimise(
            loss, (starts, centres), model, rows, key, settings, title="Ensemble", objective=LOG_POSTERIOR
        )
        vectors = descent.parameters[0]
    return WeightDraws(model=model, sites=density.as_draws(vectors[None]), **descent.outcome())


def _adds_noise(model: Model) -> bool:
    return isinstance(model, HasPriorScales) and has_gaussian_noise(model)


def refusal(model: Model, rows: int, settings: EnsembleSettings) -> str | None:
    each = 32 * model.weight_count + batch_size(model, rows, settings.batch_size) * model.work / 2
    return beyond_memory(
        settings.members * each, f"{settings.members:,} members", "Take fewer, or a smaller batch_size."
    )


BACKEND = Backend(
    "ensemble",
    "a deep ensemble of networks with randomised priors and data",
    EnsembleSettings,
    fit,
    infers_scales=False,
    refusal=refusal,
)
