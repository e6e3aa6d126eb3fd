"""Equinox modules. Nothing here knows about priors or NumPyro."""
