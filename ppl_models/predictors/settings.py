"""The settings under `score`, which say how a neural process predicts."""

from typing import Literal

from pydantic import Field

from ppl_models.settings import Count, Settings


class ScoreSettings(Settings):
    estimator: Literal["ml", "importance", "annealed"] | None = Field(
        None,
        description="of a latent process's joint likelihood: ml, importance or annealed. Unset, importance "
        "if it was trained by npvi, and otherwise ml",
    )
    particles: Count | None = Field(None, ge=2, description="draws of the latent. Unset, 512, or 16 annealed")
    temperatures: Count = Field(200, ge=2, description="steps from the prior to the posterior, if annealed")
    autoregressive: bool = Field(
        True, description="whether a conditional process scores and draws each target given those before it"
    )
    extrapolate: bool = Field(
        False, description="also predict where the data are unlike any in training, and intervals mean little"
    )
    blocks: Count = Field(32, description="on a grid, the blocks of cells in an autoregressive draw or score")
    components: Count = Field(64, ge=2, description="on a grid, the draws of a latent behind each prediction")
    seen_cells: bool = Field(False, description="on a grid, whether the context's own cells are scored too")
    everywhere: bool = Field(
        False, description="on a grid, also predict cells that never had a value in training, such as the sea"
    )
