"""Meta-training of neural processes."""
