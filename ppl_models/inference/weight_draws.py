"""A posterior held as draws of the model's sites."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np
import xarray as xr
from arviz_base import dict_to_dataset
from jaxtyping import Array
from numpyro import handlers

from ppl_models.diagnostics.weights import PARETO_K_LIMIT, smooth
from ppl_models.inference.posterior import Posterior, padded, row_blocks
from ppl_models.models.bnn import BNN, Sites
from ppl_models.models.mixture import Mixture


@dataclass(frozen=True, kw_only=True, eq=False)
class WeightDraws(Posterior):
    """Draws from chains, from an approximation, or with importance weights.

    Attributes:
        sites: Each of the model's latent sites, as chains × draws × its shape.
    """

    kind = "weight_draws"

    sites: dict[str, np.ndarray]

    def marginals(self, x: np.ndarray, context: None = None) -> Mixture:
        blocks = []
        with jax.enable_x64(True):
            for rows in row_blocks(len(x)):
                f, noise = _evaluate(self.model, self._flat_sites, padded(x[rows]))
                blocks.append(np.asarray(f)[:, : len(x[rows])])
        return Mixture(self._log_weight[:, None], np.hstack(blocks), np.zeros((1, 1)), np.asarray(noise) ** 2)

    def draws(self, x: np.ndarray, context: None = None) -> np.ndarray:
        return self.marginals(x).location[self._resampled].reshape(*self._shape, len(x))

    def leave_one_out(self, x: np.ndarray, y: np.ndarray) -> tuple[Mixture, np.ndarray] | None:
        if not self.is_markov:  # PSIS corrects draws of the exact posterior, not of an approximation.
            return None
        mixture = self.marginals(x)
        log_weights, pareto_k = zip(*map(smooth, -mixture.component_log_density(y).T), strict=True)
        return replace(mixture, log_weight=np.transpose(log_weights)), np.array(pareto_k) <= PARETO_K_LIMIT

    def median_scales(self) -> dict[str, np.ndarray]:
        return {
            name: np.median(np.concatenate(self.sites[name])[self._resampled], axis=0)
            for name in self.model.inferred
        }

    def to_groups(self) -> dict[str, xr.Dataset]:
        groups = {"posterior": dict_to_dataset(self.sites, dims=self.model.site_dims())}
        return groups | ({"sample_stats": dict_to_dataset(self.stats)} if self.stats else {})

    @classmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        def arrays(group: str) -> dict[str, np.ndarray]:
            variables = tree[group].data_vars if group in tree.children else {}
            return {str(name): variable.to_numpy() for name, variable in variables.items()}

        return cls(sites=arrays("posterior"), stats=arrays("sample_stats"), **common)

    @property
    def _shape(self) -> tuple[int, int]:
        return next(iter(self.sites.values())).shape[:2]

    @cached_property
    def _flat_sites(self) -> dict[str, Array]:
        return {name: jax.device_put(np.concatenate(value)) for name, value in self.sites.items()}

    @cached_property
    def _log_weight(self) -> np.ndarray:
        count = np.prod(self._shape)
        return (
            self.stats["log_weight"].ravel() if "log_weight" in self.stats else np.full(count, -np.log(count))
        )

    @cached_property
    def _resampled(self) -> np.ndarray:
        """Systematic resampling, which keeps equally weighted draws as they are."""
        count = len(self._log_weight)
        return np.searchsorted(np.cumsum(np.exp(self._log_weight)), (np.arange(count) + 0.5) / count)


@partial(jax.jit, static_argnums=0)
def _evaluate(model: BNN, draws: Sites, x: Array) -> tuple[Array, Array]:
    """Run the NumPyro function on each draw, for `f` and the noise sd."""

    def one(sites: Sites) -> tuple[Array, Array]:
        sites = jax.tree.map(lambda value: value.astype(x.dtype), sites)
        trace = handlers.trace(handlers.substitute(model, sites)).get_trace(x, x[:, 0])
        return trace["f"]["value"], trace["y"]["fn"].scale.ravel()[:1]

    return jax.lax.map(one, draws)
