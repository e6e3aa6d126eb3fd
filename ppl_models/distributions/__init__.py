"""Likelihoods and predictive mixtures, which all models share."""

# ArviZ 1 leaves NumPyro half loaded, and it breaks if the next import is that of numpyro.distributions.
from numpyro import handlers  # noqa: F401
