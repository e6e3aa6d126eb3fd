"""Rows that sum up the others, such as a last one labelled Total."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import LINE, as_text, is_missing
from ppl_models.data.columns.numbers import holds_numbers, is_number, parsed
from ppl_models.errors import listing, warn

# These label nothing but a summary. The others are also levels, such as the `average` of a rating.
_TOTAL = (
    r"(?:grand |sub-?|overall |column )?"
    r"(?:total[se]?|totaal|sums?|suma|summe|somme|gesamt(?:summe|ergebnis)?|means?)"
)
_OTHER = (
    r"average|avg|ave|median|min(?:imum)?|max(?:imum)?|range|r?sd|cv|se|sem|std?\.?(?: ?(?:dev|err(?:or)?))?"
    r"|standard (?:deviation|error)|variance|count|n|all|overall"
    r"|durchschnitt|mittelwert|moyenne|media|promedio"
)
_LABEL = re.compile(rf"(?:({_TOTAL})|{_OTHER})\.?(?: ?\(.*\))?:?", re.IGNORECASE)
# With more words, as in `North Total` or `Mean value`, it is a summary's label only if the numbers agree.
_PHRASE = re.compile(rf"(?:.* )?(?:{_TOTAL}|average)\b.{{0,30}}|{_LABEL.pattern}", re.IGNORECASE)
_QUARTILES = ("25%", "50%", "75%")  # among the rows of pandas' describe
# A dozen rows hold all of pandas' describe. With under four, a row can equal a statistic by chance.
_MOST_SUMMARIES, _FEWEST_ROWS = 12, 4
_SUM_AND_MEAN = (np.nansum, np.nanmean)
_STATISTICS = (*_SUM_AND_MEAN, np.nanmedian, np.nanmin, np.nanmax, np.nanstd, pd.Series.std, pd.Series.count)


def is_summary_label(cell: object) -> bool:
    return isinstance(cell, str) and bool(_LABEL.fullmatch(cell.strip()))


def without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the summaries at the end, any subtotals, or a total in the first row, and warn of them."""
    if len(frame) <= _FEWEST_ROWS:
        return frame
    if not (labels := _labelled_end(frame) or _labelled_start(frame) or _unlabelled_sum(frame)):
        return frame
    word = "line" if frame.index.name == LINE else "row"
    places = [frame.index[row] if word == "line" else row + 1 for row in labels]
    warn(
        f"Left out {len(labels)} row(s) that sum up the others: {listing(dict.fromkeys(labels.values()))}, "
        f"from {word} {min(places)}. To keep such a row, move it among the others."
    )
    frame = frame.iloc[np.setdiff1d(np.arange(len(frame)), list(labels))]
    while len(frame) and is_missing(frame.iloc[-1]).all():
        frame = frame.iloc[:-1]
    return frame.infer_objects()


def _label_columns(frame: pd.DataFrame, row: int) -> list[pd.Series]:
    """Those whose cell in a `row` may be a summary's label. A DataFrame may have it in its index."""
    found = [frame.iloc[:, place] for place, cell in enumerate(frame.iloc[row]) if _may_label(cell)]
    return found + ([frame.index.to_series()] if _may_label(frame.index[row]) else [])


def _may_label(cell: object) -> bool:
    return isinstance(cell, str) and bool(_PHRASE.fullmatch(cell.strip()))


def _labelled_end(frame: pd.DataFrame) -> dict[int, str]:
    """The labels, by row, of the summaries at the end and of any subtotals above them."""
    for column in _label_columns(frame, -1):
        cells = as_text(column).fillna("").reset_index(drop=True)
        possible = [text for text in cells.unique() if _may_label(text) or text in _QUARTILES]
        if not len(labels := cells[cells.isin(possible)]):
            continue
        if labels.iloc[-1].lower().startswith("grand") or _are_subtotals(frame, labels.index):
            return labels.to_dict()
        last_row = cells.index[(cells != "") & ~cells.index.isin(labels.index)].max()
        labels = labels[~(labels.index <= last_row)].iloc[-_MOST_SUMMARIES:]
        first = int(labels.index[0])
        if first < _FEWEST_ROWS or labels.duplicated().any() or cells[:first].isin(labels).any():
            continue
        row, rows = frame.iloc[first], frame.iloc[:first]
        is_plain = is_summary_label(labels.iloc[0])
        if (
            (is_plain and holds_numbers(column.iloc[:first]))
            or _summarises(row, rows, _STATISTICS if is_plain else _SUM_AND_MEAN)
            or (any(map(_is_total, labels)) and not _is_ordinary(row, rows))
        ):
            return labels.to_dict()
    return {}


def _are_subtotals(frame: pd.DataFrame, places: pd.Index) -> bool:
    """Whether most rows at `places` that follow a group of others sum it up, and there are several groups."""
    groups = [(last + 1, place) for last, place in pairwise([-1, *places]) if place - last > 2]
    groups = groups[:_MOST_SUMMARIES]
    hits = [_summarises(frame.iloc[end], frame.iloc[start:end], _SUM_AND_MEAN) for start, end in groups]
    return len(hits) > 1 and 2 * sum(hits) > len(hits)


def _is_ordinary(row: pd.Series, rows: pd.DataFrame) -> bool:
    """Whether it could be data: it has no unusual gap, and no number far beyond those of the others."""
    gaps = is_missing(row) & np.array([is_missing(column).mean() < 0.2 for _, column in rows.items()])
    return not gaps.any() and not _lies_beyond(row, rows, 1)


def _lies_beyond(row: pd.Series, rows: pd.DataFrame, ranges: float) -> bool:
    """Whether some number is further from those of its column than so many times their range."""
    spans = [(value, values.min(), values.max()) for value, _, values in _numbers(row, rows)]
    return any(max(low - value, value - high) > ranges * (high - low) for value, low, high in spans)


def _labelled_start(frame: pd.DataFrame) -> dict[int, str]:
    labels = [column.iloc[0].strip() for column in _label_columns(frame, 0) if _is_total(column.iloc[0])]
    return {0: labels[0]} if labels and _summarises(frame.iloc[0], frame.iloc[1:], _SUM_AND_MEAN) else {}


def _unlabelled_sum(frame: pd.DataFrame) -> dict[int, str]:
    """A last row in which each of several numbers is its column's sum, too precisely for chance."""
    row, rows, count = frame.iloc[-1], frame.iloc[:-1], 0
    for value, slack, values in _numbers(row, rows):
        if not (abs(np.nansum(values) - value) <= slack and values.abs().sum() > 200 * slack):
            return {}
        count += 1
    is_sum = count > 1 and _lies_beyond(row, rows, 0)  # The centre of a design is a sum too.
    return {len(frame) - 1: "the columns' sums"} if is_sum else {}


def _is_total(label: str) -> bool:
    return bool((match := _LABEL.fullmatch(label.strip())) and match[1])


def _summarises(row: pd.Series, rows: pd.DataFrame, statistics: Sequence[Callable]) -> bool:
    """Whether one statistic gives most of the row's numbers, even if the `rows` have since been rounded."""
    hits = [
        [abs(statistic(values) - value) <= slack + 0.02 * values.std() for statistic in statistics]
        for value, slack, values in _numbers(row, rows)
    ]
    return bool(hits) and np.mean(hits, axis=0).max() > 0.5


def _numbers(row: pd.Series, rows: pd.DataFrame) -> Iterator[tuple[float, float, pd.Series]]:
    """Each number of a `row` whose column varies, with its rounding error and that column's numbers."""
    for place, cell in enumerate(row):
        if not isinstance(cell, bool | np.ndarray) and is_number(text := str(cell).strip()):
            value, values = parsed(pd.Series([text]))[0], pd.Series(parsed(rows.iloc[:, place]))
            if not np.isnan(value) and values.nunique() > 1:
                yield value, 0.51 * 10.0 ** -len(text.partition(".")[2]) + 1e-6 * abs(value), values
