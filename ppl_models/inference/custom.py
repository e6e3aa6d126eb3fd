"""A user's own inference method, given as one function of a log density."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import create_model

from ppl_models.errors import FitError, InputError
from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.density import Density
from ppl_models.inference.registry import add_backend
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Settings


def register_backend(name: str, function: Callable[..., Any], *, exact: bool = False) -> None:
    """Make an inference method of your own available wherever one is named.

    Args:
        name: What `inference` is to call it.
        function: `function(log_density, start, key, *, setting=default, ...)`. `log_density(vector)` is the
            log posterior of one unconstrained vector, for JAX to differentiate and compile, and `start(key)`
            likewise gives a vector to begin at. It returns independent draws as draws × size, or Markov
            chains as chains × draws × size, whose convergence is then judged. To mark a fit as unconverged,
            it returns a pair of those and a list of reasons. Its keyword-only arguments are its settings.
        exact: Whether, run for long enough, it gives the posterior itself, and so can be a reference.

    Returns:
        Nothing. The method replaces any that you registered earlier under this name.

    Raises:
        InputError: If a built-in method has this name, or one of the settings has no default.
    """
    fields: dict[str, Any] = {}
    for setting, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        if (default := parameter.default) is parameter.empty:
            raise InputError(f"The setting {setting!r} of {name!r} has no default. Give it one.")
        fields[setting] = (Any if default is None else type(default), default)

    def fit(model: Model, data: Data, key: PRNGKeyArray, settings: Settings) -> WeightDraws:
        density, (x, y) = Density(model, len(data.y)), jax.device_put((data.x, data.y))
        log_density = jax.jit(lambda vector: density(vector, x, y))
        result = function(log_density, jax.jit(partial(density.traced_start, data)), key, **dict(settings))
        draws, problems = result if isinstance(result, tuple) else (result, ())
        if np.ndim(draws) not in (2, 3) or np.shape(draws)[-1] != density.size or not np.size(draws):
            raise FitError(
                f"{name} returned an array of shape {np.shape(draws)}. It should be draws × {density.size}, "
                f"or chains × draws × {density.size}."
            )
        if not np.isfinite(draws).all():
            raise FitError(f"{name} returned draws that are not finite. Check it, or lower its step size.")
        stats = {}
        if np.ndim(draws) == 3:
            stats["lp"] = np.array([jax.lax.map(log_density, jnp.asarray(chain)) for chain in draws])
        sites = density.as_draws(np.array(draws, np.float32, ndmin=3))
        reasons = (problems,) if isinstance(problems, str) else tuple(problems)
        return WeightDraws(model=model, sites=sites, stats=stats, problems=reasons)

    summary = (inspect.getdoc(function) or "a method of your own").splitlines()[0]
    add_backend(Backend(name, summary, create_model(name, __base__=Settings, **fields), fit, exact=exact))
