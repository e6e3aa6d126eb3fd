"""The search for the warps and the noise that suit one numeric target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl_models.data.columns.warps import UNBOUNDED, Warp, bending_warp
from ppl_models.models.selection import residuals
from ppl_models.models.selection.surrogate import Features, LeftOut, Surrogate

_PRICE = 1.5  # the nats that each bend must gain. It has two parameters, and the prior holds both back.
# Divided by the rows, this adds to the price, as in the corrected AIC. On ten rows a needless bend gained as
# much as 2.5 nats by chance, and then left the intervals far too narrow.
_SURCHARGE = 24.0
_FAR_OUT = 3.0  # interquartile ranges beyond a quartile, which is Tukey's outer fence
_BY_CHANCE = 4.0  # the nats by which a bend may make an even sample look more normal
_FIRST_SPREAD = 0.3  # With one input, the noise then varies about twofold.
_MOST_COPIES = 3  # of one value of a continuous target. A warp would gain without limit by spreading more.


class Findings(NamedTuple):
    """What a search found on some `rows`.

    Attributes:
        warps: Of each graded feature, and last of the target. They standardise those rows.
        gains: What each bend gains in nats, which is zero for a column that has none.
        noise_spread: As in `Surrogate`.
    """

    rows: np.ndarray
    warps: Warp
    gains: np.ndarray
    noise_spread: float
    has_heavy_tails: bool
    left_out: LeftOut

    def warp(self, place: int) -> Warp:
        """The curve of one column, not yet scaled to any rows."""
        one = self.warps
        return Warp(
            *(float(part[place]) for part in (one.centre, one.width, one.low, one.high, one.softness))
        )


def search(
    x: np.ndarray,
    y: np.ndarray,
    sample: np.ndarray,
    features: Features,
    bounds: tuple[float, float],
    may_bend: np.ndarray,
) -> Findings:
    """On a `sample` of the rows, though the tails are judged on them all, since outliers are few.

    `may_bend` has an entry for each graded feature, and last for the target.
    """
    rows, sampled_x, sampled_y = _untied(x[sample], y[sample], bounds)
    plain = Surrogate.unwarped(sampled_x, sampled_y, features, bounds)
    if may_bend[-1] and bounds == (0, UNBOUNDED):
        # A soft bound can pass for a logarithm on the rows at hand, with an upper tail that is far too light.
        # So a positive target always bends, by default at about one sd from zero.
        widths = np.append(plain.usual_widths[:-1], 0.0)
        parameters = plain.parameters._replace(log_widths=widths)
        plain = replace(plain, bends=_is_last(may_bend), usual_widths=widths, parameters=parameters)
    plain = plain.fitted()
    best, gains = _bent(plain, _first_bends(plain, may_bend))

    # Outliers and uneven noise pull the warps out of shape, so with either the search is made again.
    if residuals.has_heavy_tails(found := best.left_out().residuals):
        best = replace(best, inflation=residuals.inflation(found)).fitted()
    uneven = best.with_noise_spread(_FIRST_SPREAD / np.sqrt(features.columns.max() + 1)).fitted()
    cost, spread = uneven.noise_evidence()
    if best.loss - uneven.loss - cost > residuals.EVIDENCE:
        best = uneven.with_noise_spread(spread)
    if best.noise_spread or np.max(best.inflation) > 1:
        plain = replace(plain, noise_spread=best.noise_spread, inflation=best.inflation).fitted()
        best, gains = _bent(plain, [replace(best.anchored(), bends=best.bends | _is_last(may_bend))])
    spread, left_out = best.noise_spread and best.noise_evidence()[1], best.left_out()
    warps = best.warps.standardising(best.values)
    if len(sample) < len(y):
        _, x, y = _untied(x, y, bounds)
        best = replace(best, x=x, y=y, inflation=1.0)
    has_heavy_tails = residuals.has_heavy_tails(best.left_out().residuals)
    return Findings(sample[rows], warps, gains, spread, has_heavy_tails, left_out)


def _first_bends(plain: Surrogate, may_bend: np.ndarray) -> list[Surrogate]:
    """Two starts: slight bends, and those that make each column most nearly normal."""
    values = plain.values
    normal = Warp.stacked([bending_warp(column) for column in values.T])
    slight = replace(
        plain, anchors=np.where(plain.bends, plain.anchors, np.median(values, axis=0)), bends=may_bend
    )
    widths = np.log(normal.width / values.std(axis=0))
    start = Surrogate.unwarped(plain.x, plain.y, plain.features, plain.bounds).parameters
    usual = np.append(widths[:-1], plain.usual_widths[-1])  # A prior may depend on the inputs alone.
    sharp = replace(
        slight, anchors=normal.centre, usual_widths=usual, parameters=start._replace(log_widths=widths)
    )
    return [slight.fitted().anchored(), sharp]


def _bent(plain: Surrogate, starts: list[Surrogate]) -> tuple[Surrogate, np.ndarray]:
    """The best fit from some `starts`, with only the bends that pay their price, and what each gains."""
    price = _PRICE + _SURCHARGE / len(plain.y)
    candidates = [(plain, np.zeros(len(plain.bends)))]
    for start in starts:
        if start.bends.any():
            fit = start.fitted()
            gains, loss = _credits(fit, price), fit.loss
            for column in np.flatnonzero(fit.bends):
                gains[column] += replace(fit, bends=fit.bends & (np.arange(len(gains)) != column)).loss - loss
            kept = (gains > price) | plain.bends
            pruned = fit if np.array_equal(kept, fit.bends) else replace(fit, bends=kept).fitted()
            candidates.append((pruned, gains * kept))
    return min(candidates, key=lambda one: one[0].loss + (price - _credits(one[0], price)) @ one[0].bends)


def _credits(fit: Surrogate, price: float) -> np.ndarray:
    """The nats by which each bend is favoured for drawing in the long tail of an input.

    New rows often lie far out in such a tail, where a straight line would be extrapolated wildly. So if the
    target cannot tell, the input is warped.
    """
    warps, values = fit.warps, fit.values
    gains = np.log(warps.slope(values)).mean(axis=0) + np.log(values.std(axis=0) / warps(values).std(axis=0))
    quartiles = np.quantile(values, [0.25, 0.75], axis=0)
    beyond = np.maximum(quartiles[0] - values.min(axis=0), values.max(axis=0) - quartiles[1])
    has_a_tail = (beyond > _FAR_OUT * np.ptp(quartiles, axis=0)) & ~_is_last(np.ones(len(gains), bool))
    return np.clip(len(values) * gains - _BY_CHANCE, 0, price + _PRICE) * has_a_tail


def _is_last(may_bend: np.ndarray) -> np.ndarray:
    return may_bend & (np.arange(len(may_bend)) == len(may_bend) - 1)


def _untied(x: np.ndarray, y: np.ndarray, bounds: tuple[float, float]) -> tuple[np.ndarray, ...]:
    """The rows to use, their inputs, and their targets with rounding undone at random and none on a bound."""
    distinct, codes = np.unique(y, return_inverse=True)
    copies = np.tril(codes[:, None] == codes).sum(axis=1)
    is_continuous = np.median(np.bincount(codes)) == 1 and len(distinct) > len(y) / 4
    rows = np.flatnonzero((copies <= _MOST_COPIES) | (not is_continuous))
    gaps, uniform = np.diff(distinct), np.random.default_rng(0).uniform(0.01, 0.99, len(y))
    spread = y + gaps.min() * (uniform - 0.5) * (len(distinct) < len(y))
    spread = np.where((bounds[0] < spread) & (spread < bounds[1]), spread, y)
    spread = np.where(y == bounds[0], y + gaps[0] * uniform / 2, spread)
    x = x[rows] + 1e-9 * np.arange(len(rows))[:, None] * (np.ptp(x[rows], axis=0) == 0)  # No sd may be zero.
    return rows, x, np.where(y == bounds[1], y - gaps[-1] * uniform / 2, spread)[rows]
