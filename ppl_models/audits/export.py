"""Writing a reference's problem as three files, from which another library can fit the same model."""

import hashlib
import json
import re
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_models.audits.specification import specification
from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.images import Image
from ppl_models.data.columns.targets import Classes
from ppl_models.data.io.csv_output import write_table
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import Encoding
from ppl_models.devices import as_fitted
from ppl_models.errors import InputError
from ppl_models.files import Kind, PathLike, as_path, check_output, exclusive, is_path, marked_kind, replacing
from ppl_models.models.capabilities import has_dense_layers
from ppl_models.predictors.posterior import Posterior
from ppl_models.runs.load import load
from ppl_models.runs.run import Run

TRAIN, PROBES, MODEL = "train.csv", "probes.csv", "model.json"

_MODEL_FILE = marked_kind("an exported model", rb'"written_by": "ppl-models ')
_ENCODED_ERROR = 3e-8  # Encoded values are rounded to eight decimals.


def export(reference: Run | PathLike, out: PathLike) -> None:
    """Write what another library needs to fit a reference's model, and to answer where `compare` asks.

    Args:
        reference: A run of the model `bnn` with its training rows, or its file.
        out: A folder for `train.csv`, `probes.csv` and `model.json`. They replace an earlier export, and
            nothing else.

    Raises:
        InputError: If the run has another model or lacks its rows, or a file there would be lost.
    """
    run = load(reference) if is_path(reference) else reference
    _require_exportable(run)
    assert isinstance(run, Run)
    folder, encoding, (x, y) = as_path(out), run.preprocessor.encoding, run.preprocessor.training
    kinds = dict.fromkeys((TRAIN, PROBES), Kind("an exported table", _is_exported)) | {MODEL: _MODEL_FILE}
    for name, kind in kinds.items():
        check_output(folder / name, kind, [run.path])
    run.warn_if_unconverged()
    tables = {
        TRAIN: _inputs(encoding, x).assign(**_targets(encoding, y)),
        PROBES: _inputs(encoding, run.diagnostics.probes.x),
    }
    with exclusive(folder / MODEL), ExitStack() as together, as_fitted(run.record.device_choice):
        paths = {name: together.enter_context(replacing(folder / name, kind)) for name, kind in kinds.items()}
        for name, table in tables.items():
            with paths[name].open("w", encoding="utf-8", newline="") as file:
                write_table([table], file, DataSettings())
        model = specification(run) | {"sha256": {name: _checksum(paths[name]) for name in tables}}
        paths[MODEL].write_text(_as_json(model), encoding="utf-8")


def _require_exportable(run: object) -> None:
    if not isinstance(run, Run):
        raise InputError("Give the reference as a run, or as the path of its file.")
    posterior = run.predictor
    is_dense = isinstance(posterior, Posterior) and has_dense_layers(posterior.model)
    if not is_dense or any(isinstance(column, Image) for column in run.preprocessor.encoding.inputs):
        raise InputError(
            "Only the model bnn on a table can be exported, since no other fits into these three files. "
            "To judge a method on another model, register it as a backend."
        )
    if run.preprocessor.training is None:
        raise InputError("This run was saved without its training rows. Export one that has them.")


def _inputs(encoding: Encoding, x: np.ndarray) -> pd.DataFrame:
    frame = encoding.decode_inputs(x)
    for column in (column for column in encoding.inputs if isinstance(column, Numeric)):
        frame[column.name] = _shortest(column, frame[column.name].to_numpy())
    return frame


def _targets(encoding: Encoding, y: np.ndarray) -> dict[str, np.ndarray]:
    if isinstance(target := encoding.target, Classes):
        return {target.name: np.array(target.outputs, object)[y.astype(int)]}
    values = target.to_user(y).reshape(len(y), -1).T
    found = {
        column.name: _shortest(column, part) for column, part in zip(target.columns, values, strict=True)
    }
    return {name: part.astype(int) for name, part in found.items()} if target.counts else found


def _shortest(column: Numeric, values: np.ndarray) -> np.ndarray:
    """With as few decimals as encode to the same numbers. A run holds those, and not what was typed."""
    encoded, first = column.to_model(values), -int(np.log10(np.nanmax(np.abs(values), initial=1e-290)))
    for decimals in range(first, first + 16):
        near = values.round(decimals) + 0.0
        if np.allclose(column.to_model(near), encoded, rtol=0, atol=_ENCODED_ERROR, equal_nan=True):
            return near
    return values


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_exported(path: Path) -> bool:
    """A table bears no mark, so it is known by its checksum in the model beside it."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads(path.with_name(MODEL).read_bytes())["sha256"][path.name] == _checksum(path)
    return False


def _as_json(values: dict[str, object]) -> str:
    """Indented, with each list of numbers on one line."""
    text = json.dumps(values, indent=2, ensure_ascii=False, allow_nan=False)
    return re.sub(r"\[\n([-+.,e\d\s]+)\]", lambda found: f"[{' '.join(found[1].split())}]", text) + "\n"
