"""All the settings of a neural process on a grid, checked at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from ppl_models.errors import InputError, listing
from ppl_models.inference.fields.settings import FieldScoreSettings, FieldTrainSettings
from ppl_models.inference.latents import ENCODER
from ppl_models.models.fields.settings import ON_GRIDS, FieldSettings
from ppl_models.models.processes.settings import LATENT
from ppl_models.runs.catalogue import FIELD_GROUPS, all_settings
from ppl_models.runs.config import Config, resolve
from ppl_models.settings import section

_FOR_A_LATENT = {"train.objective", "train.particles", "score.estimator", "score.particles"}
_FOR_A_LATENT |= {"score.temperatures", "score.components"}


@dataclass(frozen=True)
class FieldConfig:
    """`common` holds the data's settings and the seed."""

    common: Config
    model: FieldSettings
    train: FieldTrainSettings
    score: FieldScoreSettings

    @classmethod
    def of(cls, flat: Mapping[str, Any]) -> Self:
        if (name := flat.get("model.name", ON_GRIDS[0])) not in ON_GRIDS:
            raise InputError(f"{name!r} does not work on a grid. Choose from {listing(ON_GRIDS)}.")
        require_encoder(flat.get("inference.name"))
        own = {f"{prefix}.{key}" for prefix, group in FIELD_GROUPS.items() for key in group.model_fields}
        general = {key: value for key, value in flat.items() if key == "seed" or key.startswith("data.")}
        if idle := sorted((set(flat) & set(all_settings())) - own - set(general) - {"inference.name"}):
            raise InputError(f"{listing(idle)} would have no effect on a grid. Leave it out.")
        others = {
            key: value
            for key, value in flat.items()
            if not key.startswith((*(f"{own}." for own in FIELD_GROUPS), "inference.name"))
        }
        groups: dict[str, Any] = {
            prefix: group.parse(section(flat, prefix), prefix) for prefix, group in FIELD_GROUPS.items()
        }
        changed = {
            f"{prefix}.{key}"
            for prefix, own in groups.items()
            for key in own.model_dump(exclude_defaults=True)
        }
        if idle := sorted(
            changed & ({"score.autoregressive", "score.blocks"} if name in LATENT else _FOR_A_LATENT)
        ):
            raise InputError(f"{listing(idle)} would have no effect on {name}. Leave it out.")
        config = cls(common=resolve(settings=others), **groups)
        if (
            config.score.estimator == "importance"
            and config.train.objective == "ml"
            and name == "convlnp"
            and not config.model.preset
        ):
            raise InputError(
                "Only training by npvi gives this convlnp a guide to draw from. Use ml or annealed."
            )
        return config

    @property
    def blocks(self) -> int:
        return self.score.blocks if self.score.autoregressive else 1

    def resolved(self) -> dict[str, Any]:
        """In a form that `of` takes back, once flattened."""
        groups = {"data": self.common.data, "model": self.model, "train": self.train, "score": self.score}
        values = {name: group.model_dump(mode="json") for name, group in groups.items()}
        return {"seed": self.common.seed, **values, "inference": {"name": ENCODER}}


def require_encoder(inference: str | None) -> None:
    if inference not in (None, ENCODER):
        raise InputError(
            f"On a grid a process predicts in one pass, so {inference!r} has nothing to infer. Leave out the "
            "inference, or to fit a network to the cells as rows, name the model bnn."
        )
