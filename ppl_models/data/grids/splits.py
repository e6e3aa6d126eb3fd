"""Which frames or patches of a field are trained on, and which are held out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_models.data.grids.dimensions import TIME, Key, in_time
from ppl_models.data.grids.lattice import Box
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.survey import Survey
from ppl_models.errors import InputError

_FEWEST_FRAMES = 6  # With fewer, patches of the grid are held out instead.
_BLOCKS = 6  # of held-out times, so that a year of frames has some in every season


class Split(NamedTuple):
    """Some frames, the cells whose values may be in a context, and those among them that are predicted."""

    keys: list[Key]
    visible: np.ndarray
    scored: np.ndarray


def split_frames(layer: Layer, box: Box, share: float) -> tuple[Split, Split, str]:
    """A block at the end of each of a few stretches of time, so that every season has one."""
    keys, everywhere = list(layer.frames), np.ones(box.shape, bool)
    if is_dated := TIME in layer.match.labels:
        keys.sort(key=lambda key: in_time(dict(key)[TIME]))
        turns = pd.factorize(np.array([dict(key)[TIME] for key in keys]))[0]
    else:
        turns = np.arange(len(keys))
    if (count := turns.max() + 1) < _FEWEST_FRAMES:
        side = int(np.clip(min(box.shape) // 6, 2, 8))
        rows, columns = np.indices(box.shape) // side
        held = (2 * rows + columns + 1) % max(round(1 / share), 2) == 0
        return Split(keys, ~held, ~held), Split(keys, everywhere, held), "held-out patches"
    stretches = np.array_split(np.arange(count), int(np.clip(count * share / 2, 1, _BLOCKS)))
    held = np.isin(
        turns, np.hstack([days[-np.clip(round(share * len(days)), 1, len(days) - 1) :] for days in stretches])
    )
    training, validation = (
        Split([keys[index] for index in np.flatnonzero(part)], everywhere, everywhere)
        for part in (~held, held)
    )
    return training, validation, "held-out times" if is_dated else "held-out frames"


def require_values(survey: Survey, held: Survey, held_out: str) -> None:
    title = survey.layer.title
    if not survey.count.any() and not held.count.any():
        raise InputError(f"{title} is all NaN. Give a field with values in it.")
    if not survey.count.any() or not held.count.any():
        raise InputError(
            f"{title} has values only {'in' if held.count.any() else 'outside'} the {held_out}. Leave out "
            "its empty parts, or change train.validation_share."
        )
    if survey.is_flat:
        raise InputError(f"{title} is {survey.low:g} everywhere, so there is nothing to learn. Check it.")


def filled(split: Split, surveys: Sequence[Survey]) -> Split:
    has_values = np.any([survey.filled for survey in surveys], axis=0)
    return split._replace(keys=[split.keys[index] for index in np.flatnonzero(has_values)])
