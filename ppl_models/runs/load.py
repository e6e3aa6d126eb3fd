"""Opening a run file."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import xarray as xr

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.kinds import PREPROCESSORS
from ppl_models.data.settings import DataSettings
from ppl_models.devices import as_fitted
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError
from ppl_models.files import PathLike, as_path
from ppl_models.predictors.posterior import Posterior
from ppl_models.predictors.registry import PREDICTORS
from ppl_models.runs.diagnostics import Diagnostics, diagnose
from ppl_models.runs.migrations import migrate
from ppl_models.runs.predict import function_draws
from ppl_models.runs.record import FORMAT_VERSION, Record
from ppl_models.runs.run import Run
from ppl_models.runs.storage import read_check, read_held_out, read_probes


def load(path: PathLike, *, model: Any = None, settings: Mapping[str, Any] | None = None) -> Run:
    """Open a run file. Nothing in it is executed, and it is not kept open.

    Args:
        path: A file that `fit`, `audit` or `Run.save` wrote, in this version or an earlier one.
        model: Your own Equinox module or NumPyro function again, if the run was fitted with one.
        settings: As for `Run.using`.

    Returns:
        The run.

    Raises:
        InputError: If the file is missing, cut off, foreign or newer, or `model` is not the one that was
            fitted.
    """
    if not as_path(path).is_file():
        raise InputError(f"There is no run file at {path}. Check the path, or make one with `ppl fit`.")
    try:
        with xr.open_datatree(as_path(path).absolute(), engine="netcdf4") as tree:
            run = _from_tree(tree, str(path), model)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole run file of ppl-models. Give a file that `ppl fit` or `ppl audit` wrote."
        ) from error
    return run.using(settings) if settings else run


def _from_tree(tree: xr.DataTree, path: str, given: object) -> Run:
    if tree.attrs["inference_library"] != "ppl-models":
        raise KeyError("inference_library")
    if (found := int(tree.attrs["format_version"])) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {found}, and this version reads up to {FORMAT_VERSION}. Upgrade ppl-models."
        )
    migrate(tree)
    record, (probes, function) = Record.from_attributes(tree.attrs), read_probes(tree)
    DataSettings(**record.config["data"])
    preprocessor = PREPROCESSORS[tree.attrs["data_kind"]].from_tree(tree)
    predictor = PREDICTORS[tree.attrs["posterior_kind"]].from_tree(tree, given)
    if given is not None and not _reproduces(
        cast(Posterior, predictor), preprocessor.target, probes, function
    ):
        raise InputError(f"This model does not give the function in {path}. Pass the one that was fitted.")
    if check := read_check(tree):
        diagnostics = Diagnostics(check, probes, function, read_held_out(tree))
        return Run(record, preprocessor, predictor, diagnostics, path)
    with as_fitted(record.device_choice):  # A posterior of format 1 has no check.
        diagnostics = diagnose(cast(Posterior, predictor), preprocessor, record, probes, function)
    return Run(record, preprocessor, predictor, diagnostics, path)


def _reproduces(
    posterior: Posterior, target: Numbers | Classes, probes: Probes, function: np.ndarray
) -> bool:
    """Another model with weights of the same shapes would otherwise predict nonsense in silence.

    The stored function may have been rounded.
    """
    slack = 1e-3 * (np.abs(function) + function.std()) + 0.05 * function.std(axis=(0, 1))
    try:
        return bool(np.all(np.abs(function_draws(posterior, target, probes.x) - function) <= slack))
    except (TypeError, ValueError, KeyError, AttributeError):
        return False
