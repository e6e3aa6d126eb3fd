"""Variational inference, and importance sampling from its guides."""
