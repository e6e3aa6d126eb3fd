"""The settings under `train` and `score`, and how a context is split."""

from typing import Annotated, Literal

from pydantic import Field

from ppl_models.settings import Count, Positive, Settings
from ppl_models.training.objectives import Objective

Share = Annotated[float, Field(ge=0, lt=1)]


class TrainSettings(Settings):
    objective: Objective = Field(
        "ml", description="for a latent process: ml (the log of the mean likelihood over draws) or npvi"
    )
    steps: Count | None = Field(
        None, description="the cap on training steps. Unset, about four minutes on two cores, or 500 passes"
    )
    batch_size: Count = Field(16, description="tasks in a step")
    particles: Count | None = Field(None, description="draws of the latent. Unset, 16 for ml and 4 for npvi")
    optimiser: Literal["muon", "adam"] = Field("muon", description="muon or adam")
    learning_rate: Positive = Field(3e-3, description="the highest rate")
    schedule: Literal["decaying", "constant"] = Field("decaying", description="decaying or constant")
    weight_decay: Annotated[float, Field(ge=0)] = Field(0.01, description="decoupled, for a unit of the rate")
    low_noise_share: Share = Field(
        0.0, description="the share of steps with the noise held to 0.01, to make a latent do the work"
    )
    validation_share: Share = Field(0.15, gt=0, description="the share of series that is held out")
    patience: Count = Field(10, description="validations without a gain before training stops")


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


class SplitSettings(Settings):
    prior_share: Share = Field(
        0.5,
        description="when a backend infers a process's latent, the share of the context that gives the "
        "prior; the rest is observed",
    )
