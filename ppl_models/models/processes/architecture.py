"""Every size and choice of a neural process, which with its parameters is all that a run file needs."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel

from ppl_models.data.series.layout import Layout
from ppl_models.errors import InputError
from ppl_models.models.processes.settings import CONVOLUTIONAL, LATENT, ProcessSettings

MOST_TRAINING_CELLS = 2**14

_THESIS_DENSITY = 64.0
_THESIS_FIELD = 2.0


class Architecture(BaseModel, frozen=True):
    """Lengths are in encoded coordinates.

    Attributes:
        axes, sides, targets: How many coordinates, side features and target columns a point has.
        span: The greatest extent of a training task along each axis.
        density: Cells to a unit of each axis; empty without a grid.
        field: The least number of cells that the network sees at once.
        level_sd: How much the mean of a series varies, if the network takes it off.
        most_points: In a training task, context and targets together.
    """

    name: str
    preset: str | None
    axes: int
    sides: int
    targets: int
    known_noise: bool
    width: int
    depth: int
    latent: int
    rank: int
    span: tuple[float, ...]
    density: tuple[float, ...]
    field: int
    level_sd: tuple[float, ...] | None
    noise_floor: float
    most_points: int

    @classmethod
    def of(cls, settings: ProcessSettings, layout: Layout) -> Self:
        name, preset, convolutional = settings.name, settings.preset, settings.name in CONVOLUTIONAL
        if preset and convolutional and (layout.sides or layout.targets > 1 or layout.known_noise):
            raise InputError(
                "The thesis's convolutional models take one target, with no side input or error bar. "
                "Leave out model.preset."
            )
        if preset:
            width, depth = (64, 8) if convolutional else (128, 3 if name in ("cnp", "acnp") else 6)
        else:
            width, depth = (32, 3) if convolutional else (64 if name in ("acnp", "anp") else 128, 3)
        width, density = settings.width or width, _density(settings, layout) if convolutional else ()
        latent = (16 if preset else 8) if convolutional else width if preset else 32
        field = _THESIS_FIELD if preset else layout.span[0]
        field = settings.receptive_field / layout.unit[0] if settings.receptive_field else field
        centre = not preset and layout.is_table if settings.centre is None else settings.centre
        floor = max(layout.rounding, 1e-4 if preset else 0.01 if name == "convgnp" else 0.002)
        return cls(
            name=name,
            preset=preset,
            axes=len(layout.span),
            sides=layout.sides,
            targets=layout.targets,
            known_noise=layout.known_noise,
            width=width,
            depth=settings.depth or depth,
            latent=(settings.latent or latent) if name in LATENT else 0,
            rank=settings.rank if name == "convgnp" else 0,
            span=layout.span,
            density=density,
            field=min(round(field * density[0]), 4 * math.ceil(layout.span[0] * density[0]))
            if density
            else 0,
            level_sd=layout.level_sd if centre else None,
            noise_floor=floor if settings.noise_floor is None else max(settings.noise_floor, 1e-6),
            most_points=layout.most_points,
        )

    def describe(self) -> str:
        return self.name + (f" ({self.preset})" if self.preset else "")


def _density(settings: ProcessSettings, layout: Layout) -> tuple[float, ...]:
    """Two cells to the typical gap between points, within what two cores can train."""
    span = np.array(layout.span)
    if settings.spacing is None:
        fewest, most = (32, 128) if len(span) == 1 else (12, 24)
        cells = np.clip(2 * span / layout.gap, fewest, most)
        return (_THESIS_DENSITY,) * len(span) if settings.preset else tuple((cells / span).round(6))
    if np.size(settings.spacing) not in (1, len(span)):
        raise InputError(f"model.spacing takes one number, or one for each of {len(span)} coordinate(s).")
    density = np.array(layout.unit) / settings.spacing
    if (count := np.prod(density * span)) > MOST_TRAINING_CELLS:
        raise InputError(
            f"That model.spacing gives each task {count:,.0f} cells, and the most is "
            f"{MOST_TRAINING_CELLS:,}. Raise it."
        )
    return tuple(density.round(6))
