"""The settings under `train`."""

from typing import Annotated, Literal

from pydantic import Field

from ppl_models.data.training_tasks import TaskSettings
from ppl_models.settings import Count, Positive
from ppl_models.training.objectives import Objective


class TrainSettings(TaskSettings):
    objective: Objective = Field(
        "ml",
        description="for a latent process: npvi (an ELBO), which is its default but for a preset on series, "
        "or ml (the log of the mean likelihood over draws)",
    )
    steps: Count | None = Field(
        None,
        description="the cap on training steps. Unset, about four minutes on two cores for series and "
        "ten on a grid, or fewer if the data are few",
    )
    batch_size: Count = Field(16, description="tasks in a step")
    particles: Count | None = Field(
        None, description="draws of the latent. Unset, 16 for ml, and 1 or 2 for npvi"
    )
    optimiser: Literal["muon", "adam"] = Field("muon", description="muon or adam")
    learning_rate: Positive = Field(3e-3, description="the highest rate")
    schedule: Literal["decaying", "constant"] = Field("decaying", description="decaying or constant")
    weight_decay: Annotated[float, Field(ge=0)] = Field(0.01, description="decoupled, for a unit of the rate")
    low_noise_share: Annotated[float, Field(ge=0, lt=1)] = Field(
        0.0, description="the share of steps with the noise held to 0.01, to make a latent do the work"
    )
    patience: Count = Field(10, description="validations without a gain before training stops")
