"""Dividing rows between training and testing."""

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import as_labels
from ppl_models.data.io.dataframes import require_columns
from ppl_models.errors import InputError


def hold_out(
    frame: pd.DataFrame, fraction: float, seed: int, group: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test rows, with a random `fraction` of them, or of their groups, in the second."""
    require_columns(frame, [group] if group else [], "group")
    members = pd.factorize(as_labels(frame[group]))[0] if group else np.arange(len(frame))
    total = members.max() + 1
    count = round(fraction * total) if 0 < fraction < 1 else 0
    if not 0 < count < total:
        raise InputError(
            f"Cannot hold out a fraction {fraction} of {total} {'groups' if group else 'rows'}. "
            "Give a fraction between 0 and 1 that leaves rows on both sides, such as 0.2."
        )
    held = np.random.default_rng(seed).permutation(total)[members] < count
    return frame[~held], frame[held]


def some_rows(frame: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """At most `count`, chosen at random and kept in order."""
    if not isinstance(count, int | np.integer) or count < 5:
        raise InputError(f"A subsample cannot have {count!r} rows. Give a whole number, such as 1000.")
    return frame[np.random.default_rng([seed, 1]).permutation(len(frame)) < count]


def uci_split(frame: pd.DataFrame, split: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One of the standard 90/10 splits of Hernández-Lobato and Adams (2015)."""
    rng = np.random.RandomState(1)
    order = [rng.permutation(len(frame)) for _ in range(split + 1)][-1]
    cut = round(0.9 * len(frame))
    return frame.iloc[order[:cut]], frame.iloc[order[cut:]]
