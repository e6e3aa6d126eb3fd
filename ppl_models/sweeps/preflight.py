"""Refusing once, before a sweep starts, a slip in a name that would make each run on a data set fail."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_models.data.io.dataframes import in_blocks, require_columns
from ppl_models.data.io.netcdf import is_gridded, opened
from ppl_models.data.settings import DataSettings, as_list
from ppl_models.errors import InputError
from ppl_models.files import several
from ppl_models.settings import section
from ppl_models.sweeps.case import Case
from ppl_models.sweeps.worker import as_given

_ROLES = {"target": "target", "inputs": "input", "series": "series"}


def require_named_columns(cases: list[Case]) -> None:
    """Refuse a data set that lacks a column that it names. Only the top of each table is read."""
    for name, case in {case.labels["data"]: case for case in cases}.items():
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            settings = DataSettings.parse(section(case.settings, "data"), "data")
            try:
                _require(case.unpacked(Path(folder)).data, settings)
            except InputError as error:
                raise InputError(f"In the data set {name!r}: {as_given(str(error), folder)}") from None


def _require(data: dict[str, Any], settings: DataSettings) -> None:
    given = {role: several(data.get(key)) for key, role in _ROLES.items()}
    if not given["target"] or not all(isinstance(text, str) for text in given["target"]):
        return
    known = [name for names in given.values() for text in names for name in (text.strip(), *as_list(text))]
    if all(map(is_gridded, parts := several(data["rows"]))):
        with opened(parts, "data", known[0]) as sources:
            names = [str(name) for source in sources for name in source.dataset.variables]
        top = pd.DataFrame(columns=list(dict.fromkeys(names)))
    else:
        top = next(in_blocks(data["rows"], settings, known))
    for role, names in given.items():
        for text in names:
            require_columns(top, [text.strip()] if text.strip() in top else as_list(text), role)
