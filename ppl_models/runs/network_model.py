"""A fitted network's NumPyro model, in the user's columns and units."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Distribution

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.distributions.likelihood import unwrapped
from ppl_models.distributions.user_units import InUserUnits
from ppl_models.errors import InputError
from ppl_models.models.model import Model


def network_model(
    fitted: Model, preprocessor: TablePreprocessor, settings: DataSettings
) -> Callable[..., None]:
    """It has the `fitted` model's latent sites, so that the run's draws can be put into it."""
    target = preprocessor.target
    row_shape = (len(target.names),) if target.names[1:] else ()

    def model(x: Any, y: Any = None) -> None:
        """The network's weights and scales, the function `f`, and `y` at the rows `x`, in your units."""
        rows = _encoded(x, preprocessor, settings)
        with handlers.block(hide=["f", "y", "rows"]):
            trace = handlers.trace(fitted).get_trace(rows, np.ones((len(rows), *row_shape)))
        noisy, sites = trace["y"]["fn"], {name: site["value"] for name, site in trace.items()}
        f: Any = fitted.function(sites, jax.numpy.asarray(rows))
        numpyro.deterministic("f", target.to_user(f))
        observed, is_known = InUserUnits.observed(y, target, (len(rows), *row_shape))
        if y is not None:
            observed = observed.reshape(noisy.shape()).astype(int if noisy.support.is_discrete else float)
            is_known = is_known if is_known is True else is_known.reshape(len(rows), -1).all(axis=1)
        with handlers.scale(scale=1 / fitted.temperature), numpyro.plate("rows", len(rows)):
            numpyro.sample("y", _in_user_units(noisy, target).mask(is_known), obs=observed)

    return model


def _encoded(x: Any, preprocessor: TablePreprocessor, settings: DataSettings) -> np.ndarray:
    if isinstance(x, jax.core.Tracer):
        raise InputError(
            "The run's model encodes x outside JAX, so x cannot be traced. For that, use ppl.bnn."
        )
    frame = preprocessor.read(np.asarray(x) if isinstance(x, jax.Array) else x, settings)
    if np.isnan(rows := preprocessor.encoding.reading(settings).encode_inputs(frame)).any():
        raise InputError(
            "Some rows have a blank input or an unseen category, which only `predict` can average over. "
            "Fill those in, or leave the rows out."
        )
    return rows


def _in_user_units(noisy: Distribution, target: Numbers | Classes) -> Distribution:
    if isinstance(target, Classes) or not (target.warp or target.columns[0].standardized):
        return noisy
    base = unwrapped(noisy)
    each = InUserUnits(base, target).expand(noisy.shape()[: len(noisy.shape()) - base.event_dim])
    return each.to_event(noisy.event_dim - base.event_dim)
