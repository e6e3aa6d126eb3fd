"""The settings under `model` for a neural process, and the architecture that they give on some tasks."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.settings import as_list
from ppl_models.data.training_tasks import Layout
from ppl_models.distributions.likelihood import ProcessLikelihood
from ppl_models.distributions.registry import LIKELIHOODS, grid_likelihoods, process_likelihoods
from ppl_models.errors import InputError, listing
from ppl_models.models.processes.architecture import (
    ATTENTIVE,
    CONVOLUTIONAL,
    EQUIVARIANT,
    LATENT,
    MOST_STATIONS,
    Architecture,
)
from ppl_models.models.processes.gridded import THESIS_SIZES, GriddedArchitecture
from ppl_models.models.processes.kriging import KrigingArchitecture
from ppl_models.models.processes.scattered import ScatteredArchitecture
from ppl_models.nn.grids.unet import STRIDE
from ppl_models.nn.set_networks import HEADS
from ppl_models.settings import Count, Integer, Positive, Settings

_MOST_TRAINING_CELLS = 2**14  # in a task, beyond which training would take days on a CPU
_THESIS_DENSITY, _THESIS_FIELD = 64.0, 2.0
_MOST_LAGS = 48  # Each adds a copy of the frames to those that training holds.
_NOISE_FLOOR = 0.002  # of the target's sd. Without one, the likelihood of a noiseless value has no bound.
_SIZES = {"tnp": (64, 6), "acnp": (64, 3), "anp": (64, 3), "kriging": (16, 1)}  # width and depth
_FOR_GRIDS = (
    "train.window",
    "train.mirror",
    "train.context_share",
    "score.blocks",
    "score.components",
    "score.seen_cells",
    "score.everywhere",
)
_FOR_A_LATENT = (
    "train.objective",
    "train.particles",
    "score.estimator",
    "score.particles",
    "score.temperatures",
)


def _as_numbers(given: object) -> object:
    return [given] if isinstance(given, int | float) else as_list(given)


class ProcessSettings(Settings):
    """What neural processes share. `place` says what they are on."""

    takes_context: ClassVar[bool] = True
    place: ClassVar[str]

    name: Literal["cnp", "acnp", "lnp", "anp", "convcnp", "convlnp", "convgnp", "tnp", "kriging"] = Field(
        "convcnp", description="the model"
    )
    preset: Literal["thesis", "thesis-small", "thesis-xl"] | None = Field(
        None,
        description="a neural process as in Foong (2022): thesis, or for the convcnp of Table 5.1, "
        "thesis-small or thesis-xl",
    )
    width: Count | None = Field(None, description="channels or units in each layer")
    depth: Count | None = Field(None, description="layers in each perceptron, or blocks in a thesis CNN")
    latent: Count | None = Field(None, description="the size of a latent, or its channels on a grid")
    noise_floor: Annotated[float, Field(ge=0, lt=1)] | None = None
    likelihood: str | None = None

    @field_validator("likelihood")
    @classmethod
    def _has_a_head(cls, given: str | None) -> str | None:
        name, choices = given and given.lower().replace("_", "-").replace("–", "-"), cls.likelihoods()
        if name not in (None, "auto", *choices):
            raise ValueError(f"on {cls.place} it should be auto or one of {listing(choices, len(choices))}")
        return None if name == "auto" else name

    @classmethod
    def likelihoods(cls) -> dict[str, ProcessLikelihood]:
        return process_likelihoods()

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.preset not in (None, "thesis") and self.name != "convcnp":
            raise ValueError(f"the preset {self.preset} is for convcnp; use thesis")
        if self.name in ATTENTIVE and (self.width or 0) % HEADS:
            raise ValueError(f"attention has {HEADS} heads, so give a width that is a multiple of that")
        return self

    def has_effect(self, key: str, given: object) -> bool:
        return self.effects().get(key, True)

    def describe(self, given: object) -> str:
        return f"this {self.name} on {self.place}"

    def why_no_latent(self) -> str | None:
        """Why a backend cannot infer its latent, if so."""
        if self.name not in LATENT:
            choices = listing(LATENT)
            return f"{self.name} has no latent to infer. Leave out the inference, or fit one of {choices}."
        return None

    def train_defaults(self) -> dict[str, str]:
        return {"objective": "npvi" if self.name in LATENT and not self.preset else "ml"}

    def effects(self) -> dict[str, bool]:
        """For some settings, by dotted key, whether they have any effect on this model."""
        has_latent = self.name in LATENT
        return dict.fromkeys(("model.latent", *_FOR_A_LATENT), has_latent) | {
            "score.autoregressive": not has_latent,
            "data.group": False,
        }

    def suited_to(self, layout: Layout) -> Self:
        """With any default that depends on what the data turned out to be."""
        return self

    @abstractmethod
    def traits(self) -> ModelTraits:
        """Those that are known before the network is built."""

    @abstractmethod
    def build(self, layout: Layout, objective: str) -> Architecture: ...

    def _floor(self, layout: Layout, least: float) -> float:
        return max(layout.rounding, least) if self.noise_floor is None else max(self.noise_floor, 1e-6)


class SeriesSettings(ProcessSettings):
    place = "series"

    rank: Count = Field(64, ge=4, description="the rank of a convgnp's covariance")
    spacing: Positive | tuple[Positive, ...] | None = Field(
        None,
        description="between the cells of a neural process's grid, in the units of each coordinate (days, "
        "for dates). Unset, it follows from how close the points are",
    )
    receptive_field: Positive | None = Field(
        None,
        description="the least width that a convolutional process sees at once, in the units of the first "
        "coordinate. Unset, a whole series",
    )
    centre: bool | None = Field(
        None,
        description="whether a neural process works on differences from each context's mean. Unset, it does "
        "on tables, unless it is a preset",
    )
    noise_column: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    warp: bool | None = None
    periods: Annotated[tuple[Positive, ...], BeforeValidator(_as_numbers)] | None = Field(
        None,
        description="those of a long series' seasons, in the units of its coordinate (days, for dates), as "
        "in [7, 365.25], or [] for none. Unset, they are found from the data",
    )

    @model_validator(mode="after")
    def _is_in_the_thesis(self) -> Self:
        if self.preset and (self.name in ("convgnp", "tnp", "kriging") or self.centre):
            raise ValueError("the thesis lacks that model, and does not centre; leave out the preset")
        if self._is_gaussian and self.likelihood not in (None, "gaussian", "heteroscedastic"):
            raise ValueError("a preset, convgnp and error bars need Gaussian noise; leave out the likelihood")
        return self

    @property
    def _is_gaussian(self) -> bool:
        return bool(self.preset or self.noise_column) or self.name == "convgnp"

    def effects(self) -> dict[str, bool]:
        convolutional, is_sized = self.name in CONVOLUTIONAL, self.preset in (None, "thesis")
        return (
            super().effects()
            | dict.fromkeys(_FOR_GRIDS, False)
            | {
                "model.warp": not (self.warp and (self.preset or self.noise_column)),
                "model.rank": self.name == "convgnp",
                "model.spacing": convolutional,
                "model.receptive_field": self.name in (*CONVOLUTIONAL, "tnp") and is_sized,
                "model.periods": not self.preset,
                "model.width": is_sized,
                "model.depth": is_sized and self.name != "kriging",
                "model.centre": self.name != "kriging",
                "train.low_noise_share": self.name in LATENT,
            }
        )

    def suited_to(self, layout: Layout) -> Self:
        """Stations are kriged, unless a setting is about some network."""
        is_open = self.model_fields_set <= {"likelihood", "warp", "noise_column", "noise_floor"}
        return self.model_copy(update={"name": "kriging"}) if layout.has_stations and is_open else self

    def traits(self) -> ModelTraits:
        """As for a table, a named likelihood keeps the target as it is, unless a warp is asked for too."""
        is_plain = self._is_gaussian or self.warp is False or self.noise_floor is not None
        likelihood = self.likelihood or ("gaussian" if is_plain else None)
        warps = self.likelihood is None if self.warp is None else self.warp
        return ModelTraits(
            likelihood=likelihood,
            support=likelihood and LIKELIHOODS[likelihood].support,
            has_baseline=not self.preset,
            periods=self.periods,
            has_latent=self.name in LATENT,
            is_centred=not self.preset if self.centre is None else self.centre,
            warps=not (self.preset or self.noise_column) and warps,
            is_equivariant=self.name in EQUIVARIANT,
            receptive_field=self.receptive_field,
            most_stations=MOST_STATIONS * (self.name == "kriging"),
        )

    def build(self, layout: Layout, objective: str = "ml") -> ScatteredArchitecture:
        name, preset, convolutional = self.name, self.preset, self.name in CONVOLUTIONAL
        if preset and convolutional and (layout.sides or layout.targets > 1 or layout.known_noise):
            raise InputError(
                "The thesis's convolutional models take one target, with no side input or error bar. "
                "Leave out model.preset."
            )
        if convolutional and len(layout.span) > 2:
            raise InputError(f"{name} lays a grid over one or two coordinates. For more, use --model tnp.")
        if preset:
            width, depth = (64, 8) if convolutional else (128, 6 if name in LATENT else 3)
        else:
            width, depth = (32, 3) if convolutional else _SIZES.get(name, (128, 3))
        width, density = self.width or width, self._density(layout) if convolutional else ()
        latent = (
            (16 if preset else 4 * len(density) + layout.targets - 1)
            if convolutional
            else width
            if preset
            else 32
        )
        field = _THESIS_FIELD if preset else layout.span[0]
        field = self.receptive_field / layout.unit[0] if self.receptive_field else field
        is_centred = not (preset or layout.is_synthetic) if self.centre is None else self.centre
        return (KrigingArchitecture if name == "kriging" else ScatteredArchitecture)(
            name=name,
            preset=preset,
            axes=len(layout.span),
            sides=layout.sides,
            targets=layout.targets,
            known_noise=layout.known_noise,
            width=width,
            depth=self.depth or depth,
            latent=(self.latent or latent) if name in LATENT else 0,
            rank=self.rank if name == "convgnp" else 0,
            span=layout.span,
            density=density,
            field=min(round(field * density[0]), 4 * math.ceil(layout.span[0] * density[0]))
            if density
            else 0,
            level_sd=layout.level_sd if is_centred and not layout.classes else None,
            offset=layout.offset,
            classes=layout.classes,
            noise_floor=self._floor(layout, 1e-4 if preset else 0.01 if name == "convgnp" else _NOISE_FLOOR),
            most_points=layout.most_points,
            likelihood=layout.likelihood,
            has_guide=objective == "npvi" and name in LATENT,
            attends_by_distance=name in ATTENTIVE and not preset,
            has_baseline=layout.has_baseline,
            finds_cycles=len(density) == 1 and not preset,
            refines_guess=name in LATENT and not preset,
        )

    def _density(self, layout: Layout) -> tuple[float, ...]:
        """Two cells to the typical gap between points, within what two cores can train."""
        span = np.array(layout.span)
        if self.spacing is None:
            cells = np.clip(
                2 * span / layout.gap, *((32, max(layout.most_points, 128)) if len(span) == 1 else (12, 24))
            )
            return (_THESIS_DENSITY,) * len(span) if self.preset else tuple((cells / span).round(6))
        if np.size(self.spacing) not in (1, len(span)):
            raise InputError(f"model.spacing takes one number, or one for each of {len(span)} coordinate(s).")
        density = np.array(layout.unit) / self.spacing
        if (count := np.prod(density * span)) > _MOST_TRAINING_CELLS:
            raise InputError(
                f"That model.spacing gives each task {count:,.0f} cells, and the most is "
                f"{_MOST_TRAINING_CELLS:,}. Raise it."
            )
        return tuple(density.round(6))


class GridSettings(ProcessSettings):
    place = "a grid"
    names: ClassVar[tuple[str, ...]] = ("convcnp", "convlnp", "acnp", "anp", "cnp", "lnp")

    preset: Literal["thesis", "thesis-xl"] | None = None
    climatology: bool | None = Field(
        None,
        description="on a grid, whether each cell's mean in training is an input. Unset, it is where there "
        "are enough frames, unless the model is a preset",
    )
    lags: Integer = Field(
        0, ge=0, le=_MOST_LAGS, description="on a grid, how many earlier frames are context"
    )
    lead: Integer = Field(
        0,
        description="on a grid, forecast so many frames ahead. The context is the frame that far back, and "
        "the lags before it. Below zero, later frames help to fill a gap",
    )
    global_latent: bool = Field(
        False, description="on a grid, pool part of a convlnp's latent over the frame"
    )
    circular: bool = Field(False, description="on a grid, join each edge of a frame to the opposite one")
    homoskedastic: bool = Field(
        False, description="on a grid, give all cells of a frame one noise sd, those in the context too"
    )

    @classmethod
    def likelihoods(cls) -> dict[str, ProcessLikelihood]:
        return grid_likelihoods()

    def train_defaults(self) -> dict[str, str]:
        return {"objective": "npvi"}

    @model_validator(mode="after")
    def _is_in_the_thesis(self) -> Self:
        if self.preset and self.name not in CONVOLUTIONAL:
            raise ValueError("on a grid only convcnp and convlnp have presets; leave it out")
        if self.lags + self.lead < 0:
            raise ValueError(
                f"with a lead of {self.lead}, the lags must reach the target; give {-self.lead} or more"
            )
        return self

    def effects(self) -> dict[str, bool]:
        has_noise = "scale" in LIKELIHOODS[self.likelihood or "gaussian"].parameter_names
        return super().effects() | {
            "model.latent": self.name in LATENT and not self.preset,
            "model.global_latent": self.name == "convlnp",
            "model.circular": self.name in CONVOLUTIONAL,
            **dict.fromkeys(("model.climatology", "model.lags", "model.lead"), not self.preset),
            "model.homoskedastic": has_noise,
            "model.noise_floor": has_noise,
            "train.low_noise_share": self.name in LATENT and has_noise,
            "score.blocks": self.name not in LATENT,
            "score.components": self.name in LATENT,
        }

    def traits(self) -> ModelTraits:
        """A setting about the noise implies a Gaussian."""
        sets_noise = self.homoskedastic or self.noise_floor is not None
        convolutional = self.name in CONVOLUTIONAL
        likelihood = self.likelihood or ("gaussian" if sets_noise else None)
        return ModelTraits(
            likelihood=likelihood,
            support=likelihood and LIKELIHOODS[likelihood].support,
            has_latent=self.name in LATENT,
            is_equivariant=convolutional,
            climatology=False if self.preset else self.climatology,
            trusts_context=not (self.preset or self.homoskedastic),
            lags=self.lags,
            lead=self.lead,
            takes_others=not self.preset,
            takes_stations=convolutional and not (self.preset or self.homoskedastic or self.lead > 0),
            stride=STRIDE if convolutional and not self.preset else 1,
        )

    def build(self, layout: Layout, objective: str = "npvi") -> GriddedArchitecture:
        name, preset = self.name, self.preset
        if preset:
            width = latent = self.width or 128
            depth, shared = THESIS_SIZES[name, preset][3], width // 2
        elif name in CONVOLUTIONAL:
            width, depth, latent = 32, 4, self.latent or min(16 + 8 * layout.targets, 48)
            latent, shared = latent + latent // 3 * self.global_latent, latent // 3
        else:
            width, depth, latent, shared = 64, 3, self.latent or 96, 0
        return GriddedArchitecture(
            name=name,
            preset=preset,
            targets=layout.targets,
            sides=layout.sides,
            has_climatology=layout.has_climatology,
            others=layout.others,
            cycles=layout.cycles,
            takes_stations=layout.has_stations,
            likelihood=layout.likelihood,
            noise_floor=self._floor(layout, _NOISE_FLOOR),
            width=self.width or width,
            depth=self.depth or depth,
            latent=latent if name in LATENT else 0,
            shared=shared if self.global_latent else 0,
            has_guide=objective == "npvi" and name in LATENT,
            attends_by_distance=name in ATTENTIVE,
            refines_guess=name in LATENT and name not in CONVOLUTIONAL,
            circular=self.circular,
            homoskedastic=self.homoskedastic,
            shares=layout.context_share,
        )
