"""Giving each worker on a machine its own cores and GPU."""

import os
import platform
import re
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import psutil
from threadpoolctl import threadpool_limits

from ppl_models.devices import cores


class Resources(NamedTuple):
    """The machine, the cores and the GPUs that a process may use."""

    host: str
    cores: tuple[int, ...]
    gpus: tuple[str, ...]


@cache
def local_resources() -> Resources:
    """This process's resources. The cache keeps them as they were before any call of `confine`."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    found = map(str, range(len(list(Path("/dev").glob("nvidia[0-9]*")))))
    gpus = tuple(found if listed is None else (gpu for gpu in listed.split(",") if gpu not in ("", "-1")))
    return Resources(socket.gethostname(), cores(), gpus[: _usable_gpus()] if gpus else ())


def _usable_gpus() -> int:
    """JAX is asked in another process, since once it has started, a worker can no longer choose its GPU."""
    command = [sys.executable, "-c", "import jax; print(len(jax.devices('gpu')))"]
    quiet = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    done = subprocess.run(command, capture_output=True, text=True, env=quiet, check=False)
    return 0 if done.returncode else int(done.stdout.split()[-1])


def shares(workers: Mapping[str, Resources]) -> dict[str, Resources]:
    """Workers with the same resources divide them. Those that a batch system has set apart stay so."""
    groups, result = defaultdict(list), {}
    for address, whole in workers.items():
        groups[whole].append(address)
    for whole, members in groups.items():
        for index, address in enumerate(members):
            some, gpus = (_part(items, index, len(members)) for items in (whole.cores, whole.gpus))
            result[address] = Resources(whole.host, some, gpus[:1])
    return result


def confine(share: Resources) -> None:
    """Keep this process to its share. The GPU can be chosen only before JAX first computes."""
    if share.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = share.gpus[0]
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for thread in psutil.Process().threads() if hasattr(os, "sched_setaffinity") else ():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, share.cores)
    threadpool_limits(len(share.cores))


def hardware() -> str:
    info, count, device = Path("/proc/cpuinfo"), len(cores()), jax.devices()[0].device_kind
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = f"{count} core{'s' * (count != 1)} of {named[1] if named else platform.machine()}"
    return processor if device == "cpu" else f"{device}, {processor}"


def _part(items: tuple, index: int, count: int) -> tuple:
    """One of `count` even parts. If there are fewer items than parts, the parts share them."""
    if len(items) < count:
        return items[index % len(items) :][:1] if items else ()
    return items[len(items) * index // count : len(items) * (index + 1) // count]
