"""Which rows of a table are of one station, and whether its frames are those of a network."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ppl_models.errors import InputError

FEWEST_STATIONS = 8  # With fewer, too few are left to learn how they covary once one is held out.

_SAME_PLACE = 2e-4  # of the network's extent. A station's position is often given anew, to other digits.


def station_index(places: np.ndarray) -> np.ndarray:
    """For each row, from zero."""
    cells = np.round(places / (_SAME_PLACE * np.ptp(places, axis=0).max() or 1))
    cells, rows = np.unique(cells @ [1, 1j], return_inverse=True)
    pairs = KDTree(np.c_[cells.real, cells.imag]).query_pairs(1.5, output_type="ndarray")
    return connected_components(coo_array((np.ones(len(pairs)), pairs.T), [len(cells)] * 2))[1][rows]


def require_stations(count: int) -> None:
    if count < FEWEST_STATIONS:
        raise InputError(
            f"Only {count} station(s) have readings, and training needs {FEWEST_STATIONS}. Add more."
        )


def repeats(places: np.ndarray, frames: Sequence[np.ndarray]) -> bool:
    """Whether places are often read twice in one frame, as when a column that tells them apart is unused."""
    some = [places[rows] for rows in frames[:: len(frames) // 100 + 1]]
    return sum(len(np.unique(one, axis=0)) for one in some) < 0.75 * sum(map(len, some))


def require_network(places: np.ndarray, frames: Sequence[np.ndarray], *, may_repeat: bool) -> None:
    """`frames` has the rows of each."""
    if not may_repeat and repeats(places, frames):
        raise InputError(
            "Most stations have several readings in one frame, so some column that tells those apart is not "
            "used. Put the date and the time in one column called time, or name the frames with --series."
        )
    if len(frames) >= FEWEST_STATIONS and np.median([len(rows) for rows in frames]) < 2:
        every = places[np.concatenate(frames)]
        if station_index(every).max() + 1 >= FEWEST_STATIONS:
            raise InputError(
                "Most frames hold a single reading. A frame is all the stations at one time, so round their "
                "times to the hour or the day."
            )
