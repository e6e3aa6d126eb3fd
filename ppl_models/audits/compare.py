"""Comparing runs on the same data with a reference."""

import os
from collections.abc import Sequence

import numpy as np

from ppl_models.audits.comparison import Comparison, measure
from ppl_models.audits.latents import compare_latents
from ppl_models.data.io.dataframes import Table
from ppl_models.devices import as_fitted
from ppl_models.diagnostics.geometry import Geometry
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError
from ppl_models.files import PathLike
from ppl_models.runs.fields.run import FieldRun
from ppl_models.runs.loading import load
from ppl_models.runs.network_run import NetworkRun, refuse_for_network
from ppl_models.runs.processes.run import ProcessRun
from ppl_models.runs.run import Run

_MOST_POINTS = 2000
_ONE_EACH = "Give a reference and then one or more runs, each as a run or a path of its own."


def compare(
    reference: Run | PathLike,
    *runs: Run | PathLike,
    at: Table | None = None,
    test: Table | None = None,
    context: Table | None = None,
    inference: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> Comparison:
    """Measure how far each run is from a reference that was fitted to the same rows.

    Given a latent neural process and a `context`, measure how far its encoder is from a sampler instead.

    Args:
        reference: An exact run, or its file.
        runs: The runs to judge, or their files. For a neural process, by default, its own encoder.
        at: Points to compare at, in place of the reference's probes. Each is sorted into a region.
        test: Held-out rows to score every run on. Without them, scores are leave-one-out where that is valid.
        context: For a neural process, what has been seen of a few series.
        inference: The backends to infer their latents with. The first, by default `nuts`, is the reference.
        seed: For those. By default, that of the fit.
    """
    given = [load(run) if isinstance(run, str | os.PathLike) else run for run in (reference, *runs)]
    if not all(isinstance(run, Run) for run in given):
        raise InputError(_ONE_EACH)
    with as_fitted(given[0].record.device_choice):
        return _compare(given, at, test, context, inference, seed)


def _compare(
    given: list[Run],
    at: Table | None,
    test: Table | None,
    context: Table | None,
    inference: str | Sequence[str] | None,
    seed: int | None,
) -> Comparison:
    if any(isinstance(run, FieldRun) for run in given):
        raise InputError(
            "A process on a grid has no exact posterior to be compared with. Score each run on the same "
            "held-out frames, with the same context."
        )
    processes = [run for run in given if isinstance(run, ProcessRun)]
    networks = [run for run in given if isinstance(run, NetworkRun)]
    if len(processes) == len(given):
        return compare_latents(processes[0], processes[1:] or processes, context, inference, at, test, seed)
    if processes:
        raise InputError("A network and a neural process share no posterior. Score each on the same rows.")
    if len(networks) < 2:
        raise InputError(_ONE_EACH)
    refuse_for_network(context=context, inference=inference)
    first, *others = networks
    for run in others:
        same_targets = run.encoding.target.outputs == first.encoding.target.outputs
        if run.record.fingerprint != first.record.fingerprint or not same_targets:
            raise InputError(
                f"{run.path or run.label} was fitted to other rows or columns than the reference, so their "
                "posteriors are not comparable. Fit both to the same data."
            )
    probes = first.probes if at is None else _located(first, at)
    rows = None if test is None else first.read(test)
    first.warn_if_unconverged()
    return measure(first, others, probes, rows)


def _located(reference: NetworkRun, at: Table) -> Probes:
    if reference.training is None:
        raise InputError(
            "The reference was saved without its training rows, so points cannot be sorted into regions. "
            "Compare at its own probes, or save it with the rows."
        )
    x, rows = reference.encoding.encode_inputs(reference.read(at)), reference.training[0]
    if not 0 < len(x) <= _MOST_POINTS:
        raise InputError(f"Cannot compare at {len(x):,} points. Give between 1 and {_MOST_POINTS:,}.")
    if (blank := np.isnan(x).any(axis=1)).any():
        raise InputError(
            f"{blank.sum():,} of the points to compare at have a blank input or an unseen category, the "
            f"first in row {blank.argmax() + 1}. Fill those in, or leave the rows out."
        )
    return Geometry(rows, reference.encoding.continuous(rows)).locate(x)
