"""Likelihoods and predictive mixtures, which all models share."""
