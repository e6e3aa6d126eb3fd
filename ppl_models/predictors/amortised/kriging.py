"""Joint draws and densities from kriging, whose correlations join the marginals as a Gaussian copula."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Array
from scipy.linalg import solve_triangular
from scipy.special import ndtr, ndtri

from ppl_models.data.task import Task, starts
from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.errors import InputError
from ppl_models.models.processes.kriging import KrigingArchitecture
from ppl_models.nn.kriging import Column, Kriging
from ppl_models.predictors.amortised.batches import TaskBatch
from ppl_models.predictors.amortised.scattered import ScatteredPredictor
from ppl_models.predictors.predictor import Joint

_DRAWS_AT_ONCE = 16  # They share one factorisation.
_TAIL = 1e-12  # No probability is nearer to 0 or 1, which is seven sds out.


@dataclass(frozen=True, kw_only=True, eq=False)
class KrigingPredictor(ScatteredPredictor):
    kind, architecture_type = "kriging", KrigingArchitecture
    in_double_precision = True  # Close stations with little noise need it, as do a thousand correlations.

    def draws(self, tasks: Sequence[Task], numbers: Sequence[int], smooth: bool) -> Iterator[np.ndarray]:
        """Tasks with the same seed draw the same function, so the tiles of a map join up."""
        if self.architecture.classes:
            raise InputError("Kriging gives no joint draws of classes. Leave out the draws.")
        ends, size = starts(tasks), min(len(numbers), _DRAWS_AT_ONCE)
        mixtures = list(self.marginals(tasks))
        for start in range(0, len(numbers), size):
            some, levels = numbers[start : start + size], np.empty((size, ends[-1]))
            seeded = [
                replace(task, seed=task.seed._replace(base=task.seed.value(some[0] + 1))) for task in tasks
            ]
            for index, (errors, share) in self._each(_errors, seeded, size, copies=size):
                x, seed = tasks[index].target.x, seeded[index].seed.value()
                errors, share = errors[..., : len(x)].transpose(1, 2, 0), share[:, : len(x)].T
                noise = np.random.default_rng([seed, zlib.crc32(x.tobytes())]).normal(size=errors.shape)
                errors = errors if smooth else errors + share**0.5 * noise
                levels[:, ends[index] : ends[index + 1]] = ndtr(errors).reshape(size, -1)
            for row in levels[: len(some)].clip(_TAIL, 1 - _TAIL):
                values = np.full(ends[-1], np.nan)
                for positions, mixture in mixtures:
                    assert isinstance(mixture, NumericMixture)
                    values[positions] = mixture.quantile(row[positions])
                yield values

    def _conditional_joint(self, tasks: Sequence[Task]) -> Joint:
        """A copula has no density at a zero, a count or a class, so those are scored as if independent."""
        ends, totals = starts(tasks), np.zeros(len(tasks))
        y, normal = np.concatenate([task.target.y.ravel() for task in tasks]), np.full(ends[-1], np.nan)
        is_exact = (
            self.settings.autoregressive and LIKELIHOODS[self.architecture.likelihood].support == "real"
        )
        for positions, mixture in self.marginals(tasks):
            np.add.at(
                totals, np.searchsorted(ends, positions, "right") - 1, mixture.log_density(y[positions])
            )
            if is_exact and isinstance(mixture, NumericMixture):
                normal[positions] = ndtri(mixture.cdf(y[positions]).clip(_TAIL, 1 - _TAIL))
        for index, correlations in self._each(_correlations, tasks, copies=16) if is_exact else ():
            columns = normal[ends[index] : ends[index + 1]].reshape(tasks[index].target.y.shape).T
            for correlation, z in zip(correlations, columns, strict=True):
                live = np.flatnonzero(~np.isnan(z))
                root = np.linalg.cholesky(correlation[np.ix_(live, live)])
                white = solve_triangular(root, z[live], lower=True)
                totals[index] += (z[live] @ z[live] - white @ white) / 2 - np.log(np.diag(root)).sum()
        return Joint.without_error("exact" if is_exact else "independent", totals)


def _errors(network: Kriging, batch: TaskBatch, count: int) -> tuple[Array, Array]:
    keys = jax.vmap(lambda key: jax.random.split(key, (len(network.columns), count)))(batch.keys)
    return network.each(Column.errors, batch.task.context, batch.task.target, keys)


def _correlations(network: Kriging, batch: TaskBatch) -> Array:
    return network.each(Column.correlation, batch.task.context, batch.task.target)
