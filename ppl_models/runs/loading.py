"""Opening a run file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError
from ppl_models.files import PathLike, as_path
from ppl_models.runs import storage
from ppl_models.runs.migrations import migrate
from ppl_models.runs.network_run import NetworkRun
from ppl_models.runs.record import FORMAT_VERSION
from ppl_models.runs.run import Run


def load(path: PathLike, *, model: Any = None, settings: Mapping[str, Any] | None = None) -> Run:
    """Open a run file. Nothing in it is executed, and it is not kept open.

    A run of your own Equinox module or NumPyro function needs that `model` again.
    `settings` are as for `Run.using`.
    """
    run = _read(path, model)
    if model is not None:
        _require_same_function(run)
    return run.using(settings) if settings else run


def _read(path: PathLike, given: Any) -> Run:
    if not as_path(path).is_file():
        raise InputError(f"There is no run file at {path}. Check the path, or make one with `ppl fit`.")
    try:
        with xr.open_datatree(as_path(path).absolute(), engine="netcdf4") as tree:
            if tree.attrs["inference_library"] != "ppl-models":
                raise KeyError("inference_library")
            if (found := int(tree.attrs["format_version"])) <= FORMAT_VERSION:
                migrate(tree)
                run = _from_tree(tree, str(path), given)
                DataSettings(**run.record.config["data"])
                return run
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole run file of ppl-models. Give a file that `ppl fit` or `ppl audit` wrote."
        ) from error
    raise InputError(
        f"{path} has format {found}, and this version reads up to {FORMAT_VERSION}. Upgrade ppl-models."
    )


def _from_tree(tree: xr.DataTree, path: str, given: Any) -> Run:
    if (kind := tree.attrs["posterior_kind"]) in storage.POSTERIORS:
        return NetworkRun(**storage.from_tree(tree, given), path=path)
    from ppl_models.runs.fields import run as fields  # A network's run opens sooner without these.
    from ppl_models.runs.processes import storage as processes
    from ppl_models.runs.processes.run import ProcessRun

    if kind == processes.KIND:
        return ProcessRun(**processes.from_tree(tree), path=path)
    return {fields.KIND: fields.FieldRun}[kind].from_tree(tree, path)


def _require_same_function(run: Run) -> None:
    """Another model with weights of the same shapes would otherwise predict nonsense in silence."""
    if not isinstance(run, NetworkRun):
        raise InputError(f"{run.path} holds a neural process, whole. Leave out the model.")
    try:
        again = run.encoding.target.to_user(run.posterior.draws_at(run.probes.x))
        same = np.allclose(again, run.function, rtol=1e-3, atol=1e-3 * run.function.std())
    except (TypeError, ValueError, KeyError, AttributeError):
        same = False
    if not same:
        raise InputError(
            f"This model does not give the function in {run.path}. Pass the one that was fitted."
        )
