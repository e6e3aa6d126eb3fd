"""The families of the weights. Each has mean 0 and variance 1, so a prior scale is an sd in all of them."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

PriorName = Literal["gaussian", "laplace", "student-t", "logistic", "mixture", "empirical-covariance"]

GAUSSIAN_PRIORS = ("gaussian", "empirical-covariance")

_NARROW = 0.1  # The sd of the mixture's narrow half, as a share of its wide half's.
_RIDGE = 1e-4  # The prior variance left along directions in which the inputs never vary.


def unit_prior(name: str, df: float) -> dist.Distribution:
    match name:
        case "laplace":
            return dist.Laplace(0.0, 0.5**0.5)
        case "student-t":
            return dist.StudentT(df, 0.0, ((df - 2) / df) ** 0.5)
        case "logistic":
            return dist.Logistic(0.0, 3**0.5 / np.pi)
        case "mixture":
            sds = jnp.array([_NARROW, 1.0]) * (2 / (1 + _NARROW**2)) ** 0.5
            return dist.MixtureSameFamily(dist.Categorical(logits=jnp.zeros(2)), dist.Normal(0.0, sds))
    return dist.Normal()


def describe_prior(name: str, df: float) -> str:
    wide = (2 / (1 + _NARROW**2)) ** 0.5
    return {
        "laplace": "Laplace, with the scale 1 / sqrt(2)",
        "student-t": f"Student-t, with {df:g} degrees of freedom and the scale {((df - 2) / df) ** 0.5:.8g}",
        "logistic": "logistic, with the scale sqrt(3) / pi",
        "mixture": f"an even mixture of normals with the sds {_NARROW * wide:.8g} and {wide:.8g}",
    }.get(name, "standard normal")


def covariance_root(inputs: np.ndarray) -> tuple[tuple[float, ...], ...]:
    """The symmetric root of the first layer's prior covariance in Izmailov et al. (2021a).

    That covariance is the inputs' own, so weights on directions in which the training rows never vary stay
    near zero and cannot amplify a shift. It is scaled to keep the units' prior variance on the training rows.
    """
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(inputs, rowvar=False, bias=True)))
    variances = np.maximum(variances, 0)
    spectrum = variances * variances.sum() / np.sum(variances**2) + _RIDGE
    return tuple(map(tuple, ((axes * np.sqrt(spectrum)) @ axes.T).round(7).tolist()))
