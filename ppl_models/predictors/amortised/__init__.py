"""Trained neural processes, which answer a task in a pass of their network."""
