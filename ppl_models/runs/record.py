"""How a run came about."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Self

from pydantic import BaseModel, Field

from ppl_models.devices import chosen_device, current_device
from ppl_models.files import netcdf_kind

FORMAT_VERSION = 2
RUN_FILE = netcdf_kind("a run", "inference_library", "ppl-models")

_JSON_FIELDS = ("config", "versions")
_LIBRARIES = ("ppl-models", "jax", "numpyro", "equinox", "optax", "arviz-stats", "numpy", "xarray")


class Record(BaseModel, frozen=True):
    """Each field is an attribute of the run file.

    Attributes:
        inference: The label that was asked for, and `backend` the backend behind it.
        config: Every setting, as `fit(config=...)` takes them.
        fingerprint: A digest of the training rows, of which there were `rows`.
        seconds: Wall-clock time of the fit, with compilation.
        device: The hardware, and `device_choice` what was asked for, if anything. Predictions go there too.
    """

    inference: str
    backend: str
    config: dict[str, Any]
    seed: int
    fingerprint: str
    rows: int
    seconds: float
    device: str = Field(default_factory=lambda: current_device().device_kind)
    device_choice: str = Field(default_factory=chosen_device)
    versions: dict[str, str] = Field(default_factory=lambda: {name: version(name) for name in _LIBRARIES})

    def to_attributes(self) -> dict[str, Any]:
        values = self.model_dump()
        values |= {name: json.dumps(values[name]) for name in _JSON_FIELDS}
        return values | {"format_version": FORMAT_VERSION, "inference_library": "ppl-models"}

    @classmethod
    def from_attributes(cls, attributes: Mapping[Any, Any]) -> Self:
        return cls.model_validate(
            {**attributes} | {name: json.loads(attributes[name]) for name in _JSON_FIELDS}
        )
