"""Fitting a neural process: from series or fields to tasks, an architecture, training and a run."""

import logging
import time
import zlib
from dataclasses import replace

import jax
import numpy as np

from ppl_models.checkpoints import Checkpoint
from ppl_models.data.datasets.processes import Process
from ppl_models.data.io.dataframes import Table
from ppl_models.data.kinds import TRAINING_TASKS
from ppl_models.data.preprocessor import Roles
from ppl_models.files import PathLike
from ppl_models.inference.method import ENCODER
from ppl_models.models.processes.settings import ProcessSettings
from ppl_models.predictors.registry import amortised
from ppl_models.runs.config import Config
from ppl_models.runs.diagnostics import Diagnostics
from ppl_models.runs.fine_tuning import Earlier
from ppl_models.runs.record import Record
from ppl_models.runs.run import Run
from ppl_models.training.check import check_training
from ppl_models.training.loop import default_steps, train
from ppl_models.training.trainer import Trainer
from ppl_models.training.widening import widened

logger = logging.getLogger(__name__)


def fit_process(
    data: Table | Process,
    roles: Roles,
    config: Config[ProcessSettings],
    checkpoint: PathLike | None,
    earlier: Earlier | None = None,
) -> Run:
    """Train on tasks from the data, and check the result on others that were held out."""
    start, settings, seed = time.perf_counter(), config.train, config.seed
    roles = roles._replace(error_bars=getattr(config.model, "noise_column", ()))
    traits = earlier.traits(config.model.traits()) if earlier else config.model.traits()
    known = earlier.run.preprocessor if earlier else None
    with TRAINING_TASKS[config.kind](data, roles, config.data, settings, traits, seed, known) as tasks:
        if earlier:
            architecture, network = earlier.adapted(tasks.layout)
        else:
            config = replace(config, model=config.model.suited_to(tasks.layout))
            architecture, network = config.model.build(tasks.layout, settings.objective), None
        steps = settings.steps or default_steps(architecture, settings, tasks)
        logger.info(
            "Training %s on %s, for up to %s steps.", architecture.describe(), tasks.description, f"{steps:,}"
        )
        identity = [tasks.fingerprint, architecture.model_dump(), settings.model_dump(), steps, seed]
        identity += [zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(network)]
        kept = Checkpoint(checkpoint, "training", identity)
        trainer = Trainer(architecture, settings, steps)
        progress = train(trainer, tasks.sampler, tasks.validation, seed, kept, network)
    predictor = amortised(architecture)(
        architecture=architecture,
        network=progress.best,
        objective=settings.objective,
        settings=config.score,
        history=progress.history,
    )
    predictor = widened(predictor, tasks)
    check, method = check_training(predictor, tasks, progress, steps), config.latent_method()
    record = Record(
        inference=config.label(ENCODER),
        backend=method.backend.name if method else ENCODER,
        config=replace(config, data=tasks.settings).stored(),
        seed=seed,
        fingerprint=tasks.fingerprint,
        rows=tasks.rows,
        seconds=kept.earlier_seconds + time.perf_counter() - start,
    )
    predictor = replace(predictor, info=check.facts, problems=check.problems, notes=check.notes)
    return Run(record, tasks.preprocessor, predictor, Diagnostics(check))
