"""A backend with its settings, under the label that the user knows it by."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl_models.errors import InputError, listing
from ppl_models.inference.backend import Backend, KeptDraws
from ppl_models.inference.registry import DEFAULT_BACKEND, LATENT_BACKENDS, find_backend
from ppl_models.settings import Settings

REFERENCE, ENCODER = "reference", "encoder"  # the labels of an audit's reference, and of a process's one pass


@dataclass(frozen=True)
class Method:
    label: str
    backend: Backend
    settings: Settings

    @classmethod
    def parse(cls, label: str, values: Mapping[str, object]) -> Self:
        """From the settings under `inference.<label>`."""
        values = dict(values)
        backend = find_backend(values.pop("backend", DEFAULT_BACKEND if label == REFERENCE else label))
        if not re.fullmatch(r"\w[\w-]{0,63}", label) or label == "name":
            raise InputError(
                f"The label {label!r} has to serve as a file name. Use letters, digits, - and _."
            )
        defaults = backend.as_reference if label == REFERENCE else {}
        return cls(label, backend, backend.settings.parse({**defaults, **values}, f"inference.{label}"))

    def for_a_latent(self) -> Self:
        """With the backend's defaults for a neural process's latent."""
        if self.backend.fit_latents is None:
            raise InputError(
                f"{self.backend.name} cannot infer a latent. Choose from "
                f"{listing([ENCODER, *LATENT_BACKENDS])}."
            )
        return self._with_defaults(self.backend.for_a_latent)

    def with_draws(self, count: int) -> Self:
        """With so many draws by default, if they are independent and their number decides nothing else."""
        is_free = isinstance(self.settings, KeptDraws) and not self.backend.exact
        return self._with_defaults({"draws": max(count, 4)}) if is_free else self

    def _with_defaults(self, defaults: Mapping[str, object]) -> Self:
        given = self.settings.model_dump(exclude_unset=True)
        return replace(self, settings=self.backend.settings(**{**defaults, **given}))

    def stored(self, *, exclude_unset: bool = False) -> dict[str, object]:
        """What `parse` takes back."""
        return {
            "backend": self.backend.name,
            **self.settings.model_dump(mode="json", exclude_unset=exclude_unset),
        }

    def seed(self, run_seed: int) -> int:
        """Different for each label, so that two exact runs in one audit are independent."""
        return int(
            np.random.SeedSequence([run_seed, zlib.crc32(self.label.encode())]).generate_state(1)[0] // 2
        )
