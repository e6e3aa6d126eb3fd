"""The one result of any fit."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.io.dataframes import Table
from ppl_models.data.preprocessor import Preprocessor, Request, Target
from ppl_models.data.query import Batch, PredictFn, Prediction, Probed, Query
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.devices import as_fitted
from ppl_models.diagnostics.check import Check
from ppl_models.errors import ConvergenceWarning, InputError
from ppl_models.files import PathLike, save_netcdf
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.predictors.posterior import Posterior
from ppl_models.predictors.predictor import Predictor
from ppl_models.predictors.settings import ScoreSettings
from ppl_models.runs import predict, score, storage
from ppl_models.runs.diagnostics import Diagnostics
from ppl_models.runs.held_out import HeldOut
from ppl_models.runs.network_model import network_model
from ppl_models.runs.process_model import process_model
from ppl_models.runs.record import RUN_FILE, Record
from ppl_models.runs.score import Score
from ppl_models.settings import checked_seed

if TYPE_CHECKING:
    from ppl_models.runs.latents import Latents

PreprocessorT = TypeVar("PreprocessorT", bound=Preprocessor, covariant=True)
PredictorT = TypeVar("PredictorT", bound=Predictor, covariant=True)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Generic[PreprocessorT, PredictorT]):
    """A fitted network or neural process, with all that is needed to check it, predict from it and store it.

    Get one from `fit`, `audit` or `load`. Its methods take and return the user's columns and units.
    Its `record` holds every setting, and how the fit came about.
    """

    record: Record
    preprocessor: PreprocessorT
    predictor: PredictorT
    diagnostics: Diagnostics
    path: str | None = None

    @property
    def label(self) -> str:
        """The inference that was asked for."""
        return self.record.inference

    @property
    def model(self) -> Callable[..., None]:
        """The NumPyro model that was fitted, as a plain function.

        A network's is `model(x, y=None)`, for rows in your columns and units. Its sites are the weights and
        scales of the run's `posterior` group, the function `f` and `y`. A neural process's is `model(x,
        y=None, context=None)`, with the arguments of `neural_process`, and its latent is `z`. Under a warp,
        `f` is the median of `y`. The draws of `laplace` are for the linearised network and `nngp` has no
        weights, so for those two only `predict` gives the run's predictions.
        """
        if isinstance(self.predictor, Posterior) and isinstance(self.preprocessor, TablePreprocessor):
            return network_model(self.predictor.model, self.preprocessor, self.file_settings)
        return process_model(self)

    @property
    def held_out(self) -> HeldOut | None:
        """The scores that `holdout` or `folds` asked for, if either did."""
        return self.diagnostics.held_out

    def check(self) -> Check:
        """Whether the fit converged.

        Returns:
            The verdict, with its diagnostics and any problems.
        """
        return self.diagnostics.check

    def predict(
        self,
        data: Table | None = None,
        *,
        level: float = 0.9,
        context: Table | None = None,
        inference: str | None = None,
        draws: int = 0,
        smooth: bool = False,
        seed: int | None = None,
    ) -> pd.DataFrame | xr.Dataset:
        """The rows of `data`, in order, each with its predictive distribution.

        Args:
            data: A table or its file. A process on a grid also takes a field, or a list of which any field
                may hold side inputs. Without any, it predicts the context's frames, or forecasts from them.
            level: The probability of the central interval between `lower` and `upper`.
            context: For a neural process, what has been seen of the same series or frames.
            inference: For a latent process, a backend to infer the latent with, in place of the encoder.
            draws: How many joint draws of new observations to add, as `draw_0` and so on.
            smooth: Whether those are of the function under the observations instead.
            seed: By default, that of the fit.

        Returns:
            A DataFrame, or an xarray Dataset for a field. The new columns are `mean`; `sd`, and its parts
            `sd_function` (epistemic) and `sd_noise` (aleatoric); and `lower` and `upper`. Several targets
            give `<target>_mean` and so on. Classes give `label`, and each one's probability `p_<class>` with
            its interval from `lower_<class>` to `upper_<class>`.

        Raises:
            InputError: If the data or the context cannot be used, or an argument does not suit this run.
        """
        predict_fn = self.predict_fn(inference, level, draws, smooth)
        with self.open_query(self._given(data), context, seed) as query:
            return query.result(predict_fn)

    def score(
        self,
        data: Table,
        target: Target = None,
        *,
        context: Table | None = None,
        inference: str | None = None,
        seed: int | None = None,
    ) -> Score:
        """How well the run predicts data whose targets are known.

        Args:
            data: As for `predict`, with the target.
            target: For a network, the target's values, if `data` lack them.
            context: As for `predict`. Without one, a neural process is given a random half of each series or
                frame, and is scored on the rest.
            inference: As for `predict`.
            seed: By default, that of the fit.

        Returns:
            The log-likelihood and the other scores.

        Raises:
            InputError: If the data or the context cannot be used, or hold nothing to score.
        """
        predictor_for = self._predictor_for(inference, is_scored=True)
        preprocessor = self.preprocessor
        parts = []
        data = data if target is None else preprocessor.with_targets(data, target, self.file_settings)
        with self.open_query(data, context, seed, is_scored=True) as query:
            for batch in query.batches():
                predictor = predictor_for(batch)
                marginals = predict.marginals(predictor, preprocessor, batch.tasks)
                part = score.totals(preprocessor, batch, marginals, self.seed(seed))
                parts.append(part._replace(joint=score.joint(predictor, preprocessor, batch.tasks)))
            return score.combine(parts, preprocessor, query.basis())

    def infer(
        self,
        context: Table,
        *,
        inference: str | None = None,
        at: Table | None = None,
        seed: int | None = None,
    ) -> "Latents":
        """The posterior of a latent process on each series or frame of a context, to check and to save.

        Args:
            context: What has been seen of them.
            inference: The backend. By default that of the fit, or else `nuts`.
            at: Where to draw the function, as for `predict`. By default, all around the context.
            seed: By default, that of the fit.

        Returns:
            The draws, with a `check`, a `datatree` for ArviZ, and `save`. If any have not converged, a
            `ConvergenceWarning` says so.

        Raises:
            InputError: If the run has no latent, or the context cannot be used.
        """
        from ppl_models.inference.method import ENCODER  # As in `using`.
        from ppl_models.inference.registry import LATENT_REFERENCE
        from ppl_models.runs.config import resolve
        from ppl_models.runs.latents import latents_of

        config, process = resolve(self.record.config, kind=self.preprocessor.kind), self.predictor
        config.latent_method(LATENT_REFERENCE)
        method = config.latent_method(inference or (LATENT_REFERENCE if self.label == ENCODER else None))
        assert isinstance(process, Amortised)
        probed = self.probed(context, at, seed)
        with as_fitted(self.record.device_choice):
            latents = latents_of(process, self.preprocessor.target, probed, method, config.prior_share)
        for problem in latents.check().problems:
            warnings.warn(problem, ConvergenceWarning, stacklevel=2)
        return latents

    def save(self, path: PathLike, *, training_rows: bool = True) -> None:
        """Write one netCDF file.

        Args:
            path: Where. The new file replaces a run there once it is whole, and replaces nothing else.
            training_rows: If false, the file holds no training row, not even as a probe. It still predicts,
                but cannot be the reference of a comparison at points of your own. A process holds only
                checksums.

        Raises:
            InputError: If `path` holds something else or cannot be written, or the run needs its rows.
        """
        save_netcdf((self if training_rows else self._without_rows()).datatree, path, RUN_FILE)

    def using(self, settings: Mapping[str, Any]) -> Self:
        """The same fit under other settings.

        Args:
            settings: Those under `data` that say how further files are read. A neural process also takes
                those under `score` and `inference`.

        Returns:
            A new run.

        Raises:
            InputError: If a setting is unknown, or cannot change after a fit.
        """
        from ppl_models.runs.config import (
            revised,  # It imports every backend, which predicting does not need.
        )

        config = revised(self.record.config, settings, self.preprocessor.kind)
        predictor = self.predictor.using(ScoreSettings(**config.get("score", {})))
        return replace(self, record=self.record.model_copy(update={"config": config}), predictor=predictor)

    @property
    def datatree(self) -> xr.DataTree:
        """What the run file holds, for ArviZ and xarray."""
        with as_fitted(self.record.device_choice):
            return storage.to_tree(
                self.record, self.preprocessor, self.predictor, self.diagnostics, self.warning
            )

    @property
    def warning(self) -> str:
        """Empty if the run has converged."""
        if (check := self.check()).converged:
            return ""
        subject = f"This {name}" if (name := self.predictor.traits.name) else f"The run {self.label!r}"
        return " ".join([f"{subject} has not converged.", *check.problems, check.advice or ""]).strip()

    def __repr__(self) -> str:
        what = self.predictor.traits.name or repr(self.label)
        state = "converged" if self.check().converged else "NOT converged"
        return f"<Run of {what} on {self.record.rows} rows of {self.preprocessor.target.name!r}, {state}>"

    # The rest is for the package's other verbs.

    @property
    def file_settings(self) -> DataSettings:
        return DataSettings(**self.record.config["data"])

    def seed(self, given: int | None) -> int:
        return self.record.seed if given is None else checked_seed(given)

    def warn_if_unconverged(self, stacklevel: int = 3) -> None:
        if self.warning:
            warnings.warn(self.warning, ConvergenceWarning, stacklevel=stacklevel)

    @contextmanager
    def open_query(
        self, data: Table, context: Table | None, seed: int | None, *, is_scored: bool = False
    ) -> Iterator[Query]:
        """The tasks that some data give. Within the block, work is done on the run's device."""
        settings = ScoreSettings(**self.record.config.get("score", {}))
        options = settings.model_dump(include={"extrapolate", "everywhere", "seen_cells"})
        request = Request(
            data, context, self.file_settings, self.predictor.traits, self.seed(seed), is_scored, **options
        )
        with as_fitted(self.record.device_choice), self.preprocessor.query(request) as query:
            self.warn_if_unconverged(stacklevel=5)  # The user's line lies beyond contextlib and the verb.
            yield query

    def probed(self, context: Table | None, at: Table | None, seed: int | None) -> list[Probed]:
        """The tasks on which latents are inferred, with probes `at` some rows or all around the context."""
        if context is None:
            raise InputError("A latent is inferred from what has been seen. Give that with --context.")
        with self.open_query(context if at is None else at, context, seed) as query:
            if not (found := query.probed(at_rows=at is not None)):
                raise InputError(
                    "No series or frame has both a context and something left to predict. Check the context, "
                    "and any points that you gave."
                )
            return found

    def predict_fn(
        self, inference: str | None, level: float | None, draws: int = 0, smooth: bool = False
    ) -> PredictFn:
        """How a query's batches are to be predicted."""
        _require_sense(level, draws, smooth)
        predictor_for = self._predictor_for(inference)

        def function(batch: Batch) -> Prediction:
            given = predictor_for(batch), self.preprocessor, batch.tasks
            return Prediction(predict.summaries(*given, level), predict.draws(*given, draws, smooth))

        return PredictFn(function, level, draws)

    def predict_in_parts(self, data: Table | None, **options: Any) -> Iterator[pd.DataFrame | xr.Dataset]:
        """What `predict` gives, with a file's text left alone, in parts if there are no joint draws."""
        preprocessor, settings, data = self.preprocessor, self.file_settings, self._given(data)
        parts = (
            [preprocessor.read(data, settings)]
            if options.get("draws")
            else preprocessor.read_in_parts(data, settings)
        )
        for index, part in enumerate(parts):
            with (
                warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
                if index
                else nullcontext()
            ):
                result = self.predict(part, **options)
            yield result

    def _given(self, data: Table | None) -> Table:
        if data is None and not self.preprocessor.is_gridded:
            raise InputError("Nothing was given to predict at. Give some rows.")
        return [] if data is None else data

    def _predictor_for(
        self, inference: str | None, *, is_scored: bool = False
    ) -> Callable[[Batch], Predictor]:
        """The run's own predictor or, if a backend is to infer the latents, one for each batch."""
        if inference is None and not self.predictor.traits.has_latent:
            return lambda batch: self.predictor
        from ppl_models.inference.latents import Inferring  # As in `using`.
        from ppl_models.runs.config import resolve

        config = resolve(self.record.config, kind=self.preprocessor.kind)
        if (method := config.latent_method(inference)) is None:
            return lambda batch: self.predictor
        if is_scored and config.score.estimator not in (None, "ml"):
            raise InputError(
                f"With {method.label}, the joint likelihood is the mean over its own draws. Leave out "
                "score.estimator, or the inference."
            )
        process = self.predictor
        assert isinstance(process, Amortised)
        return lambda batch: Inferring(
            process=process, method=method, prior_share=config.prior_share, batch=batch
        )

    def _without_rows(self) -> Self:
        if self.predictor.needs_rows or not (diagnostics := self.diagnostics.without_rows()):
            raise InputError(
                f"This run of {self.record.backend!r} needs its training rows to predict or to be checked. "
                "Save it with them."
            )
        return replace(self, preprocessor=self.preprocessor.without_rows(), diagnostics=diagnostics)


PosteriorRun = Run[TablePreprocessor, Posterior]


def _require_sense(level: float | None, draws: int, smooth: bool) -> None:
    if level is not None and not 0 < level < 1:
        raise InputError(f"The level cannot be {level}. Give a probability between 0 and 1, such as 0.9.")
    if smooth and draws == 0:
        raise InputError("Only draws can be smooth. Say how many, as in --draws 10.")
    if not isinstance(draws, int | np.integer) or draws < 0:
        raise InputError(f"Cannot make {draws!r} draws. Give a whole number, such as 10.")
