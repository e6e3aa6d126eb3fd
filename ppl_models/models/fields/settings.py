"""The settings under `model` for a neural process on a grid."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ppl_models.data.grids.encoding import RAIN, Likelihood
from ppl_models.models.processes.settings import CONVOLUTIONAL, LATENT
from ppl_models.nn.set_networks import HEADS
from ppl_models.settings import Count, Settings

ON_GRIDS = ("convcnp", "convlnp", "acnp", "anp", "cnp", "lnp")


def _hyphenated(name: object) -> object:
    return name.lower().replace("_", "-").replace("–", "-") if isinstance(name, str) else name


class FieldSettings(Settings):
    name: Literal["convcnp", "convlnp", "acnp", "anp", "cnp", "lnp"] = "convcnp"
    preset: Literal["thesis", "thesis-xl"] | None = None
    width: Count | None = None
    depth: Count | None = None
    latent: Count | None = None
    likelihood: Annotated[Likelihood | None, BeforeValidator(_hyphenated)] = None
    noise_floor: Annotated[float, Field(ge=0, lt=1)] | None = None
    climatology: bool | None = Field(
        None,
        description="on a grid, whether each cell's mean in training is an input. Unset, it is where there "
        "are enough frames, unless the model is a preset",
    )
    global_latent: bool = Field(
        False, description="on a grid, pool part of a convlnp's latent over the frame"
    )
    circular: bool = Field(False, description="on a grid, join each edge of a frame to the opposite one")
    homoskedastic: bool = Field(
        False, description="on a grid, give all cells of a frame one noise sd, those that were seen too"
    )

    @model_validator(mode="after")
    def _each_has_an_effect(self) -> Self:
        if self.preset and self.name not in CONVOLUTIONAL:
            raise ValueError("on a grid only convcnp and convlnp have presets; leave it out")
        if self.preset == "thesis-xl" and self.name != "convcnp":
            raise ValueError("the preset thesis-xl is for convcnp; use thesis")
        applies = {
            "latent": self.name in LATENT and not self.preset,
            "global_latent": self.name == "convlnp",
            "circular": self.name in CONVOLUTIONAL,
            "climatology": not self.preset,
            "homoskedastic": self.likelihood != RAIN,
            "noise_floor": self.likelihood != RAIN,
        }
        if idle := [key for key in self.model_dump(exclude_defaults=True) if not applies.get(key, True)]:
            raise ValueError(f"{idle[0]} has no effect on this {self.name}; leave it out")
        if self.name in ("acnp", "anp") and (self.width or 0) % HEADS:
            raise ValueError(f"attention has {HEADS} heads, so give a width that is a multiple of that")
        return self

    @property
    def stated_likelihood(self) -> Likelihood | None:
        """A setting about the noise implies a Gaussian."""
        return self.likelihood or ("gaussian" if self.homoskedastic or self.noise_floor is not None else None)
