"""Whether a network predicts far worse than a constant would, which no fit that worked can do."""

import numpy as np

from ppl_models.data.columns.targets import Classes
from ppl_models.data.preprocessor import Preprocessor
from ppl_models.predictors.posterior import ROW_BLOCK, Posterior

_DRAWS = 256  # So gross a failure shows in a few.
# A fit to pure noise does about as well as a constant, so these leave it ample room.
_ERROR_RATIO, _NATS = 2.0, 1.0
# Between the rows the truth is not known, but a mean many sds beyond every target is not it.
_SDS_BEYOND, _SD_RATIO = 5.0, 20.0
_REMEDY = "Try the default inference, keep data.standardize on, and check any scale or noise that you fixed."


@np.errstate(all="ignore")
def worse_than_a_constant(posterior: Posterior, preprocessor: Preprocessor, between: np.ndarray) -> list[str]:
    """On its training rows, or by its draws of the function `between` them."""
    if preprocessor.training is None:
        return []
    (x, every), target = preprocessor.training, preprocessor.target
    some = np.linspace(0, len(x) - 1, min(len(x), ROW_BLOCK)).astype(int)
    mixture, y = posterior.thinned(_DRAWS).marginals_at(x[some]), every[some]
    if isinstance(target, Classes):
        loss = np.mean(
            np.log(np.bincount(every.astype(int))[y.astype(int)] / len(every)) - mixture.log_density(y)
        )
        return (
            [f"It predicts its own rows {loss:.1f} nats worse than a constant. {_REMEDY}"]
            if loss > _NATS
            else []
        )

    sd = every.std(axis=0)
    ratio = np.max(
        np.sqrt(np.mean((y - mixture.mean) ** 2, axis=0))
        / np.maximum(sd, np.sqrt(np.mean((y - every.mean(axis=0)) ** 2, axis=0)))
    )
    if not ratio <= _ERROR_RATIO:
        return [f"On its own rows, its error is {ratio:.3g} times that of a constant. {_REMEDY}"]
    if not between.size:
        return []
    f = np.concatenate(between)
    low, high, mean = target.to_user(every.min(axis=0)), target.to_user(every.max(axis=0)), f.mean(axis=0)
    beyond = np.sqrt(np.mean((mean - mean.clip(low, high)) ** 2, axis=0)) / (sd * target.scale)
    if np.max(beyond) > _SDS_BEYOND:
        return [
            f"Between the rows, its mean lies {np.max(beyond):.3g} of the target's sds beyond every target. "
            f"{_REMEDY}"
        ]
    if (width := np.max(np.median(f.std(axis=0), axis=0) / (sd * target.scale))) > _SD_RATIO:
        return [
            f"Between the rows, its sd is {width:.3g} times the target's, so a constant predicts better. "
            f"{_REMEDY}"
        ]
    return []
