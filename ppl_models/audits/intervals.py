"""How the intervals that a run gives for new observations differ in width from the reference's."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from ppl_models.data.columns.targets import Numbers
from ppl_models.diagnostics.distances import Moments, interval_ratio
from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.predictors.posterior import row_blocks
from ppl_models.runs.predict import unwarped
from ppl_models.runs.run import PosteriorRun

_TAILS = (0.05, 0.95)  # those of `predict`, by default
_DRAWS = 1000  # Quantiles cost many passes over the draws, and these place a width to within about 2%.


class Intervals:
    """The reference's, at the points `x`. `members` marks the points of each region."""

    def __init__(self, reference: PosteriorRun, x: np.ndarray, members: dict[str, np.ndarray]) -> None:
        self.reference, self.x, self.members = reference, x, members
        self.widths = _widths(reference, x)

    def ratios(self, run: PosteriorRun, x: np.ndarray) -> dict[str, float]:
        """By region, where `x` holds the same points in the run's encoding."""
        return self._by_region(self.widths, _widths(run, x))

    def normal_ratios(
        self, run: PosteriorRun, exact: Moments, found: Moments, *, is_warped: bool
    ) -> dict[str, float]:
        """For an outside method, which gives only an sd for the noise. Both sides are taken to be normal.

        The moments are those of the function, in the user's units or on the scale of the reference's warp.
        """
        target = self.reference.preprocessor.target
        noises = [_noise(one, self.x, is_warped=False) for one in (self.reference, run)]
        if is_warped:
            noises = [noise / noises[0] * _noise(self.reference, self.x, is_warped=True) for noise in noises]
        widths = []
        for moments, noise in zip((exact, found), noises, strict=True):
            bounds = [moments.mean + ndtri(tail) * np.hypot(moments.sd, noise) for tail in _TAILS]
            if is_warped:
                bounds = [
                    target.to_user((bound - target.rescaled(np.zeros(()))) / target.scale) for bound in bounds
                ]
            widths.append(bounds[1] - bounds[0])
        return self._by_region(*widths)

    def noise_floor(self) -> dict[str, float]:
        return self._by_region(*(_widths(self.reference, self.x, half) for half in (0, 1)))

    def _by_region(self, reference: np.ndarray, run: np.ndarray) -> dict[str, float]:
        """An interval that has shrunk against a bound is left out, since its width is mostly chance."""
        at_data = self.widths[self.members.get("at_data", slice(None))]
        reference = np.where(self.widths < at_data.min(axis=0) / 2, 0.0, reference)
        return {name: interval_ratio(reference[here], run[here]) for name, here in self.members.items()}


def _mixtures(run: PosteriorRun, x: np.ndarray, most_draws: int | None) -> Iterator[NumericMixture]:
    posterior = run.predictor.thinned(most_draws) if most_draws else run.predictor
    for rows in row_blocks(len(x)):
        mixture = posterior.marginals_at(x[rows])
        assert isinstance(mixture, NumericMixture)
        yield mixture


def _widths(run: PosteriorRun, x: np.ndarray, half: int | None = None) -> np.ndarray:
    """In the user's units, from all the draws or one `half`. For counts, how many the interval holds."""
    target, parts = run.preprocessor.target, []
    for mixture in _mixtures(run, x, _DRAWS):
        if half is not None and (middle := len(mixture.location) // 2):
            mixture = mixture.of_components(slice(middle, None) if half else slice(middle))
        lower, upper = (target.to_user(mixture.quantile(tail)) for tail in _TAILS)
        parts.append(upper - lower + (isinstance(target, Numbers) and target.counts))
    return np.concatenate(parts)


def _noise(run: PosteriorRun, x: np.ndarray, *, is_warped: bool) -> np.ndarray:
    target, parts = run.preprocessor.target, []
    for mixture in _mixtures(run, x, None):
        moments = unwarped(mixture, None if is_warped else target.warp)
        assert isinstance(moments, NumericMixture)
        parts.append(moments.sd_noise * target.scale)
    return np.concatenate(parts)
