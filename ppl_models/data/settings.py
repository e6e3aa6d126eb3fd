"""The settings under `data`: how a file is read, and how its columns are encoded."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ppl_models.settings import Integer, Settings

FILE_SETTINGS = ("separator", "decimal", "encoding", "skip_rows", "date_format", "na_values", "real_values")


def as_list(names: Any) -> Any:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def _as_marks(marks: Any) -> Any:
    return [str(mark) for mark in (marks if isinstance(marks, list | tuple) else as_list(str(marks)))]


def _as_character(separator: Any) -> Any:
    """A shell makes blanks hard to type."""
    return "\t" if separator in ("tab", "\\t") else " " if separator == "space" else separator


Character = Annotated[str, Field(pattern=r'^[^"\r\n]$'), BeforeValidator(_as_character)]


class DataSettings(Settings):
    standardize: bool = Field(True, description="centre and scale numbers by the training rows' mean and sd")
    categorical: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="columns to treat as categories, spelled exactly as they are, as in site,batch"
    )
    separator: Character | None = Field(
        None, description="what divides a text file's columns. Unset, a tab in a .tsv file, or else a comma"
    )
    decimal: Literal[".", ","] = Field(".", description="a text file's decimal mark")
    encoding: str = Field("utf-8-sig", description="a text file's encoding")
    date_format: str | None = Field(
        None, description="how dates are written, as in %d/%m/%Y. Unset, any spelling that has one meaning"
    )
    skip_rows: Integer = Field(
        0, ge=0, description="lines, or a spreadsheet's rows, to skip above the header"
    )
    na_values: Annotated[tuple[str, ...], BeforeValidator(_as_marks)] = Field(
        (), description='further words or numbers that mark a missing value, as in [-999, "none"]'
    )
    real_values: Annotated[tuple[float, ...], BeforeValidator(_as_marks)] = Field(
        (), description="numbers that look like codes for a missing value, such as -999, but were measured"
    )
