"""Whether a network's own rows contradict it, as they do for no fit that worked."""

import numpy as np
from scipy.special import chdtrc

from ppl_models.data.columns.targets import Classes
from ppl_models.data.preprocessor import Preprocessor
from ppl_models.distributions.poisson import PoissonMixture
from ppl_models.predictors.posterior import ROW_BLOCK, Posterior

_DRAWS = 256  # So gross a failure shows in a few.
# A fit to pure noise does about as well as a constant, so these leave it ample room.
_ERROR_RATIO, _NATS = 2.0, 1.0
# Between the rows the truth is not known, but a mean many sds beyond every target is not it.
_SDS_BEYOND, _SD_RATIO = 5.0, 20.0
# Poisson counts fail if their variance is this many times too large, which makes 90% intervals cover 82%, and
# chance would make it so large this seldom.
_DISPERSION, _CHANCE = 1.5, 1e-3
_REMEDY = "Try the default inference, keep data.standardize on, and check any scale or noise that you fixed."


@np.errstate(all="ignore")
def worse_than_a_constant(posterior: Posterior, preprocessor: Preprocessor, between: np.ndarray) -> list[str]:
    """On its training rows, or by its encoded draws of the function `between` them."""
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
    low, high, mean = every.min(axis=0), every.max(axis=0), f.mean(axis=0)
    beyond = np.sqrt(np.mean((mean - mean.clip(low, high)) ** 2, axis=0)) / sd
    if np.max(beyond) > _SDS_BEYOND:
        return [
            f"Between the rows, its mean lies {np.max(beyond):.3g} of the target's sds beyond every target. "
            f"{_REMEDY}"
        ]
    if (width := np.max(np.median(f.std(axis=0), axis=0) / sd)) > _SD_RATIO:
        return [
            f"Between the rows, its sd is {width:.3g} times the target's, so a constant predicts better. "
            f"{_REMEDY}"
        ]
    return []


def overdispersion(posterior: Posterior, preprocessor: Preprocessor) -> list[str]:
    """Pearson's test, for the one likelihood that has no noise of its own to take up a misfit."""
    if preprocessor.training is None or posterior.model.family.support != "counts":
        return []
    x, y = (values[:: len(values) // ROW_BLOCK + 1] for values in preprocessor.training)
    if not isinstance(mixture := posterior.thinned(_DRAWS).marginals_at(x), PoissonMixture):
        return []
    ratio = np.max(mixture.average((y - mixture.location) ** 2 / (mixture.location + 0.1)).mean(axis=0))
    if ratio < _DISPERSION or chdtrc(len(y), ratio * len(y)) > _CHANCE:
        return []
    return [
        f"The counts vary {ratio:.3g} times as much as Poisson counts would, so the intervals are too "
        "narrow. Set model.likelihood to negative-binomial, or to auto."
    ]
