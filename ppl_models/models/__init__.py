"""NumPyro generative models."""
