"""Reading the distribution of a model's site `y`, in whichever way NumPyro was given it."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Float

_FAMILIES = {
    "gaussian": (dist.Normal,),
    "student-t": (dist.StudentT,),
    "poisson": (dist.Poisson,),
    "categorical": (dist.CategoricalLogits, dist.CategoricalProbs, dist.BernoulliLogits, dist.BernoulliProbs),
}


def family_of(distribution: dist.Distribution) -> str | None:
    return next((name for name, kinds in _FAMILIES.items() if isinstance(_base(distribution), kinds)), None)


def parameters(distribution: dist.Distribution) -> dict[str, Array]:
    """The `location`, which is the noise-free function, and any `scale` and `df`, each with rows first.

    The location of counts is their rate, and that of classes their probabilities.
    """
    base, shape = _base(distribution), distribution.shape()
    match family_of(base):
        case "categorical":
            return {"location": jax.nn.softmax(logits(distribution))}
        case "poisson":
            values = {"location": base.rate}
        case "student-t":
            values = {"location": base.loc, "scale": base.scale, "df": base.df}
        case _:
            values = {"location": base.loc, "scale": base.scale}
    return {name: jnp.broadcast_to(value, shape) for name, value in values.items()}


def logits(distribution: dist.Distribution) -> Float[Array, "rows classes"]:
    base = _base(distribution)
    values = jnp.asarray(base.logits)
    if isinstance(base, dist.BernoulliLogits | dist.BernoulliProbs):
        values = jnp.stack([jnp.zeros_like(values), values], axis=-1)
    return jnp.broadcast_to(values, (*distribution.shape(), values.shape[-1]))


def fisher_coordinates(distribution: dist.Distribution, *, with_scale: bool) -> Float[Array, "rows values"]:
    """Values whose Jacobian J, with respect to anything, makes JᵀJ a row's Fisher information."""
    values = parameters(distribution)
    if family_of(distribution) == "categorical":
        parts = [2 * jnp.exp(jax.nn.log_softmax(logits(distribution)) / 2)]
    elif "scale" not in values:
        parts = [2 * jnp.sqrt(values["location"])]
    else:
        inverse_df = jax.lax.stop_gradient(1 / values.get("df", jnp.inf))
        precision = (1 + inverse_df) / (1 + 3 * inverse_df) / jax.lax.stop_gradient(values["scale"]) ** 2
        parts = [jnp.sqrt(precision) * values["location"]]
        parts += [jnp.sqrt(2 / (1 + 3 * inverse_df)) * jnp.log(values["scale"])] if with_scale else []
    return jnp.hstack([part.reshape(len(part), -1) for part in parts])


def _base(distribution: dist.Distribution) -> dist.Distribution:
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution
