"""NumPyro generative models."""

import ppl_models.distributions  # noqa: F401  It loads NumPyro, whole.
