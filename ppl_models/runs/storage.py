"""A network's run file: netCDF4 in ArviZ's schema. `docs/run-file.md` describes it."""

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ppl_models.data.tables.encoding import Encoding
from ppl_models.diagnostics.probes import Probes
from ppl_models.models import stored
from ppl_models.models.bnn import BNN
from ppl_models.models.network import Network
from ppl_models.predictors.gaussian_process import GaussianProcess
from ppl_models.predictors.linearised import Linearised
from ppl_models.predictors.posterior import Posterior, row_blocks
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.runs.record import Record

if TYPE_CHECKING:
    from ppl_models.runs.network_run import NetworkRun

POSTERIORS: dict[str, type[Posterior]] = {own.kind: own for own in (WeightDraws, Linearised, GaussianProcess)}

NOISE = "noise_in_target_units"

_MOST_LOG_LIKELIHOODS = 4_000_000
_FEWEST_DRAWS = 40  # in all chains; fewer log-likelihoods are of no use


def to_tree(run: "NetworkRun") -> xr.DataTree:
    """Users' names are only ever values here, never the names of variables, so any text is safe."""
    posterior, encoding = run.posterior, run.encoding
    labels = {"feature": encoding.features, "weight_group": weight_groups(run)}
    groups = {
        name: group.assign_coords({dim: _text(names) for dim, names in labels.items() if dim in group.dims})
        for name, group in posterior.to_groups().items()
    }
    outputs: dict[str, Any] = {"output": _text(encoding.target.outputs)} if encoding.target.outputs else {}
    if isinstance(posterior.model, Network) and "noise" in (sites := groups["posterior"]):
        sites[NOISE] = sites["noise"] * encoding.target.scale
    dims = ("chain", "draw", "probe", *outputs)
    groups["function"] = xr.Dataset(
        {"f": (dims, run.function)},
        {dim: np.arange(size) for dim, size in zip(dims, run.function.shape, strict=True)},
    ).assign_coords(region=("probe", _text(run.probes.region)), **outputs)
    features = _text([*encoding.features, *(bar.name for bar in encoding.error_bars)])
    constants = xr.Dataset({"probe_x": (("probe", "feature"), run.probes.x)}, {"feature": features})
    if run.training is not None:
        x, y = run.training
        constants = constants.assign(x=(("row", "feature"), x), y_encoded=(("row", "output")[: y.ndim], y))
        groups["observed_data"] = xr.Dataset(
            {"y": (("row", "output")[: y.ndim], encoding.target.to_user(y))}, {"row": np.arange(len(y))}
        )
        if len(y) * _FEWEST_DRAWS <= _MOST_LOG_LIKELIHOODS:
            groups |= _log_likelihood(run, x, y)
    groups["constant_data"] = constants

    outcome = {"facts": posterior.info} | {
        name: getattr(posterior, name) for name in ("problems", "notes", "elbo")
    }
    outcome["imputed"] = run.imputed
    attributes = run.record.to_attributes() | {
        "encoding": encoding.model_dump_json(),
        "model": stored.to_json(posterior.model),
        "posterior_kind": posterior.kind,
        "outcome": json.dumps(outcome),
        "warning": run.warning,
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})


def weight_groups(run: "NetworkRun") -> list[str]:
    """What each entry of the model's `weight_scale` applies to."""
    model = run.posterior.model
    if not isinstance(model, BNN):
        return ["all layers"]
    layers = [f"layer {index}" for index in range(1, len(model.layer_shapes))]
    return [*(run.encoding.features if model.input_scales else ["inputs"]), *layers]


def _text(names: Any) -> np.ndarray:
    return np.array(names, dtype=object)


def from_tree(tree: xr.DataTree, given: Any) -> dict[str, Any]:
    """The fields of the run. `given` is the user's own model, if it needs one."""
    attributes, constants = tree.attrs, tree["constant_data"].to_dataset()
    outcome = json.loads(attributes["outcome"])
    if NOISE in tree["posterior"]:
        del tree["posterior"][NOISE]
    posterior = POSTERIORS[attributes["posterior_kind"]].from_groups(
        tree,
        model=stored.from_json(attributes["model"], given),
        info=outcome["facts"],
        **{name: tuple(outcome[name]) for name in ("problems", "notes", "elbo")},
    )
    return {
        "posterior": posterior,
        "encoding": Encoding.model_validate_json(attributes["encoding"]),
        "record": Record.from_attributes(attributes),
        "probes": Probes(constants["probe_x"].to_numpy(), tree["function"]["region"].to_numpy().astype(str)),
        "function": tree["function"]["f"].to_numpy(),
        "imputed": tuple(outcome["imputed"]),
        "stored_warning": attributes.get("warning"),
        "training": (constants["x"].to_numpy(), constants["y_encoded"].to_numpy())
        if "x" in constants
        else None,
    }


def _log_likelihood(run: "NetworkRun", x: np.ndarray, y: np.ndarray) -> dict[str, xr.Dataset]:
    """For an exact posterior: in the user's units, with the draws thinned to keep the group small."""
    chains, draws = run.function.shape[:2]
    kept = np.arange(0, draws, math.ceil(chains * draws * len(y) / _MOST_LOG_LIKELIHOODS))
    blocks = [run.posterior.log_likelihood(x[rows], y[rows], kept) for rows in row_blocks(len(y))]
    if blocks[0] is None:
        return {}
    values = np.concatenate(blocks, axis=2) - run.encoding.target.log_unit  # type: ignore[arg-type]
    coordinates = {"chain": np.arange(chains), "draw": kept, "row": np.arange(len(y))}
    return {
        "log_likelihood": xr.Dataset(
            {"y": (("chain", "draw", "row"), values.astype(np.float32))}, coordinates
        )
    }
