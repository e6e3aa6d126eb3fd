"""Turning whatever the user has into one DataFrame."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.cells import LINE, UNNAMED, folded, is_missing
from ppl_models.data.columns.images import as_column, read_archive
from ppl_models.data.columns.numbers import without_marks
from ppl_models.data.columns.units import same_units
from ppl_models.data.io.netcdf import UNITS, as_rows, for_rows, is_gridded, opened, reading
from ppl_models.data.io.number_marks import with_plain_numbers
from ppl_models.data.io.table_files import is_text_file, read_blocks
from ppl_models.data.io.totals import without_totals
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing, nearest
from ppl_models.files import PathLike, as_path, is_path

Table: TypeAlias = (
    pd.DataFrame | xr.Dataset | xr.DataArray | np.ndarray | Mapping[str, Any] | PathLike | list[Any]
)

# The limits in docs/limits.md. That many cells are 2 GB of floats, before any copy is made.
MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 10_000_000, 20_000, 250_000_000


def as_frame(
    source: Table, settings: DataSettings, known: Sequence[str] = (), *, may_be_empty: bool = False
) -> pd.DataFrame:
    """A table with text column names. The columns of an array are called `x0`, `x1` and so on.

    A name that differs from a `known` one only in case or spacing takes its spelling. An array of images
    is the one column `image`. An .npz file gives its arrays that are as long as the first known one.
    """
    return read_table(source, settings, known, may_be_empty=may_be_empty)[0]


def read_table(
    source: Table, settings: DataSettings, known: Sequence[str], *, may_be_empty: bool = False
) -> tuple[pd.DataFrame, DataSettings]:
    """The result of `as_frame`, and the settings by which more rows of the source would be read alike."""
    frames, rows = list[pd.DataFrame](), 0
    for part in _parts(source):
        blocks = []
        for block, learned in _blocks(part, settings, [*known, *(frames[0] if frames else ())], may_be_empty):
            blocks.append(block)
            require_size(rows := rows + len(block), block.shape[1])
            settings = learned
        frames.append(_without_blank_columns(without_totals(pd.concat(blocks) if blocks[1:] else blocks[0])))
        _require_same_columns(frames[0], frames[-1], source, part)
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True), settings


def in_blocks(source: Table, settings: DataSettings, known: Sequence[str]) -> Iterator[pd.DataFrame]:
    """The result of `as_frame` a block of rows at a time, for files of any length."""
    first = None
    for part in _parts(source):
        blocks = _blocks(part, settings, [*known, *(() if first is None else first)], may_be_empty=False)
        for block, following in pairwise(chain((block for block, _ in blocks), [None])):
            assert block is not None
            first = _without_blank_columns(block).iloc[:0] if first is None else first
            _require_same_columns(first, block, source, part)
            yield (without_totals(block) if following is None else block).reindex(columns=first.columns)


def require_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"The table comes to {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep fewer, or "
            "fewer categories. Give pixels as an array of images."
        )
    if rows > MOST_ROWS or rows * columns > MOST_CELLS:
        raise InputError(
            f"The table comes to at least {rows:,} rows of {columns:,} columns, and the limits are "
            f"{MOST_ROWS:,} rows and {MOST_CELLS:,} cells. Give a sample of the rows, or fewer columns."
        )


def target_values(source: Table, frame: pd.DataFrame, target: Any) -> pd.DataFrame:
    """Targets that were given apart from `source`, as columns for its `frame`."""
    values = np.asanyarray(target)
    if values.ndim not in (1, 2) or len(values) != len(frame) or not values.size:
        raise InputError(
            f"The target has shape {values.shape} and the data have {len(frame)} rows. "
            "Give a column's name, or one value for each row."
        )
    indexed = all(isinstance(part, pd.DataFrame | pd.Series) for part in (source, target))
    if indexed and not frame.index.equals(target.index):
        raise InputError(
            "The target's index differs from the data's, so their rows may not correspond. "
            "Align them, or pass target.to_numpy() to pair them by position."
        )
    if isinstance(target, pd.DataFrame | pd.Series):
        return pd.DataFrame(target).set_axis(frame.index)
    return pd.DataFrame(values.reshape(len(frame), -1), index=frame.index)


def is_unnamed(source: Table) -> bool:
    """Whether the columns are known by their position alone."""
    unnamed_array = isinstance(source, xr.DataArray) and source.name is None
    return unnamed_array or (
        isinstance(source, np.ndarray | list | tuple) and not any(map(_is_table, source))
    )


def require_columns(frame: pd.DataFrame, names: Sequence[str], role: str) -> None:
    """Refuse a table that lacks one of `names`, guessing at why."""
    for name in names:
        if name not in frame.columns:
            where = "the header's " if frame.index.name == LINE else ""
            add = f"Did you mean {nearest(name, frame)!r}? Otherwise add" if frame.shape[1] else "Add"
            raise InputError(f"The {role} column {name!r} is not among {where}{listing(frame)}. {add} it.")


def _parts(source: Table) -> Sequence[Table]:
    return source if isinstance(source, list | tuple) and source and all(map(_is_table, source)) else [source]


def _is_table(part: object) -> bool:
    return is_path(part) or isinstance(part, pd.DataFrame | xr.Dataset | xr.DataArray)


def _require_same_columns(first: pd.DataFrame, other: pd.DataFrame, source: Any, part: Table) -> None:
    names = first.columns.symmetric_difference(other.columns)
    if different := [name for name in names if not name.startswith(UNNAMED)]:
        which = f"{source[0]} and {part}" if is_path(source[0]) and is_path(part) else "The tables"
        raise InputError(
            f"{which} do not share the columns {listing(different)}. Give files with the same columns."
        )


def _blocks(
    source: Any, settings: DataSettings, known: Sequence[str], may_be_empty: bool
) -> Iterator[tuple[pd.DataFrame, DataSettings]]:
    """The blocks of one file or object, each with the settings that have been learned from it so far."""
    is_text = is_path(source) and is_text_file(source) and not is_gridded(source)
    for index, block in enumerate(_raw_blocks(source, settings, known)):
        if is_path(source) and not (len(block) or index or may_be_empty):
            raise InputError(f"{source} has no rows below its header. Give a file with data in it.")
        units = block.attrs.pop(UNITS, None)
        block = _renamed(block, [*known, *settings.categorical])
        if units:
            settings = _with_units(settings, dict(zip(block.columns, units, strict=True)), known)
        block, settings = with_plain_numbers(block, settings, is_text_file=is_text)
        if marks := settings.na_values:
            block = pd.DataFrame({name: without_marks(column, marks) for name, column in block.items()})
        yield block, settings


def _with_units(settings: DataSettings, units: Mapping[str, str], known: Sequence[str]) -> DataSettings:
    """The first file to declare a column's unit sets it, and later ones must agree."""
    expected = dict(settings.units)
    for name in known:
        if not same_units(units.get(name), expected.get(name)):
            raise InputError(
                f"{name!r} has the units {units[name]!r}, and in the training data {expected[name]!r}. "
                "Convert its values, and correct its `units` attribute."
            )
    declared = {name: unit for name, unit in units.items() if unit}
    return settings.model_copy(update={"units": tuple((declared | expected).items())})


def _raw_blocks(source: Any, settings: DataSettings, known: Sequence[str]) -> Iterable[pd.DataFrame]:
    if is_gridded(source) and not is_unnamed(source):
        with opened([source], "data") as (file,), reading(file.name):
            dataset = for_rows(file, known)
            require_size(math.prod(dataset.sizes.values()), len(dataset.variables))
            return [as_rows(dataset, file.name)]
    if is_path(source) and as_path(source).suffix.lower() == ".npz":
        return [read_archive(source, known[0] if known else None)]
    if is_path(source):
        return read_blocks(source, settings, known)
    frame = _from_values(source)
    if levels := [name for name in frame.index.names if name in known and name not in frame.columns]:
        others = [None if name in levels else name for name in frame.index.names]
        frame = frame.assign(**{name: frame.index.get_level_values(name) for name in levels})
        frame = frame.rename_axis(index=others)
    return [frame]


def _renamed(frame: pd.DataFrame, known: Sequence[str]) -> pd.DataFrame:
    """With names that are distinct text, and that are spelled as the `known` ones are."""
    require_size(0, frame.shape[1])
    names = [str(name).strip() for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        is_data = pd.to_numeric(pd.Index(repeated), errors="coerce").notna().all()
        remedy = "Add a header row that names the columns" if is_data else "Give each column its own name"
        raise InputError(f"More than one column is called {listing(repeated)}. {remedy}.")
    absent, alike = {folded(name): name for name in set(known) - set(names)}, Counter(map(folded, names))
    loose = {name for name in set(names) - set(known) if alike[folded(name)] == 1}
    names = [absent.get(folded(name), name) if name in loose else name for name in names]
    return frame.set_axis(names, axis=1)


def _without_blank_columns(frame: pd.DataFrame) -> pd.DataFrame:
    blank = [name for name in frame.columns if name.startswith(UNNAMED) and is_missing(frame[name]).all()]
    return frame.drop(columns=blank) if blank else frame


def _from_values(source: object) -> pd.DataFrame:
    try:
        if isinstance(source, Mapping):
            return pd.DataFrame({name: as_column(values) for name, values in source.items()})
        if isinstance(source, pd.DataFrame) or (isinstance(source, pd.Series) and source.name):
            return pd.DataFrame(source)
        values = np.asanyarray(source)
        if values.ndim > 2:
            return pd.DataFrame({"image": as_column(values)})
        return pd.DataFrame(values).add_prefix("x")
    except ValueError as error:
        raise InputError(
            "The data should be a DataFrame, an xarray Dataset, a rows × columns array or a path, "
            "with as many values in each column."
        ) from error
