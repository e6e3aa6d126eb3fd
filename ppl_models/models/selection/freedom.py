"""Which parts of the model a user's settings leave to the training rows."""

from typing import NamedTuple, Self

from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.models.settings import ModelSettings


class Freedom(NamedTuple):
    """What may be chosen.

    Attributes:
        likelihood: The one that is settled, or None if the rows choose it, and the form of its noise.
        has_effects: Whether the features of one input share their scale, and a new category has a feature.
        has_linear_terms: Whether the output layer takes the features too.
    """

    likelihood: str | None
    warps_inputs: bool
    warps_target: bool
    has_effects: bool
    has_linear_terms: bool

    @property
    def has_hurdle(self) -> bool:
        return self.likelihood is not None and LIKELIHOODS[self.likelihood].support == "nonnegative"

    @classmethod
    def of(cls, settings: ModelSettings, *, is_plain: bool, has_group: bool) -> Self:
        likelihood = settings.named_likelihood or ("gaussian" if is_plain else None)
        warps = not is_plain if settings.warp is None else settings.warp
        keeps_target = settings.sets_noise or (likelihood is not None and settings.warp is None)
        has_effects = has_group or not is_plain
        is_linear = settings.depth == 0 or settings.prior == "empirical-covariance"
        return cls(likelihood, warps, warps and not keeps_target, has_effects, has_effects and not is_linear)
