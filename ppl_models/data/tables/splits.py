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
    (held,) = held_out_rows(frame, fraction, None, seed, group)
    return frame[~held], frame[held]


def held_out_rows(
    frame: pd.DataFrame,
    fraction: float | None,
    folds: int | None,
    seed: int,
    group: str | None = None,
    classes: np.ndarray | None = None,
) -> list[np.ndarray]:
    """A mask of the test rows for a `fraction`, or one for each of the `folds`.

    A group stays whole. Without groups, each of the `classes` is spread evenly.
    """
    require_columns(frame, [group] if group else [], "group")
    members = pd.factorize(pd.Index(as_labels(frame[group])))[0] if group else np.arange(len(frame))
    total, what = members.max() + 1, "groups" if group else "rows"
    places = np.random.default_rng(seed).permutation(total)
    if is_stratified := classes is not None and not group:
        places = np.argsort(np.lexsort((places, classes)))
    if folds is not None:
        if fraction is not None:
            raise InputError("A holdout fraction and folds were both given. Choose one.")
        if not isinstance(folds, int | np.integer) or not 2 <= folds <= total:
            raise InputError(
                f"Cannot make {folds} folds of {total} {what}. Give from 2 to {total}, such as 5."
            )
        return [places[members] % folds == fold for fold in range(folds)]
    count = round(fraction * total) if fraction and 0 < fraction < 1 else 0
    if not 0 < count < total:
        raise InputError(
            f"Cannot hold out a fraction {fraction} of {total} {what}. "
            "Give a fraction between 0 and 1 that leaves rows on both sides, such as 0.2."
        )
    held = (np.arange(count) + 0.5) * total // count if is_stratified else np.arange(count)
    return [np.isin(places[members], held)]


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
