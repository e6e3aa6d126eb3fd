"""Fitting, the run and its file, comparisons and audits."""
