"""Images as a column of a table, each cell an array."""

import zipfile
from collections.abc import Sequence
from math import prod
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike, as_path


def as_column(values: Any) -> Any:
    """An array of images as one cell each; anything else as it is."""
    return list(np.asarray(values)) if getattr(values, "ndim", 0) > 2 else values


def holds_images(column: pd.Series) -> bool:
    return len(column) > 0 and isinstance(column.iloc[0], np.ndarray)


def read_archive(path: PathLike, beside: str | None) -> pd.DataFrame:
    """The columns of an .npz file that are as long as `beside`. A matrix `X` gives `X0`, `X1` and so on."""
    try:
        with np.load(as_path(path), allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. Save plain arrays with numpy.savez.") from None
    columns: dict[str, Any] = {}
    for name, values in arrays.items():
        if values.ndim == 2 and values.shape[1] > 1:
            columns |= {f"{name}{index}": column for index, column in enumerate(values.T)}
        elif values.ndim:
            columns[name] = as_column(values[:, 0] if values.ndim == 2 else values)
    if beside not in columns:
        raise InputError(
            f"{path} has no column called {beside!r}, only {listing(columns)}. Use one of those."
        )
    rows = len(columns[beside])
    return pd.DataFrame({name: cells for name, cells in columns.items() if len(cells) == rows})


class Image(BaseModel, frozen=True):
    """Every pixel is a feature, and all share one centre and one scale."""

    kind: Literal["image"] = "image"
    name: str
    shape: tuple[int, ...]
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def from_column(cls, column: pd.Series, standardize: bool) -> Self:
        plain = cls(name=str(column.name), shape=column.iloc[0].shape)
        if len(plain.shape) not in (2, 3):
            raise InputError(
                f"Each cell of {plain.name!r} has shape {plain.shape}. An image is height × width, "
                "or height × width × colours."
            )
        pixels = plain.encode(column)
        centre, scale = float(pixels.mean(dtype=float)), float(pixels.std()) or 1.0
        return plain.model_copy(update={"centre": centre, "scale": scale}) if standardize else plain

    @property
    def features(self) -> list[str]:
        return [f"{self.name} {index}" for index in range(prod(self.shape))]

    def encode(self, column: pd.Series, real_values: Sequence[float] = ()) -> np.ndarray:
        if other := {np.shape(cell) for cell in column} - {self.shape}:
            raise InputError(
                f"The images in {self.name!r} should have shape {self.shape}, not {other.pop()}. Resize them."
            )
        pixels = np.array(column.tolist(), dtype=np.float32).reshape(len(column), prod(self.shape))
        if not np.isfinite(pixels).all():
            raise InputError(f"Some pixels of {self.name!r} are missing or infinite. Fill them in.")
        return (pixels - self.centre) / self.scale

    def decode(self, block: np.ndarray) -> list[np.ndarray]:
        return list((block * self.scale + self.centre).reshape(-1, *self.shape))
