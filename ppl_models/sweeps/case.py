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

from ppl_models.data.io.dataframes import Table
from ppl_models.errors import InputError
from ppl_models.runs.fit import fit
from ppl_models.runs.run import Run
from ppl_models.settings import flatten

DATA_FILES = ("rows", "test", "context")
DATA_OPTIONS = ("target", "inputs", "series", "coords", "holdout")


class PackedFile:
    """The content of a file, which travels to a worker. The suffixes of its name say how it is read."""

    def __init__(self, path: Path) -> None:
        try:
            self.content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. Paths are relative to the sweep's file; check it."
            ) from None
        self.name, self.digest = path.name, hashlib.sha256(self.content).hexdigest()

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

    def fit(self, rows: Table | None = None, settings: Mapping[str, Any] | None = None) -> Run:
        """Fit this case's model.

        Args:
            rows: Data to fit in place of the case's, such as a subset of them.
            settings: Further settings, which override the case's.

        Returns:
            The fitted run. It is stored only if it is given to `keep`.

        Raises:
            InputError: If the data or a setting cannot be used.
            FitError: If the fit breaks down numerically.
        """
        columns = {key: self.data.get(key) for key in ("target", "inputs", "series", "coords")}
        given = self.data["rows"] if rows is None else rows
        return fit(given, **columns, settings=self.settings | flatten(settings or {}))

    def keep(self, run: Run) -> None:
        """Have the sweep store a run as this case's run file.

        Args:
            run: The run to store, in place of any that was kept before.
        """
        self.kept[:] = [run]

    def unpacked(self, folder: Path) -> Self:
        """A copy whose files have been written into `folder`, and are given by their paths."""

        def one(value: object) -> object:
            if isinstance(value, list):
                return list(map(one, value))
            return value.unpacked(folder) if isinstance(value, PackedFile) else value

        return replace(self, data={key: one(value) for key, value in self.data.items()}, kept=[])


class CaseHasher:
    """Names a case by all that decides its result: its settings, its data and the source of the job."""

    def __init__(self, job: Callable[[Case], object] | None) -> None:
        self.job, self.digests = job and _identity(job), dict[int, str]()

    def __call__(self, case: Case) -> str:
        given = [case.settings, case.options, case.data, self.job and [self.job, case.labels]]
        text = json.dumps(given, sort_keys=True, default=self._as_json)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _as_json(self, value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, PackedFile):
            return [Path(value.name).suffix.lower(), value.digest]
        if id(value) not in self.digests:
            self.digests[id(value)] = hashlib.sha256(_content(value)).hexdigest()
        return self.digests[id(value)]


def _content(value: Any) -> bytes:
    if isinstance(value, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(value)
        hashes = pd.util.hash_pandas_object(frame).to_numpy()
        return repr(list(frame.dtypes.items())).encode() + _content(hashes)
    if isinstance(value, xr.DataArray):
        return _content(value.to_dataset(name=value.name or "value"))
    if isinstance(value, xr.Dataset):
        variables = value.variables.items()
        return b"".join(repr([name, v.dims, v.attrs]).encode() + _content(v.values) for name, v in variables)
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = raw.astype(str) if (raw := np.asarray(value)).dtype == object else raw
        return repr([array.shape, array.dtype]).encode() + array.tobytes()
    try:
        return pickle.dumps(value, protocol=5)  # A repr may leave out what matters. This is never loaded.
    except (pickle.PicklingError, TypeError, AttributeError):
        return repr(value).encode()


def _identity(job: object) -> list[object]:
    """A job's source, and the values that it was given or closes over."""
    if isinstance(job, partial):
        return [_identity(job.func), job.args, job.keywords]
    if not inspect.isfunction(job):
        return [job]
    cells = [cell.cell_contents for cell in job.__closure__ or ()]
    given = [_identity(value) if inspect.isfunction(value) else value for value in cells if value is not job]
    try:
        return [inspect.getsource(job), given, job.__defaults__, job.__kwdefaults__]
    except OSError:
        return [job.__code__.co_code, job.__code__.co_consts, given, job.__defaults__, job.__kwdefaults__]
