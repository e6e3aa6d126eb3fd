"""The one result of any fit."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import xarray as xr

from ppl_models.data.io.dataframes import Table
from ppl_models.data.settings import DataSettings
from ppl_models.devices import as_fitted
from ppl_models.errors import ConvergenceWarning, InputError
from ppl_models.files import PathLike, save_netcdf
from ppl_models.runs.check import Check
from ppl_models.runs.record import RUN_FILE, Record
from ppl_models.runs.score import Score
from ppl_models.settings import checked_seed

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run(ABC):
    """A fitted network or neural process, with all that is needed to check it, predict from it and store it.

    Get one from `fit`, `audit` or `load`. Its methods take and return the user's columns and units.
    """

    on_grid: ClassVar[bool] = False

    record: Record
    path: str | None = None

    @property
    def label(self) -> str:
        """The inference that was asked for."""
        return self.record.inference

    @abstractmethod
    def check(self) -> Check:
        """Whether the fit converged, with its diagnostics."""

    @abstractmethod
    def predict(
        self,
        data: Table,
        *,
        level: float = 0.9,
        context: Table | None = None,
        inference: str | None = None,
        draws: int = 0,
        smooth: bool = False,
        seed: int | None = None,
    ) -> Any:
        """The rows of `data`, in order, each with its predictive distribution.

        The new columns are `mean`; `sd`, and its parts `sd_function` (epistemic) and `sd_noise` (aleatoric);
        and `lower` and `upper`, the quantiles that bound the central interval of probability `level`.
        Several targets give `<target>_mean` and so on. Classes give `label` and one `p_<class>` each.

        The result is a DataFrame, except that a process on a grid answers a field with an xarray Dataset.
        It also takes a list, of which any field may hold side inputs. The other arguments are for a process.

        Args:
            context: What has been seen of the same series or frames.
            inference: A backend to infer a latent with, in place of the encoder.
            draws: How many joint draws of new observations to add, as `draw_0` and so on.
            smooth: Whether those are of the curve under the observations instead.
            seed: By default, that of the fit.
        """

    @abstractmethod
    def score(
        self,
        data: Table,
        target: Any = None,
        *,
        context: Table | None = None,
        inference: str | None = None,
        seed: int | None = None,
    ) -> Score:
        """The log-likelihood and other scores, on rows that hold the target or against `target` values.

        Without a `context`, a neural process is given a random half of each series and scored on the rest.
        """

    def save(self, path: PathLike, *, training_rows: bool = True) -> None:
        """Write one netCDF file, which replaces a run at `path` once it is whole, and nothing else.

        With `training_rows=False` the file holds no training row, not even as a probe. It still predicts,
        but cannot be the reference of a comparison at points of your own. A process holds only checksums.
        """
        run = self if training_rows else self._without_rows()
        save_netcdf(run.datatree, path, RUN_FILE)

    @abstractmethod
    def using(self, settings: Mapping[str, Any]) -> Self:
        """The same fit under other settings.

        `data.*` may say how further files are read. A neural process also takes `score.*` and `inference.*`.
        """

    @property
    @abstractmethod
    def datatree(self) -> xr.DataTree:
        """What the run file holds, for ArviZ and xarray."""

    @abstractmethod
    def read(self, data: Table) -> Any:
        """A table, read as the training data were."""

    @property
    def file_settings(self) -> DataSettings:
        """How this run reads and writes CSV."""
        return DataSettings(**self.record.config["data"])

    def predictions(self, data: Table, **options: Any) -> Iterator[Any]:
        """What `predict` gives, in parts, with a file's text left alone. A network takes any length."""
        yield self.predict(self.read(data), **options)

    @property
    def warning(self) -> str:
        """Empty if the run has converged."""
        if (check := self.check()).converged:
            return ""
        return " ".join([f"{self._subject} has not converged.", *check.problems, check.advice or ""]).strip()

    def warn_if_unconverged(self) -> None:
        if self.warning:
            warnings.warn(self.warning, ConvergenceWarning, stacklevel=3)

    @property
    def _subject(self) -> str:
        return f"The run {self.label!r}"

    def _seed(self, seed: int | None) -> int:
        return self.record.seed if seed is None else checked_seed(seed)

    def _without_rows(self) -> Self:
        return self


def on_its_device(method: Method) -> Method:
    """For a method of a run that computes."""

    @wraps(method)
    def placed(run: Run, *arguments: Any, **options: Any) -> Any:
        with as_fitted(run.record.device_choice):
            return method(run, *arguments, **options)

    return cast(Method, placed)


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level cannot be {level}. Give a probability between 0 and 1, such as 0.9.")


def require_draws(draws: int, smooth: bool) -> None:
    if smooth and draws == 0:
        raise InputError("Only draws can be smooth. Say how many, as in --draws 10.")
    if not isinstance(draws, int | np.integer) or draws < 0:
        raise InputError(f"Cannot make {draws!r} draws. Give a whole number, such as 10.")
