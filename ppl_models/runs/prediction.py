"""A run's predictions as columns in the user's units."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import LINE
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.distributions.mixtures import Mixture, NumericMixture
from ppl_models.runs.missing_inputs import marginals

if TYPE_CHECKING:
    from ppl_models.runs.network_run import NetworkRun

NUMERIC = ("mean", "sd", "sd_function", "sd_noise", "lower", "upper")


def prefixes(targets: Sequence[str]) -> list[str]:
    """Of each target's columns."""
    return [f"{name}_" for name in targets] if len(targets) > 1 else [""]


def predicted_columns(run: "NetworkRun", x: np.ndarray, level: float) -> dict[str, Any]:
    if isinstance(target := run.encoding.target, Classes):
        probabilities = np.empty((len(x), len(target.outputs)))
        for rows, mixture in marginals(run, x):
            probabilities[rows] = mixture.mean
        named = {f"p_{name}": column for name, column in zip(target.outputs, probabilities.T, strict=True)}
        return {"label": target.labels[probabilities.argmax(axis=1)]} | named

    names = [prefix + name for prefix in prefixes(target.names) for name in NUMERIC]
    values = np.empty((len(x), len(names)))
    for rows, mixture in marginals(run, x):
        values[rows] = _summaries(mixture, target, level).reshape(-1, len(names))
    return dict(zip(names, values.T, strict=True))


def joined(frame: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """The user's columns and then the new ones. A name that collides gets the suffix `_input`."""
    frame = frame.reset_index(drop=True) if frame.index.name == LINE else frame
    for name in columns:
        spare = name
        while spare in frame.columns or (spare != name and spare in columns):
            spare += "_input"
        frame = frame.rename(columns={name: spare})
    return pd.concat([frame, pd.DataFrame(columns, index=frame.index)], axis=1)


def _summaries(mixture: Mixture, target: Numbers, level: float) -> np.ndarray:
    assert isinstance(mixture, NumericMixture)
    sds = [sd * target.scale for sd in (mixture.sd, mixture.sd_function, mixture.sd_noise)]
    bounds = [target.to_user(mixture.quantile((1 + side * level) / 2)) for side in (-1, 1)]
    return np.stack([target.to_user(mixture.mean), *sds, *bounds], axis=-1)
