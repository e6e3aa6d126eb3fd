"""The base of every group of settings, and the dotted keys that address them."""

import tomllib
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ppl_models.errors import InputError, nearest
from ppl_models.files import PathLike, as_path


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


Integer = Annotated[int, BeforeValidator(_refuse_flag)]
Count = Annotated[Integer, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_refuse_flag)]


class Settings(BaseModel):
    """An immutable group of settings. Each field's description is what `ppl list` shows."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str) -> Self:
        """Validate `values`, which the user knows as `prefix.<key>`."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown_setting(f"{prefix}.{key}", [f"{prefix}.{name}" for name in cls.model_fields])
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            if not first["loc"]:
                raise InputError(f"The {prefix} settings do not go together: {reason}.") from None
            key = str(first["loc"][0])
            raise InputError(f"The setting {prefix}.{key} cannot be {values[key]!r}: {reason}.") from None


def unknown_setting(key: str, known: Iterable[str]) -> InputError:
    return InputError(
        f"Unknown setting {key!r}. Did you mean {nearest(key, known)!r}? `ppl list` shows every setting."
    )


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested tables, dotted keys or any mix of the two into dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def section(flat: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The settings under `prefix`, without it."""
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in flat.items() if key.startswith(start)}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` strings, each value being TOML or a bare word."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(
                f"Cannot read the setting {assignment!r}. Write KEY=VALUE, as in model.width=100."
            )
        try:
            values |= flatten({key: tomllib.loads(f"value = {text}")["value"]})
        except tomllib.TOMLDecodeError:
            values[key] = text
    return values


def read_settings(path: PathLike) -> dict[str, Any]:
    """The dotted keys of a TOML file."""
    return flatten(read_toml(path))


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(as_path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"The config file {path} is not valid UTF-8 TOML: {error}. Correct it.") from None


def checked_seed(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise InputError(f"The seed cannot be {seed!r}. Give a whole number from 0 up.")
    return int(seed)
