"""A neural process's run file. `docs/run-file.md` describes it."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import xarray as xr

from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.inference.processes.batching import Trained
from ppl_models.models.processes.architecture import Architecture
from ppl_models.models.processes.assembly import assemble
from ppl_models.runs.check import Check
from ppl_models.runs.record import Record
from ppl_models.training.loop import HISTORY

if TYPE_CHECKING:
    from ppl_models.runs.fields.run import FieldRun
    from ppl_models.runs.processes.run import ProcessRun

KIND = "neural_process"

_OUTCOME = ("problems", "notes", "advice", "facts")


def to_tree(run: "ProcessRun") -> xr.DataTree:
    return trained_tree(run, KIND, xr.Dataset({"digest": ("series", run.digests)}))


def from_tree(tree: xr.DataTree) -> dict[str, Any]:
    """The fields of the run."""
    plan = Architecture.model_validate_json(tree.attrs["model"])
    network, common = read_trained(tree, assemble(plan, 0))
    return common | {
        "trained": Trained(plan, network),
        "encoding": SeriesEncoding.model_validate_json(tree.attrs["encoding"]),
        "digests": tree["constant_data"]["digest"].to_numpy(),
    }


def trained_tree(run: "ProcessRun | FieldRun", kind: str, constants: xr.Dataset) -> xr.DataTree:
    parameters = {
        _name(path): ([f"{_name(path)}_dim_{axis}" for axis in range(leaf.ndim)], leaf)
        for path, leaf in jax.tree.leaves_with_path(run.trained.network)
    }
    history = {name: ("step", column) for name, column in zip(HISTORY, run.history.T, strict=True)}
    attributes = run.record.to_attributes() | {
        "encoding": run.encoding.model_dump_json(),
        "model": run.trained.plan.model_dump_json(),
        "posterior_kind": kind,
        "outcome": json.dumps({name: asdict(run.outcome)[name] for name in _OUTCOME}),
    }
    groups = {
        "/": xr.Dataset(attrs=attributes),
        "parameters": xr.Dataset(parameters),
        "training": xr.Dataset(history),
        "constant_data": constants,
    }
    return xr.DataTree.from_dict(groups)


def read_trained(tree: xr.DataTree, blank: Any) -> tuple[Any, dict[str, Any]]:
    """The network that has the form of `blank`, and the fields that every trained run has."""
    network = jax.tree.map_with_path(
        lambda path, leaf: tree["parameters"][_name(path)].to_numpy().reshape(leaf.shape), blank
    )
    problems, notes, advice, facts = map(json.loads(tree.attrs["outcome"]).__getitem__, _OUTCOME)
    return network, {
        "record": Record.from_attributes(tree.attrs),
        "outcome": Check(not problems, tuple(problems), tuple(notes), advice, facts),
        "history": np.column_stack([tree["training"][name].to_numpy() for name in HISTORY]),
    }


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
