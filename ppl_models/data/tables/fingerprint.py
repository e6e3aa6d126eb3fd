"""A digest of a table's training rows, by which runs are known to share them."""

import hashlib
import zlib

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import as_labels, folded
from ppl_models.data.columns.features import Categorical, Feature
from ppl_models.data.columns.images import Image
from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.tables.encoding import Encoding, ErrorBar, with_days


def fingerprint(frame: pd.DataFrame, encoding: Encoding) -> str:
    """Numbers count to about ten digits. Neither the rows' order nor `data.standardize` matters."""
    frame = with_days(frame, encoding.dates, encoding.date_format)

    def comparable(column: Feature | Classes | ErrorBar) -> object:
        cells = frame[column.name]
        if isinstance(column, Image):
            return [zlib.crc32(cell.astype("<f4").tobytes()) for cell in cells]
        if isinstance(column, Categorical | Classes):
            codes, labels = pd.factorize(as_labels(cells))
            return np.array([zlib.crc32(folded(label).encode()) for label in labels])[codes]
        fraction, exponent = np.frexp(as_numbers(cells))
        return np.nan_to_num(np.ldexp(np.round(fraction * 2**33), exponent - 33), nan=np.inf) + 0.0

    target, rows = encoding.target, np.zeros(len(frame), "<u8")
    targets = target.columns if isinstance(target, Numbers) else [target]
    inputs = sorted(encoding.inputs, key=lambda column: folded(column.name))
    for column in (*inputs, *targets, *encoding.error_bars):
        # Each row's bits are stirred, as in SplitMix64, so that its cells count together.
        rows = (rows ^ np.asarray(comparable(column), "<f8").view("<u8")) * np.uint64(0xBF58476D1CE4E5B9)
        rows ^= rows >> np.uint64(31)
    return hashlib.sha256(np.sort(rows).tobytes()).hexdigest()[:16]
