"""From a table and settings to encoded rows and a model, and from there to a run."""

import logging
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from ppl_models.checkpoints import Checkpoint
from ppl_models.compilation import jit
from ppl_models.data.columns.cells import warn
from ppl_models.data.columns.targets import Classes, learn_target
from ppl_models.data.io.dataframes import Table, read_table, target_values
from ppl_models.data.settings import as_list
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.data.tables.encoding import Encoding, labelled_rows, learn_encoding
from ppl_models.data.tables.fingerprint import fingerprint
from ppl_models.data.tables.summary import summary
from ppl_models.diagnostics.geometry import Geometry
from ppl_models.diagnostics.noise import noise_varies, rounding_error
from ppl_models.errors import InputError
from ppl_models.files import PathLike
from ppl_models.inference.backend import Data, sized_for
from ppl_models.inference.density import Density
from ppl_models.inference.registry import infer, why_unsuitable
from ppl_models.models import stored
from ppl_models.models.function import Function
from ppl_models.models.model import Model
from ppl_models.models.settings import AMPLE_ROWS
from ppl_models.runs.config import Config, Method
from ppl_models.runs.missing_inputs import missing_at_random
from ppl_models.runs.network_run import NetworkRun
from ppl_models.runs.record import Record

Target: TypeAlias = str | Sequence[str] | np.ndarray | pd.Series | pd.DataFrame | Sequence[float]

logger = logging.getLogger(__name__)


class TrainingTable(NamedTuple):
    """The rows that have a target, each once, of `read` in all; the targets' names; and the settings
    with what the file showed of its numbers.
    """

    frame: pd.DataFrame
    targets: list[str]
    read: int
    config: Config


def training_table(
    data: Table, target: Target, inputs: Sequence[str] | None, config: Config
) -> TrainingTable:
    """Bare values are called `y` if that is free."""
    listed = isinstance(target, list | tuple) and target and all(isinstance(name, str) for name in target)
    named: Any = as_list(target) if isinstance(target, str) or listed else []
    known = [*named, *as_list(inputs or []), *config.model.noise_column]
    frame, settings = read_table(data, config.data, [str(name).strip() for name in known])
    if isinstance(target, str):
        names = [target.strip()] if target.strip() in frame.columns else as_list(target)
    elif listed and (len(target) != len(frame) or set(target) <= set(frame.columns)):
        names = [str(name).strip() for name in target]
    else:
        values, names = target_values(data, frame, target), []
        for label, column in values.items():
            name = label.strip() if isinstance(label, str) else "y" if values.shape[1] == 1 else f"y{label}"
            while name in frame.columns and not frame[name].equals(column):
                name += "_target"
            frame, names = frame.assign(**{name: column}), [*names, name]
    names = list(dict.fromkeys(names))
    inputs = inputs and [str(name).strip() for name in as_list(inputs)]
    rows = without_copies(labelled_rows(frame, names), names, inputs, settings)
    return TrainingTable(rows, names, len(frame), replace(config, data=settings))


@dataclass(frozen=True)
class Problem:
    """Encoded rows and a model: everything about a fit but the inference."""

    config: Config
    encoding: Encoding
    data: Data
    model: Model
    fingerprint: str

    @classmethod
    def of(
        cls, frame: pd.DataFrame, targets: Sequence[str], inputs: Sequence[str] | None, config: Config
    ) -> Self:
        settings = config.model
        likelihood = settings.likelihood or ("gaussian" if settings.sets_noise else None)
        encoding = learn_encoding(
            frame,
            targets,
            inputs and [str(name).strip() for name in as_list(inputs)],
            config.data,
            likelihood=likelihood or ("categorical" if settings.name == "cnn" else None),
            noise_columns=settings.noise_column,
        )
        model: Model | None = None
        if config.function is not None:
            model = Function.of(config.function, len(encoding.features), encoding.image, settings.temperature)
            target = learn_target(frame, targets, config.data, model.likelihood)
            if model.targets != max(len(target.outputs), 1):
                raise InputError(
                    f"The function's site y has {model.targets} target(s) or classes, and the data have "
                    f"{max(len(target.outputs), 1)}. Make them agree."
                )
            encoding = encoding.model_copy(update={"target": target})
            if "standardize" not in config.data.model_fields_set:
                warn(
                    "Your function sees standardised inputs and targets, so its priors and noise are in "
                    "those units. Set data.standardize to false for your own, or to true to silence this."
                )
        x, y = encoding.encode_rows(frame)
        data = Data(x, y, Geometry(x, encoding.continuous(x)).probes(config.seed))
        return cls(
            config, encoding, data, model or _network(config, encoding, data), fingerprint(frame, encoding)
        )

    def with_varying_noise(self) -> Self | None:
        """The same with noise that depends on the inputs, if the settings allow it and the rows call for it.

        Past a thousand rows there are enough to learn the noise's shape, so no test is made.
        """
        settings, data = self.config.model, self.data
        chosen = (settings.likelihood, settings.weight_scale, settings.bias_scale, self.config.given)
        if any(value is not None for value in chosen) or settings.sets_noise or settings.depth == 0:
            return None
        if self.model.likelihood != "gaussian" or not (
            len(data.y) > AMPLE_ROWS or noise_varies(data.x, data.y)
        ):
            return None
        config = replace(self.config, model=settings.model_copy(update={"likelihood": "heteroscedastic"}))
        return replace(self, config=config, model=_network(config, self.encoding, data))

    def announce(self, read: int) -> None:
        encoding = self.encoding
        others = {"error bars": [bar.name for bar in encoding.error_bars]}
        others["not used"] = [name for name in encoding.unused if name not in others["error bars"]]
        logger.info(
            "%s", summary(len(self.data.y), read, encoding.target, encoding.inputs, encoding.dates, others)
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
    ) -> NetworkRun:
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
            config=self.config.resolved(method),
            seed=self.config.seed,
            fingerprint=self.fingerprint,
            rows=len(self.data.y),
            seconds=time.perf_counter() - start,
        )
        function = self.encoding.target.to_user(posterior.draws_at(self.data.probes.x))
        run = NetworkRun(
            posterior=posterior,
            encoding=self.encoding,
            record=record,
            probes=self.data.probes,
            function=function,
            training=(self.data.x, self.data.y),
        )
        return replace(run, imputed=missing_at_random(run))

    def _identity(self, method: Method, model: Model) -> list[Any]:
        """All that decides a fit. A user's own code is known by its log density at one point."""
        x, y, density = self.data.x, self.data.y, Density(model, 1)
        parts: list[Any] = [self.config.resolved(method), stored.to_json(model)]
        if self.config.given is not None:
            vector = np.random.default_rng(0).normal(0, 0.5, density.size)
            parts.append(float(jit(Density.__call__)(density, vector, x[:8], y[:8])))
        return [*parts, *(zlib.crc32(np.ascontiguousarray(own).data) for own in (x, y))]


def _network(config: Config, encoding: Encoding, data: Data) -> Model:
    settings, target = config.model, encoding.target
    about: dict[str, Any] = {"targets": max(len(target.outputs), 1)}
    if isinstance(target, Classes):
        settings = settings.model_copy(update={"likelihood": "categorical"})
    elif target.counts:
        about["offset"] = tuple(np.log(np.atleast_1d(data.y.mean(axis=0))).round(6).tolist())
    else:
        about["target_unit"] = target.scale
        about["target_sd"] = float(f"{data.y.var(axis=0).mean() ** 0.5:.6g}")
        about["rounding"] = float(f"{rounding_error(data.y):.3g}")
    return settings.build(
        len(encoding.features), image=encoding.image, x=data.x, module=config.module, **about
    )
