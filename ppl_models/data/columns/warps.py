"""Monotone warps of a column, which straighten a skewed one and keep a bounded one within its bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

UNBOUNDED = 1e30  # It stands for infinity, which JSON lacks.
STRAIGHT = 1e3  # A width of so many sds leaves a column as it is.

# A bound matters if the nearest value is within so many sds of it. Positive quantities are common, but the
# values of one can lie under 1 or 100 by chance, so those bounds must be nearer.
_NEAR_ZERO, _NEAR_FULL = 1.0, 0.5
# Nor may they just thin out there. A normal sample like them must be expected to have so many values beyond
# the bound or, if they come near zero too, so large a share.
_MISSING, _MISSING_SHARE = 2.0, 0.001
_FULL_SCALES = (1.0, 100.0)  # of shares and of percentages
_SOFTNESSES = np.geomspace(0.01, 100, 17)  # in sds: from a straight line to a logarithm
# A warp makes the values of a lopsided column more likely to be normal by so many nats each, as it does when
# they span orders of magnitude.
_LOPSIDED = 1.0


@dataclass(frozen=True)
class Warp:
    """An increasing map of the real line onto itself. Arrays in place of the numbers make it several maps.

    Its curve is asinh((v − `centre`) / `width`), which runs from a straight line to a logarithm. Within about
    `softness` of where that curve meets `low` or `high`, it also turns into the logarithm of the distance to
    that bound. Outside `start` to `end` it goes on straight, so that its inverse cannot stretch a tail
    without limit. The result is less `shift`, and divided by `scale`.
    """

    centre: Any
    width: Any
    low: Any = -UNBOUNDED
    high: Any = UNBOUNDED
    softness: Any = 1.0
    start: Any = -UNBOUNDED / 2
    end: Any = UNBOUNDED / 2
    shift: Any = 0.0
    scale: Any = 1.0

    @classmethod
    def stacked(cls, warps: Sequence[Self | None]) -> Self:
        """With an entry for each of the `warps`, where None is the identity."""
        identity = cls(0.0, 1e8, scale=1e-8)
        return cls(*np.transpose([[*vars(warp or identity).values()] for warp in warps]))

    def __getitem__(self, index: np.ndarray | slice | int) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        xp = _namespace(values)
        inside = xp.clip(values, self.start, self.end)
        bent = self._bent(inside)
        if self.is_bounded:
            above, below = (xp.log(-xp.expm1(-gap)) for gap in self._gaps(bent))
            bent = bent + self.softness * (above - below)
        warped = (bent - self.shift) / self.scale
        if xp is np and np.all(values == inside):
            return warped
        return warped + self.slope(inside) * (values - inside)

    def slope(self, values: np.ndarray) -> np.ndarray:
        xp = _namespace(values)
        inside = xp.clip(values, self.start, self.end)
        slope = 1 / xp.hypot(inside - self.centre, self.width) / self.scale
        if not self.is_bounded:
            return slope
        return slope * (1 - sum(xp.exp(-gap) / xp.expm1(-gap) for gap in self._gaps(self._bent(inside))))

    def inverse(self, warped: np.ndarray) -> np.ndarray:
        start, end, xp = np.asarray(self.start), np.asarray(self.end), _namespace(warped)
        inside = xp.clip(warped, self(start), self(end))
        bent = inside * self.scale + self.shift
        for edge, side in zip(self._edges, (-1, 1), strict=True):
            if np.isfinite(edge).any():  # Each bound is approached by a softplus.
                beyond = side * (inside * self.scale + self.shift - edge) / self.softness
                bent = bent - side * self.softness * (beyond.clip(0) + xp.log1p(xp.exp(-xp.abs(beyond))))
        slope = xp.where(warped < inside, self.slope(start), self.slope(end))
        return self.centre + self.width * xp.sinh(bent) + (warped - inside) / slope

    def within_bounds(self, warped: np.ndarray) -> np.ndarray:
        """The inverse, for predictions. What reaches a bound, but for rounding, is that bound exactly."""
        values, xp = self.inverse(warped), _namespace(warped)
        if not self.is_bounded:
            return values
        is_low = values <= self.low + 1e-4 * (self.start - self.low)
        return xp.where(is_low, self.low, xp.minimum(values, self.high))

    @property
    def is_bounded(self) -> bool:
        return bool(np.any((self.low > -UNBOUNDED) | (self.high < UNBOUNDED)))

    def standardising(self, values: np.ndarray) -> Self:
        """The same curve, scaled to give these values a mean of 0 and an sd of 1."""
        warped = replace(self, shift=0.0, scale=1.0)(values)
        return replace(self, shift=warped.mean(axis=0).tolist(), scale=warped.std(axis=0).tolist())

    def of_target(self, values: np.ndarray) -> Self:
        """The same curve, standardising, and straight from one more range beyond these values.

        By a bound it is straight only much nearer to that than any value is, unless some lie on it.
        """
        inner = values[(self.low < values) & (values < self.high)]
        start, end = inner.min() - np.ptp(inner), inner.max() + np.ptp(inner)
        if self.low > -UNBOUNDED:
            start = self.low + (inner.min() - self.low) / (2 if self.low in values else 100)
        if self.high < UNBOUNDED:
            end = self.high - (self.high - inner.max()) / (2 if self.high in values else 100)
        return replace(self, start=float(start), end=float(end)).standardising(values)

    def _bent(self, values: np.ndarray | float) -> np.ndarray:
        return _namespace(values).arcsinh((values - self.centre) / self.width)

    @property
    def _edges(self) -> list[np.ndarray]:
        bounds = (self.low, -np.inf), (self.high, np.inf)
        return [np.where(abs(bound) < UNBOUNDED, self._bent(bound), far) for bound, far in bounds]

    def _gaps(self, bent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._edges
        return (bent - low) / self.softness, (high - bent) / self.softness


def _namespace(values: object) -> Any:
    """A warp also takes the arrays that JAX traces."""
    return jnp if isinstance(values, jax.Array) else np


def bounds_of(values: np.ndarray) -> tuple[float, float]:
    """Those that the values respect, and come near enough for it to matter: 0, and perhaps 1 or 100."""
    if values.min() < 0:
        return -UNBOUNDED, UNBOUNDED
    sd = values.std()
    is_near_zero = values.min() < _NEAR_ZERO * sd
    for full in _FULL_SCALES:
        if 0 <= full - values.max() < _NEAR_FULL * sd:
            beyond = ndtr((values.mean() - full) / sd)
            if beyond * len(values) > _MISSING or (is_near_zero and beyond > _MISSING_SHARE):
                return 0.0, full
    return 0.0 if is_near_zero else -UNBOUNDED, UNBOUNDED


def normality(warp: Warp, values: np.ndarray) -> float:
    """The mean log density of the values, if they are normal once warped, up to a constant."""
    return float(np.log(warp.slope(values)).mean() - np.log(warp(values).std()))


def bounding_warps(values: np.ndarray, low: float, high: float) -> list[Warp]:
    """Those with these bounds and no other bend, from a straight line to a logarithm."""
    inner = values[(low < values) & (values < high)]
    straight = Warp(float(inner.mean()), float(STRAIGHT * inner.std()), low, high)
    return [replace(straight, softness=float(softness / STRAIGHT)) for softness in _SOFTNESSES]


def bounding_warp(values: np.ndarray, low: float, high: float) -> Warp:
    """The one of those under which the values are most nearly normal."""
    inner = values[(low < values) & (values < high)]
    return max(bounding_warps(values, low, high), key=lambda warp: normality(warp, inner)).of_target(values)


def bending_warps(values: np.ndarray) -> list[Warp]:
    """They bend at either end, for a skewed column, or at the median, for two long tails."""
    distinct, sd = np.unique(values), values.std()
    ends = distinct[[0, -1] if np.mean(values) >= np.median(values) else [-1, 0]]
    warps = []
    for centre in (*ends, np.median(values)):
        narrowest = least_width(values, centre) if centre in ends else sd / 10
        warps += [Warp(float(centre), float(width)) for width in np.geomspace(3 * sd, narrowest, 12)]
    return warps


def bending_warp(values: np.ndarray) -> Warp:
    """The one of those under which the values are most nearly normal."""
    return max(bending_warps(values), key=lambda warp: normality(warp, values)).standardising(values)


def warp_if_lopsided(values: np.ndarray) -> Warp | None:
    """For an input whose effect on the target cannot be judged."""
    if not np.ptp(values):
        return None
    warp = bending_warp(values)
    return warp if normality(warp, values) + np.log(values.std()) > _LOPSIDED else None


def least_width(values: np.ndarray, centre: float) -> float:
    """A narrower bend would single out the few values at its centre, whose density then has no limit."""
    gaps = np.sort(np.abs(np.unique(values) - centre))
    return float(min(gaps[min(2, len(gaps) - 1)], values.std()))
