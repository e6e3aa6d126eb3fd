"""A distribution of encoded targets, as one of the user's own values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.errors import InputError


class InUserUnits(dist.Distribution):
    """Several targets lie along the last axis. A class is its position among the `target`'s outputs."""

    support = dist.constraints.real
    pytree_data_fields, pytree_aux_fields = ("encoded",), ("target",)

    def __init__(self, encoded: dist.Distribution, target: Numbers | Classes) -> None:
        self.encoded, self.target = encoded, target
        super().__init__(encoded.batch_shape, encoded.event_shape, validate_args=False)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Any:
        drawn: Any = self.encoded.sample(key, sample_shape)
        return self.target.to_user(drawn) if self._is_scaled else drawn

    def log_prob(self, value: Any, intermediates: object = None) -> Array:
        if not self._is_scaled:
            return jnp.asarray(self.encoded.log_prob(value))
        target, warp = self.target, self.target.warp
        slope = warp.slope((value - target.rescaled(np.zeros(()))) / target.scale) if warp else 1.0
        is_density = (value > 0) | ("logits" not in vars(self.encoded))  # Zero may have a probability.
        jacobian = jnp.sum(is_density * jnp.log(slope / target.scale), tuple(range(-self.event_dim, 0)))
        return self.encoded.log_prob(target.to_model(value)) + jacobian

    @staticmethod
    def observed(y: Any, target: Numbers | Classes, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """Values that can be scored, and which of them are known. None is all of them, yet to be drawn."""
        if y is None:
            return None, True
        if isinstance(target, Classes) and not isinstance(y, jax.Array):
            return target.encode(pd.DataFrame({target.name: np.asarray(y)})), True
        y, xp = (y, jnp) if isinstance(y, jax.core.Tracer) else (np.asarray(y, float), np)
        if y.shape != shape:
            raise InputError(
                f"y has the shape {y.shape}. Give one value for each point and target, as {shape}."
            )
        usual = (
            0
            if isinstance(target, Classes)
            else target.to_user(np.zeros(shape[-1:] if target.outputs else ()))
        )
        return xp.where(xp.isnan(y), usual, y), ~xp.isnan(y)

    @property
    def _is_scaled(self) -> bool:
        return isinstance(self.target, Numbers) and not self.target.counts
