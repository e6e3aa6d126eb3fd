"""Columns of labels, as categories or classes. Another letter case or spacing is the same label."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import as_labels, folded
from ppl_models.errors import listing, warn


def distinct_labels(column: pd.Series, *, exact: bool) -> list[str]:
    """In order of first appearance, each in its commonest spelling unless all are to be kept `exact`."""
    counts, spellings = as_labels(column).value_counts(sort=False), dict[str, list[str]]()
    if exact:
        return list(counts.index)
    for label in counts.index:
        spellings.setdefault(folded(label), []).append(label)
    return [max(alike, key=counts.__getitem__) for alike in spellings.values()]


def warn_of_spellings(column: pd.Series, labels: Sequence[str]) -> None:
    remedy = "list the column in data.categorical"
    if merged := [label for label in as_labels(column).unique() if label not in labels]:
        warn(
            f"In {column.name!r}, {listing(merged)} differ from other labels only in case or spacing, and "
            f"count as those. To keep them apart, {remedy}."
        )
    plain = pd.Index(labels).str.casefold().str.replace(r"[\s.,]", "", regex=True)
    if plain.has_duplicates:
        warn(
            f"Column {column.name!r} has labels that differ only in punctuation, and are kept apart: "
            f"{listing(pd.Index(labels)[plain.duplicated(keep=False)])}. If they are one, spell them alike; "
            f"if not, {remedy}."
        )


def label_codes(column: pd.Series, known: Sequence[str]) -> np.ndarray:
    """Each cell's position among the `known` labels, or −1."""
    plain = [folded(label) for label in known]
    loose = {label: place for place, label in enumerate(plain)} if len(set(plain)) == len(plain) else {}
    exact = {label: place for place, label in enumerate(known)}
    codes, labels = pd.factorize(as_labels(column))
    return np.array([exact.get(label, loose.get(folded(label), -1)) for label in labels], int)[codes]
