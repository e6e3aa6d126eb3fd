"""Bringing a run file of an earlier format up to the present one, a format at a time."""

import json
from collections.abc import Callable
from typing import Any

import xarray as xr

from ppl_models.data.settings import DataSettings
from ppl_models.runs.record import FORMAT_VERSION

_JSON = ("config", "encoding", "model", "outcome")


def migrate(tree: xr.DataTree) -> None:
    """In memory. The file is left as it is."""
    for version in range(int(tree.attrs["format_version"]), FORMAT_VERSION):
        attributes: Any = tree.attrs | {name: json.loads(tree.attrs[name]) for name in _JSON}
        _STEPS[version](attributes)
        tree.attrs = attributes | {name: json.dumps(attributes[name]) for name in _JSON}


def _from_format_1(attributes: dict[str, Any]) -> None:
    """A posterior is given no `check`: that has become stricter, so `load` makes it again."""
    config, encoding, model, outcome = (attributes[name] for name in _JSON)
    data = config["data"] | {"keep_duplicates": True}  # as it was fitted
    if data["encoding"] == "utf-8-sig":  # the default
        data["encoding"] = None
    config["data"] = DataSettings(**data).model_dump(mode="json")
    if "dates" in encoding:
        encoding["dates"] = dict.fromkeys(encoding["dates"])
    if (lattice := encoding.get("lattice")) and lattice["names"][1].lower() in ("longitude", "lon", "long"):
        lattice["middle"] = lattice["origin"][1] + lattice["step"][1] * (encoding["shape"][1] - 1) / 2
    if "has_usual" in model:
        model["has_climatology"] = model.pop("has_usual")
    kind = {"neural_process": "series", "field_process": "grid"}.get(attributes["posterior_kind"], "table")
    if kind != "table":
        attributes["check"] = json.dumps(outcome | {"converged": not outcome["problems"]})
    attributes |= {"data_kind": kind, "device_choice": ""}


_STEPS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_format_1}
