import jax
import pytest
from hypothesis import settings

import ppl_models.models  # noqa: F401  NumPyro, before any test imports ArviZ.

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """So that commands in processes of their own leave nothing in the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
