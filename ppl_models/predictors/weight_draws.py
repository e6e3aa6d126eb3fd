"""A posterior held as draws of the model's sites."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote, unquote

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array

from ppl_models.compilation import jit
from ppl_models.devices import on_accelerator
from ppl_models.diagnostics.weights import pareto_k_limit, resampled, smooth
from ppl_models.distributions.mixtures import Mixture
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Model, Sites
from ppl_models.predictors.posterior import Posterior, padded, row_blocks

_WORK_AT_ONCE = 10**9  # Multiplications in a batch of draws: more keep an accelerator busy, and take memory.
_DRAW_BLOCK = 100  # in each call on a CPU, so that one program serves any number of draws
_LEAST_SPREAD = 0.75  # of raw weights, whose prior sd is 1


@dataclass(frozen=True, kw_only=True, eq=False)
class WeightDraws(Posterior):
    """Draws from chains, from an approximation, or with importance weights.

    Attributes:
        sites: Each of the model's latent sites, as chains × draws × its shape.
    """

    kind = "weight_draws"

    sites: dict[str, np.ndarray]

    def marginals_at(self, x: np.ndarray) -> Mixture:
        return self.by_draw(x)

    def by_draw(self, x: np.ndarray) -> Mixture:
        """The mixture with one component for each draw."""
        with jax.enable_x64(True):
            blocks = [self._parameters(padded(x[rows])) for rows in row_blocks(len(x))]
        joined = jax.tree.map(lambda *leaves: np.hstack(leaves)[:, : len(x)], *blocks)
        return self.model.family.mixture(self._log_weight, joined)

    def draws_at(self, x: np.ndarray) -> np.ndarray:
        location = self.by_draw(x).location
        return location[self._resampled].reshape(*self.draws_shape, *location.shape[1:])

    def leave_one_out(self, x: np.ndarray, y: np.ndarray) -> tuple[Mixture, np.ndarray] | None:
        # PSIS corrects draws of the exact, untempered posterior, not of an approximation.
        if not self.is_markov or self.info.get("biased") or self.model.temperature != 1:
            return None
        mixture = self.marginals_at(x)
        log_weights, pareto_k = zip(*map(smooth, -mixture.component_log_density(y).T), strict=True)
        log_weight = np.transpose(log_weights).reshape(-1, len(y), *[1] * (mixture.location.ndim - 2))
        return replace(mixture, log_weight=log_weight), np.array(pareto_k) <= pareto_k_limit(len(log_weight))

    def given_draws(self, x: np.ndarray, chosen: np.ndarray) -> Mixture:
        """Each new category needs its own effect. It takes the weights for one from other stored draws."""
        model, kept = self.model, self._only(self._resampled[chosen])
        if not (isinstance(model, HasLayers) and x[:, model.new_features].any()):
            return kept.by_draw(x)
        parts, (kinds, members) = [], np.unique(x[:, model.new_features], axis=0, return_inverse=True)
        for index, cells in enumerate(kinds):
            changed = kept
            for feature, cell in zip(np.array(model.new_features)[cells > 0], cells[cells > 0], strict=True):
                others = np.random.default_rng([feature, cell.view(np.int64)]).permutation(self._resampled)
                changed = changed._taking(model.weights_on(feature), self._only(others[chosen]))
            parts.append(changed.by_draw(x[members.ravel() == index]))
        return Mixture.concatenate(parts).of_rows(np.argsort(np.argsort(members.ravel(), kind="stable")))

    def thinned(self, count: int) -> Self:
        return self._only(self._resampled[:: -(-len(self._resampled) // count)])

    def median_scales(self) -> dict[str, np.ndarray]:
        return {
            name: np.median(np.concatenate(self.sites[name])[self._resampled], axis=0)
            for name in self.model.inferred
        }

    def to_groups(self) -> dict[str, xr.Dataset]:
        from arviz_base import dict_to_dataset

        escaped = {quote(name, safe=""): value for name, value in self.sites.items()}  # netCDF bans slashes.
        groups = {"posterior": dict_to_dataset(escaped, dims=self.model.site_dims())}
        return groups | ({"sample_stats": dict_to_dataset(self.stats)} if self.stats else {})

    @classmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        def arrays(group: str) -> dict[str, np.ndarray]:
            variables = tree[group].data_vars if group in tree.children else {}
            return {unquote(str(name)): variable.to_numpy() for name, variable in variables.items()}

        return cls(sites=arrays("posterior"), stats=arrays("sample_stats"), **common)

    def _parameters(self, x: np.ndarray) -> dict[str, np.ndarray]:
        evaluate, rows = jit(_evaluate, static_argnums=0), jax.device_put(x)
        with jax.default_matmul_precision("highest"):
            parts = [evaluate(self.model, draws, rows) for draws in self._draw_blocks]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(self._log_weight)], *parts)

    def _only(self, kept: np.ndarray) -> Self:
        """With some draws alone, equally weighted."""
        return replace(
            self,
            sites={name: np.concatenate(site)[None, kept] for name, site in self.sites.items()},
            stats={},
        )

    def _taking(self, masks: dict[str, np.ndarray], other: Self) -> Self:
        """With the entries that `masks` mark taken from an `other`, which has as many draws."""
        taken = {name: np.where(mask, other.sites[name], self.sites[name]) for name, mask in masks.items()}
        return replace(self, sites=self.sites | taken)

    @property
    def draws_shape(self) -> tuple[int, int]:
        return next(iter(self.sites.values())).shape[:2]

    @property
    def has_new_effects(self) -> bool:
        if not isinstance(model := self.model, HasLayers):
            return True
        return all(
            np.concatenate(self.sites[name])[self._resampled][:, mask].std(axis=0).mean() > _LEAST_SPREAD
            for feature in model.new_features
            for name, mask in model.weights_on(feature).items()
            if mask.any()
        )

    @cached_property
    def _draw_blocks(self) -> list[dict[str, Array]]:
        """All of one size, the last being filled up with repeats."""
        flat, count = (
            {name: np.concatenate(value) for name, value in self.sites.items()},
            len(self._log_weight),
        )
        size = count if on_accelerator() else min(count, _DRAW_BLOCK)
        places = np.resize(np.arange(count), (-(-count // size), size))
        return jax.device_put([{name: value[block] for name, value in flat.items()} for block in places])

    @cached_property
    def _log_weight(self) -> np.ndarray:
        count = np.prod(self.draws_shape)
        return (
            self.stats["log_weight"].ravel() if "log_weight" in self.stats else np.full(count, -np.log(count))
        )

    @cached_property
    def _resampled(self) -> np.ndarray:
        return resampled(self._log_weight)


def _evaluate(model: Model, draws: Sites, x: Array) -> dict[str, Array]:
    """Weights are stored in float32, so a built-in network loses little by running in it."""
    inner = "float32" if isinstance(model, HasLayers) and not model.needs_double_precision else x.dtype

    def one(sites: Sites) -> dict[str, Array]:
        sites = jax.tree.map(lambda value: value.astype(x.dtype), sites)
        outputs = model.outputs(sites, x.astype(inner)).astype(x.dtype)
        return model.parameters(outputs, sites, x)

    at_once = max(_WORK_AT_ONCE // (len(x) * model.work), 1) if on_accelerator() else None
    return jax.lax.map(one, draws, batch_size=at_once)
