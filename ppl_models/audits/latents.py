"""A latent process's answers about some series or frames, by each method, as runs to compare."""

import time
from collections.abc import Sequence

import numpy as np

from ppl_models.audits.measurements import LatentTasks
from ppl_models.audits.reference import MOST_POINTS
from ppl_models.data.columns.targets import Numbers
from ppl_models.data.io.dataframes import Table
from ppl_models.data.query import Probed
from ppl_models.data.settings import as_list
from ppl_models.data.tables.encoding import Encoding
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.diagnostics.convergence import divergence_rates
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError, listing
from ppl_models.inference.method import ENCODER
from ppl_models.inference.registry import LATENT_REFERENCE
from ppl_models.models.processes.architecture import LATENT
from ppl_models.predictors.tabulated import Tabulated
from ppl_models.runs.config import resolve
from ppl_models.runs.diagnostics import diagnose
from ppl_models.runs.latents import Latents, latents_of
from ppl_models.runs.run import PosteriorRun, Run

_FEWEST_PROBES = 8  # in each task


def latent_runs(
    process: Run,
    encoders: Sequence[Run],
    context: Table | None,
    inference: str | Sequence[str] | None,
    at: Table | None,
    seed: int | None,
) -> tuple[list[PosteriorRun], LatentTasks]:
    """The reference first. The runs are in encoded units, and a probe's `x` is only its number."""
    _require_comparable(process, encoders)
    config = resolve(process.record.config, kind=process.preprocessor.kind)
    first, *others = dict.fromkeys(
        as_list(inference or (LATENT_REFERENCE if process.label == ENCODER else process.label))
    )
    if first == ENCODER:
        raise InputError("The first inference is the reference, and the encoder is always judged. Give nuts.")
    methods = {label: config.latent_method(label) for label in (first, *others, ENCODER)}

    def timed(run: Run, label: str, probed: Sequence[Probed]) -> tuple[Latents, float]:
        start = time.perf_counter()
        latents = latents_of(
            run.predictor, run.preprocessor.target, probed, methods[label], config.prior_share
        )
        return latents, (time.perf_counter() - start) / len(probed)

    reference, seconds = timed(process, first, _within_limit(process.probed(context, at, seed), at is None))
    sound = [task for task in reference.tasks if not task.problems] or reference.tasks
    notes = [
        f"In each of {len(sound)} series or frames, {first} takes its prior from the encoder's answer to "
        f"{config.prior_share:.0%} of the context, and observes the rest. The encoder is given all of it. "
        "A consistent process would give one answer for every such split. The noise floor leaves the split "
        "out, so try another --seed before relying on the size of a distance."
    ]
    if len(sound) < len(reference.tasks):
        notes.append(f"{reference.check().problems[0]} Those are left out, and may be the hardest.")
    probed = [task.probed for task in sound]
    runs = [_as_run(process, Latents(reference.method, reference.target, sound), seconds)]
    runs[0].warn_if_unconverged()
    for run in encoders:
        run.warn_if_unconverged()
        runs.append(_as_run(run, *timed(run, ENCODER, probed)))
    runs += [_as_run(process, *timed(process, label, probed)) for label in others if label != ENCODER]
    return runs, LatentTasks(process.predictor.traits.name, process.preprocessor.target, probed, tuple(notes))


def _require_comparable(process: Run, encoders: Sequence[Run]) -> None:
    if not all(run.predictor.traits.has_latent for run in (process, *encoders)):
        raise InputError(
            f"Only {listing(LATENT)} have a latent whose posterior can be compared. Score other neural "
            "processes on held-out series or frames."
        )
    if any(run.preprocessor.encoding != process.preprocessor.encoding for run in encoders):
        raise InputError("These processes were fitted to different data or columns. Fit them to the same.")
    if any(run.predictor.traits.stride > process.predictor.traits.stride for run in encoders):
        raise InputError("On a grid, convlnp takes frames of its own size. Give it first, as the reference.")


def _within_limit(probed: list[Probed], may_thin: bool) -> list[Probed]:
    """Probes that the user did not choose are thinned evenly."""
    if (count := sum(len(one.region) for one in probed)) <= MOST_POINTS:
        return probed
    if not may_thin:
        raise InputError(f"Cannot compare at {count:,} points. Give 1 to {MOST_POINTS:,}.")
    if (each := MOST_POINTS // len(probed)) < _FEWEST_PROBES:
        raise InputError(
            f"Cannot compare {len(probed):,} series, windows or frames. Give a context of at most "
            f"{MOST_POINTS // _FEWEST_PROBES}."
        )
    return [one.thinned(each) for one in probed]


def _as_run(process: Run, latents: Latents, seconds_each: float) -> PosteriorRun:
    tasks, method, target, stats = latents.tasks, latents.method, latents.target, {}
    f, region = (
        np.concatenate([task.f for task in tasks], axis=2),
        np.hstack([t.probed.region for t in tasks]),
    )
    if "lp" in tasks[0].stats:
        rates = np.mean([divergence_rates(task.stats) for task in tasks], axis=0)
        stats = {"lp": np.sum([task.stats["lp"] for task in tasks], axis=0)}
        stats |= {"divergence_rate": rates, "diverging": rates > 0}
    info = {key: value for key, value in tasks[0].info.items() if key in ("budget", "biased")}
    posterior = Tabulated(
        model=None,
        x=np.arange(len(region), dtype=float)[:, None],
        f=f,
        sd_function=np.zeros(f.shape[2:]),
        sd_noise=np.concatenate([task.sd_noise for task in tasks]),
        stats=stats,
        problems=() if stats else latents.check().problems,
        info=info | {"degenerate": any(task.info.get("degenerate") for task in tasks)},
    )
    about = {"inference": method.label, "backend": method.backend.name} if method else {}
    rows = sum(int(task.probed.task.context.live.any(axis=-1).sum()) for task in tasks)
    sizes = {"rows": rows, "seconds": seconds_each * len(tasks)}
    record = process.record.model_copy(update={"inference": ENCODER, "backend": ENCODER} | about | sizes)
    if isinstance(target, Numbers):
        unscaled = {"name": target.name, "centre": 0.0, "scale": 1.0, "warp": None}
        target = Numbers(columns=(target.columns[0].model_copy(update=unscaled),))
    preprocessor = TablePreprocessor(Encoding(inputs=(), unused=(), target=target))
    diagnostics = diagnose(posterior, preprocessor, record, Probes(posterior.x, region))
    return Run(record, preprocessor, posterior, diagnostics, None if method else process.path)
