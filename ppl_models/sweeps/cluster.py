"""Handing cases to Dask workers, one at a time each, and again if a worker dies."""

import logging
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import psutil

from ppl_models.errors import InputError
from ppl_models.memory import host_limit
from ppl_models.sweeps.case import Case
from ppl_models.sweeps.placement import Resources, confine, local_resources, shares
from ppl_models.sweeps.worker import Job, Outcome, work

if TYPE_CHECKING:  # Dask is optional.
    from distributed import Client, Future

_ATTEMPTS = 3  # A worker may die by chance, but a case that kills three is taken to be the cause.
_WORKER_MEMORY = 1.5e9  # bytes allowed for each local worker; less would start more, which might run out
_PATIENCE = 60  # seconds to wait for a finished result, and between reminders that there is no worker

logger = logging.getLogger(__name__)


def outcomes(
    cases: Mapping[str, Case], job: Job | None, scheduler: str | None, workers: int | None
) -> Iterator[tuple[str, Outcome]]:
    """Yield each case's name and outcome as it ends. With 0 `workers`, the cases run in this process."""
    if workers == 0 or not cases:
        yield from ((name, work(case, job)) for name, case in cases.items())
        return
    with _client(scheduler, workers, len(cases)) as client:
        yield from _dispatch(client, cases, job)


@contextmanager
def _client(scheduler: str | None, workers: int | None, cases: int) -> Iterator["Client"]:
    try:
        import dask
        from distributed import Client, LocalCluster
    except ImportError:
        raise InputError(
            "A sweep runs on Dask. Install it with `pip install 'ppl-models[sweep]'`, or give --workers 0."
        ) from None
    with ExitStack() as stack:
        # A case carries its data, and a long compilation can keep a worker from answering.
        quiet = {"distributed.admin.large-graph-warning-threshold": "1TB"}
        stack.enter_context(dask.config.set(quiet | {"distributed.scheduler.worker-ttl": None}))
        cluster: Any = scheduler
        if scheduler is None:
            fitting = max(int(min(psutil.virtual_memory().available, host_limit()) / _WORKER_MEMORY), 1)
            count = workers or min(len(local_resources().gpus or local_resources().cores), fitting)
            options: dict[str, Any] = {"threads_per_worker": 1, "memory_limit": 0, "dashboard_address": None}
            options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # It serves HTTP regardless.
            local = LocalCluster(n_workers=min(count, cases), silence_logs=logging.ERROR, **options)
            cluster = stack.enter_context(local)
        try:
            client = stack.enter_context(Client(cluster, timeout=15, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {scheduler}. Give its address as in tcp://host:8786."
            ) from error
        yield client


def _dispatch(client: "Client", cases: Mapping[str, Case], job: Job | None) -> Iterator[tuple[str, Outcome]]:
    waiting, deaths, reminded = deque(cases), Counter[str](), time.monotonic()
    running: dict[str, tuple[str, Future]] = {}
    placed: dict[str, Resources] = {}
    while waiting or running:
        if client.status != "running":
            raise OSError("The scheduler has gone. Finished runs are kept, so run the same command again.")
        if (alive := set(client.nthreads())) != set(placed):
            placed = _place(client, [*filter(alive.__contains__, placed), *sorted(alive - set(placed))])
        for address, (name, future) in list(running.items()):
            if (outcome := _collected(future)) is None and address in alive and not future.done():
                continue
            del running[address]
            future.cancel()
            deaths[name] += outcome is None
            if outcome is None and deaths[name] < _ATTEMPTS:
                waiting.appendleft(name)
            else:
                died = f"Its worker died {_ATTEMPTS} times, perhaps for lack of memory. Use fewer workers."
                yield name, outcome or Outcome(error=died)
        for address in [worker for worker in placed if worker not in running][: len(waiting)]:
            name = waiting.popleft()
            key = f"ppl-{name}-{uuid.uuid4().hex[:8]}"
            running[address] = name, client.submit(work, cases[name], job, key=key, workers=[address])
        if not placed and time.monotonic() - reminded > _PATIENCE:
            logger.info("Waiting for a worker to join the scheduler.")
            reminded = time.monotonic()
        time.sleep(0.1)


def _place(client: "Client", addresses: list[str]) -> dict[str, Resources]:
    """Check each worker's installation and confine it to its share. One that dies meanwhile is left out."""
    if not addresses:
        return {}
    found = client.run(local_resources, workers=addresses, on_error="return")
    for address, error in found.items():
        if isinstance(error, ImportError):
            raise InputError(
                f"The worker {address} cannot import ppl_models. Install the same version there."
            )
    for address, theirs in client.run(version, "ppl-models", workers=addresses, on_error="ignore").items():
        if theirs != version("ppl-models"):
            raise InputError(
                f"The worker {address} has ppl-models {theirs}. Install this client's version there."
            )
    placed = shares({at: found[at] for at in addresses if isinstance(found.get(at), Resources)})
    for address, share in placed.items():
        client.run(confine, share, workers=[address], on_error="ignore")
    return placed


def _collected(future: "Future") -> Outcome | None:
    """None if the case is still running, or was lost with its worker."""
    from distributed import KilledWorker

    if future.status == "error" and not isinstance(error := future.exception(), KilledWorker):
        return Outcome(error=f"{type(error).__name__}: {error}")
    if future.status == "finished":
        with suppress(TimeoutError, OSError):
            return future.result(timeout=_PATIENCE)
    return None
