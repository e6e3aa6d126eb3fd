"""From a table and settings to a run."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from ppl_models.data.encoding import Categorical, Encoding, fingerprint, labelled_rows, learn_encoding
from ppl_models.data.tables import Table, as_frame, target_values
from ppl_models.diagnostics.probes import Geometry
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike
from ppl_models.inference.backend import Data
from ppl_models.inference.registry import DEFAULT_BACKEND, infer, misfit
from ppl_models.models.bnn import BNN
from ppl_models.runs.config import Config, Method, ModelChoice, resolve
from ppl_models.runs.record import Record
from ppl_models.runs.run import Run

Target: TypeAlias = str | np.ndarray | pd.Series | Sequence[float]

logger = logging.getLogger(__name__)


def fit(
    data: Table,
    target: Target,
    *,
    inputs: Sequence[str] | None = None,
    model: ModelChoice = None,
    inference: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Run:
    """Fit a Bayesian neural network to a table.

    Args:
        data: A DataFrame, an xarray Dataset, a rows × columns array, or the path of a CSV file or several.
        target: The column to predict, or its values.
        inputs: The columns to predict from. By default, all the others.
        model: A model's name, or its settings, such as `{"depth": 2}`.
        inference: A backend's name or a label of your own. By default `auto`, the exact sampler.
        config: A TOML file of settings, or a mapping of them.
        settings: Overrides, such as `{"model.width": 50}`. They beat `config`, and arguments beat both.
        seed: The same seed gives the same numbers.

    Returns:
        The run. If it has not converged, a `ConvergenceWarning` says so.

    Raises:
        InputError: Before any fitting, if the data or the settings cannot be used.
    """
    resolved = resolve(config, settings, model=model, inference=inference, seed=seed)
    if len(resolved.labels) > 1:
        raise InputError(
            f"A fit takes one inference method, not {listing(resolved.labels)}. For several, audit."
        )
    problem = Problem.of(*training_table(data, target, resolved), inputs, resolved)
    run = problem.solve(resolved.method(resolved.labels[0] if resolved.labels else DEFAULT_BACKEND))
    run.warn_if_unconverged()
    return run


def training_table(data: Table, target: Target, config: Config) -> tuple[pd.DataFrame, str]:
    """The rows that have a target, and the target's name. Bare values are called `y` if that is free."""
    frame = as_frame(data, config.data)
    if isinstance(target, str):
        return labelled_rows(frame, target.strip()), target.strip()
    values = target_values(data, frame, target)
    name = str(getattr(target, "name", None) or "y").strip()
    while name in frame.columns and not frame[name].equals(values):
        name += "_target"
    return labelled_rows(frame.assign(**{name: values}), name), name


@dataclass(frozen=True)
class Problem:
    """Encoded rows and a model: everything about a fit but the inference."""

    config: Config
    encoding: Encoding
    data: Data
    model: BNN
    fingerprint: str

    @classmethod
    def of(cls, frame: pd.DataFrame, target: str, inputs: Sequence[str] | None, config: Config) -> Self:
        names = inputs.split(",") if isinstance(inputs, str) else inputs
        encoding = learn_encoding(frame, target, names and [str(name).strip() for name in names], config.data)
        x, y = encoding.encode_rows(frame)
        probes = Geometry(x, encoding.continuous(x)).probes(config.seed)
        model = config.model.build(
            x.shape[1], target_unit=encoding.target.scale, target_sd=float(f"{y.std():.6g}")
        )
        return cls(config, encoding, Data(x, y, probes), model, fingerprint(frame, encoding))

    def solve(self, method: Method, model: BNN | None = None) -> Run:
        """Fit the problem's model, or a version of it with some scales fixed."""
        model = model or self.model
        if reason := misfit(method.backend, model, len(self.data.y)):
            raise InputError(reason)
        logger.info("Fitting %s to %s.", method.label, self._describe())
        start = time.perf_counter()
        posterior = infer(method.backend, model, self.data, method.seed(self.config.seed), method.settings)
        record = Record(
            inference=method.label,
            backend=method.backend.name,
            config=self.config.resolved(method),
            seed=self.config.seed,
            fingerprint=self.fingerprint,
            rows=len(self.data.y),
            seconds=time.perf_counter() - start,
        )
        function = self.encoding.target.to_user(posterior.draws(self.data.probes.x))
        return Run(posterior, self.encoding, record, self.data.probes, function, (self.data.x, self.data.y))

    def _describe(self) -> str:
        categorical = [column.name for column in self.encoding.inputs if isinstance(column, Categorical)]
        numeric = (
            f"{len(self.data.y):,} rows with {len(self.encoding.inputs) - len(categorical)} numeric input(s)"
        )
        return numeric + (f" and the categorical {listing(categorical)}" if categorical else "")
