"""How far a latent process's one-pass answer is from the posterior that a sampler finds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl_models.audits.comparison import Comparison
from ppl_models.audits.reference import Judge
from ppl_models.data.columns.cells import warn
from ppl_models.data.columns.targets import Numbers
from ppl_models.data.io.dataframes import Table
from ppl_models.data.series.encoding import Rows
from ppl_models.data.series.pairing import Pair, pair_up
from ppl_models.data.series.probes import around, regions
from ppl_models.data.settings import as_list
from ppl_models.data.tables.encoding import Encoding
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError, listing
from ppl_models.inference.latents import ENCODER, Latents
from ppl_models.inference.registry import LATENT_REFERENCE
from ppl_models.models.processes.generative import LatentModel
from ppl_models.models.processes.settings import LATENT
from ppl_models.runs.network_run import NetworkRun
from ppl_models.runs.processes.run import ProcessRun

MOST_SERIES = 8

_MOST_POINTS = 2000


@dataclass(frozen=True, kw_only=True)
class LatentComparison(Comparison):
    """Its runs are in encoded units, and a row of their `x` is as for `Latents`."""

    process: ProcessRun = field(repr=False)
    pairs: tuple[Pair, ...] = field(repr=False)


def compare_latents(
    process: ProcessRun,
    encoders: Sequence[ProcessRun],
    context: Table | None,
    inference: str | Sequence[str] | None,
    at: Table | None,
    test: Table | None,
    seed: int | None,
) -> LatentComparison:
    _require_comparable(process, encoders, test)
    default = LATENT_REFERENCE if process.config.label == ENCODER else process.config.label
    first, *others = dict.fromkeys(as_list(inference or default))
    if first == ENCODER:
        raise InputError("The first inference is the reference, and the encoder is always judged. Give nuts.")
    for label in (first, *others):
        process.config.method(label)
    seen = process.context_rows(context)
    if seen is None or not seen.members:
        raise InputError(
            "A latent is inferred from what has been seen of a series. Give that with --context."
        )
    pairs = _pairs(process, seen, at)
    x = [LatentModel.as_rows(pair.task.target)[0] for pair in pairs]
    probes = Probes(
        np.vstack([np.column_stack([np.full(len(rows), index), rows]) for index, rows in enumerate(x)]),
        np.concatenate([np.repeat(regions(pair.task), process.trained.plan.targets) for pair in pairs]),
    )
    reference = _as_run(process, first, pairs, probes, seed)
    reference.warn_if_unconverged()
    runs = [_as_run(own, ENCODER, pairs, probes, seed) for own in encoders]
    runs += [_as_run(process, label, pairs, probes, seed) for label in others if label != ENCODER]
    judge, share = Judge(reference, probes), process.config.prior_share
    note = (
        f"In each of {len(pairs)} series, {first} takes its prior from the encoder's answer to "
        f"{share:.0%} of the context, and observes the rest. The encoder is given all of it. "
        "A consistent process would give one answer for every such split. The noise floor leaves the split "
        "out, so try another --seed before relying on the size of a distance."
    )
    return LatentComparison(
        reference=reference.check(),
        reference_score=None,
        runs=tuple(judge.standing(run, None) for run in runs),
        noise_floor=judge.noise_floor(),
        class_floor=None,
        notes=(note,),
        judge=judge,
        process=process,
        pairs=tuple(pairs),
    )


def _require_comparable(process: ProcessRun, encoders: Sequence[ProcessRun], test: Table | None) -> None:
    if not all(run.trained.plan.latent for run in (process, *encoders)):
        raise InputError(
            f"Only {listing(LATENT)} have a latent whose posterior can be compared. Score other neural "
            "processes on held-out series."
        )
    if any(run.encoding != process.encoding for run in encoders):
        raise InputError("These processes were fitted to different series or columns. Fit them to the same.")
    if test is not None:
        raise InputError(
            "To score a latent's posterior, use `score` with --inference. Leave out the test rows."
        )


def _pairs(process: ProcessRun, seen: Rows, at: Table | None) -> list[Pair]:
    """Series are taken in the order of their names."""
    wanted = seen if at is None else process.rows(at, observed=False)
    pairs = [pair for pair in pair_up(process.encoding, wanted, seen) if len(pair.task.context.x)]
    if len(pairs) > MOST_SERIES:
        warn(
            f"Each series is a fit of its own, so only the first {MOST_SERIES} of {len(pairs)} are compared."
        )
    pairs = pairs[:MOST_SERIES]
    if at is None:
        span = np.array(process.trained.plan.span)
        return [
            pair._replace(task=pair.task._replace(target=around(pair.task.context, span))) for pair in pairs
        ]
    if not 0 < (count := sum(len(pair.rows) for pair in pairs)) <= _MOST_POINTS:
        raise InputError(
            f"Cannot compare at {count:,} points. Give 1 to {_MOST_POINTS:,}, in the context's series."
        )
    return pairs


def _as_run(
    process: ProcessRun, label: str, pairs: list[Pair], probes: Probes, seed: int | None
) -> NetworkRun:
    start, answers = time.perf_counter(), process.answers(pairs, label, seed)
    posterior = Latents.of(answers.latents)
    record: dict[str, object] = {
        "inference": label,
        "backend": answers.method.backend.name if answers.method else ENCODER,
    }
    record |= {
        "rows": sum(len(pair.task.context.x) for pair in pairs),
        "seconds": time.perf_counter() - start,
    }
    unscaled = {"name": process.encoding.target.name, "centre": 0.0, "scale": 1.0}
    target = Numbers(columns=(process.encoding.target.columns[0].model_copy(update=unscaled),))
    return NetworkRun(
        posterior=posterior,
        encoding=Encoding(inputs=(), unused=(), target=target),
        record=process.record.model_copy(update=record),
        probes=probes,
        function=posterior.draws_at(probes.x),
        training=None,
        path=process.path if label == ENCODER else None,
    )
