"""The latents of some tasks, inferred by a backend for networks in place of the encoder's one pass."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import xarray as xr

from ppl_models.budget import Budget
from ppl_models.compilation import jit
from ppl_models.data.query import Batch
from ppl_models.data.task import Points, Task, stacked, starts
from ppl_models.diagnostics.convergence import chain_faults, divergence_rates, mixing_by_region
from ppl_models.diagnostics.probes import Probes
from ppl_models.distributions.mixtures import GaussianMixture
from ppl_models.errors import ConvergenceWarning, InputError, listing
from ppl_models.inference.backend import Data
from ppl_models.inference.method import Method
from ppl_models.inference.registry import infer, why_unsuitable
from ppl_models.models.model import Given
from ppl_models.models.processes.latent_model import LatentModel
from ppl_models.nn.set_convolution import Grid
from ppl_models.predictors.amortised.predictor import joint_from_weights
from ppl_models.predictors.amortised.scattered import ScatteredPredictor
from ppl_models.predictors.posterior import Posterior
from ppl_models.predictors.predictor import Joint, Marginals, Predictor
from ppl_models.predictors.weight_draws import WeightDraws

_ENCODER_DRAWS = 2000  # as many as a backend keeps by default
_MOST_PROBES = 120  # of a task's targets, at which the chains are judged; more would slow every check


@dataclass(frozen=True)
class Latent:
    """A posterior over one task's latent, with draws of its `function` at some of the targets.

    `shift` is what its model takes from a row of `x`.
    """

    posterior: Posterior
    shift: np.ndarray
    function: np.ndarray

    def marginals_at(self, x: np.ndarray) -> GaussianMixture:
        mixture = self.posterior.marginals_at(x - self.shift)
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Latents(Posterior):
    """The posteriors of several tasks as one, which predicts those tasks and no others.

    A row of `x` is its task's index, and then as for `LatentModel`.
    """

    kind = "latents"

    parts: tuple[Latent, ...]

    @classmethod
    def of(cls, parts: Sequence[Latent]) -> Self:
        posteriors, stats = [part.posterior for part in parts], {}
        if posteriors[0].is_markov:
            kept = min(posterior.stats["lp"].shape[1] for posterior in posteriors)
            stats["lp"] = np.sum([posterior.stats["lp"][:, :kept] for posterior in posteriors], axis=0)
            rates = np.mean([divergence_rates(posterior.stats)[:, :kept] for posterior in posteriors], axis=0)
            stats |= {"divergence_rate": rates, "diverging": rates > 0}
        problems = tuple(dict.fromkeys(problem for posterior in posteriors for problem in posterior.problems))
        info = {key: value for key, value in posteriors[0].info.items() if key in ("budget", "biased")}
        info["degenerate"] = any(posterior.info.get("degenerate") for posterior in posteriors)
        return cls(model=posteriors[0].model, parts=tuple(parts), stats=stats, problems=problems, info=info)

    def marginals(self, tasks: Sequence[Task]) -> Marginals:
        for task, start, mixture in zip(tasks, starts(tasks), self._mixtures(tasks), strict=False):
            yield start + np.flatnonzero(task.target.live), mixture

    def draws(self, tasks: Sequence[Task], numbers: Sequence[int], smooth: bool) -> Iterator[np.ndarray]:
        drawn = []
        for task, mixture in zip(tasks, self._mixtures(tasks), strict=True):
            rng = np.random.default_rng(task.seed.value())
            chosen = rng.choice(len(mixture.location), len(numbers), p=np.exp(mixture.log_weight[:, 0]))
            drawn.append(mixture.location[chosen] if smooth else mixture.sample(rng, chosen[:, None]))
        return iter(np.hstack(drawn))

    def joint(self, tasks: Sequence[Task]) -> Joint:
        """The mean likelihood over each latent's draws."""
        log_weights = [
            mixture.log_weight[:, 0]
            + np.log(len(mixture.location))
            + mixture.component_log_density(task.target.y[task.target.live]).sum(axis=1)
            for task, mixture in zip(tasks, self._mixtures(tasks), strict=True)
        ]
        return joint_from_weights("ml", log_weights)

    def marginals_at(self, x: np.ndarray) -> GaussianMixture:
        mixtures = [(rows, part.marginals_at(x[rows, 1:])) for rows, part in self._parts_of(x)]
        shape = (max(len(mixture.location) for _, mixture in mixtures), len(x))
        log_weight, location, noise = np.full(shape, -np.inf), np.zeros(shape), np.ones(shape)
        for rows, mixture in mixtures:
            here = (slice(len(mixture.location)), rows)
            log_weight[here] = mixture.log_weight
            location[here] = mixture.location
            noise[here] = mixture.noise_variance
        return GaussianMixture(log_weight, location, np.zeros(()), noise)

    def draws_at(self, x: np.ndarray) -> np.ndarray:
        chains, kept = np.min([part.function.shape[:2] for part in self.parts], axis=0)
        f = np.zeros((chains, kept, len(x)))
        for rows, part in self._parts_of(x):
            f[:, :, rows] = part.posterior.draws_at(x[rows, 1:] - part.shift)[:, :kept]
        return f

    def to_groups(self) -> dict[str, xr.Dataset]:
        raise InputError(
            "A latent's posterior holds for one context, and is not stored. Save the process's run."
        )

    @classmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        raise InputError("A latent's posterior is not stored. Load the process's run.")

    def _mixtures(self, tasks: Sequence[Task]) -> Iterator[GaussianMixture]:
        for part, task in zip(self.parts, tasks, strict=True):
            yield part.marginals_at(LatentModel.as_rows(task.target)[0])

    def _parts_of(self, x: np.ndarray) -> list[tuple[np.ndarray, Latent]]:
        return [(x[:, 0] == index, self.parts[int(index)]) for index in np.unique(x[:, 0])]


def infer_latents(
    process: ScatteredPredictor, batch: Batch, method: Method | None, prior_share: float
) -> Latents:
    """Each task is a fit of its own. Without a `method`, each latent is the encoder's."""
    names, tasks = [labels["series"] for labels in batch.labels], batch.tasks
    if vague := [
        name
        for name, t in zip(names, tasks, strict=True)
        if np.isnan([*t.context.side, *t.target.side]).any()
    ]:
        raise InputError(
            f"In the series {listing(vague)}, a side input is blank or of an unseen category, and only the "
            "encoder can average over that. Fill it in, or leave out the inference."
        )
    if method is None:
        return Latents.of([from_encoder(process, task, task.seed.value()) for task in tasks])
    return Latents.of([from_backend(process, task, method, prior_share) for task in tasks])


def inferring(process: Predictor, method: Method, prior_share: float) -> Callable[[Batch], Predictor]:
    """A function from a batch to its inferred latents, which warns if any has not converged."""
    assert isinstance(process, ScatteredPredictor)

    def predictor_for(batch: Batch) -> Predictor:
        if not batch.tasks:
            return process
        latents = infer_latents(process, batch, method, prior_share)
        failed = {
            labels["series"]: part
            for labels, part in zip(batch.labels, latents.parts, strict=True)
            if part.problems
        }
        if failed:
            budget = Budget.from_info((first := next(iter(failed.values()))).posterior.info)
            share = f"{len(failed)} of {len(batch.tasks)}"
            subject = f"{method.label} has not converged on {share} series: {listing(failed)}."
            advice = [budget.advice(method.label, 4)] if budget else []
            warnings.warn(" ".join([subject, *first.problems, *advice]), ConvergenceWarning, stacklevel=2)
        return latents

    return predictor_for


def from_encoder(process: ScatteredPredictor, task: Task[Points], seed: int) -> Latent:
    """The one-pass answer, to the whole context."""
    moved, grid = process.placed(task)
    model = _model(process, moved.context, grid)
    raw = np.random.default_rng(seed).standard_normal(
        (1, _ENCODER_DRAWS, *model.weight_shapes()["raw_latent"]), "f"
    )
    return _latent(WeightDraws(model=model, sites={"raw_latent": raw}), task, moved)


def from_backend(process: ScatteredPredictor, task: Task[Points], method: Method, share: float) -> Latent:
    """A `share` of the context gives the prior, through the encoder, and the rest is observed.

    The split does not depend on the method, so that backends can be compared on one split.
    """
    (moved, grid), seed = process.placed(task), method.seed(task.seed.value())
    encoded, observed = split_context(moved.context, share, task.seed.value())
    if not len(observed.x):
        return from_encoder(process, task, seed)
    model, data = _model(process, encoded, grid), Data(*LatentModel.as_rows(observed), _probes(moved))
    if reason := why_unsuitable(method.backend, model, len(data.y), method.settings):
        raise InputError(reason)
    return _latent(infer(method.backend, model, data, seed, method.settings), task, moved)


def split_context(context: Points, share: float, seed: int) -> tuple[Points, Points]:
    order = np.random.default_rng(seed).permutation(len(context.x))
    count = int(share * len(order))
    return context.at(order[:count]), context.at(order[count:])


def _model(process: ScatteredPredictor, context: Points, grid: Grid | None) -> LatentModel:
    padded, network = stacked([context], 64 * (len(context.x) // 64 + 1)).at(0), process.network
    with jax.default_matmul_precision("highest"):
        encoded = jit(type(network).encode)(network, Task((padded,), padded), grid)
    axes, sides = process.architecture.axes, process.architecture.sides
    return LatentModel(given=Given(jax.device_get((network, encoded))), axes=axes, inputs=axes + sides + 2)


def _probes(task: Task) -> Probes:
    x = LatentModel.as_rows(task.target)[0]
    x = x[:: len(x) // _MOST_PROBES + 1]
    return Probes(x, np.full(len(x), "between"))


def _latent(posterior: Posterior, task: Task, moved: Task) -> Latent:
    shift = np.pad(task.target.x[0] - moved.target.x[0], (0, task.target.side.shape[1] + 2))
    return Latent(posterior, shift, posterior.draws_at(_probes(moved).x))
