"""Microcanonical Monte Carlo on any model, behind `mclmc` and, where nothing collapses, `auto`."""
