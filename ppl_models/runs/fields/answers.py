"""A trained process's view of a scene, a few frames at a time."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.frames import Frames
from ppl_models.data.grids.lattice import Box
from ppl_models.data.grids.scene import Scene
from ppl_models.distributions.bernoulli_gamma import RainMixture
from ppl_models.distributions.cells import mixture_of
from ppl_models.inference.fields import prediction
from ppl_models.inference.fields.tiling import Canvas, TrainedField
from ppl_models.runs.fields.config import FieldConfig
from ppl_models.runs.prediction import NUMERIC

_CELLS_AT_ONCE = 2**19
_PLACES = ("mean", "lower", "upper", "draw")


@dataclass(frozen=True)
class Answers:
    trained: TrainedField
    scene: Scene
    config: FieldConfig
    seed: int

    @property
    def box(self) -> Box:
        body = self.trained.network.body
        return self.scene.canvas(body.reach, body.stride)

    @property
    def names(self) -> list[str]:
        return [*NUMERIC, *(["p_dry"] if self.scene.encoding.targets[0].trace is not None else [])]

    def batches(self) -> Iterator[tuple[slice, Sequence[Key], Frames]]:
        keys, box = self.scene.keys, self.box
        size = 4 ** int(np.log2(max(_CELLS_AT_ONCE // box.size, 1)) / 2)
        for start in range(0, len(keys), size):
            own = keys[start : start + size]
            yield slice(start, start + len(own)), own, self.scene.frames(own, box)

    def canvas(self, keys: Sequence[Key], frames: Frames, draw: int = 0) -> Canvas:
        """Each frame has its own seed, so that its result does not depend on which others are asked for."""
        entropy = [[self.seed, zlib.crc32(repr(key).encode()), draw] for key in keys]
        seeds = [np.random.SeedSequence(own).generate_state(1)[0] // 2 for own in entropy]
        return Canvas(frames, self.box, np.array(seeds, "int32"))

    def summaries(self, keys: Sequence[Key], frames: Frames, level: float) -> dict[str, np.ndarray]:
        """Maps in the user's units, NaN where nothing is wanted. Only a latent splits the sd."""
        plan, maps = self.trained.plan, {name: np.full(frames.y.shape, np.nan, "f4") for name in self.names}
        canvas = self.canvas(keys, frames)
        for index, own in prediction.parameters(self.trained, canvas, self.config.score.components):
            mixture = mixture_of(plan.likelihood, own)
            maps["mean"][index], maps["sd"][index] = mixture.mean, mixture.sd
            maps["lower"][index], maps["upper"][index] = (
                mixture.quantile((1 + s * level) / 2) for s in (-1, 1)
            )
            if plan.latent:
                maps["sd_function"][index], maps["sd_noise"][index] = mixture.sd_function, mixture.sd_noise
            if isinstance(mixture, RainMixture):
                maps["p_dry"][index] = mixture.p_dry
        if "p_dry" in maps:
            for name in ("mean", "lower", "upper"):
                self._keep_seen(maps[name], frames)
        return {name: self.to_user(name, own) for name, own in maps.items()}

    def draws(self, keys: Sequence[Key], frames: Frames, count: int, smooth: bool) -> Iterator[np.ndarray]:
        for draw in range(1, count + 1):
            own = prediction.draw(self.trained, self.canvas(keys, frames, draw), self.config.blocks, smooth)
            own = np.where(frames.wanted, own, np.nan)
            self._keep_seen(own, frames, always=not self.trained.plan.latent)
            yield self.to_user("draw", own)

    def _keep_seen(self, values: np.ndarray, frames: Frames, always: bool = False) -> None:
        if always or self.trained.plan.trusts_context:
            np.copyto(values, frames.y, where=frames.seen & frames.wanted)

    def to_user(self, name: str, values: np.ndarray) -> np.ndarray:
        encoding = self.scene.encoding
        centres = np.array([own.centre for own in encoding.targets]) * (name in _PLACES)
        return values if name == "p_dry" else values * encoding.scales + centres
