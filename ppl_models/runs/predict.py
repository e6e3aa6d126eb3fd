"""Marginals, summaries and joint draws from any predictor, averaged over the inputs that are not known."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.columns.warps import Warp
from ppl_models.data.preprocessor import Preprocessor
from ppl_models.data.query import SUMMARIES, Columns
from ppl_models.data.task import Task, starts, table_task
from ppl_models.distributions.mixtures import Mixture, NumericMixture
from ppl_models.predictors.posterior import Posterior
from ppl_models.predictors.predictor import Marginals, Predictor
from ppl_models.runs import many_rows

_IMPUTED_DRAWS = 256  # of a posterior, for each version. Such a row then costs as much as eight or so others.


def marginals(predictor: Predictor, preprocessor: Preprocessor, tasks: Sequence[Task]) -> Marginals:
    """As the predictor gives them, with the versions of a value whose input is unknown mixed evenly."""
    thinned = None
    for positions, _, versions in preprocessor.impute(tasks, preprocessor.imputations):
        if len(versions) == 1:
            found = predictor.marginals(versions[0])
        else:
            thinned = thinned or predictor.thinned(_IMPUTED_DRAWS)
            every = thinned.marginals([task for version in versions for task in version])
            parts, mixtures = zip(*sorted(every, key=lambda pair: pair[0][0]), strict=True)
            first = np.split(np.concatenate(parts), len(versions))[0]
            found = iter([(first, Mixture.concatenate(mixtures).pooled(len(versions)))])
        for part, mixture in found:
            yield part if positions is None else positions[part], mixture


def summaries(
    predictor: Predictor, preprocessor: Preprocessor, tasks: Sequence[Task], level: float | None
) -> Columns:
    """By position. Any that cannot be given is NaN, and so are the bounds if there is no `level`."""
    if not (level and many_rows.are_many(predictor, tasks)):
        return _exact_summaries(predictor, preprocessor, tasks, level)

    def exact(x: np.ndarray) -> Columns:
        return _exact_summaries(predictor, preprocessor, [table_task(x, seed=tasks[0].seed.base)], level)

    return many_rows.summaries(
        predictor, preprocessor.target.warp, np.asarray(tasks[0].target.x, float), exact
    )


def _exact_summaries(
    predictor: Predictor, preprocessor: Preprocessor, tasks: Sequence[Task], level: float | None
) -> Columns:
    size, found = starts(tasks)[-1], dict[str, np.ndarray]()
    precision = np.float32 if tasks and tasks[0].target.y.dtype == np.float32 else float
    for positions, mixture in marginals(predictor, preprocessor, tasks):
        warp = preprocessor.target.warp_at(positions, mixture.location.shape[1:])
        for name, values in _summaries(mixture, warp, level, predictor.traits.splits_sd).items():
            if name not in found:
                found[name] = np.full((size, *values.shape[1:]), np.nan, precision)
            found[name][positions] = values
    return dict.fromkeys(SUMMARIES, np.broadcast_to(np.nan, found["mean"].shape if found else size)) | found


def draws(
    predictor: Predictor, preprocessor: Preprocessor, tasks: Sequence[Task], count: int, smooth: bool
) -> Iterator[np.ndarray]:
    """By position. Where an input is unknown, the draws take its versions in turn."""
    if not count or not starts(tasks)[-1]:
        return iter(np.zeros((count, 0)))
    groups = list(preprocessor.impute(tasks, preprocessor.imputations_in_draws))
    if (turns := max(len(group.versions) for group in groups)) == 1:
        return _unwarped_draws(predictor, preprocessor, tasks, range(count), smooth)
    order = np.argsort(np.hstack([group.positions for group in groups if group.positions is not None]))
    drawn = dict[int, np.ndarray]()
    for turn in range(min(turns, count)):
        versions = [task for group in groups for task in group.versions[turn % len(group.versions)]]
        numbers = range(turn, count, turns)
        drawn |= zip(
            numbers, _unwarped_draws(predictor, preprocessor, versions, numbers, smooth), strict=True
        )
    return (drawn[number][order] for number in range(count))


def unwarped(mixture: Mixture, warp: Warp | None) -> Mixture:
    """A mixture with the means and the sds of the values before they were warped."""
    return (
        mixture.transformed(warp.within_bounds) if warp and isinstance(mixture, NumericMixture) else mixture
    )


def function_draws(posterior: Posterior, target: Numbers | Classes, x: np.ndarray) -> np.ndarray:
    """`draws_at` in the user's units, in which the function is the mean of the target."""
    if not target.warp:
        return target.rescaled(posterior.draws_at(x))
    given = posterior.given_draws(x, np.arange(math.prod(posterior.draws_shape)))
    location = unwarped(given, target.warp).location
    return target.rescaled(location.reshape(*posterior.draws_shape, *location.shape[1:]))


def _unwarped_draws(
    predictor: Predictor, preprocessor: Preprocessor, tasks: Sequence[Task], numbers: range, smooth: bool
) -> Iterator[np.ndarray]:
    """A network's function is the mean of the target. A process gives its median."""
    target = preprocessor.target
    if smooth and target.warp and isinstance(predictor, Posterior) and not preprocessor.has_context:
        yield from unwarped(predictor.given_numbers(tasks, numbers), target.warp).location
        return
    for values in predictor.draws(tasks, numbers, smooth):
        warp = target.warp_at(np.arange(len(values)), values.shape)
        yield warp.within_bounds(values) if warp else values


def _summaries(mixture: Mixture, warp: Warp | None, level: float | None, splits_sd: bool) -> Columns:
    moments = unwarped(mixture, warp)
    if not (isinstance(mixture, NumericMixture) and isinstance(moments, NumericMixture)):
        found = {"mean": mixture.mean, "sd_function": mixture.sd_function}
        if level and splits_sd:
            found["lower"], found["upper"] = mixture.function_quantiles([(1 - level) / 2, (1 + level) / 2])
        return found
    found = {"mean": moments.mean, "sd": moments.sd, **mixture.extra_summaries}
    if splits_sd:
        found |= {"sd_function": moments.sd_function, "sd_noise": moments.sd_noise}
    for name, probability in {"lower": (1 - level) / 2, "upper": (1 + level) / 2}.items() if level else ():
        bound = mixture.quantile(probability)
        found[name] = warp.within_bounds(bound) if warp else bound
    return found
