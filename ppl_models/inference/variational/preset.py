"""The training that Foong (2022) gives mean-field VI and MC dropout, in Appendix B."""

from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from ppl_models.settings import Settings

_TRAINING = {"learning_rate": 1e-3, "max_steps": 100_000, "stop_early": False, "draws": 500}


class HasThesisPreset(Settings):
    """`thesis` holds the settings that are particular to one method."""

    thesis: ClassVar[dict[str, Any]]

    preset: Literal["thesis"] | None = Field(
        None, description="thesis: take every setting that you leave unset from Foong (2022)"
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: dict[str, Any]) -> dict[str, Any]:
        return _TRAINING | cls.thesis | values if values.get("preset") == "thesis" else values
