"""What a comparison finds about one run."""

from dataclasses import dataclass, field

from ppl_models.results import Result
from ppl_models.runs.run import PosteriorRun
from ppl_models.runs.score import Score

ByRegion = dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class Assessment(Result):
    """How far one run is from the reference. Each mapping is by region.

    Attributes:
        run: The run's file, or its label if it has none.
        rank: Its place by `distance`, where 1 is nearest the reference.
        distance: The mean Hellinger distance between its marginals and the reference's, from 0 to 1.
        joint_distance: Each probe's largest error in its correlation with another probe, on average. It is
            None for a single network, and for an answer without draws.
        interval_ratio: The width of its 90% interval for a new observation ÷ the reference's, as the 5th or
            the 95th percentile over probes, whichever is further from 1. Classes have none.
        verdict: The worst of `verdicts`; or `overconfident`, if only the correlations are wrong.
        overconfidence: Reference sd ÷ the run's sd, as the 95th percentile over probes.
        underconfidence: The inverse ratio, likewise.
        mean_error: The difference of means in reference sds, likewise.
        at_least: Where `overconfidence` is a lower bound, because the reference has not converged.
        reasons: Why a region's figure is None, or its verdict `unknown`.
        seconds: The time of its fit, or None if an outside method did not give it.
        agreement: For classes, the share of points at which its likeliest class is the reference's. The
            points are the test rows, or the probes if there are none or an outside method is compared.
        total_variation: For classes, the mean total variation distance from the reference at those points.
    """

    run: str
    inference: str
    backend: str
    rank: int = 1
    distance: float
    joint_distance: float | None
    interval_ratio: ByRegion
    verdict: str
    verdicts: dict[str, str | None]
    overconfidence: ByRegion
    underconfidence: ByRegion
    mean_error: ByRegion
    at_least: dict[str, bool]
    reasons: dict[str, str]
    converged: bool
    seconds: float | None
    score: Score | None
    agreement: float | None = None
    total_variation: float | None = None
    source: PosteriorRun = field(repr=False)
    past_limit: dict[str, list[str]] = field(repr=False)  # for each measure, the regions in which it convicts
    has_wrong_correlations: bool = field(repr=False)

    def worst_interval(self) -> tuple[str | None, float | None]:
        """The region whose `interval_ratio` is furthest from 1, and that ratio."""
        found = [(name, ratio) for name, ratio in self.interval_ratio.items() if ratio is not None]
        return max(found, key=lambda pair: max(pair[1], 1 / max(pair[1], 1e-9)), default=(None, None))
