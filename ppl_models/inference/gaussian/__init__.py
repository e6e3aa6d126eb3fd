"""Gaussian approximations about a mode, and the Gaussian process of the wide limit."""
