"""The backends, one a file, and their registry."""

import ppl_models.models  # noqa: F401  It loads NumPyro, whole.
