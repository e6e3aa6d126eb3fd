"""From what the user gave to the rows that a network is fitted to."""

from typing import NamedTuple

import pandas as pd

from ppl_models.data.io.dataframes import Table, read_table, target_values
from ppl_models.data.preprocessor import Roles, Target
from ppl_models.data.settings import DataSettings, as_list
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.data.tables.encoding import labelled_rows
from ppl_models.errors import InputError


class TrainingTable(NamedTuple):
    """The rows that have a target, each once, of `rows_read` in all.

    `settings` are the user's, with what the file showed of itself.
    """

    frame: pd.DataFrame
    targets: list[str]
    inputs: list[str] | None
    rows_read: int
    settings: DataSettings


def training_table(data: Table, roles: Roles, settings: DataSettings) -> TrainingTable:
    if (target := roles.target) is None:
        raise InputError("Nothing was given to predict. Name a column, as in target='y'.")
    named, inputs = (
        _stripped(names) for names in (target if roles.target_is_named else [], roles.inputs or [])
    )
    group = [settings.group] if settings.group else []
    frame, settings = read_table(data, settings, [*named, *inputs, *group, *roles.error_bars])
    if isinstance(target, str):
        names = [target.strip()] if target.strip() in frame.columns else named
    elif named and (len(named) != len(frame) or set(named) <= set(frame.columns)):
        names = named
    else:  # These are values, even if they are text.
        frame, names = _with_targets(data, frame, target)
    names, chosen = list(dict.fromkeys(names)), None if roles.inputs is None else inputs + group
    rows = without_copies(labelled_rows(frame, names), names, chosen, settings)
    return TrainingTable(rows, names, chosen, len(frame), settings)


def _stripped(names: Target) -> list[str]:
    return [str(name).strip() for name in as_list(names)]


def _with_targets(data: Table, frame: pd.DataFrame, target: Target) -> tuple[pd.DataFrame, list[str]]:
    """Bare values are called `y` if that is free."""
    values, names = target_values(data, frame, target), list[str]()
    for label, column in values.items():
        name = label.strip() if isinstance(label, str) else "y" if values.shape[1] == 1 else f"y{label}"
        while name in frame.columns and not frame[name].equals(column):
            name += "_target"
        frame, names = frame.assign(**{name: column}), [*names, name]
    return frame, names
