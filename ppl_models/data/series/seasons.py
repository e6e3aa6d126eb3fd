"""Finding the cycles of long series, as sharp lines in their periodogram."""

from collections.abc import Sequence

import numpy as np
import scipy
from scipy.special import chdtri

from ppl_models.data.series.wander import Series, Wander

CALENDAR = (1.0, 7.0, 365.25)  # days
FEWEST_CYCLES = 1.9  # One cycle cannot be told from a wander, and two whole years may lack a day or so.

_CELLS_TO_A_GAP, _MOST_CELLS = 4, 2**19  # of the grid on which points are binned
_PADDING = 4  # frequencies to each independent one
_NEIGHBOURS = 24  # independent frequencies on each side, whose median is the level that a line stands above
# Of a false line in a whole search, and at one period of the calendar. The level is itself a noisy estimate,
# so these are far smaller than the chances that result, which are about one in a hundred.
_SEARCH_CHANCE, _CALENDAR_CHANCE = 1e-7, 1e-4


def next_period(
    series: Sequence[Series], wander: Wander, gap: float, calendar: Sequence[float], known: Sequence[float]
) -> float | None:
    """The clearest cycle in some residuals, if any. One that fits a period of the `calendar` is that.

    `known` are the frequencies that were tried already. A line beside one is only its change in strength.
    """
    stretches = [one for whole in series for one in _stretches(*whole, gap)]
    extent, whole_extent = (max(np.ptp(x) for x, _ in parts) for parts in (stretches, series))
    whitened = [(x - x[0], wander.solve(x, (y - y.mean())[:, None])[0][:, 0]) for x, y in stretches]
    step = max(gap / _CELLS_TO_A_GAP, extent / _MOST_CELLS)
    size = scipy.fft.next_fast_len(int(_PADDING * (extent / step + 2)))
    frequency = np.arange(int(min(0.5 / gap * step, 0.5) * size)) / (size * step)
    tapered = [(x, y * np.sin(np.pi * (x + gap) / (x[-1] + 2 * gap))) for x, y in whitened]
    power = wander.spectrum(frequency, gap) * sum(
        np.abs(scipy.fft.rfft(np.bincount(np.round(x / step).astype(int), y), size)[: len(frequency)]) ** 2
        for x, y in tapered
    )
    level = scipy.ndimage.median_filter(power[::_PADDING], 2 * _NEIGHBOURS + 1, mode="mirror")
    ratio = power / np.maximum(np.repeat(level, _PADDING)[: len(power)], 1e-300)
    is_open = frequency * extent >= FEWEST_CYCLES - 0.5
    for line in known:
        is_open &= np.abs(frequency - line) * extent > np.clip(0.02 * line * extent, 1.5, _NEIGHBOURS)

    def limit(chance: float) -> float:
        freedom = 2 * sum(len(x) for x, _ in stretches) ** 2 / sum(len(x) ** 2 for x, _ in stretches)
        return float(chdtri(freedom, chance) / chdtri(freedom, 0.5))

    for period in calendar:
        place = round(size * step / period)
        if (
            extent >= FEWEST_CYCLES * period
            and place < len(ratio)
            and (ratio * is_open)[place] > limit(_CALENDAR_CHANCE)
        ):
            return period
    if not len(ratio) or (ratio * is_open).max() < limit(_SEARCH_CHANCE * _PADDING / len(ratio)):
        return None

    def misfit(at: float) -> float:
        return -sum(_explained(x, y, wander, at) for x, y in series)

    offsets = np.linspace(-0.5, 0.5, min(int(4 * whole_extent / extent), 200) + 1) / extent
    near = min(frequency[(ratio * is_open).argmax()] + offsets, key=misfit) + np.diff(offsets)[0] * np.array(
        [-1, 1]
    )
    found = scipy.optimize.minimize_scalar(misfit, bounds=near, options={"xatol": 1e-4 / whole_extent}).x
    for period in calendar:  # It may be one of the first harmonics of such a period.
        harmonic = round(found * period)
        if (
            1 <= harmonic <= 4
            and abs(found - harmonic / period) * extent < 0.25
            and extent >= FEWEST_CYCLES * period
        ):
            return period
    return 1 / found if found * extent >= FEWEST_CYCLES else None


def waves(x: np.ndarray, frequencies: Sequence[float]) -> np.ndarray:
    """A cosine and a sine for each frequency, in turn."""
    angle = 2 * np.pi * np.outer(x, frequencies)
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1).reshape(len(x), 2 * len(frequencies))


def _stretches(x: np.ndarray, y: np.ndarray, gap: float) -> list[Series]:
    """A series, cut wherever much of it is missing, which would blur its lines."""
    cuts = np.flatnonzero(np.diff(x) > max(0.3 * np.ptp(x), 50 * gap)) + 1
    return [
        part for part in zip(np.split(x, cuts), np.split(y, cuts), strict=True) if np.ptp(part[0]) > 0
    ] or [(x, y)]


def _explained(x: np.ndarray, y: np.ndarray, wander: Wander, frequency: float) -> float:
    """The χ² of a wave and a line, by generalised least squares."""
    design = np.column_stack([np.ones(len(x)), x - x.mean(), waves(x, [frequency])])
    solved = wander.solve(x, design)[0]
    return float(y @ solved @ np.linalg.lstsq(design.T @ solved, solved.T @ y)[0])
