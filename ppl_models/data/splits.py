"""Dividing rows between training and testing."""

import numpy as np
import pandas as pd

from ppl_models.errors import InputError


def hold_out(frame: pd.DataFrame, fraction: float, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test rows, with a random `fraction` of them in the second."""
    count = round(fraction * len(frame)) if 0 < fraction < 1 else 0
    if not 0 < count < len(frame):
        raise InputError(
            f"Cannot hold out a fraction {fraction} of {len(frame)} rows. "
            "Give a fraction between 0 and 1 that leaves rows on both sides, such as 0.2."
        )
    held = np.random.default_rng(seed).permutation(len(frame)) < count
    return frame[~held], frame[held]


def uci_split(frame: pd.DataFrame, split: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One of the standard 90/10 splits of Hernández-Lobato and Adams (2015)."""
    rng = np.random.RandomState(1)
    order = [rng.permutation(len(frame)) for _ in range(split + 1)][-1]
    cut = round(0.9 * len(frame))
    return frame.iloc[order[:cut]], frame.iloc[order[cut:]]
