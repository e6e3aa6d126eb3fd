"""The run file: netCDF4 in ArviZ's schema, which `docs/run-file.md` describes.

The preprocessor and the predictor each write their own part of it.
"""

import json
from dataclasses import asdict

import numpy as np
import scipy
import xarray as xr
from pydantic import TypeAdapter

from ppl_models.data.preprocessor import Preprocessor
from ppl_models.diagnostics.check import Check
from ppl_models.diagnostics.probes import Probes
from ppl_models.predictors.predictor import Predictor
from ppl_models.runs.diagnostics import NO_DRAWS, NO_PROBES, Diagnostics
from ppl_models.runs.held_out import HeldOut
from ppl_models.runs.record import Record

_FEWEST_COMPRESSED = 2000  # values. The index of a compressed variable takes some kilobytes itself.
_STEPS = 32  # at least, to the interquartile range. Rounding then adds under 0.02% to a variance.


def to_tree(
    record: Record, preprocessor: Preprocessor, predictor: Predictor, diagnostics: Diagnostics, warning: str
) -> xr.DataTree:
    """Where two parts write to one group, their variables are merged."""
    attributes = record.to_attributes() | {
        "data_kind": preprocessor.kind,
        "posterior_kind": predictor.kind,
    }
    attributes |= {"check": json.dumps(asdict(diagnostics.check)), "warning": warning}
    groups = {"/": xr.Dataset(attrs=attributes)}
    if diagnostics.function.size:
        groups |= _probe_groups(diagnostics, list(preprocessor.target.outputs))
        groups["/function"].coords.update(preprocessor.labels(diagnostics.probes.x, "probe"))
    if diagnostics.held_out:
        groups["/held_out"] = diagnostics.held_out.to_dataset()
    for node in (*preprocessor.to_tree().subtree, *predictor.to_tree(preprocessor).subtree):
        parts = [groups.get(node.path, xr.Dataset()), node.to_dataset(inherit=False)]
        groups[node.path] = xr.merge(parts, compat="no_conflicts", join="exact", combine_attrs="no_conflicts")
    for variable in (variable for group in groups.values() for variable in group.variables.values()):
        if variable.dtype.kind in "fiub" and variable.size > _FEWEST_COMPRESSED:
            variable.encoding |= {"zlib": True, "shuffle": True, "complevel": 2}
    return xr.DataTree.from_dict(groups)


def rounded(tree: xr.DataTree) -> xr.DataTree:
    """With what follows from the weights rounded far below its spread, so that it takes half the space.

    The step is a power of two, which leaves zeros in the last bits. Probabilities have to add up to one, so
    they are left as they are.
    """
    tree, is_classes = tree.copy(), json.loads(tree.attrs["encoding"])["target"]["kind"] == "classes"
    names = {"log_likelihood", *([] if is_classes else ["function", "posterior_predictive"])}
    for (array,) in (tree[name].data_vars.values() for name in names & set(tree.children)):
        if array.dtype.kind == "f" and array.size > _FEWEST_COMPRESSED:
            variable, values = array.variable, array.to_numpy()
            with np.errstate(all="ignore"):
                step = 2 ** np.floor(np.log2(scipy.stats.iqr(values, axis=(0, 1)) / _STEPS))
                near = np.round(values / step) * step
            variable.data = np.where(np.isfinite(near), near, values).astype(values.dtype)
            variable.encoding["chunksizes"] = (*values.shape[:2], *[1] * (values.ndim - 2))
    return tree


def read_check(tree: xr.DataTree) -> Check | None:
    return (
        TypeAdapter(Check).validate_python(json.loads(tree.attrs["check"])) if "check" in tree.attrs else None
    )


def read_held_out(tree: xr.DataTree) -> HeldOut | None:
    return HeldOut.from_dataset(tree["held_out"].to_dataset()) if "held_out" in tree.children else None


def read_probes(tree: xr.DataTree) -> tuple[Probes, np.ndarray]:
    """The probes, and the draws of the function there. A neural process has none."""
    if "function" not in tree.children:
        return NO_PROBES, NO_DRAWS
    x, group = tree["constant_data"]["probe_x"].to_numpy(), tree["function"]
    return Probes(x, group["region"].to_numpy().astype(str)), group["f"].to_numpy()


def _probe_groups(diagnostics: Diagnostics, outputs: list[str]) -> dict[str, xr.Dataset]:
    f = diagnostics.function
    probes = diagnostics.probes
    labels = {"output": np.array(outputs, object)} if outputs else {}
    dims = ("chain", "draw", "probe", *labels)
    function = xr.Dataset(
        {"f": (dims, f)}, {dim: np.arange(size) for dim, size in zip(dims, f.shape, strict=True)}
    )
    return {
        "/function": function.assign_coords(labels | {"region": ("probe", probes.region.astype(object))}),
        "/constant_data": xr.Dataset({"probe_x": (("probe", "feature"), probes.x)}),
    }
