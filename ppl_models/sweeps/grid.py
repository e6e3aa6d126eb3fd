"""From a sweep's description to its cases: every data set with every model, backend and seed."""

import math
import os
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from ppl_models.data.io.netcdf import is_gridded
from ppl_models.data.kinds import GRID, SERIES
from ppl_models.errors import InputError, listing, nearest
from ppl_models.files import as_path, several
from ppl_models.inference.method import ENCODER
from ppl_models.inference.registry import DEFAULT_BACKEND
from ppl_models.models.processes.architecture import PROCESSES
from ppl_models.models.settings import MODELS
from ppl_models.runs.config import resolve
from ppl_models.settings import checked_seed, flatten, section
from ppl_models.sweeps.case import DATA_FILES, DATA_OPTIONS, Case, PackedFile

MOST_CASES = 100_000

_PARTS = ("data", "models", "inference", "seeds", "grid", "settings")
_GROUPS = ("data.", "model.", "inference.", "train.", "score.", "job.")


def expand(description: Mapping[str, Any], overrides: Mapping[str, Any], folder: Path) -> list[Case]:
    """Paths are relative to `folder`. `overrides` beat everything, and replace an axis that they name."""
    for part in description:
        if part not in _PARTS:
            raise InputError(
                f"A sweep has no part {part!r}. Did you mean {nearest(str(part), _PARTS)!r}? Its parts are "
                f"{listing(_PARTS)}."
            )
    common = flatten(_table(description.get("settings", {}), "settings"))
    axes = flatten(_table(description.get("grid", {}), "grid"))
    for part, key in (("inference", "inference.name"), ("seeds", "seed")):
        if part in description:
            axes[key] = description[part] if _is_list(description[part]) else [description[part]]
    axes |= {key: [value] for key, value in overrides.items() if key in axes}
    for key, values in axes.items():
        if key in ("job.data", "job.model", "job.inference", "job.seed"):
            raise InputError(
                f"The axis {key} would share its column with the sweep's own {key[4:]}. Rename it."
            )
        if not _is_list(values) or not len(values):
            raise InputError(f"{key} is an axis of the sweep, so give it a list of values, such as [1, 2].")
    data, models = dict(_data_sets(description.get("data"), folder)), _models(description.get("models"))
    if (count := len(data) * len(models) * math.prod(map(len, axes.values()))) > MOST_CASES:
        raise InputError(f"This sweep has {count:,} runs, and the limit is {MOST_CASES:,}. Split it.")

    cases = []
    for name, model, *values in product(data, models, *axes.values()):
        point, (source, of_data) = dict(zip(axes, values, strict=True)), data[name]
        has_grid = any(
            is_gridded(one.name if isinstance(one, PackedFile) else one) for one in several(source["rows"])
        )
        usual = {"model.name": "convcnp"} if "coords" in source else {}
        flat = _relevant(usual | common | of_data | models[model] | point | dict(overrides), has_grid)
        shown = flat.get("model.name", model) if model in MODELS | PROCESSES else model
        labels = {"data": name, "model": shown, "inference": _label(flat), "seed": flat["seed"]}
        labels |= {
            key.removeprefix("job."): point[key] for key in axes if key not in ("inference.name", "seed")
        }
        settings = {key: value for key, value in flat.items() if not key.startswith("job.")}
        cases.append(Case(source, settings, section(flat, "job"), labels))
    return cases


def _data_sets(given: Any, folder: Path) -> Iterator[tuple[str, tuple[dict[str, Any], dict[str, Any]]]]:
    """Each name with its files and options, and with any settings of its own."""
    if (
        not given
        or not isinstance(given, Mapping)
        or not all(isinstance(entry, Mapping) for entry in given.values())
    ):
        raise InputError(
            'Name each data set in a table of its own, as in [data.yacht] with rows = "yacht.csv".'
        )
    for name, entry in given.items():
        source = {key: value for key, value in entry.items() if key in (*DATA_FILES, *DATA_OPTIONS)}
        settings = flatten({key: value for key, value in entry.items() if key not in source})
        if unknown := [key for key in settings if not key.startswith(_GROUPS)]:
            raise InputError(
                f"The data set {name!r} has an unknown key {unknown[0]!r}. It takes "
                f"{listing([*DATA_FILES, *DATA_OPTIONS])}, and settings such as model.noise."
            )
        if "rows" not in source or (isinstance(source["rows"], list) and not source["rows"]):
            raise InputError(f'The data set {name!r} has no rows. Name its file, as in rows = "yacht.csv".')
        if not (isinstance(share := source.get("holdout", 0.5), float) and 0 < share < 1):
            raise InputError(
                f"The data set {name!r} has the holdout {share!r}. Give a fraction, such as 0.2."
            )
        if "test" in source and "holdout" in source:
            raise InputError(f"The data set {name!r} has both test rows and a holdout fraction. Choose one.")
        yield (
            name,
            (source | {key: _packed(source[key], folder) for key in DATA_FILES if key in source}, settings),
        )


def _packed(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_packed(item, folder) for item in value]
    return PackedFile(folder / as_path(value)) if isinstance(value, str | os.PathLike) else value


def _models(given: Any) -> dict[str, dict[str, Any]]:
    if given is None:
        return {"default": {}}
    if isinstance(given, str) or (_is_list(given) and given and all(isinstance(name, str) for name in given)):
        return {name: {"model.name": name} for name in ([given] if isinstance(given, str) else given)}
    if not given or not isinstance(given, Mapping):
        raise InputError('Give models as names, such as ["bnn"], or each in a table such as [models.deep].')
    return {
        name: ({"model.name": name} if name in MODELS | PROCESSES else {})
        | {
            key if key.startswith(_GROUPS) else f"model.{key}": value
            for key, value in flatten(_table(entry, f"models.{name}")).items()
        }
        for name, entry in given.items()
    }


def _relevant(flat: dict[str, Any], has_grid: bool) -> dict[str, Any]:
    """Checked, and without the settings of other backends, so that a change to one reruns that one alone."""
    flat["seed"] = checked_seed(flat.get("seed", 0))
    settings = {key: value for key, value in flat.items() if not key.startswith("job.")}
    if flat.get("model.name") in tuple(PROCESSES):
        try:
            resolve(settings, kind=SERIES)
        except InputError:
            if not has_grid:
                raise
            resolve(settings, kind=GRID)
    else:
        resolve(settings)
    prefix = f"inference.{_label(flat)}."
    return {
        key: value
        for key, value in flat.items()
        if not (key.startswith("inference.") and key.count(".") > 1) or key.startswith(prefix)
    }


def _label(flat: Mapping[str, Any]) -> str:
    usual = ENCODER if flat.get("model.name") in tuple(PROCESSES) else DEFAULT_BACKEND
    return str(flat.get("inference.name", usual))


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range)


def _table(value: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"In a sweep, {name} is a table. Start it with the line [{name}].")
    return value
