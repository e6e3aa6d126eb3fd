"""The scores of a network on rows that were held out, as a run keeps them."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from ppl_models.results import Result
from ppl_models.runs.score import Score

_BY_ROW = ("observed", "predicted", "pit")


@dataclass(frozen=True, kw_only=True)
class HeldOut(Result):
    """How well the model predicts rows that it was not fitted to, beside two simple baselines.

    Attributes:
        model: The score of fits like the run's own, each made without the rows that it predicts.
        linear: That of Bayesian linear regression, or for classes of logistic regression.
        constant: That of the training rows' mean and sd, or of their classes' shares.
        folds: How many fits were scored, and `converged` how many of those had converged.
        group: The column whose groups were held out whole, if any.
        notes: Why any rows went without a score.
    """

    model: Score
    linear: Score
    constant: Score
    folds: int
    converged: int
    group: str | None = None
    notes: tuple[str, ...] = ()

    def without_rows(self) -> Self:
        return replace(self, model=replace(self.model, **dict.fromkeys(_BY_ROW, np.zeros(0))))  # type: ignore[arg-type]

    def to_dataset(self) -> xr.Dataset:
        arrays = {name: getattr(self.model, name) for name in _BY_ROW}
        variables = {name: (("row", "output")[: array.ndim], array) for name, array in arrays.items()}
        variables["pit"] = ("value",), arrays["pit"]
        return xr.Dataset(variables, attrs={"scores": json.dumps(self.to_dict())})

    @classmethod
    def from_dataset(cls, group: xr.Dataset) -> Self:
        values = json.loads(group.attrs["scores"])
        values["model"] |= {name: group[name].to_numpy() for name in _BY_ROW}
        scores = {name: Score(**_with_nans(values[name])) for name in ("model", "linear", "constant")}
        return cls(**values | scores | {"notes": tuple(values["notes"])})


def _with_nans(score: dict[str, Any]) -> dict[str, Any]:
    """JSON has a null for a figure that is not finite."""
    return score | {name: np.nan for name in ("log_likelihood", "log_likelihood_se") if score[name] is None}
