"""The run file: netCDF4 in ArviZ's schema. `docs/run-file.md` describes it."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from pydantic import TypeAdapter

from ppl_models.data.encoding import Encoding
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError
from ppl_models.files import PathLike
from ppl_models.inference.posterior import row_blocks
from ppl_models.inference.registry import POSTERIORS
from ppl_models.models.bnn import BNN
from ppl_models.runs.record import Record

if TYPE_CHECKING:
    from ppl_models.runs.run import Run

FORMAT_VERSION = 1

_MOST_LOG_LIKELIHOODS = 4_000_000
_JSON_FIELDS = ("config", "versions")


def to_tree(run: "Run") -> xr.DataTree:
    """Users' names are only ever values here, never the names of variables, so any text is safe."""
    posterior, encoding = run.posterior, run.encoding
    features = np.array(encoding.features, dtype=object)
    layers = [f"layer {index + 1}" for index in range(posterior.model.depth)]
    labels = {"feature": features, "weight_group": np.array([*features, *layers], dtype=object)}
    groups = {
        name: group.assign_coords({dim: values for dim, values in labels.items() if dim in group.dims})
        for name, group in posterior.to_groups().items()
    }
    groups["function"] = xr.Dataset(
        {"f": (("chain", "draw", "probe"), run.function)},
        {
            dim: np.arange(size)
            for dim, size in zip(("chain", "draw", "probe"), run.function.shape, strict=True)
        },
    ).assign_coords(region=("probe", run.probes.region.astype(object)))
    constants = xr.Dataset({"probe_x": (("probe", "feature"), run.probes.x)}, {"feature": features})
    if run.training is not None:
        x, y = run.training
        constants = constants.assign(x=(("row", "feature"), x), y_encoded=("row", y))
        groups["observed_data"] = xr.Dataset(
            {"y": ("row", encoding.target.to_user(y))}, {"row": np.arange(len(y))}
        )
        if posterior.is_markov:
            groups["log_likelihood"] = _log_likelihood(run, x, y)
    groups["constant_data"] = constants

    record = run.record.model_dump()
    outcome = {name: getattr(posterior, name) for name in ("facts", "problems", "notes", "elbo")}
    attributes = record | {name: json.dumps(record[name]) for name in _JSON_FIELDS}
    attributes |= {
        "format_version": FORMAT_VERSION,
        "inference_library": "ppl-models",
        "encoding": encoding.model_dump_json(),
        "model": json.dumps(asdict(posterior.model)),
        "posterior_kind": posterior.kind,
        "outcome": json.dumps(outcome),
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})


def read(path: PathLike) -> dict[str, Any]:
    """The fields of the run that a file holds."""
    if not Path(path).is_file():
        raise InputError(f"There is no run file at {path}. Check the path, or make one with `ppl fit`.")
    try:
        with xr.open_datatree(Path(path).absolute(), engine="netcdf4") as tree:
            if tree.attrs["inference_library"] != "ppl-models":
                raise KeyError("inference_library")
            if (found := int(tree.attrs["format_version"])) <= FORMAT_VERSION:
                return _from_tree(tree)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole run file of ppl-models. Give a file that `ppl fit` or `ppl audit` wrote."
        ) from error
    raise InputError(
        f"{path} has format {found}, and this version reads up to {FORMAT_VERSION}. Upgrade ppl-models."
    )


def _from_tree(tree: xr.DataTree) -> dict[str, Any]:
    attributes, constants = tree.attrs, tree["constant_data"].to_dataset()
    outcome = json.loads(attributes["outcome"])
    posterior = POSTERIORS[attributes["posterior_kind"]].from_groups(
        tree,
        model=TypeAdapter(BNN).validate_json(attributes["model"]),
        facts=outcome["facts"],
        **{name: tuple(outcome[name]) for name in ("problems", "notes", "elbo")},
    )
    return {
        "posterior": posterior,
        "encoding": Encoding.model_validate_json(attributes["encoding"]),
        "record": Record.model_validate(
            attributes | {name: json.loads(attributes[name]) for name in _JSON_FIELDS}
        ),
        "probes": Probes(constants["probe_x"].to_numpy(), tree["function"]["region"].to_numpy().astype(str)),
        "function": tree["function"]["f"].to_numpy(),
        "training": (constants["x"].to_numpy(), constants["y_encoded"].to_numpy())
        if "x" in constants
        else None,
    }


def _log_likelihood(run: "Run", x: np.ndarray, y: np.ndarray) -> xr.Dataset:
    """In the user's units, with the draws thinned to keep the group small."""
    chains, draws, _ = run.function.shape
    kept = np.arange(0, draws, math.ceil(chains * draws * len(y) / _MOST_LOG_LIKELIHOODS))
    blocks = [
        run.posterior.marginals(x[rows]).component_log_density(y[rows]).reshape(chains, draws, -1)[:, kept]
        for rows in row_blocks(len(y))
    ]
    values = np.concatenate(blocks, axis=2) - np.log(run.encoding.target.scale)
    return xr.Dataset(
        {"y": (("chain", "draw", "row"), values.astype(np.float32))},
        {"chain": np.arange(chains), "draw": kept, "row": np.arange(len(y))},
    )
