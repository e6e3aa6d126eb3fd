"""The settings under `data`: how a file is read, and how its columns are encoded."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ppl_models.settings import Integer, Settings

FILE_SETTINGS = (
    *("separator", "decimal", "thousands", "thousands_columns", "encoding", "skip_rows", "sheet"),
    *("date_format", "na_values", "real_values", "keep_duplicates", "units"),
)


def as_list(names: Any) -> Any:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def _as_marks(marks: object) -> list[str]:
    return [str(mark) for mark in (marks if isinstance(marks, list | tuple) else as_list(str(marks)))]


def _as_character(separator: object) -> object:
    """Blanks can be given by name, since a shell makes them hard to type."""
    return "\t" if separator in ("tab", "\\t") else " " if separator == "space" else separator


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("Python knows no such encoding") from None


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Character = Annotated[str, Field(pattern=r'^[^"\r\n]$'), BeforeValidator(_as_character)]


class DataSettings(Settings):
    standardize: bool = Field(True, description="centre and scale numbers by the training rows' mean and sd")
    categorical: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="columns to treat as categories, spelled exactly as they are, as in site,batch"
    )
    group: str | None = Field(
        None, description="a column whose rows share a subject, batch or site, as --group names it"
    )
    separator: Character | None = Field(
        None,
        description="what divides a text file's columns, if its header does not show, and those of results",
    )
    decimal: Literal[".", ","] = Field(
        ".", description="the decimal mark, if a table does not show it, and that of results"
    )
    thousands: Literal[".", ","] | None = Field(
        None, description="the mark between thousands, if a table does not show it"
    )
    thousands_columns: Annotated[tuple[str, ...], BeforeValidator(_as_marks)] = Field(
        (), description="columns where 1.234 or 1,234 is a thousand, unless a table shows otherwise"
    )
    units: tuple[tuple[str, str], ...] = Field(
        (), description="pairs of a column and the units it must have in netCDF data. Unset, as in training"
    )
    encoding: Encoding | None = Field(
        None, description="the encoding of a text file that is not UTF-8, UTF-16 or cp1252"
    )
    sheet: Annotated[str, BeforeValidator(str)] | None = Field(
        None, description="a spreadsheet's sheet, by name or number from 1. Unset, the first with the columns"
    )
    date_format: str | None = Field(
        None, description="how dates are written, as in %d/%m/%Y. Unset, any spelling that has one meaning"
    )
    skip_rows: Integer = Field(
        0, ge=0, description="lines above the header, if one of them could be taken for it"
    )
    na_values: Annotated[tuple[str, ...], BeforeValidator(_as_marks)] = Field(
        (), description='further words or numbers that mark a missing value, as in [-999, "none"]'
    )
    real_values: Annotated[tuple[float, ...], BeforeValidator(_as_marks)] = Field(
        (), description="numbers that look like codes for a missing value, such as -999, but were measured"
    )
    keep_duplicates: bool = Field(False, description="count every copy of a row as a separate measurement")
