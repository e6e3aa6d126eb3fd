"""A task's latent inferred by a backend for networks, in place of the encoder's one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import xarray as xr

from ppl_models.compilation import jit
from ppl_models.data.task import Points, Task, stacked
from ppl_models.diagnostics.convergence import chain_faults, divergence_rates, mixing_by_region
from ppl_models.diagnostics.probes import Probes
from ppl_models.distributions.mixtures import GaussianMixture
from ppl_models.errors import InputError
from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.processes.batching import Trained
from ppl_models.inference.registry import infer, why_unsuitable
from ppl_models.models.model import Given
from ppl_models.models.processes.generative import LatentModel
from ppl_models.models.processes.grids import grid_at_zero, placed
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.predictors.posterior import Posterior
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Settings

ENCODER = "encoder"

_ENCODER_DRAWS = 2000
_MOST_PROBES = 120


@dataclass(frozen=True)
class Latent:
    """A posterior over one task's latent. `shift` is what its model takes from a row of `x`."""

    posterior: Posterior
    shift: np.ndarray
    function: np.ndarray

    def marginals(self, target: Points) -> GaussianMixture:
        mixture = self.posterior.marginals_at(LatentModel.as_rows(target)[0] - self.shift)
        assert isinstance(mixture, GaussianMixture)
        return mixture

    @property
    def problems(self) -> tuple[str, ...]:
        if not self.posterior.is_markov:
            return self.posterior.problems
        mixing = mixing_by_region(self.function, np.full(self.function.shape[2], "between"))["between"]
        unmixed = (
            f"R-hat reaches {mixing.r_hat:.3f}, and the effective sample size is "
            f"{min(mixing.ess_bulk, mixing.ess_tail):.0f}."
        )
        faults = chain_faults(self.function, self.posterior.stats)
        return (*self.posterior.problems, *faults, *([] if mixing.converged else [unmixed]))


def from_encoder(trained: Trained, task: Task, seed: int) -> Latent:
    """The one-pass answer, to the whole context."""
    moved, shape = placed(trained.plan, trained.network, task)
    model = _model(trained, moved.context, shape)
    raw = np.random.default_rng(seed).standard_normal(
        (1, _ENCODER_DRAWS, *model.weight_shapes()["raw_latent"]), "f"
    )
    return _latent(WeightDraws(model=model, sites={"raw_latent": raw}), task, moved)


def from_backend(
    trained: Trained, task: Task, backend: Backend, settings: Settings, seeds: tuple[int, int], share: float
) -> Latent:
    """A `share` of the context gives the prior, through the encoder, and the rest is observed.

    The first seed splits the context, so that backends can be compared on one split.
    """
    moved, shape = placed(trained.plan, trained.network, task)
    told, observed = split_context(moved.context, share, seeds[0])
    if not len(observed.x):
        return from_encoder(trained, task, seeds[1])
    model, data = _model(trained, told, shape), Data(*LatentModel.as_rows(observed), _probes(moved))
    if reason := why_unsuitable(backend, model, len(data.y), settings):
        raise InputError(reason)
    return _latent(infer(backend, model, data, seeds[1], settings), task, moved)


def split_context(context: Points, share: float, seed: int) -> tuple[Points, Points]:
    order = np.random.default_rng(seed).permutation(len(context.x))
    count = int(share * len(order))
    return context.at(order[:count]), context.at(order[count:])


@dataclass(frozen=True, kw_only=True, eq=False)
class Latents(Posterior):
    """The posteriors of several tasks as one. A row of `x` is its task's position, then as `LatentModel`."""

    kind = "latents"

    parts: tuple[Latent, ...]

    @classmethod
    def of(cls, parts: Sequence[Latent]) -> Self:
        own = [part.posterior for part in parts]
        stats: dict[str, Any] = {}
        if own[0].is_markov:
            kept = min(part.stats["lp"].shape[1] for part in own)
            stats["lp"] = np.sum([part.stats["lp"][:, :kept] for part in own], axis=0)
            rates = np.mean([divergence_rates(part.stats)[:, :kept] for part in own], axis=0)
            stats |= {"divergence_rate": rates, "diverging": rates > 0}
        problems = tuple(dict.fromkeys(problem for part in own for problem in part.problems))
        info = {key: value for key, value in own[0].info.items() if key in ("budget", "biased")}
        info["degenerate"] = any(part.info.get("degenerate") for part in own)
        return cls(model=own[0].model, parts=tuple(parts), stats=stats, problems=problems, info=info)

    def marginals_at(self, x: np.ndarray) -> GaussianMixture:
        mixtures = [
            (rows, part.posterior.marginals_at(x[rows, 1:] - part.shift)) for rows, part in self._own(x)
        ]
        shape = (max(len(mixture.location) for _, mixture in mixtures), len(x))
        log_weight, location, noise = np.full(shape, -np.inf), np.zeros(shape), np.ones(shape)
        for rows, mixture in mixtures:
            assert isinstance(mixture, GaussianMixture)
            here = (slice(len(mixture.location)), rows)
            log_weight[here], location[here], noise[here] = (
                mixture.log_weight,
                mixture.location,
                mixture.noise_variance,
            )
        return GaussianMixture(log_weight, location, np.zeros(()), noise)

    def draws_at(self, x: np.ndarray) -> np.ndarray:
        chains, kept = np.min([part.function.shape[:2] for part in self.parts], axis=0)
        f = np.zeros((chains, kept, len(x)))
        for rows, part in self._own(x):
            f[:, :, rows] = part.posterior.draws_at(x[rows, 1:] - part.shift)[:, :kept]
        return f

    def to_groups(self) -> dict[str, xr.Dataset]:
        raise InputError(
            "A latent's posterior holds for one context, and is not stored. Save the process's run."
        )

    @classmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        raise InputError("A latent's posterior is not stored. Load the process's run.")

    def _own(self, x: np.ndarray) -> list[tuple[np.ndarray, Latent]]:
        return [(x[:, 0] == index, self.parts[int(index)]) for index in np.unique(x[:, 0])]


def _model(trained: Trained, context: Points, shape: tuple[int, ...]) -> LatentModel:
    padded = stacked([context], 64 * (len(context.x) // 64 + 1)).at(0)
    with jax.default_matmul_precision("highest"):
        encoded = jit(NeuralProcess.encode)(trained.network, padded, grid_at_zero(trained.plan, shape))
    given, plan = Given(jax.device_get((trained.network, encoded))), trained.plan
    return LatentModel(given=given, axes=plan.axes, inputs=plan.axes + plan.sides + 2)


def _probes(task: Task) -> Probes:
    x = LatentModel.as_rows(task.target)[0]
    x = x[:: len(x) // _MOST_PROBES + 1]
    return Probes(x, np.full(len(x), "between"))


def _latent(posterior: Posterior, task: Task, moved: Task) -> Latent:
    shift = np.pad(task.target.x[0] - moved.target.x[0], (0, task.target.side.shape[1] + 2))
    return Latent(posterior, shift, posterior.draws_at(_probes(moved).x))
