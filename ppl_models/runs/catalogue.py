"""Every model, backend and setting that there is."""

from typing import Any

from ppl_models.data.settings import DataSettings
from ppl_models.inference.fields.settings import FieldScoreSettings, FieldTrainSettings
from ppl_models.inference.latents import ENCODER
from ppl_models.inference.registry import BACKENDS, DEFAULT_BACKEND, LATENT_BACKENDS, load_custom_backends
from ppl_models.models.fields.settings import FieldSettings
from ppl_models.models.processes.settings import LATENT, PROCESSES, ProcessSettings
from ppl_models.models.settings import MODELS, ModelSettings
from ppl_models.settings import Settings
from ppl_models.training.settings import ScoreSettings, SplitSettings, TrainSettings

REFERENCE = "reference"
FIELD_GROUPS: dict[str, type[Settings]] = {
    "model": FieldSettings,
    "train": FieldTrainSettings,
    "score": FieldScoreSettings,
}


def catalogue() -> dict[str, Any]:
    """What `ppl list` shows: the models, the backends with what each needs, and every setting."""
    load_custom_backends()
    return {
        "models": {
            name: {"summary": summary, "backends": _backends_for(name)}
            for name, summary in (MODELS | PROCESSES).items()
        },
        "backends": {
            name: {
                "summary": backend.summary,
                "exact": backend.exact,
                "infers_scales": "depends"
                if callable(backend.infers_scales)
                else "yes"
                if backend.infers_scales
                else "no",
                "needs": backend.needs,
            }
            for name, backend in BACKENDS.items()
        },
        "settings": {
            key: {"default": default, "meaning": meaning}
            for key, (default, meaning) in all_settings().items()
        },
    }


def all_settings() -> dict[str, tuple[Any, str]]:
    """Every setting's default and meaning."""
    groups: dict[str, type[Settings]] = {"data": DataSettings, "model": ModelSettings}
    groups |= {f"inference.{name}": backend.settings for name, backend in BACKENDS.items()}
    entries: dict[str, tuple[Any, str]] = {
        "seed": (0, "the same seed gives the same numbers"),
        "inference.name": (DEFAULT_BACKEND, "the backend or label to fit with; for an audit, a list of them"),
        f"inference.{REFERENCE}.backend": (
            DEFAULT_BACKEND,
            "an audit's reference; give it that backend's settings. Any other label is defined the same way",
        ),
    }
    for prefix, group in groups.items():
        entries |= _described(prefix, group)
    return entries | {key: entry for key, entry in process_settings().items() if key not in entries}


def process_settings() -> dict[str, tuple[Any, str]]:
    groups: dict[str, type[Settings]] = {
        "model": ProcessSettings,
        "train": TrainSettings,
        "score": ScoreSettings,
        "inference": SplitSettings,
    }
    entries: dict[str, tuple[Any, str]] = {}
    for own in (*groups.items(), *FIELD_GROUPS.items()):
        entries |= {key: entry for key, entry in _described(*own).items() if key not in entries}
    return entries


def _described(prefix: str, group: type[Settings]) -> dict[str, tuple[Any, str]]:
    return {
        f"{prefix}.{key}": (field.default, field.description or "")
        for key, field in group.model_fields.items()
    }


def _backends_for(name: str) -> list[str]:
    if name in PROCESSES:
        return [ENCODER, *(LATENT_BACKENDS if name in LATENT else ())]
    likelihood = "categorical" if name == "cnn" else "gaussian"
    model = ModelSettings.parse({"name": name, "likelihood": likelihood}, "model").build(4, image=(2, 2))
    return [backend.name for backend in BACKENDS.values() if backend.accepts(model, 100)]
