"""Naming the training rows that a likelihood with heavy tails has set aside."""

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import LINE
from ppl_models.distributions.student_t import StudentMixture
from ppl_models.inference.backend import Data
from ppl_models.predictors.posterior import Posterior, row_blocks

_DRAWS = 100  # They place a residual to within a tenth of the function's sd.
_FAR = 6.0  # in units of the noise's scale. With 4 degrees of freedom such a row has an eighth of the weight.
_MOST_NAMED = 20


def outlier_notes(posterior: Posterior, data: Data, labels: pd.Index) -> list[str]:
    """`labels` are the rows' lines in a file, or their index in a DataFrame."""
    if "df" not in posterior.model.family.parameter_names:
        return []
    thinned, sizes = posterior.thinned(_DRAWS), []
    for rows in row_blocks(len(data.y)):
        mixture = thinned.marginals_at(data.x[rows])
        assert isinstance(mixture, StudentMixture)
        residuals = np.abs(np.median((data.y[rows] - mixture.location) / mixture.scale, axis=0))
        sizes.extend(residuals.reshape(len(residuals), -1).max(axis=1))
    if not (count := int(np.sum(np.greater(sizes, _FAR)))):
        return []
    furthest = np.sort(np.argsort(sizes)[::-1][: min(count, _MOST_NAMED)])
    which = f"The {_MOST_NAMED} furthest are" if count > _MOST_NAMED else "See"
    where = "line(s)" if labels.name == LINE else "index"
    return [
        f"{count:,} row(s) are outliers, over {_FAR:g} times the noise's scale from the fit, and count for "
        f"little. {which} {where} {', '.join(map(str, labels[furthest]))}."
    ]
