"""The base of the small result objects, which the command prints as JSON."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np


class Result:
    """A dataclass whose values can be read as attributes, by key, or all at once as plain data."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. A number that is not finite becomes None."""
        return plain({field.name: getattr(self, field.name) for field in fields(self) if field.repr})  # type: ignore[arg-type]

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]


def plain(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
