"""The command's cache of compiled code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ppl_models.files import cache_folder

_MOST_BYTES = 10**9


@contextmanager
def compilation_cache() -> Iterator[None]:
    """Unless the user has a cache of JAX's already, or there is nowhere to write.

    JAX's own limit on its size reads the whole cache at each compilation, so it is pruned once, at the end.
    """
    folder = None if "JAX_COMPILATION_CACHE_DIR" in os.environ else _writable_folder()
    if folder:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.03")
    try:
        yield
    finally:
        if folder and "jax" in sys.modules:
            prune(folder, _MOST_BYTES)


def prune(folder: Path, most_bytes: int) -> None:
    """Keep the entries that were used last. Another command may be pruning too."""
    with suppress(OSError):
        entries = [(entry.stat(), entry.path) for entry in os.scandir(folder)]
        for status, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
            if (most_bytes := most_bytes - status.st_size) < 0:
                os.unlink(path)


def _writable_folder() -> Path | None:
    with suppress(OSError, RuntimeError):
        (folder := cache_folder() / "compiled").mkdir(0o700, parents=True, exist_ok=True)
        return folder if os.access(folder, os.W_OK) else None
    return None
