"""From a table to encoded rows and a model, and from those to a run."""

import logging
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import equinox as eqx
import numpy as np
import pandas as pd

from ppl_models.checkpoints import Checkpoint
from ppl_models.compilation import jit
from ppl_models.data.columns.images import Image
from ppl_models.data.columns.targets import Numbers, learn_target
from ppl_models.data.io.dataframes import Table
from ppl_models.data.preprocessor import Roles
from ppl_models.data.tables.encoding import Encoding, learn_encoding
from ppl_models.data.tables.fingerprint import fingerprint
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.data.tables.summary import describe_warps, summary
from ppl_models.data.tables.training_data import TrainingTable, training_table
from ppl_models.diagnostics.geometry import Geometry
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.errors import InputError, warn
from ppl_models.files import PathLike
from ppl_models.inference.backend import Data, sized_for
from ppl_models.inference.density import Density
from ppl_models.inference.method import Method
from ppl_models.inference.registry import infer, why_unsuitable
from ppl_models.models import stored
from ppl_models.models.function import Function
from ppl_models.models.model import Model
from ppl_models.models.selection.choice import choose
from ppl_models.models.selection.freedom import Freedom
from ppl_models.models.settings import Design, ModelSettings
from ppl_models.runs.config import Config, resolve
from ppl_models.runs.diagnostics import diagnose
from ppl_models.runs.outliers import outlier_notes
from ppl_models.runs.record import Record
from ppl_models.runs.run import PosteriorRun, Run
from ppl_models.runs.training_scores import with_imputation

_SIMPLER_NOISE = (
    "These rows call for {noise}, which {backend} cannot fit. It takes plain Gaussian noise instead, so "
    "outliers and noisy rows pull on its fit."
)
_GAUSSIAN_NOISE = (
    "The rows chose {likelihood}; for a model that this backend can fit, set model.likelihood=gaussian."
)

logger = logging.getLogger(__name__)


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
    row_labels: pd.Index

    @classmethod
    def of(cls, table: TrainingTable, config: Config[ModelSettings]) -> Self:
        config, settings, frame = replace(config, data=table.settings), config.model, table.frame
        implied = "gaussian" if settings.sets_noise else "categorical" if settings.name == "cnn" else None
        support = LIKELIHOODS[name].support if (name := settings.named_likelihood or implied) else None
        encoding = learn_encoding(
            frame,
            table.targets,
            table.inputs,
            config.data,
            support=support,
            noise_columns=settings.noise_column,
        )
        is_own = config.given is not None or any(isinstance(column, Image) for column in encoding.inputs)
        if is_own and (config.data.group or settings.warp):
            raise InputError(
                "Groups and warps are for the model bnn on a table. Leave out --group and model.warp."
            )
        is_plain = is_own or settings.asks_for_a_plain_network or not config.data.standardize
        is_function = config.given is not None and not isinstance(config.given, eqx.Module)
        if is_function:
            model, encoding = _function(config, table, encoding)
        else:
            free = Freedom.of(settings, is_plain=is_plain, has_group=bool(config.data.group))
            encoding, design = choose(encoding, frame, free)
        x, y = encoding.encode_rows(frame)
        data = Data(x, y, Geometry(x, encoding.continuous(x)).probes(config.seed))
        if not is_function:
            model = _network(config, encoding, data, design, is_plain)
        return cls(config, encoding, data, model, fingerprint(frame, encoding), table.rows_read, frame.index)

    @classmethod
    def of_run(cls, run: PosteriorRun, config: Config[ModelSettings]) -> Self:
        """The rows, the model and the probes of a `run`, to be solved by the methods of a `config`."""
        assert run.preprocessor.training is not None
        stored_config, record = resolve(run.record.config | {"inference": {}}), run.record
        config = replace(config, data=stored_config.data, model=stored_config.model)
        data, encoding = Data(*run.preprocessor.training, run.diagnostics.probes), run.preprocessor.encoding
        labels = pd.RangeIndex(record.rows)
        return cls(config, encoding, data, run.predictor.model, record.fingerprint, record.rows, labels)

    def suited_to(self, method: Method) -> tuple[Self, list[str]]:
        """With simpler noise if the method needs that, and then a note that says so."""
        problem, notes = self, []
        if not method.backend.accepts(self.model, len(self.data.y)) and (
            simpler := self._with_gaussian_noise()
        ):
            noise = self.model.family.description
            problem, notes = simpler, [_SIMPLER_NOISE.format(noise=noise, backend=method.backend.name)]
        if reason := problem.why_unsuitable(method):
            raise InputError(reason)
        return problem, notes

    def _with_gaussian_noise(self) -> Self | None:
        """If the rows chose another noise for a target that could as well have that."""
        family = self.model.family
        if (
            self.config.model.named_likelihood
            or isinstance(self.model, Function)
            or family.support != "real"
            or family is LIKELIHOODS["gaussian"]
        ):
            return None
        return replace(self, model=replace(self.model, likelihood="gaussian"))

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
        logger.info("  model: %s", "; ".join(filter(None, [self.model.describe(), describe_warps(encoding)])))

    def why_unsuitable(self, method: Method) -> str | None:
        model, rows = self.model, len(self.data.y)
        reason = why_unsuitable(method.backend, model, rows, sized_for(model, method.settings))
        is_numeric = isinstance(target := self.encoding.target, Numbers) or target.outputs == ("0", "1")
        is_chosen = is_numeric and not self.config.model.named_likelihood
        accepts, gaussian = method.backend.accepts, replace(model, likelihood="gaussian")
        if is_chosen and not accepts(model, rows) and accepts(gaussian, rows):
            return f"{reason} {_GAUSSIAN_NOISE.format(likelihood=model.likelihood)}"
        return reason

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
        logger.info("Fitting %s.", method.label)
        start = time.perf_counter() - kept.earlier_seconds
        with kept.kept():
            posterior = infer(
                method.backend, model, self.data, method.seed(self.config.seed), method.settings
            )
        if notes := [*notes, *outlier_notes(posterior, self.data, self.row_labels)]:
            posterior = replace(posterior, notes=(*posterior.notes, *notes))
        record = Record(
            inference=method.label,
            backend=method.backend.name,
            config=self.config.stored(method),
            seed=self.config.seed,
            fingerprint=self.fingerprint,
            rows=len(self.data.y),
            seconds=time.perf_counter() - start,
        )
        encoding = self.encoding.with_categories(averages_new=not posterior.has_new_effects)
        preprocessor = with_imputation(posterior, TablePreprocessor(encoding, (self.data.x, self.data.y)))
        return Run(
            record, preprocessor, posterior, diagnose(posterior, preprocessor, record, self.data.probes)
        )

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
    support = model.family.support
    settings = config.data.model_copy(
        update={"standardize": config.data.standardize and support != "bounded"}
    )
    target = learn_target(table.frame, table.targets, settings, support)
    if model.targets != max(len(target.outputs), 1):
        raise InputError(
            f"The function's site y has {model.targets} target(s) or classes, and the data have "
            f"{max(len(target.outputs), 1)}. Make them agree."
        )
    if "standardize" not in config.data.model_fields_set:
        warn(
            f"Your function sees standardised inputs{' and targets' * (support == 'real')}, so its priors "
            "are in those units. Set data.standardize to false for your own, or to true to silence this."
        )
    encoding = encoding.model_copy(update={"target": target})
    model.require_possible(*encoding.encode_rows(table.frame))
    return model, encoding


def _network(
    config: Config[ModelSettings], encoding: Encoding, data: Data, design: Design, is_plain: bool
) -> Model:
    target, y = encoding.target, data.y.reshape(len(data.y), -1)
    about: dict[str, Any] = {"targets": max(len(target.outputs), 1), "design": design, "is_plain": is_plain}
    if isinstance(target, Numbers) and target.counts:
        about["offset"] = tuple(np.log(y.mean(axis=0)).round(6).tolist())
    elif isinstance(target, Numbers):
        sd = 1.0 if target.has_zeros else float(f"{y.var(axis=0).mean() ** 0.5:.6g}")
        about |= {"target_unit": target.scale, "target_sd": sd, "rounding": _rounding_error(y)}
        if target.has_zeros:
            about["offset"] = tuple(column.to_model(np.zeros(1)).item() for column in target.columns)
    return config.model.build(
        len(encoding.features), image=encoding.image, x=data.x, module=config.given, **about
    )


def _rounding_error(y: np.ndarray) -> float:
    """The sd of rounding to the smallest gap between values, over their own sd; the least among targets."""
    share = min(np.diff(np.unique(target)).min() / target.std() for target in y.T) / np.sqrt(12)
    return float(f"{share:.3g}")
