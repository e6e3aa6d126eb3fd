"""Fitting a network: from a table to encoded rows, a model, inference and a run."""

import logging
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import equinox as eqx
import numpy as np

from ppl_models.checkpoints import Checkpoint
from ppl_models.compilation import jit
from ppl_models.data.columns.targets import Classes, learn_target
from ppl_models.data.io.dataframes import Table
from ppl_models.data.preprocessor import Roles
from ppl_models.data.tables.encoding import Encoding, learn_encoding
from ppl_models.data.tables.fingerprint import fingerprint
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.data.tables.summary import summary
from ppl_models.data.tables.training_data import TrainingTable, training_table
from ppl_models.diagnostics.geometry import Geometry
from ppl_models.diagnostics.noise import noise_varies, rounding_error
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.errors import InputError, warn
from ppl_models.files import PathLike
from ppl_models.inference.backend import Data, sized_for
from ppl_models.inference.density import Density
from ppl_models.inference.method import Method
from ppl_models.inference.registry import DEFAULT_BACKEND, infer, why_unsuitable
from ppl_models.models import stored
from ppl_models.models.capabilities import HasLayers, has_gaussian_noise
from ppl_models.models.function import Function
from ppl_models.models.model import Model
from ppl_models.models.settings import AMPLE_ROWS, ModelSettings
from ppl_models.runs.config import Config
from ppl_models.runs.diagnostics import diagnose
from ppl_models.runs.record import Record
from ppl_models.runs.run import PosteriorRun, Run
from ppl_models.runs.training_scores import with_imputation

_CHOSEN = (
    "fit chose noise that depends on the inputs, from the training rows; audit takes constant noise. "
    "Set model.likelihood to give both one model."
)
_OVERFITS = "A method that does not sample can overfit such noise, so check its coverage on held-out rows."
_HELD_CONSTANT = (
    "These rows call for noise that depends on the inputs, which this backend cannot fit. It takes the same "
    "network, and holds the noise constant."
)

logger = logging.getLogger(__name__)


def fit_network(
    data: Table, roles: Roles, config: Config[ModelSettings], checkpoint: PathLike | None
) -> PosteriorRun:
    """Choose the model from the rows alone, and then infer its weights by the one method asked for."""
    method = config.method(config.label(DEFAULT_BACKEND))
    problem, notes = Problem.of(read_rows(data, roles, config), config), []
    if varying := problem.with_varying_noise():
        problem, notes = varying, [_CHOSEN, *([] if method.backend.infers_scales is True else [_OVERFITS])]
        if not method.backend.accepts(problem.model, len(problem.data.y)):
            problem, notes = problem.with_constant_noise(), [_HELD_CONSTANT]
    if reason := problem.why_unsuitable(method):
        raise InputError(reason)
    problem.announce()
    return problem.solve(method, notes=notes, checkpoint=checkpoint)


def read_rows(data: Table, roles: Roles, config: Config[ModelSettings]) -> TrainingTable:
    return training_table(data, roles._replace(error_bars=config.model.noise_column), config.data)


@dataclass(frozen=True)
class Problem:
    """Encoded rows and a model: everything about a fit but the inference."""

    config: Config[ModelSettings]
    encoding: Encoding
    data: Data
    model: Model
    fingerprint: str
    rows_read: int

    @classmethod
    def of(cls, table: TrainingTable, config: Config[ModelSettings]) -> Self:
        config, settings, model = replace(config, data=table.settings), config.model, None
        implied = "gaussian" if settings.sets_noise else "categorical" if settings.name == "cnn" else None
        support = LIKELIHOODS[name].support if (name := settings.likelihood or implied) else None
        encoding = learn_encoding(
            table.frame,
            table.targets,
            table.inputs,
            config.data,
            support=support,
            noise_columns=settings.noise_column,
        )
        if config.given is not None and not isinstance(config.given, eqx.Module):
            model, encoding = _function(config, table, encoding)
        x, y = encoding.encode_rows(table.frame)
        data = Data(x, y, Geometry(x, encoding.continuous(x)).probes(config.seed))
        digest = fingerprint(table.frame, encoding)
        return cls(config, encoding, data, model or _network(config, encoding, data), digest, table.rows_read)

    def with_varying_noise(self) -> Self | None:
        """The same with noise that depends on the inputs, if the settings allow it and the rows call for it.

        Past a thousand rows there are enough to learn the noise's shape, so no test is made.
        """
        settings, data = self.config.model, self.data
        chosen = (settings.likelihood, settings.weight_scale, settings.bias_scale, self.config.given)
        if any(value is not None for value in chosen) or settings.sets_noise or settings.depth == 0:
            return None
        if not has_gaussian_noise(self.model) or not (
            len(data.y) > AMPLE_ROWS or noise_varies(data.x, data.y)
        ):
            return None
        return self._with(likelihood="heteroscedastic")

    def with_constant_noise(self) -> Self:
        model = self.model
        assert isinstance(model, HasLayers)
        return self._with(
            likelihood="gaussian", depth=model.depth, width=model.width, activation=model.activation
        )

    def announce(self) -> None:
        encoding = self.encoding
        others = {"error bars": [bar.name for bar in encoding.error_bars]}
        others["not used"] = [name for name in encoding.unused if name not in others["error bars"]]
        logger.info(
            "%s",
            summary(
                len(self.data.y), self.rows_read, encoding.target, encoding.inputs, encoding.dates, others
            ),
        )

    def why_unsuitable(self, method: Method) -> str | None:
        return why_unsuitable(
            method.backend, self.model, len(self.data.y), sized_for(self.model, method.settings)
        )

    def solve(
        self,
        method: Method,
        model: Model | None = None,
        notes: Sequence[str] = (),
        checkpoint: PathLike | None = None,
    ) -> PosteriorRun:
        """Fit the problem's model, or a version of it with some scales fixed."""
        model, method = model or self.model, replace(method, settings=sized_for(self.model, method.settings))
        kept = Checkpoint(checkpoint, method.label, checkpoint and self._identity(method, model))
        logger.info("Fitting %s: %s.", method.label, model.describe())
        start = time.perf_counter() - kept.earlier_seconds
        with kept.kept():
            posterior = infer(
                method.backend, model, self.data, method.seed(self.config.seed), method.settings
            )
        posterior = replace(posterior, notes=(*posterior.notes, *notes)) if notes else posterior
        record = Record(
            inference=method.label,
            backend=method.backend.name,
            config=self.config.stored(method),
            seed=self.config.seed,
            fingerprint=self.fingerprint,
            rows=len(self.data.y),
            seconds=time.perf_counter() - start,
        )
        preprocessor = with_imputation(
            posterior, TablePreprocessor(self.encoding, (self.data.x, self.data.y))
        )
        return Run(
            record, preprocessor, posterior, diagnose(posterior, preprocessor, record, self.data.probes)
        )

    def _with(self, **settings: object) -> Self:
        config = replace(self.config, model=self.config.model.model_copy(update=settings))
        return replace(self, config=config, model=_network(config, self.encoding, self.data))

    def _identity(self, method: Method, model: Model) -> list[object]:
        """All that decides a fit. A user's own code is known by its log density at one point."""
        x, y, density = self.data.x, self.data.y, Density(model, 1)
        parts: list[object] = [self.config.stored(method), stored.to_json(model)]
        if self.config.given is not None:
            vector = np.random.default_rng(0).normal(0, 0.5, density.size)
            parts.append(float(jit(Density.__call__)(density, vector, x[:8], y[:8])))
        return [*parts, *(zlib.crc32(np.ascontiguousarray(array).data) for array in (x, y))]


def _function(
    config: Config[ModelSettings], table: TrainingTable, encoding: Encoding
) -> tuple[Model, Encoding]:
    """The user's NumPyro function, and the encoding with the target that its likelihood takes."""
    model = Function.of(config.given, len(encoding.features), encoding.image, config.model.temperature)
    target = learn_target(table.frame, table.targets, config.data, model.family.support)
    if model.targets != max(len(target.outputs), 1):
        raise InputError(
            f"The function's site y has {model.targets} target(s) or classes, and the data have "
            f"{max(len(target.outputs), 1)}. Make them agree."
        )
    if "standardize" not in config.data.model_fields_set:
        warn(
            "Your function sees standardised inputs and targets, so its priors and noise are in those units. "
            "Set data.standardize to false for your own, or to true to silence this."
        )
    return model, encoding.model_copy(update={"target": target})


def _network(config: Config[ModelSettings], encoding: Encoding, data: Data) -> Model:
    settings, target = config.model, encoding.target
    about: dict[str, Any] = {"targets": max(len(target.outputs), 1)}
    if isinstance(target, Classes):
        settings = settings.model_copy(update={"likelihood": settings.likelihood or "categorical"})
    elif target.counts:
        about["offset"] = tuple(np.log(np.atleast_1d(data.y.mean(axis=0))).round(6).tolist())
    else:
        about["target_unit"] = target.scale
        about["target_sd"] = float(f"{data.y.var(axis=0).mean() ** 0.5:.6g}")
        about["rounding"] = float(f"{rounding_error(data.y):.3g}")
    return settings.build(
        len(encoding.features), image=encoding.image, x=data.x, module=config.given, **about
    )
