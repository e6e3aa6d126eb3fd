"""Every model, backend and setting that there is."""

from typing import Any

from pydantic import Field

from ppl_models.data.settings import DataSettings
from ppl_models.inference.method import ENCODER, REFERENCE
from ppl_models.inference.registry import BACKENDS, DEFAULT_BACKEND, LATENT_BACKENDS, load_custom_backends
from ppl_models.models.processes.architecture import LATENT, PROCESSES
from ppl_models.models.processes.settings import GridSettings, SeriesSettings
from ppl_models.models.settings import MODELS, ModelSettings
from ppl_models.predictors.settings import ScoreSettings
from ppl_models.settings import Settings
from ppl_models.training.settings import TrainSettings


class SplitSettings(Settings):
    prior_share: float = Field(
        0.5,
        ge=0,
        lt=1,
        description="when a backend infers a process's latent, the share of the context that gives the "
        "prior; the rest is observed",
    )


def catalogue() -> dict[str, Any]:
    """What `ppl list` shows.

    Returns:
        The `models` with the backends that each takes, the `backends` with what each needs, and all the
        `settings` with their defaults and meanings.

    Raises:
        InputError: If `PPL_BACKENDS` names a file that does not exist.
    """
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
    """Every setting's default and meaning. Where models share a key, the first to be listed describes it."""
    groups: list[tuple[str, type[Settings]]] = [("data", DataSettings), ("model", ModelSettings)]
    groups += [(f"inference.{name}", backend.settings) for name, backend in BACKENDS.items()]
    groups += [("model", SeriesSettings), ("model", GridSettings), ("train", TrainSettings)]
    groups += [("score", ScoreSettings), ("inference", SplitSettings)]
    entries: dict[str, tuple[Any, str]] = {
        "seed": (0, "the same seed gives the same numbers"),
        "inference.name": (DEFAULT_BACKEND, "the backend or label to fit with; for an audit, a list of them"),
        f"inference.{REFERENCE}.backend": (
            DEFAULT_BACKEND,
            "an audit's reference; give it that backend's settings. Any other label is defined the same way",
        ),
    }
    for prefix, group in groups:
        for key, field in group.model_fields.items():
            entries.setdefault(f"{prefix}.{key}", (field.default, field.description or ""))
    return entries


def _backends_for(name: str) -> list[str]:
    if name in PROCESSES:
        return [ENCODER, *(LATENT_BACKENDS if name in LATENT else ())]
    likelihood = "categorical" if name == "cnn" else "gaussian"
    model = ModelSettings.parse({"name": name, "likelihood": likelihood}, "model").build(4, image=(2, 2))
    return [backend.name for backend in BACKENDS.values() if backend.accepts(model, 100)]
