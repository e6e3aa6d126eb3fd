"""A trained process's answers about some series, from its encoder or from a backend."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.series.pairing import Pair
from ppl_models.data.tables.imputation import task_versions
from ppl_models.data.task import Task
from ppl_models.distributions.mixtures import GaussianMixture
from ppl_models.errors import ConvergenceWarning, InputError, listing
from ppl_models.inference.latents import Latent, from_backend, from_encoder
from ppl_models.inference.processes import prediction
from ppl_models.inference.processes.batching import Trained
from ppl_models.runs.config import Method

_VERSIONS = 32  # of a series with an unknown side input


@dataclass(frozen=True)
class Answers:
    """Without a `method`, any latent is the encoder's."""

    trained: Trained
    encoding: SeriesEncoding
    pairs: Sequence[Pair]
    method: Method | None
    prior_share: float
    seed: int

    @property
    def tasks(self) -> list[Task]:
        return [pair.task for pair in self.pairs]

    @cached_property
    def seeds(self) -> list[int]:
        return [pair.seed(self.seed) for pair in self.pairs]

    @cached_property
    def versions(self) -> list[list[Task]]:
        """For each pair, its task, or several equally likely ones if a side input is unknown."""
        return [
            task_versions(task, self.encoding, _VERSIONS, seed)
            for task, seed in zip(self.tasks, self.seeds, strict=True)
        ]

    @cached_property
    def latents(self) -> list[Latent]:
        if vague := [
            ", ".join(pair.name) for pair, own in zip(self.pairs, self.versions, strict=True) if own[1:]
        ]:
            raise InputError(
                f"In the series {listing(vague)}, a side input is blank or of an unseen category, and only "
                "the encoder can average over that. Fill it in, or leave out the inference."
            )
        return [self._latent(task, seed) for task, seed in zip(self.tasks, self.seeds, strict=True)]

    def every_version(self) -> tuple[list[Task], list[int], np.ndarray]:
        """All the tasks in one list, each with its seed and the index of its pair."""
        owners = np.repeat(np.arange(len(self.pairs)), [len(own) for own in self.versions]).astype(int)
        return [task for own in self.versions for task in own], [self.seeds[own] for own in owners], owners

    def marginals(self) -> Iterator[tuple[int, GaussianMixture]]:
        """Each pair's index, and a mixture whose rows are its live target values."""
        if self.method is not None:
            yield from enumerate(map(Latent.marginals, self.latents, (task.target for task in self.tasks)))
            return
        (tasks, seeds, owners), waiting = self.every_version(), defaultdict[int, list](list)
        for place, mixture in prediction.marginals(self.trained, tasks, seeds):
            waiting[index := int(owners[place])].append(mixture)
            if len(waiting[index]) == len(self.versions[index]):
                yield index, _evenly_mixed(waiting.pop(index))

    def draws(self, count: int, autoregressive: bool) -> list[prediction.Draws]:
        if self.method is None:
            tasks = [[own[draw % len(own)] for draw in range(count)] for own in self.versions]
            return prediction.draws(self.trained, tasks, self.seeds, autoregressive)
        drawn = []
        for index, mixture in self.marginals():
            rng, shape = np.random.default_rng(self.seeds[index]), self.pairs[index].task.target.y.shape
            chosen = rng.choice(len(mixture.location), count, p=np.exp(mixture.log_weight[:, 0]))
            observed = rng.normal(mixture.location[chosen], np.sqrt(mixture.noise_variance[chosen]))
            drawn.append(
                prediction.Draws(
                    observed.reshape(count, *shape), mixture.location[chosen].reshape(count, *shape)
                )
            )
        return drawn

    def warn_if_unconverged(self) -> None:
        if self.method is None:
            return
        failed = [(pair, own) for pair, own in zip(self.pairs, self.latents, strict=True) if own.problems]
        if failed:
            names = listing(", ".join(pair.name) for pair, _ in failed)
            budget = failed[0][1].posterior.info.get("budget")
            more = budget and f"inference.{self.method.label}.{budget['setting']}={4 * budget['used']}"
            warnings.warn(
                f"{self.method.label} has not converged on {len(failed)} of {len(self.pairs)} series: "
                + f"{names}. "
                + " ".join([*failed[0][1].problems, *([f"Allow more with --set {more}."] if more else [])]),
                ConvergenceWarning,
                stacklevel=4,
            )

    def _latent(self, task: Task, seed: int) -> Latent:
        if (method := self.method) is None:
            return from_encoder(self.trained, task, seed)
        seeds = (seed, method.seed(seed))
        return from_backend(self.trained, task, method.backend, method.settings, seeds, self.prior_share)


def _evenly_mixed(parts: list[GaussianMixture]) -> GaussianMixture:
    if len(parts) == 1:
        return parts[0]
    arrays = [np.broadcast_arrays(own.location, own.function_variance, own.noise_variance) for own in parts]
    log_weight = np.concatenate([own.log_weight for own in parts]) - np.log(len(parts))
    return GaussianMixture(log_weight, *np.concatenate(arrays, axis=1))
