"""How a run came about."""

from importlib.metadata import version
from typing import Any

import jax
from pydantic import BaseModel, Field

_LIBRARIES = ("ppl-models", "jax", "numpyro", "equinox", "optax", "arviz-stats", "numpy", "xarray")


class Record(BaseModel, frozen=True):
    """Each field is an attribute of the run file.

    Attributes:
        inference: The label that was asked for, and `backend` the backend behind it.
        config: Every setting, as `fit(config=...)` takes them.
        fingerprint: A digest of the training rows, of which there were `rows`.
        seconds: Wall-clock time of the fit, with compilation.
    """

    inference: str
    backend: str
    config: dict[str, Any]
    seed: int
    fingerprint: str
    rows: int
    seconds: float
    device: str = Field(default_factory=lambda: jax.devices()[0].device_kind)
    versions: dict[str, str] = Field(default_factory=lambda: {name: version(name) for name in _LIBRARIES})
