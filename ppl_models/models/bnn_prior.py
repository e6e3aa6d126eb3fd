"""The network's prior over functions, in a NumPyro model of the user's own."""

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, ArrayLike
from numpyro import handlers

from ppl_models.errors import InputError
from ppl_models.models.settings import ModelSettings


def bnn(
    name: str,
    x: ArrayLike,
    *,
    outputs: int | None = None,
    scale: float = 1.0,
    depth: int = 1,
    width: int = 32,
    activation: str = "silu",
    weight_scale: float | None = 2.0,
    bias_scale: float | None = 1.0,
) -> Array:
    """Draw a function from the prior of a Bayesian neural network, inside a NumPyro model of your own.

    The function is the deterministic site `name`. The sample sites are those of a plain network, with
    `<name>_` before each, so one model can hold several networks.

    Args:
        name: Of the site.
        x: The inputs, as a vector or as rows × inputs. The prior expects them to have a mean near 0 and an
            sd near 1, so centre and scale them by numbers that you have worked out beforehand.
        outputs: How many functions share the hidden layers. By default there is one.
        scale: About how large you expect the function to be. The prior allows several times as much.
        depth, width, activation: The hidden layers, the units in each, and their activation.
        weight_scale, bias_scale: σ_w and σ_b. A larger σ_w gives a function with more bends. None gives a
            scale the prior that it has in `fit`, under which chains often diverge.

    Returns:
        One value for each row, or rows × `outputs` if you gave that.

    Raises:
        InputError: If `x` has more than two axes, or an argument is out of range.
    """
    if (x := x if isinstance(x, Array) else np.asarray(x, float)).ndim not in (1, 2):
        raise InputError(f"ppl.bnn was given an x of shape {x.shape}. Give a vector, or rows × inputs.")
    if outputs is not None and outputs < 1:
        raise InputError(f"A network cannot have {outputs} outputs. Give a whole number from 1 up.")
    rows, layers = jnp.reshape(x, (len(x), -1)), {"depth": depth, "width": width, "activation": activation}
    fixed = {"weight_scale": weight_scale, "bias_scale": bias_scale, "noise": 1.0}  # The user adds any noise.
    network = ModelSettings.parse(layers | fixed, "model").build(rows.shape[1], targets=outputs or 1)
    with handlers.scope(prefix=name, divider="_"):
        f = scale * network.outputs(network.sample_sites(), rows)
    return numpyro.deterministic(name, f if outputs else f[:, 0])
