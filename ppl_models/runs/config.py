"""Gathering settings from a file, from overrides and from arguments, and checking all of them at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ppl_models.data.kinds import GRID, SERIES, STATIONS, TABLE
from ppl_models.data.settings import FILE_SETTINGS, DataSettings
from ppl_models.errors import InputError, listing, nearest
from ppl_models.files import PathLike
from ppl_models.inference.method import ENCODER, REFERENCE, Method
from ppl_models.inference.registry import BACKENDS, find_backend, load_custom_backends
from ppl_models.models.processes.architecture import PROCESSES
from ppl_models.models.processes.settings import GridSettings, ProcessSettings, SeriesSettings
from ppl_models.models.settings import MODELS, ModelSettings
from ppl_models.predictors.settings import ScoreSettings
from ppl_models.runs.catalogue import SplitSettings, all_settings
from ppl_models.settings import checked_seed, flatten, read_settings, section, unknown_setting
from ppl_models.training.settings import TrainSettings

ModelChoice = str | Mapping[str, Any] | ModelSettings | Callable[..., Any] | None
M = TypeVar("M", bound=ModelSettings | ProcessSettings)

# For each kind of data, the settings under `model`, the models that take it, and what to say of any other.
_MODELS: dict[str, tuple[type[ModelSettings | ProcessSettings], tuple[str, ...], str]] = {
    TABLE: (
        ModelSettings,
        tuple(MODELS),
        "is a neural process, and this takes a network. Fit it; then `compare` measures a latent process's "
        "encoder against a sampler, and `plot --prior` shows its prior.",
    ),
    SERIES: (
        SeriesSettings,
        tuple(PROCESSES),
        f"takes rows, not series. Leave out --series and --coords, or choose from {listing(PROCESSES)}.",
    ),
    GRID: (
        GridSettings,
        GridSettings.names,
        f"does not work on a grid. Choose from {listing(GridSettings.names)}.",
    ),
}
_MODELS[STATIONS] = _MODELS[SERIES]


@dataclass(frozen=True)
class Config(Generic[M]):
    """All the settings of a fit, checked.

    Attributes:
        kind: That of the data.
        labels: What `inference.name` asked for, if anything.
        methods: Every label that has settings.
        given: The user's own Equinox module or NumPyro function.
    """

    kind: str
    data: DataSettings
    model: M
    train: TrainSettings
    score: ScoreSettings
    prior_share: float
    labels: tuple[str, ...]
    methods: dict[str, Method]
    seed: int
    given: Any = None

    def method(self, label: str) -> Method:
        return self.methods[label] if label in self.methods else Method.parse(label, {})

    def label(self, default: str) -> str:
        """The one method that a fit was asked for."""
        if len(self.labels) > 1:
            raise InputError(
                f"A fit takes one inference method, not {listing(self.labels)}. For several, audit."
            )
        return self.labels[0] if self.labels else default

    def latent_method(self, label: str | None = None) -> Method | None:
        """What infers a neural process's latent: by default the method of its fit. None is its encoder."""
        if (label := label or self.label(ENCODER)) == ENCODER and self.model.takes_context:
            return None
        if reason := self.model.why_no_latent():
            raise InputError(reason)
        return self.method(label).for_a_latent()

    def stored(self, method: Method | None = None) -> dict[str, Any]:
        """Every setting of a posterior by this `method`, or of a trained process, as `resolve` takes them."""
        groups = ("data", "model") if method else ("data", "model", "train", "score")
        if method:
            inference: dict[str, object] = {"name": method.label, method.label: method.stored()}
        else:
            inference = {label: method.stored(exclude_unset=True) for label, method in self.methods.items()}
            inference |= {"name": self.label(ENCODER), "prior_share": self.prior_share}
        values = {name: getattr(self, name).model_dump(mode="json") for name in groups}
        return {"seed": self.seed, **values, "inference": inference}


def gather(
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    model: ModelChoice = None,
    inference: object = None,
    seed: int | None = None,
    group: str | None = None,
) -> dict[str, Any]:
    """As dotted keys. Arguments beat `settings`, which beat `config`."""
    load_custom_backends()
    flat = flatten(config) if isinstance(config, Mapping) else {} if config is None else read_settings(config)
    flat |= flatten(settings or {}) | _model_settings(model)
    arguments = {"inference.name": inference, "seed": seed, "data.group": group}
    return flat | {key: value for key, value in arguments.items() if value is not None}


def resolve(
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    model: ModelChoice = None,
    inference: object = None,
    seed: int | None = None,
    kind: str = TABLE,
) -> Config:
    """Gather the settings of a fit to this `kind` of data, and refuse any that is unknown, wrong or idle."""
    flat = gather(config, settings, model=model, inference=inference, seed=seed)
    given = model if callable(model) else None
    model_type = _model_type(flat, kind, given)
    labels = dict.fromkeys(
        key.split(".")[1] for key in flat if key.startswith("inference.") and key.count(".") > 1
    )
    variants = [label for label in labels if f"inference.{label}.backend" in flat]
    roots, known = tuple(f"inference.{label}." for label in (*BACKENDS, REFERENCE, *variants)), all_settings()
    for key in flat:
        if key not in known and not key.startswith(roots):
            raise unknown_setting(key, known)
    values = section(flat, "model")
    foreign = [f"model.{key}" for key in values if key not in model_type.model_fields]
    split = {
        key: value for key, value in section(flat, "inference").items() if key in SplitSettings.model_fields
    }
    names = flat.get("inference.name", [])
    names = names if isinstance(names, list | tuple) else str(names).split(",")
    model_settings = model_type.parse(
        {key: values[key] for key in values if f"model.{key}" not in foreign}, "model"
    )
    resolved = Config(
        kind=kind,
        data=DataSettings.parse(section(flat, "data"), "data"),
        model=model_settings,
        train=TrainSettings.parse(model_settings.train_defaults() | section(flat, "train"), "train"),
        score=ScoreSettings.parse(section(flat, "score"), "score"),
        prior_share=SplitSettings.parse(split, "inference").prior_share,
        labels=tuple(dict.fromkeys(str(name).strip() for name in names)),
        methods={label: Method.parse(label, section(flat, f"inference.{label}")) for label in labels},
        seed=checked_seed(flat.get("seed", 0)),
        given=given,
    )
    _refuse_idle_settings(resolved, foreign)
    if resolved.model.takes_context:
        resolved.latent_method()
    else:
        for label in set(resolved.labels) - {*variants, REFERENCE}:
            find_backend(label, variants)
    return resolved


def revised(stored: dict[str, Any], overrides: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """A run's `stored` settings, with `overrides` of how files are read or how a neural process predicts."""
    free = tuple(f"data.{name}" for name in FILE_SETTINGS)
    if _MODELS[kind][0].takes_context:
        free, result = (*free, "score.", "inference."), resolve(stored, overrides, kind=kind).stored()
    else:  # Its backend may be one of the user's own, which is not needed again.
        result = stored | {
            "data": resolve(stored | {"inference": {}}, overrides).data.model_dump(mode="json")
        }
    if settled := [key for key in flatten(overrides) if not key.startswith(free)]:
        raise InputError(
            f"{listing(settled)} cannot change once a run is fitted. Leave it out, or fit again."
        )
    return result


def _model_type(flat: Mapping[str, Any], kind: str, given: object) -> type[ModelSettings | ProcessSettings]:
    model_type, names, otherwise = _MODELS[kind]
    if given is not None and model_type.takes_context:
        raise InputError("A model of your own takes rows, not series. Leave out series and coords.")
    if (name := flat.get("model.name", names[0])) in names:
        return model_type
    if name in (*MODELS, *PROCESSES):
        raise InputError(f"{name} {otherwise}")
    raise InputError(
        f"Unknown model {name!r} in model.name. Did you mean {nearest(str(name), MODELS | PROCESSES)!r}? "
        f"The models are {listing(MODELS | PROCESSES)}."
    )


def _refuse_idle_settings(config: Config, foreign: list[str]) -> None:
    """Those that were changed and have no effect on the model. The `foreign` ones belong to other models."""
    model, usual = config.model, TrainSettings(**config.model.train_defaults())
    changed = [f"train.{key}" for key, value in config.train if value != getattr(usual, key)]
    for group in ("model", "score"):
        changed += [f"{group}.{key}" for key in getattr(config, group).model_dump(exclude_defaults=True)]
    changed += [f"inference.{label}" for label in config.methods]
    changed += ["data.group"] if config.data.group else []
    if config.prior_share != SplitSettings().prior_share:
        changed.append("inference.prior_share")
    if idle := foreign + sorted(key for key in changed if not model.has_effect(key, config.given)):
        is_for_processes = not model.takes_context and (
            foreign or not idle[0].startswith(("model.", "data."))
        )
        remedy = (
            "Leave it out, or for a neural process give --coords." if is_for_processes else "Leave it out."
        )
        raise InputError(f"{listing(idle)} would have no effect on {model.describe(config.given)}. {remedy}")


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
        f"A model is a name, settings such as {{'depth': 2}}, an Equinox module or a NumPyro function, not "
        f"{model!r}."
    )
