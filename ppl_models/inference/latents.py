"""The latents of a process's tasks, inferred by a backend in place of the encoder's one pass."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, Self

import jax
import numpy as np

from ppl_models.budget import Budget
from ppl_models.compilation import jit
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.query import Batch
from ppl_models.data.task import LatentDraws, Seed, Task
from ppl_models.diagnostics.convergence import Mixing, chain_faults, mixing_by_region
from ppl_models.distributions.mixtures import Mixture
from ppl_models.errors import ConvergenceWarning, listing
from ppl_models.inference.backend import chain_count
from ppl_models.inference.latent import Inferred, Latent, encode_latent
from ppl_models.inference.method import Method
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.predictors.predictor import Joint, Marginals, Predictor

_MOST_PROBES = 60  # of a task's targets, at which its chains are judged; more would slow every check
_NUMBERS_AT_ONCE = 2**26  # in the draws of the tasks that are fitted together, which then take 256 MB
_ENCODER_DRAWS = 2000  # as many as a backend keeps by default


class LatentPosterior(NamedTuple):
    """A `task` that holds all the draws of its latent, chain after chain, and their `fit`."""

    task: Task
    fit: Inferred

    def mixture(self, process: Amortised, live: np.ndarray | None = None) -> Mixture:
        """At the targets, or those that are `live`, with a component for each draw."""
        target = self.task.target.only(self.task.target.live if live is None else live)
        parts = sorted(process.components([replace(self.task, target=target)]), key=lambda pair: pair[0][0])
        return Mixture.concatenate([mixture for _, mixture in parts])

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*self.fit.standard.shape[:2], *values.shape[1:])

    def judged(self, f: np.ndarray) -> tuple[Mixing | None, list[str]]:
        """How any chains have mixed, by ArviZ, and all the problems. `f` is chains × draws × probes."""
        problems = [*self.fit.problems, *([] if np.isfinite(f).all() else ["Some draws are not finite."])]
        if "lp" not in self.fit.stats:
            return None, problems
        mixing = mixing_by_region(f, np.zeros(f.shape[2], int))["0"]
        unmixed = (
            f"R-hat reaches {mixing.r_hat:.3f} (limit {mixing.r_hat_limit:.3f}), and the effective sample "
            f"size is {min(mixing.ess_bulk, mixing.ess_tail):.0f}."
        )
        return mixing, [*problems, *chain_faults(f, self.fit.stats), *([] if mixing.converged else [unmixed])]

    def thinned(self, count: int) -> Task:
        """The task with so many draws, evenly spread, in an order in which any few are far apart."""
        latent = self.task.latent
        assert latent is not None
        kept = np.linspace(0, len(latent.standard), count, endpoint=False).astype(int)
        kept = np.random.default_rng(self.task.seed.value()).permutation(kept)
        return replace(self.task, latent=latent._replace(standard=latent.standard[kept]))


def infer_latents(
    process: Amortised, tasks: Sequence[Task], method: Method | None, prior_share: float
) -> Iterator[tuple[int, LatentPosterior]]:
    """Each task's index and posterior, in any order. Without a `method`, the latent is the encoder's.

    A share of the context gives the prior, through the encoder, and the rest is observed. The split does not
    depend on the method, so that backends can be compared on one split.
    """
    masks = [split_context(task, prior_share if method else 1.0) for task in tasks]
    problems, groups = process.latent_problems(tasks, masks), defaultdict(list)
    for index, problem in enumerate(problems):
        groups[problem.shapes].append(index)
    network, encode = jax.device_put(process.network), jit(encode_latent, static_argnums=3)

    def latent(index: int) -> Latent:
        guided = bool(method) and process.objective == "npvi"
        return Latent(network, *encode(network, problems[index].task, problems[index].grid, guided))

    for group in groups.values():
        example = latent(group[0])
        draws = chain_count(method.settings) * method.settings.model_dump()["draws"] if method else 0
        numbers = draws * example.location.size + sum(leaf.size for leaf in jax.tree.leaves(example.prior))
        for some in np.array_split(group, min(-(-len(group) * numbers // _NUMBERS_AT_ONCE), len(group))):
            seeds = [tasks[index].seed.value() for index in some]
            if method is None:
                fits = (_from_the_prior(example, seed) for seed in seeds)
            else:
                assert method.backend.fit_latents is not None
                with jax.default_matmul_precision("highest"):
                    given = list(map(latent, some)), list(map(method.seed, seeds)), method.settings
                    fits = (fit for fit in method.backend.fit_latents(*given))
            for index, fit in zip(some, fits, strict=True):
                held = LatentDraws(np.concatenate(fit.standard), masks[index], problems[index].placement)
                yield int(index), LatentPosterior(replace(tasks[index], latent=held), fit)


def split_context(task: Task, share: float) -> np.ndarray:
    """The values at a random `share` of the context's points or cells."""
    live = task.context.live
    present = np.random.default_rng(task.seed.value()).permutation(np.flatnonzero(live.any(axis=-1)))
    chosen = np.zeros(live.shape[:-1], bool)
    chosen.flat[present[: int(share * len(present))]] = True
    return live & chosen[..., None]


def convergence_warning(
    method: Method, failed: dict[str, list[str]], tasks: int, info: dict[str, Any]
) -> str:
    """`failed` holds the problems of some of the `tasks`, by name, and `info` is the first one's."""
    subject = f"{method.label} has not converged on {len(failed)} of {tasks} task(s): {listing(failed)}."
    advice = [budget.advice(method.label, 4)] if (budget := Budget.from_info(info)) else []
    return " ".join([subject, *next(iter(failed.values())), *advice])


@dataclass(frozen=True, kw_only=True, eq=False)
class Inferring(Predictor):
    """A process whose latents a backend infers, for one `batch`. It warns of any that have not converged."""

    kind = "inferring"

    process: Amortised
    method: Method
    prior_share: float
    batch: Batch
    _inferred: dict[tuple[Seed, bytes], LatentDraws | None] = field(default_factory=dict)

    @property
    def traits(self) -> ModelTraits:
        return self.process.traits

    def marginals(self, tasks: Sequence[Task]) -> Marginals:
        return self.process.marginals(self._with_latents(tasks))

    def draws(self, tasks: Sequence[Task], numbers: Sequence[int], smooth: bool) -> Iterator[np.ndarray]:
        def with_one(task: Task, number: int) -> Task:
            latent = task.latent
            assert latent is not None
            return replace(
                task, latent=latent._replace(standard=latent.standard[[number % len(latent.standard)]])
            )

        tasks = self._with_latents(tasks)
        for number in numbers:
            yield from self.process.draws([with_one(task, number) for task in tasks], [number], smooth)

    def joint(self, tasks: Sequence[Task]) -> Joint | None:
        """The mean likelihood over each latent's draws."""
        options = {"estimator": "ml", "particles": self.process.component_count}
        process = self.process.using(self.process.settings.model_copy(update=options))
        return process.joint(self._with_latents(tasks))

    def to_tree(self, preprocessor: object) -> NoReturn:
        raise NotImplementedError("It lasts for one prediction.")

    @classmethod
    def from_tree(cls, tree: object, given: object) -> Self:
        raise NotImplementedError("It lasts for one prediction.")

    def _with_latents(self, tasks: Sequence[Task]) -> list[Task]:
        """Marginals, draws and scores of a task all come from one fit."""
        keys = [(task.seed, task.context.side.tobytes()) for task in tasks]
        new = {key: task for key, task in zip(keys, tasks, strict=True) if key not in self._inferred}
        names = {task.seed: name for task, name in zip(self.batch.tasks, self.batch.names, strict=True)}
        failed, info, order = {}, dict[str, Any](), list(new)
        method = self.method.with_draws(self.process.component_count)
        for index, posterior in (
            infer_latents(self.process, list(new.values()), method, self.prior_share) if new else ()
        ):
            self._inferred[order[index]] = posterior.thinned(self.process.component_count).latent
            if problems := _problems(self.process, posterior):
                failed[names[order[index][0]]], info = problems, info or posterior.fit.info
        if failed:
            warnings.warn(
                convergence_warning(method, failed, len(names), info), ConvergenceWarning, stacklevel=2
            )
        return [replace(task, latent=self._inferred[key]) for key, task in zip(keys, tasks, strict=True)]


def _from_the_prior(latent: Latent, seed: int) -> Inferred:
    shape = 1, _ENCODER_DRAWS, *latent.location.shape[1:]
    return Inferred(np.random.default_rng(seed).standard_normal(shape, "f"), {}, (), {})


def _problems(process: Amortised, posterior: LatentPosterior) -> list[str]:
    """Chains are judged on the function at some of the targets, other than cells that the context holds."""
    task = posterior.task
    unknown = task.target.live & ~task.context.live if process.traits.trusts_context else task.target.live
    if "lp" not in posterior.fit.stats or not len(places := np.flatnonzero(unknown)):
        return list(posterior.fit.problems)
    live = np.zeros(unknown.shape, bool)
    live.flat[places[:: len(places) // _MOST_PROBES + 1]] = True
    return posterior.judged(posterior.by_chain(posterior.mixture(process, live).location))[1]
