"""What a backend is: its settings, and one function from model, data and key to a posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ppl_models.diagnostics.probes import Probes
from ppl_models.inference.posterior import Posterior
from ppl_models.models.bnn import BNN
from ppl_models.settings import Settings


@dataclass(frozen=True)
class Data:
    """Encoded training rows, and the probes at which convergence is judged."""

    x: np.ndarray
    y: np.ndarray
    probes: Probes


@dataclass(frozen=True)
class Backend:
    """An inference method.

    Attributes:
        name: What `--inference` calls it.
        summary: One line for `ppl list` and the report.
        settings: The settings under `inference.<label>`.
        fit: `fit(model, data, key, settings)`, which returns a posterior.
        exact: Whether, run for long enough, it gives the posterior of the network itself.
        infers_scales: If false, `fit` is only ever given a model whose scales and noise are fixed. Where it
            depends, a function of the model, the number of rows and the settings.
        needs: What it asks of a model or the data, in words.
        accepts: `accepts(model, rows)`: whether `needs` is met.
        as_reference: Settings that differ by default when it is an audit's reference.
    """

    name: str
    summary: str
    settings: type[Settings]
    fit: Callable[[BNN, Data, PRNGKeyArray, Any], Posterior]
    exact: bool = False
    infers_scales: bool | Callable[[BNN, int, Any], bool] = True
    needs: str = ""
    accepts: Callable[[BNN, int], bool] = lambda model, rows: True
    as_reference: Mapping[str, Any] = field(default_factory=dict)

    def will_infer_scales(self, model: BNN, rows: int, settings: Settings) -> bool:
        return (
            self.infers_scales(model, rows, settings) if callable(self.infers_scales) else self.infers_scales
        )


def numpy_generator(key: PRNGKeyArray) -> np.random.Generator:
    """For one-off draws, where compiling a JAX function would cost more than it saves."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
