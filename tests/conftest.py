import gc
import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

# Most of a small fit is compilation. So the tests optimise less, and they and the commands that they start
# share one cache, which also serves the next run. JAX reads these when it is imported.
XLA_FLAGS = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
XLA_FLAGS += " --xla_gpu_autotune_level=0"
if version("jaxlib").startswith("0.10."):
    XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.02")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The processes of tests share a GPU.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Each core already has a process of tests.

import jax  # noqa: E402

import ppl_models.models  # noqa: E402, F401  NumPyro, before any test imports ArviZ.
from ppl_models import memory  # noqa: E402

memory._MOST_PROGRAMS *= 20  # The tests share much of what they compile.
gc.set_threshold(50_000)  # Tracing makes many objects, and the collector would keep walking them.

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Unoptimised code compiles in a third of the time, which pays in a test that hardly runs it."""
    mark = item.get_closest_marker("compile_bound")
    skip = mark is not None and all(mark.args) and not item.get_closest_marker("slow")
    jax.config.update("jax_disable_most_optimizations", skip)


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


@pytest.fixture
def no_tf32():
    """As within a fit, for a test that calls a part of one."""
    with jax.default_matmul_precision("highest"):
        yield
