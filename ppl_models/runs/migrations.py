"""Bringing a run file of an earlier format up to the present one, a format at a time."""

import json
from collections.abc import Callable
from typing import Any

import xarray as xr

from ppl_models.data.settings import DataSettings
from ppl_models.runs.record import FORMAT_VERSION

_JSON = ("config", "encoding", "outcome")


def migrate(tree: xr.DataTree) -> None:
    """In memory. The file is left as it is."""
    if (found := int(tree.attrs["format_version"])) < FORMAT_VERSION:
        attributes: Any = tree.attrs | {name: json.loads(tree.attrs[name]) for name in _JSON}
        for version in range(found, FORMAT_VERSION):
            _STEPS[version](attributes)
        tree.attrs = attributes | {name: json.dumps(attributes[name]) for name in _JSON}


def _from_format_1(attributes: dict[str, Any]) -> None:
    config, encoding = attributes["config"], attributes["encoding"]
    data = config["data"] | {"keep_duplicates": True}  # as it was fitted
    if data["encoding"] == "utf-8-sig":  # the default
        data["encoding"] = None
    config["data"] = DataSettings(**data).model_dump(mode="json")
    if "dates" in encoding:
        encoding["dates"] = dict.fromkeys(encoding["dates"])
    if (lattice := encoding.get("lattice")) and lattice["names"][1].lower() in ("longitude", "lon", "long"):
        lattice["middle"] = lattice["origin"][1] + lattice["step"][1] * (encoding["shape"][1] - 1) / 2
    attributes["outcome"]["imputed"] = []
    attributes["device_choice"] = ""
    attributes.pop("warning", None)  # The check has become stricter, so it is made again.


_STEPS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_format_1}
