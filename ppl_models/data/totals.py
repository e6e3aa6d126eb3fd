"""Rows that sum up the others, such as a last one labelled Total."""

import re

import numpy as np
import pandas as pd

from ppl_models.data.columns import LINE, as_text, holds_numbers, is_missing, is_number, parsed, warn
from ppl_models.errors import listing

# These label nothing but a summary. The others are also levels, such as the `average` of a rating.
_TOTAL = (
    r"(?:grand |sub-?|overall |column )?"
    r"(?:total[se]?|totaal|sums?|summe|somme|gesamt(?:summe|ergebnis)?|means?)"
)
_OTHER = (
    r"average|avg|median|min(?:imum)?|max(?:imum)?|sd|se|sem|std(?: ?dev)?|stdev|standard deviation"
    r"|variance|count|n|all|overall|mittelwert|moyenne|media|promedio"
)
_LABEL = re.compile(rf"(?:({_TOTAL})|{_OTHER})\.?(?: ?\(.*\))?:?", re.IGNORECASE)
_MOST_SUMMARIES, _FEWEST_ROWS = 12, 4
_STATISTICS = (
    np.nansum,
    np.nanmean,
    np.nanmedian,
    np.nanmin,
    np.nanmax,
    np.nanstd,
    pd.Series.std,
    pd.Series.count,
)


def is_summary_label(cell: object) -> bool:
    return isinstance(cell, str) and bool(_LABEL.fullmatch(cell.strip()))


def without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Less the summaries at its end or in its first row, which a warning names."""
    if len(frame) <= _FEWEST_ROWS:
        return frame
    labels = _labelled_end(frame) or _labelled_start(frame) or _unlabelled_sum(frame)
    if not labels:
        return frame
    word = "line" if frame.index.name == LINE else "row"
    places = [frame.index[row] if word == "line" else row + 1 for row in labels]
    warn(
        f"Left out {len(labels)} row(s) that sum up the others: {listing(dict.fromkeys(labels.values()))}, "
        f"from {word} {min(places)}. To keep such a row, move it among the others."
    )
    frame = frame.iloc[np.setdiff1d(np.arange(len(frame)), list(labels))]
    end = len(frame)
    while end and is_missing(frame.iloc[end - 1]).all():
        end -= 1
    return frame.iloc[:end].infer_objects()


def _label_columns(frame: pd.DataFrame, row: int) -> list[pd.Series]:
    """Those whose cell in a `row` is a summary's label. A DataFrame may have it in its index."""
    found = [frame.iloc[:, place] for place, cell in enumerate(frame.iloc[row]) if is_summary_label(cell)]
    return found + ([frame.index.to_series()] if is_summary_label(frame.index[row]) else [])


def _labelled_end(frame: pd.DataFrame) -> dict[int, str]:
    for column in _label_columns(frame, -1):
        cells = as_text(column).fillna("").reset_index(drop=True)
        start = len(cells)
        while (
            start
            and (is_summary_label(cells[start - 1]) or not cells[start - 1])
            and len(cells) - start < _MOST_SUMMARIES
        ):
            start -= 1
        labels = cells[start:][cells[start:] != ""]
        first = int(labels.index[0])
        if cells[first:].str.lower().str.startswith("grand").any():  # as a spreadsheet's subtotals end
            groups = cells[cells.str.fullmatch(rf"(?:.* )?{_TOTAL}", case=False)]
            return {**groups.to_dict(), **labels.to_dict()}
        if first < _FEWEST_ROWS or labels.duplicated().any() or cells[:first].isin(labels).any():
            continue
        is_plain = any(_is_total(label) for label in labels) or holds_numbers(column.iloc[:first])
        if is_plain or _summarises(frame.iloc[first], frame.iloc[:first], _STATISTICS):
            return labels.to_dict()
    return {}


def _labelled_start(frame: pd.DataFrame) -> dict[int, str]:
    for column in _label_columns(frame, 0):
        if _is_total(column.iloc[0]) and _summarises(frame.iloc[0], frame.iloc[1:], _STATISTICS[:2]):
            return {0: column.iloc[0].strip()}
    return {}


def _unlabelled_sum(frame: pd.DataFrame) -> dict[int, str]:
    is_sum = _summarises(frame.iloc[-1], frame.iloc[:-1], _STATISTICS[:1], every=True)
    return {len(frame) - 1: "the columns' sums"} if is_sum else {}


def _is_total(label: str) -> bool:
    return bool((match := _LABEL.fullmatch(label.strip())) and match[1])


def _summarises(row: pd.Series, rows: pd.DataFrame, statistics: tuple, *, every: bool = False) -> bool:
    """Whether one statistic gives most of the row's numbers, to rounding, or `every` one of several."""
    hits = []
    for place, cell in enumerate(row):
        if isinstance(cell, bool | np.ndarray) or not is_number(text := str(cell).strip()):
            continue
        value, values = parsed(pd.Series([text]))[0], pd.Series(parsed(rows.iloc[:, place]))
        if np.isnan(value) or values.nunique() < 2:
            continue
        slack = 0.51 * 10.0 ** -len(text.partition(".")[2]) + 1e-6 * abs(value)
        hits.append([abs(statistic(values) - value) <= slack for statistic in statistics])
        if every and not (hits[-1][0] and values.abs().sum() > 200 * slack):
            return False
    return len(hits) > every and np.mean(hits, axis=0).max() > 0.5
