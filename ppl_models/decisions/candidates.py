"""A pool of candidates, and what any kind of run believes about them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.cells import LINE, warn
from ppl_models.data.columns.features import Numeric
from ppl_models.data.grids.stations import Places
from ppl_models.data.io.dataframes import is_path
from ppl_models.runs.fields.run import FieldRun
from ppl_models.runs.missing_inputs import imputer_of, marginals, with_unknowns
from ppl_models.runs.network_run import NetworkRun, refuse_for_network
from ppl_models.runs.prediction import prefixes
from ppl_models.runs.processes.run import ProcessRun
from ppl_models.runs.run import Run

_MOST_NETWORK_DRAWS = 2000
_VERSIONS = 8


@dataclass(frozen=True)
class Candidates:
    """Arrays are candidates × outputs, in the user's units.

    Attributes:
        table: From some positions, to what `predict` gives for them.
        outputs: The targets, or the classes, whose probabilities are then the function.
        scale: The size of each output, by which their sds are put together.
        sd: Of the function, if the model can tell that from the noise.
        groups: The positions of each series or frame.
        draws: From some positions and a count, to at least that many joint draws of the function if it can.
    """

    table: Callable[[np.ndarray], pd.DataFrame]
    outputs: list[str]
    scale: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    groups: list[np.ndarray]
    draws: Callable[[np.ndarray, int], np.ndarray]


def candidates_of(run: Run, pool: Any, options: dict[str, Any], seed: int) -> Candidates:
    """`options` are the `context` and the `inference`, as for `predict`."""
    if isinstance(run, NetworkRun):
        refuse_for_network(**options)
        return _of_network(run, pool, seed)
    predicted = run.predict(pool, seed=seed, **options)
    if isinstance(run, FieldRun):
        return _of_field(run, pool, predicted, options, seed)
    assert isinstance(run, ProcessRun)
    frame, target = run.read(pool), run.encoding.target

    def draws(rows: np.ndarray, count: int) -> np.ndarray:
        drawn = run.predict(
            frame.iloc[rows], draws=count, smooth=_splits_sd(predicted, target.names), seed=seed, **options
        )
        return _drawn_columns(drawn, target.names, count)

    groups = list(run.rows(frame, observed=False).members.values())
    return Candidates(
        predicted.take,
        target.names,
        np.atleast_1d(target.scale),
        *_moments(predicted, target.names),
        groups,
        draws,
    )


def _of_network(run: NetworkRun, pool: Any, seed: int) -> Candidates:
    """Quantiles take most of a prediction's time, so only the rows that are chosen get them."""
    frame, target = run.read(pool), run.encoding.target
    x, names = run.encoding.encode_inputs(frame), list(target.outputs or target.names)
    run.warn_if_unconverged()

    def table(rows: np.ndarray) -> pd.DataFrame:
        chosen = run.predicted(frame.iloc[rows], x[rows], 0.9, is_text=is_path(pool))
        return chosen.set_axis(rows) if frame.index.name == LINE else chosen

    def draws(rows: np.ndarray, count: int) -> np.ndarray:
        """A candidate of an unseen category takes one of the known ones in each draw."""
        rng, points = np.random.default_rng(seed), x[rows]
        blank = np.flatnonzero(np.isnan(points).any(axis=1))
        if len(blank):
            imputer = imputer_of(run)
            versions = np.array([imputer.versions(row, _VERSIONS) for row in points[blank]])
            points = np.vstack([np.nan_to_num(points), *versions])
        own = np.concatenate(run.posterior.draws_at(points))
        own = own[rng.permutation(len(own))[: max(count, _MOST_NETWORK_DRAWS)]]
        each = np.arange(len(own))[:, None]
        own[:, blank] = own[each, len(rows) + _VERSIONS * np.arange(len(blank)) + each % _VERSIONS]
        return np.atleast_3d(target.to_user(own[:, : len(rows)]))

    mean, sd = np.empty((2, len(x), len(names)))
    for rows, mixture in marginals(run, x):
        mean[rows] = target.to_user(mixture.mean).reshape(-1, len(names))
        sd[rows] = (mixture.sd_function * target.scale).reshape(-1, len(names))
    scale = np.broadcast_to(target.scale, len(names))
    numbers = [
        block[:, 0]
        for own, block in run.encoding.blocks(with_unknowns(run.encoding, x, run.imputed))
        if isinstance(own, Numeric)
    ]
    if (vague := np.isnan([np.zeros(len(x)), *numbers]).any(axis=0)).any():
        warn(f"Left out {vague.sum():,} candidate(s) with a blank input, which name no one experiment.")
    return Candidates(table, names, scale, mean, sd, [np.flatnonzero(~vague)], draws)


def _of_field(run: FieldRun, pool: Any, predicted: Any, options: dict[str, Any], seed: int) -> Candidates:
    """A cell that the context holds is no candidate."""
    names = run.encoding.names
    with (
        warnings.catch_warnings(action="ignore"),
        run.answers(pool, options["context"], None, seed) as answers,
    ):
        is_new, frame = answers.scene.unseen()
        wanted = answers.scene.wanted

    if isinstance(wanted, Places):
        table = predicted
    else:
        flat = xr.Dataset({"new": wanted.variable(is_new, {}), "frame": wanted.variable(frame, {})})
        is_new, frame = (flat[name].to_numpy().ravel() for name in ("new", "frame"))
        table = predicted.reset_coords(drop=True).to_dataframe(list(wanted.dims)).reset_index()

    def draws(rows: np.ndarray, count: int) -> np.ndarray:
        drawn = run.predict(pool, draws=count, smooth=_splits_sd(table, names), seed=seed, **options)
        if isinstance(wanted, Places):
            return _drawn_columns(drawn.iloc[rows], names, count)
        return np.stack(
            [drawn[own + "draws"].to_numpy().reshape(count, -1)[:, rows] for own in prefixes(names)], -1
        )

    rows = np.flatnonzero(is_new)
    groups = [rows[own] for own in pd.Series(rows).groupby(frame[rows]).indices.values()]
    return Candidates(table.take, names, run.encoding.scales, *_moments(table, names), groups, draws)


def _splits_sd(predicted: pd.DataFrame, names: list[str]) -> bool:
    """If not, candidates are judged by observations, and not by the function under them."""
    return bool(predicted.reindex(columns=[prefixes(names)[0] + "sd_function"]).notna().any(axis=None))


def _moments(predicted: pd.DataFrame, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    mean, sd, sd_function = (
        predicted.reindex(columns=[prefix + name for prefix in prefixes(names)]).to_numpy(float)
        for name in ("mean", "sd", "sd_function")
    )
    return mean, np.where(np.isnan(sd_function), sd, sd_function)


def _drawn_columns(drawn: pd.DataFrame, names: list[str], count: int) -> np.ndarray:
    columns = [[f"{prefix}draw_{index}" for index in range(count)] for prefix in prefixes(names)]
    return np.stack([drawn[own].to_numpy().T for own in columns], axis=-1)
