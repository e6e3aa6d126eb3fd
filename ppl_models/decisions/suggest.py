"""Where to measure next."""

from typing import get_args

import numpy as np
import pandas as pd

from ppl_models.data.io.dataframes import Table
from ppl_models.data.query import with_columns
from ppl_models.decisions.batches import Belief, Strategy, choose, first_scores
from ppl_models.decisions.candidates import Candidates
from ppl_models.decisions.sensors import place
from ppl_models.errors import InputError, listing, warn
from ppl_models.files import PathLike
from ppl_models.runs.load import load
from ppl_models.runs.run import Run

_SHORTLIST = 2000  # candidates that get joint draws. A Gaussian process's cost the cube of that.
_FEWEST_DRAWS = 64  # They give a correlation to about an eighth, which is enough to spread a batch.
_POOLED_DRAWS = 512  # of whole frames, which give a correlation between two sites to about 0.04


def suggest(
    run: Run | PathLike,
    pool: Table,
    *,
    strategy: Strategy = "variance",
    n: int = 1,
    minimize: bool = False,
    target: str | None = None,
    exploration: float = 2.0,
    each: bool = False,
    context: Table | None = None,
    inference: str | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """The `n` candidates in `pool` that are most worth measuring together, best first.

    Args:
        run: A network or a neural process, or its file.
        pool: The candidates, as for `predict`: rows, or the cells of a field.
        strategy: `variance` to learn the function; `ucb` or `thompson` to find its maximum. On a grid,
            `variance` chooses the sites whose sensors would most lower the variance over the pool's frames.
        n: How many. Each is chosen as if those before it were known, so that a batch spreads out.
        minimize: Whether to look for the minimum instead.
        target: Which of several targets, or which class's probability. `variance` can take all together.
        exploration: The sds that `ucb` adds to the mean.
        each: Whether to choose `n` for each series or frame, and not `n` in all.
        context, inference: For a neural process, as for `predict`.
        seed: By default, that of the fit.

    Returns:
        Those rows as `predict` gives them, with the `score` by which each was chosen.

    Raises:
        InputError: If the pool cannot be read or holds too few candidates, or an argument makes no sense.
    """
    run = run if isinstance(run, Run) else load(run)
    _require_sense(strategy, n, minimize, exploration)
    with run.open_query(pool, context, seed) as query:
        return _best(
            Candidates(run, query, inference),
            strategy,
            n,
            minimize,
            target,
            exploration,
            each,
            run.seed(seed),
        )


def _best(
    candidates: Candidates,
    strategy: Strategy,
    n: int,
    minimize: bool,
    target: str | None,
    exploration: float,
    each: bool,
    seed: int,
) -> pd.DataFrame:
    outputs = _outputs(candidates, strategy, target)
    weight = (-1 if minimize else 1) / (candidates.scale[outputs] if len(outputs) > 1 else 1)
    mean, sd = weight * candidates.mean[:, outputs], np.abs(weight) * candidates.sd[:, outputs]

    groups = candidates.query.candidates()
    groups = groups if each else [np.sort(np.concatenate([np.zeros(0, int), *groups]))]
    groups = [rows for group in groups if len(rows := group[np.isfinite(mean[group]).all(axis=1)])]
    if not groups:
        raise InputError("The pool holds no candidate that can be predicted and is not yet known. Add some.")
    if not np.nanmax(candidates.sd / candidates.scale) > 1e-9:
        raise InputError(
            "This run is sure of its function everywhere. Fit by a method that gives a posterior."
        )
    if strategy == "variance" and not each and (sites := candidates.query.sites()):
        return _sensors(candidates, sites, groups[0], outputs, np.abs(weight), n)
    if (fewest := min(map(len, groups))) < n:
        if not each:
            raise InputError(f"Cannot suggest {n} of the {fewest} candidate(s) in the pool. Ask for fewer.")
        warn(f"Some series or frames have fewer than {n} candidates, and all of those are suggested.")
    rng, scores = np.random.default_rng(seed), first_scores(mean, sd, strategy, exploration)
    groups = [_shortlist(group, scores, max(_SHORTLIST, 4 * n), rng) for group in groups]

    rows = np.concatenate(groups)
    if n == 1 and strategy != "thompson":
        draws = np.zeros((1, len(rows), len(outputs)))
    else:
        draws = weight * candidates.draws(rows, 1 if n == 1 else max(_FEWEST_DRAWS, 4 * n))[..., outputs]
    chosen, values = [], []
    for group, drawn in zip(
        groups, np.split(draws, np.cumsum([len(group) for group in groups])[:-1], 1), strict=True
    ):
        picks, score = choose(
            Belief(mean[group], sd[group], drawn), strategy, min(n, len(group)), exploration
        )
        chosen.append(group[picks])
        values.append(np.multiply(score, -1 if minimize else 1))
    return with_columns(candidates.table(np.concatenate(chosen)), {"score": np.concatenate(values)})


def _sensors(
    candidates: Candidates,
    sites: tuple[np.ndarray, np.ndarray],
    free: np.ndarray,
    outputs: list[int],
    weight: np.ndarray,
    n: int,
) -> pd.DataFrame:
    """Each site is given as its row in the frame where it is least certain."""
    (frame, site), sd = (
        (pd.factorize(index[free])[0] for index in sites),
        weight * candidates.sd[free][:, outputs],
    )
    if (count := site.max() + 1) < n:
        raise InputError(f"Cannot suggest {n} of the {count} candidate(s) in the pool. Ask for fewer.")
    frames = frame.max() + 1
    drawn = candidates.draws(free, -(-_POOLED_DRAWS // frames))[..., outputs]
    # Past so many frames, some that are evenly spread stand for all.
    is_kept = frame % (stride := -(-frames // (2 * _POOLED_DRAWS))) == 0
    errors = np.zeros((len(drawn), -(-frames // stride), count, len(outputs)), "f4")
    errors[:, frame[is_kept] // stride, site[is_kept]] = np.nan_to_num(
        weight * (drawn - candidates.mean[free][:, outputs])
    )[:, is_kept]
    chosen, falls = place(errors.reshape(-1, *errors.shape[2:]), n)
    rows = [free[np.where(site == one, np.linalg.norm(sd, axis=1), -1).argmax()] for one in chosen]
    return with_columns(candidates.table(np.array(rows)), {"score": np.array(falls)})


def _require_sense(strategy: str, n: int, minimize: bool, exploration: float) -> None:
    if strategy not in get_args(Strategy):
        raise InputError(f"There is no strategy {strategy!r}. Choose from {listing(get_args(Strategy))}.")
    if not isinstance(n, int | np.integer) or n < 1:
        raise InputError(f"Cannot suggest {n!r} points. Give a whole number from 1 up.")
    if not 0 <= exploration < np.inf:
        raise InputError(f"The exploration cannot be {exploration}. Give a number of sds, such as 2.")
    if minimize and strategy == "variance":
        raise InputError("The strategy variance seeks no optimum to minimize. Choose ucb or thompson.")


def _outputs(candidates: Candidates, strategy: Strategy, target: str | None) -> list[int]:
    if target is None and (strategy == "variance" or len(candidates.outputs) == 1):
        return list(range(len(candidates.outputs)))
    if target is None or str(target) not in candidates.outputs:
        raise InputError(f"The run predicts {listing(candidates.outputs)}. Name one of them with --target.")
    return [candidates.outputs.index(str(target))]


def _shortlist(group: np.ndarray, scores: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Joint draws are costly, so a large pool is cut to its best and a random sample of the rest."""
    if len(group) <= size:
        return group
    best, rest = np.split(group[np.argsort(-scores[group], kind="stable")], [size // 2])
    return np.sort(np.concatenate([best, rng.choice(rest, size // 2, replace=False)]))
