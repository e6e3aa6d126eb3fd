"""Plots of a prior, of series and of fields."""
