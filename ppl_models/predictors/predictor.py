"""The predictor, which is what any fit leaves: a posterior, or a trained neural process."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import xarray as xr

from ppl_models.data.preprocessor import ModelTraits, Preprocessor
from ppl_models.data.task import Task
from ppl_models.distributions.mixtures import Mixture
from ppl_models.predictors.settings import ScoreSettings

Marginals = Iterator[tuple[np.ndarray, Mixture]]


class Joint(NamedTuple):
    """The log density of each task's targets together, and the name of its `estimator`.

    One from so many `particles` is too low on average. With few `effective_draws`, so is its
    `standard_error`.
    """

    estimator: str
    log_density: np.ndarray
    standard_error: np.ndarray
    effective_draws: np.ndarray
    particles: int = 0

    @classmethod
    def without_error(cls, estimator: str, log_density: np.ndarray) -> Self:
        return cls(estimator, log_density, 0 * log_density, np.full(len(log_density), np.inf))


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictor(Protocol):
    """From tasks to distributions of their targets, all in encoded units.

    Results go by position among the targets' values, as `data.task.starts` describes.

    Attributes:
        kind: Its name in a run file.
        needs_rows: Whether it predicts from the training rows.
        info: What the fit measured, as plain JSON values.
        problems: Why the fit cannot be trusted. Any entry makes the run unconverged.
        notes: What else a user should know.
    """

    kind: ClassVar[str]
    needs_rows: ClassVar[bool] = False

    info: dict[str, Any] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def traits(self) -> ModelTraits:
        """What a preprocessor has to know to make tasks for it."""
        return ModelTraits()

    @abstractmethod
    def marginals(self, tasks: Sequence[Task]) -> Marginals:
        """Some positions and a mixture with a row for each, in any order, until all live values are given."""

    @abstractmethod
    def draws(self, tasks: Sequence[Task], numbers: Sequence[int], smooth: bool) -> Iterator[np.ndarray]:
        """The joint draws with these numbers: of new observations or, if `smooth`, of the function."""

    def joint(self, tasks: Sequence[Task]) -> Joint | None:
        """None if the joint density is taken to be the product of the marginals."""
        return None

    def thinned(self, count: int) -> Self:
        """With at most so many stored draws, where a prediction costs more for each."""
        return self

    def using(self, settings: ScoreSettings) -> Self:
        return self

    @abstractmethod
    def to_tree(self, preprocessor: Preprocessor) -> xr.DataTree:
        """Its attributes and groups in a run file."""

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: xr.DataTree, given: object) -> Self:
        """The inverse of `to_tree`, from the whole file and any model that the user has `given` again."""

    def outcome(self, **others: Sequence[float]) -> str:
        """The run file's attribute of that name."""
        return json.dumps({"facts": self.info, "problems": self.problems, "notes": self.notes, **others})


def read_outcome(tree: xr.DataTree, *others: str) -> dict[str, Any]:
    """The fields that `Predictor.outcome` stored."""
    outcome = json.loads(tree.attrs["outcome"])
    return {"info": outcome["facts"]} | {
        name: tuple(outcome[name]) for name in ("problems", "notes", *others)
    }
