"""All the settings of a neural process, checked at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ppl_models.errors import InputError, listing
from ppl_models.inference.fields.settings import FieldScoreSettings, FieldTrainSettings
from ppl_models.inference.latents import ENCODER
from ppl_models.inference.registry import LATENT_BACKENDS
from ppl_models.models.fields.settings import FieldSettings
from ppl_models.models.processes.settings import LATENT, PROCESSES, ProcessSettings
from ppl_models.models.settings import MODELS, ModelSettings
from ppl_models.runs.config import Config, Method, resolve
from ppl_models.settings import section
from ppl_models.training.settings import ScoreSettings, SplitSettings, TrainSettings

_ON_GRIDS_ONLY = {
    f"{prefix}.{key}"
    for prefix, on_grids, on_series in (
        ("model", FieldSettings, ProcessSettings),
        ("train", FieldTrainSettings, TrainSettings),
        ("score", FieldScoreSettings, ScoreSettings),
    )
    for key in set(on_grids.model_fields) - set(on_series.model_fields)
}
_OWN = ("model.", "train.", "score.", "inference.prior_share", "inference.name")


@dataclass(frozen=True)
class ProcessConfig:
    """`common` holds the data's settings, the seed and the backends; `label` is the inference by default."""

    common: Config
    model: ProcessSettings
    train: TrainSettings
    score: ScoreSettings
    prior_share: float
    label: str

    @classmethod
    def of(cls, flat: Mapping[str, Any]) -> Self:
        model = section(flat, "model")
        if model.get("name") in tuple(MODELS):
            raise InputError(
                f"{model['name']} takes rows, not series. Leave out --series and --coords, or choose from "
                f"{listing(PROCESSES)}."
            )
        if model.get("name", "cnp") not in tuple(PROCESSES):
            resolve(settings={"model.name": model["name"]})
        if idle := sorted(set(model) & set(ModelSettings.model_fields) - set(ProcessSettings.model_fields)):
            raise InputError(f"model.{idle[0]} has no effect on a neural process. Leave it out.")
        if idle := sorted(set(flat) & _ON_GRIDS_ONLY):
            raise InputError(f"{listing(idle)} is for fields on a grid, not series. Leave it out.")
        split = {key: value for key, value in section(flat, "inference").items() if key == "prior_share"}
        config = cls(
            common=resolve(settings={key: value for key, value in flat.items() if not key.startswith(_OWN)}),
            model=ProcessSettings.parse(model, "model"),
            train=TrainSettings.parse(section(flat, "train"), "train"),
            score=ScoreSettings.parse(section(flat, "score"), "score"),
            prior_share=SplitSettings.parse(split, "inference").prior_share,
            label=str(flat.get("inference.name", ENCODER)),
        )
        config._refuse_idle_settings()
        config.method(None)
        return config

    def method(self, label: str | None) -> Method | None:
        """None stands for the encoder."""
        if (label := label or self.label) == ENCODER:
            return None
        if self.model.name not in LATENT:
            raise InputError(
                f"{self.model.name} has no latent to infer. Leave out the inference, or fit one of "
                f"{listing(LATENT)}."
            )
        method = self.common.method(label)
        if (defaults := method.backend.for_a_latent) is None:
            raise InputError(
                f"{method.backend.name} cannot infer a latent. Choose from "
                f"{listing([ENCODER, *LATENT_BACKENDS])}."
            )
        given = method.settings.model_dump(exclude_unset=True)
        return replace(method, settings=method.backend.settings(**{**defaults, **given}))

    def resolved(self) -> dict[str, Any]:
        """In a form that `of` takes back, once flattened."""
        groups = {"data": self.common.data, "model": self.model, "train": self.train, "score": self.score}
        methods = {
            label: {"backend": own.backend.name, **own.settings.model_dump(mode="json", exclude_unset=True)}
            for label, own in self.common.methods.items()
        }
        inference = {"name": self.label, "prior_share": self.prior_share, **methods}
        values = {name: group.model_dump(mode="json") for name, group in groups.items()}
        return {"seed": self.common.seed, **values, "inference": inference}

    def _refuse_idle_settings(self) -> None:
        train, score = (set(group.model_dump(exclude_defaults=True)) for group in (self.train, self.score))
        if self.model.name in LATENT:
            idle = [f"score.{key}" for key in score & {"autoregressive"}]
        else:
            idle = [f"train.{key}" for key in train & {"objective", "particles", "low_noise_share"}]
            idle += [f"score.{key}" for key in score - {"autoregressive", "extrapolate"}]
        if idle:
            raise InputError(
                f"{listing(sorted(idle))} would have no effect on {self.model.name}. Leave it out. The "
                f"models with a latent are {listing(LATENT)}."
            )
