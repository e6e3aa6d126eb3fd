"""What a backend is: its settings, and one function from model, data and key to a posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.diagnostics.probes import Probes
from ppl_models.inference.latent import FitLatents
from ppl_models.memory import memory_limit
from ppl_models.models.model import Model
from ppl_models.predictors.posterior import Posterior
from ppl_models.settings import Count, Settings

_STORED_WEIGHTS = 2.5e7  # In single precision they take 100 MB.
_FEWEST_DRAWS = 200  # However large the network. Their sd is then uncertain by 5%, if they are independent.
_USUAL_CHAINS = 4  # The fewest on which R-hat is usually judged.


@dataclass(frozen=True)
class Data:
    """Encoded training rows, and the probes at which convergence is judged."""

    x: np.ndarray
    y: np.ndarray
    probes: Probes


class KeptDraws(Settings):
    """For a backend whose number of draws decides only what is stored."""

    draws: Count = Field(
        2000, ge=4, description="draws kept; by default, fewer for a large network or in an audit"
    )


@dataclass(frozen=True)
class Backend:
    """An inference method.

    Attributes:
        name: What `--inference` calls it.
        summary: One line for `ppl list` and the report.
        settings: The settings under `inference.<label>`.
        fit: `fit(model, data, key, settings)`, which returns a posterior.
        exact: Whether, run for long enough, it gives the posterior of the network itself.
        infers_scales: Whether its posterior covers the scales and noise. Where that depends, a function
            of the model, the number of rows and the settings.
        estimates_scales: Whether, outside an audit, `fit` finds its point estimates by itself.
        tunes_prior: Whether it does so in an audit too, because that is part of the method.
        needs: What it asks of a model or the data, in words.
        accepts: `accepts(model, rows)`: whether `needs` is met, which it asks of `models.capabilities`.
        refusal: `refusal(model, rows, settings)`: why these settings cannot work, if so.
        prospects: `prospects(model, rows, settings)`: good, poor or none, for converging as a reference.
        as_reference: Settings that differ by default when it is an audit's reference.
        fit_latents: `fit_latents(latents, seeds, settings)`, if it can infer those of a neural process.
        for_a_latent: Settings that differ by default when it does, since a gradient then goes through a
            whole decoder.
    """

    name: str
    summary: str
    settings: type[Settings]
    fit: Callable[[Any, Data, PRNGKeyArray, Any], Posterior]  # of a model that it accepts, and its settings
    exact: bool = False
    infers_scales: bool | Callable[[Model, int, Any], bool] = True
    estimates_scales: bool = False
    tunes_prior: bool = False
    needs: str = ""
    accepts: Callable[[Model, int], bool] = lambda model, rows: True
    refusal: Callable[[Model, int, Any], str | None] = lambda model, rows, settings: None
    prospects: Callable[[Model, int, Any], str] = lambda model, rows, settings: "good"
    as_reference: Mapping[str, Any] = field(default_factory=dict)
    fit_latents: FitLatents | None = None
    for_a_latent: Mapping[str, Any] = field(default_factory=dict)

    def handles_scales(self, model: Model, rows: int, settings: Settings) -> bool:
        """Whether it infers or tunes the scales and noise, so that nothing should fix them beforehand."""
        infers = self.infers_scales
        return self.tunes_prior or (infers(model, rows, settings) if callable(infers) else infers)


def chain_count(settings: Settings) -> int:
    return getattr(settings, "chains", 1) or _USUAL_CHAINS


def sized_for(model: Model, settings: Settings) -> Settings:
    """The settings, with a default number of draws cut down to keep a large network's file near 100 MB."""
    if not isinstance(settings, KeptDraws) or "draws" in settings.model_fields_set:
        return settings
    total = max(_STORED_WEIGHTS / model.weight_count, _FEWEST_DRAWS)
    draws = max(int(total / chain_count(settings)), 50)
    return settings.model_copy(update={"draws": draws}) if draws < settings.draws else settings


def beyond_memory(size: float, what: str, alternatives: str) -> str | None:
    """Why `what`, which takes `size` bytes, cannot be done; None if 75% of the memory holds it."""
    limit = 0.75 * memory_limit()
    if size <= limit:
        return None
    sizes = f"{size / 1e9:,.1f} GB of memory, and {limit / 1e9:,.1f} GB can be used"
    return f"{what} would take {sizes}. {alternatives}"


def numpy_generator(key: PRNGKeyArray) -> np.random.Generator:
    """For one-off draws, where compiling a JAX function would cost more than it saves."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
