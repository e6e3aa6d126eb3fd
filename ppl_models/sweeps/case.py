"""One point of a sweep, packed so that a worker needs nothing from the client's disk."""

import hashlib
import inspect
import json
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.errors import InputError
from ppl_models.runs.fit import fit
from ppl_models.runs.run import Run
from ppl_models.settings import flatten

DATA_FILES = ("rows", "test", "context")
DATA_OPTIONS = ("target", "inputs", "series", "coords", "holdout")


@dataclass(frozen=True)
class Parcel:
    """A file. Its suffixes say how it is read."""

    name: str
    content: bytes = field(repr=False)
    digest: str

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. Paths are relative to the sweep's file; check it."
            ) from None
        return cls(path.name, content, hashlib.sha256(content).hexdigest())

    def unpacked(self, folder: Path) -> Path:
        (path := folder / self.digest[:16] / self.name).parent.mkdir(exist_ok=True)
        path.write_bytes(self.content)
        return path


@dataclass(frozen=True)
class Case:
    """What a sweep's job is given.

    Attributes:
        data: Its data set's entry, such as `rows` and `target`. A file is a path on the worker.
        settings: As dotted keys, with `seed` and `inference.name`.
        options: What the sweep set under `job`.
        labels: Its place in the sweep, which starts each of its rows in the table.
    """

    data: dict[str, Any]
    settings: dict[str, Any]
    options: dict[str, Any]
    labels: dict[str, Any]
    kept: list[Run] = field(default_factory=list, repr=False)

    def fit(self, rows: Any = None, settings: Mapping[str, Any] | None = None) -> Run:
        """Fit this case's model to its data, or to other `rows`, perhaps with further `settings`."""
        columns = {key: self.data.get(key) for key in ("target", "inputs", "series", "coords")}
        given = self.data["rows"] if rows is None else rows
        return fit(given, **columns, settings=self.settings | flatten(settings or {}))

    def keep(self, run: Run) -> None:
        """Have the sweep store this as the case's run file."""
        self.kept[:] = [run]

    def unpacked(self, folder: Path) -> Self:
        def one(value: Any) -> Any:
            if isinstance(value, list):
                return [one(own) for own in value]
            return value.unpacked(folder) if isinstance(value, Parcel) else value

        return replace(self, data={key: one(value) for key, value in self.data.items()}, kept=[])


class Namer:
    """Names a case by all that decides its result: its settings, its data and the source of the job."""

    def __init__(self, job: Callable[[Case], Any] | None) -> None:
        self.job, self.known = job and _identity(job), dict[int, str]()

    def __call__(self, case: Case) -> str:
        given = [case.settings, case.options, case.data, self.job and [self.job, case.labels]]
        text = json.dumps(given, sort_keys=True, default=self._of)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _of(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Parcel):
            return [Path(value.name).suffix.lower(), value.digest]
        if id(value) not in self.known:
            self.known[id(value)] = hashlib.sha256(_content(value)).hexdigest()
        return self.known[id(value)]


def _content(value: Any) -> bytes:
    if isinstance(value, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(value)
        return repr(list(frame.dtypes.items())).encode() + _content(
            pd.util.hash_pandas_object(frame).to_numpy()
        )
    if isinstance(value, xr.DataArray):
        return _content(value.to_dataset(name=value.name or "value"))
    if isinstance(value, xr.Dataset):
        variables = value.variables.items()
        return b"".join(
            repr([name, own.dims, own.attrs]).encode() + _content(own.values) for name, own in variables
        )
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = own.astype(str) if (own := np.asarray(value)).dtype == object else own
        return repr([array.shape, array.dtype]).encode() + array.tobytes()
    try:
        return pickle.dumps(value, protocol=5)  # A repr may leave out what matters. This is never loaded.
    except (pickle.PicklingError, TypeError, AttributeError):
        return repr(value).encode()


def _identity(job: Any) -> list[Any]:
    """Its source, and the values that it was given or closes over."""
    if isinstance(job, partial):
        return [_identity(job.func), job.args, job.keywords]
    if not inspect.isfunction(job):
        return [job]
    cells = [own.cell_contents for own in job.__closure__ or ()]
    given = [_identity(own) if inspect.isfunction(own) else own for own in cells if own is not job]
    try:
        return [inspect.getsource(job), given, job.__defaults__, job.__kwdefaults__]
    except OSError:
        return [job.__code__.co_code, job.__code__.co_consts, given, job.__defaults__, job.__kwdefaults__]
