"""How much memory a fit may take, and giving back what earlier fits hold."""

import gc
from collections import Counter
from contextlib import suppress
from pathlib import Path

import jax
import psutil

from ppl_models.devices import current_device

CGROUPS, PROCESS_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

# A fit compiles a dozen programs or two. Each holds about a megabyte, and some of the 65,530 memory maps that
# Linux allows a process.
_MOST_PROGRAMS = 200

_compiled = Counter[str]()
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: _compiled.update([event]))


def host_limit() -> float:
    """In bytes: the least of the machine's memory, a container's cap, and what `ulimit` leaves."""
    limits, process = [psutil.virtual_memory().total, *_cgroup_limits()], psutil.Process()
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(cap - size, 0))
    return min(limits)


def memory_limit() -> float:
    """The `host_limit`, or the present device's memory if that is less."""
    return min(host_limit(), (current_device().memory_stats() or {}).get("bytes_limit", float("inf")))


def release_compiled_code() -> None:
    """JAX keeps all that it ever compiled, so many fits of different shapes would exhaust the process."""
    if _compiled["/jax/core/compile/backend_compile_duration"] > _MOST_PROGRAMS:
        _compiled.clear()
        jax.clear_caches()
        gc.collect()


def _cgroup_limits() -> list[int]:
    """The caps of this process's group and those above it, in both versions of cgroups."""
    limits, groups = [], [Path()]
    with suppress(OSError):
        lines = PROCESS_CGROUP.read_text().splitlines()
        groups += [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    for group in {path for lowest in groups for path in (lowest, *lowest.parents)}:
        for file in (CGROUPS / group / "memory.max", CGROUPS / "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # It may be absent, or say max.
                limits.append(int(file.read_text()))
    return limits
