"""Where to measure next."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self, get_args

import numpy as np
import pandas as pd

from ppl_models.data.io.dataframes import Table
from ppl_models.data.query import with_columns
from ppl_models.decisions.batches import Acquisition, Belief, Strategy, choose
from ppl_models.decisions.candidates import Candidates
from ppl_models.decisions.ranges import ranges_of, search
from ppl_models.decisions.sensors import place
from ppl_models.devices import as_fitted
from ppl_models.errors import InputError, listing, warn
from ppl_models.files import PathLike
from ppl_models.runs.explanation import output_index
from ppl_models.runs.load import load
from ppl_models.runs.run import Run
from ppl_models.runs.training_scores import score_rows

_SHORTLIST = 2000  # candidates that get joint draws. A Gaussian process's cost the cube of that.
_FEWEST_DRAWS = 64  # They give a correlation to about an eighth, which is enough to spread a batch.
_POOLED_DRAWS = 512  # of whole frames, which give a correlation between two sites to about 0.04


def suggest(
    run: Run | PathLike,
    pool: Table | None = None,
    *,
    ranges: Mapping[str, Any] | None = None,
    strategy: Strategy = "variance",
    n: int = 1,
    minimize: bool = False,
    pending: Table | None = None,
    target: str | None = None,
    exploration: float = 2.0,
    each: bool = False,
    context: Table | None = None,
    inference: str | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """The `n` candidates that are most worth measuring together, best first.

    Args:
        run: A network or a neural process, or its file.
        pool: The candidates, as for `predict`: rows, or the cells of a field.
        ranges: Or, for a network, what each input may be: a tuple `(low, high)` or `(low, high, step)`, a
            list of choices, or one value. An input that is left out ranges over what the training rows had.
        strategy: `variance` to learn the function; `log-ei`, `ucb` or `thompson` to find its maximum. On a
            grid, `variance` chooses the sites whose sensors would most lower the variance over the pool.
        n: How many. Each is chosen as if those before it were known, so that a batch spreads out.
        minimize: Whether to look for the minimum instead.
        pending: Rows for the experiments that are still running. They count as chosen already.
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
    if (pool is None) == (ranges is None):
        raise InputError("Give either a pool of candidates, or ranges such as temperature=20:80.")
    goal = _Goal.of(run, strategy, minimize, target, exploration)
    if ranges is not None:
        pool = search(ranges_of(run, ranges), partial(_scores, run, goal), run.seed(seed))
    assert pool is not None
    pool, running = (pool, 0) if pending is None else _with_pending(run, pool, pending, context)
    with run.open_query(pool, context, seed) as query:
        rows = _best(Candidates(run, query, inference), goal, n, running, each, run.seed(seed))
    return rows.infer_objects()


class _Goal(NamedTuple):
    """An acquisition of some `outputs`, each times its `weight`, which is negative to minimise."""

    acquisition: Acquisition
    outputs: list[int]
    weight: np.ndarray

    @classmethod
    def of(cls, run: Run, strategy: Strategy, minimize: bool, target: str | None, exploration: float) -> Self:
        encoded = run.preprocessor.target
        outputs = list(range(len(encoded.outputs or encoded.names)))
        if target is not None or (strategy != "variance" and outputs[1:]):
            outputs = [output_index(encoded, target)]
        scale = np.broadcast_to(encoded.sd, len(outputs)) if len(outputs) > 1 else np.ones(1)
        weight, best = (-1 if minimize else 1) / scale, None
        if strategy == "log-ei" and (training := run.preprocessor.training) is not None:
            with as_fitted(run.record.device_choice):  # The best mean, since the best target is partly luck.
                means = score_rows(run, *training).predicted.reshape(len(training[1]), -1)
            best = float(np.max(weight * means[:, outputs]))
        return cls(Acquisition(strategy, exploration, best), outputs, weight)

    def moments(self, candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
        return self.weight * candidates.mean[:, self.outputs], np.abs(self.weight) * candidates.sd[
            :, self.outputs
        ]

    def belief(self, candidates: Candidates, rows: np.ndarray, turns: int = 1) -> Belief:
        """At some rows, with the draws that so many choices need."""
        mean, sd = (moment[rows] for moment in self.moments(candidates))
        count = max(self.acquisition.fewest_draws, max(_FEWEST_DRAWS, 4 * turns) if turns > 1 else 0)
        draws = self.weight * candidates.draws(rows, count)[..., self.outputs] if count else mean[None]
        return Belief(mean, sd, draws)


def _scores(run: Run, goal: _Goal, rows: pd.DataFrame) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"), run.open_query(rows, None, None) as query:
        candidates = Candidates(run, query, None)
        if goal.acquisition.strategy == "thompson":  # Its draws are made once, around the highest bounds.
            goal = goal._replace(acquisition=Acquisition("ucb", 3))
        return goal.acquisition(goal.belief(candidates, np.arange(len(rows))))


def _with_pending(run: Run, pool: Table, pending: Table, context: Table | None) -> tuple[Table, int]:
    """The pool with those rows at its end, where joint draws reach them too; and how many they are."""
    rows, running = (run.preprocessor.read(part, run.file_settings) for part in (pool, pending))
    if not (isinstance(rows, pd.DataFrame) and isinstance(running, pd.DataFrame)):
        raise InputError(
            "Pending experiments need a table of candidates, and not a field. Give both as tables."
        )
    if not (len(rows) and len(running)):
        return rows, 0
    # In our own suggestions, an input that shares its name with a result has a suffix.
    moved = {
        name: running[f"{name}_input"]
        for name in rows
        if f"{name}_input" in running.columns.drop(rows.columns, errors="ignore")
    }
    running = running.assign(**moved)
    with warnings.catch_warnings(action="ignore"):
        run.predict(running, context=context)  # It refuses rows that lack a column.
    own = {name: running[name].to_numpy() for name in rows.columns.intersection(running.columns)}
    return pd.concat([rows, rows.iloc[[0] * len(running)].assign(**own)]), len(running)


def _best(candidates: Candidates, goal: _Goal, n: int, running: int, each: bool, seed: int) -> pd.DataFrame:
    """The last `running` rows are pending."""
    (acquisition, outputs, weight), (mean, sd) = goal, goal.moments(candidates)
    strategy, first_pending = acquisition.strategy, len(mean) - running

    groups = candidates.query.candidates()
    groups = groups if each else [np.sort(np.concatenate([np.zeros(0, int), *groups]))]
    groups = [group[np.isfinite(mean[group]).all(axis=1)] for group in groups]
    if not (groups := [group for group in groups if np.any(group < first_pending)]):
        raise InputError("The pool holds no candidate that can be predicted and is not yet known. Add some.")
    if not np.nanmax(candidates.sd / candidates.scale) > 1e-9:
        raise InputError(
            "This run is sure of its function everywhere. Fit by a method that gives a posterior."
        )
    if strategy == "variance" and not each and (sites := candidates.query.sites()):
        if running:
            raise InputError(
                "Sensors take no pending rows. Leave their sites out of the pool, or add --each."
            )
        return _sensors(candidates, sites, groups[0], outputs, np.abs(weight), n)
    pending = [group[group >= first_pending] for group in groups]
    groups = [group[group < first_pending] for group in groups]
    if (fewest := min(map(len, groups))) < n:
        if not each:
            raise InputError(f"Cannot suggest {n} of the {fewest} candidate(s) in the pool. Ask for fewer.")
        warn(f"Some series or frames have fewer than {n} candidates, and all of those are suggested.")
    rng, scores = np.random.default_rng(seed), acquisition.promise(mean, sd)
    groups = [
        np.concatenate([first, _shortlist(group, scores, max(_SHORTLIST, 4 * n), rng)])
        for first, group in zip(pending, groups, strict=True)
    ]

    whole = goal.belief(candidates, np.concatenate(groups), n + max(map(len, pending)))
    ends = np.cumsum([len(group) for group in groups])[:-1]
    beliefs = map(Belief, *(np.split(part, ends, axis=-2) for part in whole))
    chosen, values = [], []
    for group, first, belief in zip(groups, pending, beliefs, strict=True):
        picks, score = choose(belief, acquisition, min(n, len(group) - len(first)), range(len(first)))
        chosen.append(group[picks])
        values.append(np.multiply(score, np.sign(weight[0]) if strategy in ("ucb", "thompson") else 1))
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
        raise InputError(
            "The strategy variance seeks no optimum to minimize. Choose log-ei, ucb or thompson."
        )


def _shortlist(group: np.ndarray, scores: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Joint draws are costly, so a large pool is cut to its best and a random sample of the rest."""
    if len(group) <= size:
        return group
    best, rest = np.split(group[np.argsort(-scores[group], kind="stable")], [size // 2])
    return np.sort(np.concatenate([best, rng.choice(rest, size // 2, replace=False)]))
