"""Choosing the warps, the likelihood and the form of the noise, from the training rows alone."""
