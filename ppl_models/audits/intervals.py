"""How the intervals that a run gives for new observations differ in width from the reference's."""

from collections.abc import Iterator

import numpy as np

from ppl_models.data.columns.targets import Numbers
from ppl_models.diagnostics.distances import interval_ratio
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
        """By region, where `x` holds the same points in the run's encoding.

        An outside method gives no distribution for the noise, so its widths are taken to go as its sds.
        """
        if run.predictor.predicts_anywhere:
            return self._by_region(self.widths, _widths(run, x))
        return self._by_region(_sds(self.reference, self.x), _sds(run, x))

    def noise_floor(self) -> dict[str, float]:
        return self._by_region(*(_widths(self.reference, self.x, half) for half in (0, 1)))

    def _by_region(self, reference: np.ndarray, run: np.ndarray) -> dict[str, float]:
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


def _sds(run: PosteriorRun, x: np.ndarray) -> np.ndarray:
    target, parts = run.preprocessor.target, []
    for mixture in _mixtures(run, x, None):
        moments = unwarped(mixture, target.warp)
        assert isinstance(moments, NumericMixture)
        parts.append(moments.sd * target.scale)
    return np.concatenate(parts)
