"""The settings under `train` and `score` for a neural process on a grid."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ppl_models.settings import Count
from ppl_models.training.objectives import Objective
from ppl_models.training.settings import ScoreSettings, TrainSettings

Fraction = Annotated[float, Field(ge=0, le=1)]


class FieldTrainSettings(TrainSettings):
    objective: Objective = "npvi"
    low_noise_share: Literal[0] = 0
    window: Count = Field(
        32, ge=4, description="on a grid, the most cells along each side of a training task"
    )
    mirror: bool = Field(
        False,
        description="on a grid, flip training tasks at random, which helps if data are few or places new",
    )
    context_share: tuple[Fraction, Fraction] | None = Field(
        None,
        description="on a grid, the least and the greatest share of cells that a training task sees, as in "
        "[0.01, 0.5]. Unset, a mixture of scattered cells, clouds and blocks",
    )

    @model_validator(mode="after")
    def _shares_rise(self) -> Self:
        if self.context_share and not (
            self.context_share[0] <= self.context_share[1] > 0 and self.context_share[0] < 1
        ):
            raise ValueError("context_share should be a lower and a higher share, as in [0.01, 0.5]")
        return self


class FieldScoreSettings(ScoreSettings):
    blocks: Count = Field(32, description="on a grid, the blocks of cells in an autoregressive draw or score")
    components: Count = Field(64, ge=2, description="on a grid, the draws of a latent behind each prediction")
    seen_cells: bool = Field(False, description="on a grid, whether the context's own cells are scored too")
    everywhere: bool = Field(
        False, description="on a grid, also predict cells that never had a value in training, such as the sea"
    )
