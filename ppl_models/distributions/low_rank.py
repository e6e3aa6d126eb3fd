"""A Gaussian with a low-rank covariance, whose density holds up in single precision."""

import math

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike


class LowRankNormal(dist.LowRankMultivariateNormal):
    """NumPyro's takes a Cholesky factor, which fails once the shared part dwarfs the noise.

    The QR decomposition of the same ridge regression has the square root of that condition number.
    """

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        sd, (size, rank) = jnp.sqrt(self.cov_diag), self.cov_factor.shape[-2:]
        residual = ((value - self.loc) / sd)[..., None]
        batch = residual.shape[:-2]
        design = jnp.broadcast_to(self.cov_factor / sd[..., None], (*batch, size, rank))
        # The ridge's last row keeps the matrix of full rank, and adds one to the squared distance.
        ridge = jnp.broadcast_to(jnp.eye(rank + 1, dtype=sd.dtype), (*batch, rank + 1, rank + 1))
        stacked = jnp.concatenate([jnp.concatenate([design, residual], axis=-1), ridge], axis=-2)
        diagonal = jnp.abs(jnp.diagonal(jnp.linalg.qr(stacked, mode="reduced").R, axis1=-2, axis2=-1))
        log_volume = jnp.log(diagonal[..., :-1]).sum(axis=-1) + jnp.log(sd).sum(axis=-1)
        log_volume += size * math.log(2 * math.pi) / 2
        return -log_volume - (diagonal[..., -1] ** 2 - 1) / 2
