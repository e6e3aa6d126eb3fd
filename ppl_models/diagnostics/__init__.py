"""Convergence, probes, distances and scores, as functions of arrays."""
