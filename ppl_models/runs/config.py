"""Gathering settings from a file, from overrides and from arguments, and checking all of them at once."""

import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import numpy as np

from ppl_models.data.settings import FILE_SETTINGS, DataSettings
from ppl_models.errors import InputError, listing, nearest
from ppl_models.files import PathLike
from ppl_models.inference.backend import Backend
from ppl_models.inference.registry import BACKENDS, DEFAULT_BACKEND, find_backend, load_custom_backends
from ppl_models.models.processes.settings import PROCESSES
from ppl_models.models.settings import ARCHITECTURE, MODELS, ModelSettings
from ppl_models.runs.catalogue import REFERENCE, all_settings, process_settings
from ppl_models.settings import Settings, checked_seed, flatten, read_settings, section, unknown_setting

ModelChoice = str | Mapping[str, Any] | ModelSettings | Callable[..., Any] | None


@dataclass(frozen=True)
class Method:
    """A backend with its settings, under the label that the user knows it by."""

    label: str
    backend: Backend
    settings: Settings

    def seed(self, run_seed: int) -> int:
        """Different for each label, so that two exact runs in one audit are independent."""
        return int(
            np.random.SeedSequence([run_seed, zlib.crc32(self.label.encode())]).generate_state(1)[0] // 2
        )


@dataclass(frozen=True)
class Config:
    """`labels` is what `inference.name` asked for, if anything; `methods` is every label with settings.

    `given` is the user's own Equinox module or NumPyro function.
    """

    data: DataSettings
    model: ModelSettings
    labels: tuple[str, ...]
    methods: dict[str, Method]
    seed: int
    given: Any = None

    @property
    def module(self) -> eqx.Module | None:
        return self.given if isinstance(self.given, eqx.Module) else None

    @property
    def function(self) -> Callable[..., None] | None:
        return None if isinstance(self.given, eqx.Module) else self.given

    def method(self, label: str) -> Method:
        return self.methods[label] if label in self.methods else _method(label, {})

    def resolved(self, method: Method) -> dict[str, Any]:
        """Every setting of one fit, in a form that `resolve` takes back."""
        own = {"backend": method.backend.name, **method.settings.model_dump(mode="json")}
        return {
            "seed": self.seed,
            "data": self.data.model_dump(mode="json"),
            "model": self.model.model_dump(mode="json"),
            "inference": {"name": method.label, method.label: own},
        }


def gather(
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    model: ModelChoice = None,
    inference: object = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """As dotted keys. Arguments beat `settings`, which beat `config`."""
    load_custom_backends()
    flat = flatten(config) if isinstance(config, Mapping) else {} if config is None else read_settings(config)
    flat |= flatten(settings or {}) | _model_settings(model)
    arguments = {"inference.name": inference, "seed": seed}
    return flat | {key: value for key, value in arguments.items() if value is not None}


def resolve(
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    model: ModelChoice = None,
    inference: object = None,
    seed: int | None = None,
) -> Config:
    """The settings of a network's fit."""
    flat = gather(config, settings, model=model, inference=inference, seed=seed)
    if (name := flat.get("model.name")) in tuple(PROCESSES):
        raise InputError(
            f"{name} is a neural process, and this takes a network. Fit it; then `compare` measures a latent "
            "process's encoder against a sampler, and `plot` without a context shows its prior."
        )
    if own := [
        key
        for key in flat
        if key in process_settings() and key.removeprefix("model.") not in ModelSettings.model_fields
    ]:
        raise InputError(f"Only neural processes take {listing(own)}. Leave that out, or give --coords.")

    labels = dict.fromkeys(
        key.split(".")[1] for key in flat if key.startswith("inference.") and key.count(".") > 1
    )
    variants = [label for label in labels if f"inference.{label}.backend" in flat]
    roots = ("data.", "model.", *(f"inference.{label}." for label in (*BACKENDS, REFERENCE, *variants)))
    for key in flat:
        if key not in ("seed", "inference.name") and not key.startswith(roots):
            raise unknown_setting(key, all_settings())

    if (name := flat.get("model.name", "bnn")) not in tuple(MODELS):
        raise InputError(
            f"Unknown model {name!r} in model.name. Did you mean {nearest(str(name), MODELS | PROCESSES)!r}? "
            f"The models are {listing(MODELS | PROCESSES)}."
        )
    names = flat.get("inference.name", [])
    names = names if isinstance(names, list | tuple) else str(names).split(",")
    resolved = Config(
        data=DataSettings.parse(section(flat, "data"), "data"),
        model=ModelSettings.parse(section(flat, "model"), "model"),
        labels=tuple(dict.fromkeys(str(name).strip() for name in names)),
        methods={label: _method(label, section(flat, f"inference.{label}")) for label in labels},
        seed=checked_seed(flat.get("seed", 0)),
        given=model if callable(model) else None,
    )
    _refuse_idle_settings(resolved)
    for label in resolved.labels:
        if label not in (*variants, REFERENCE):
            find_backend(label, variants)
    return resolved


def refuse_settled(overrides: Mapping[str, Any], *free: str) -> None:
    """After a fit, only the way of reading files can change, and the settings that start with `free`."""
    reading = [f"data.{name}" for name in FILE_SETTINGS]
    if settled := [key for key in overrides if key not in reading and not key.startswith(free)]:
        raise InputError(
            f"{listing(settled)} cannot change once a run is fitted. Leave it out, or fit again."
        )


def _method(label: str, values: dict[str, Any]) -> Method:
    backend = find_backend(values.pop("backend", DEFAULT_BACKEND if label == REFERENCE else label))
    if not re.fullmatch(r"\w[\w-]{0,63}", label) or label == "name":
        raise InputError(f"The label {label!r} has to serve as a file name. Use letters, digits, - and _.")
    defaults = backend.as_reference if label == REFERENCE else {}
    return Method(label, backend, backend.settings.parse({**defaults, **values}, f"inference.{label}"))


def _model_settings(model: ModelChoice) -> dict[str, Any]:
    if model is None or callable(model):
        return {}
    if isinstance(model, str):
        return {"model.name": model}
    if isinstance(model, ModelSettings):
        return flatten(model.model_dump(exclude_unset=True), "model.")
    if isinstance(model, Mapping):
        return flatten(model, "model.")
    raise InputError(
        f"A model is a name, settings such as {{'depth': 2}}, an Equinox module or a NumPyro function, "
        f"not {model!r}."
    )


def _refuse_idle_settings(config: Config) -> None:
    changed = set(config.model.model_dump(exclude_defaults=True))
    if config.function is not None:
        idle, owner = changed - {"temperature"}, "a NumPyro function of your own"
    elif config.module is not None:
        idle, owner = changed & set(ARCHITECTURE), "an Equinox module of your own"
    else:
        idle, owner = changed & ({"channels"} if config.model.name == "bnn" else set()), "the model bnn"
    if idle:
        names = listing(f"model.{name}" for name in sorted(idle))
        raise InputError(f"{names} would have no effect on {owner}. Leave it out.")
