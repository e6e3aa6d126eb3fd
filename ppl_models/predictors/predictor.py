"""The predictor, which is what any fit leaves: a posterior, or a trained neural process."""

from collections.abc import Iterator, Mapping, Sequence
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


class Predictor(Protocol):
    """From tasks to distributions of their targets, all in encoded units. `kind` is its name in a run file.

    Results go by position among the targets' values, as `data.task.starts` describes.
    """

    kind: ClassVar[str]
    needs_rows: ClassVar[bool]  # whether it predicts from the training rows

    @property
    def info(self) -> Mapping[str, Any]:
        """What the fit measured, as plain JSON values."""

    @property
    def problems(self) -> tuple[str, ...]:
        """Why the fit cannot be trusted."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What else a user should know."""

    @property
    def traits(self) -> ModelTraits:
        """What a preprocessor has to know to make tasks for it."""

    def marginals(self, tasks: Sequence[Task]) -> Marginals:
        """Some positions and a mixture with a row for each, in any order, until all live values are given."""

    def draws(self, tasks: Sequence[Task], numbers: Sequence[int], smooth: bool) -> Iterator[np.ndarray]:
        """The joint draws with these numbers: of new observations or, if `smooth`, of the function."""

    def joint(self, tasks: Sequence[Task]) -> Joint | None:
        """None if the joint density is taken to be the product of the marginals."""

    def thinned(self, count: int) -> Self:
        """With at most so many stored draws, where a prediction costs more for each."""

    def using(self, settings: ScoreSettings) -> Self: ...

    def to_tree(self, preprocessor: Preprocessor) -> xr.DataTree:
        """Its attributes and groups in a run file."""

    @classmethod
    def from_tree(cls, tree: xr.DataTree, given: object) -> Self:
        """The inverse of `to_tree`, from the whole file and any model of the user's own."""
