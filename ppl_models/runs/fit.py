"""Fitting one model by one method."""

from collections.abc import Mapping, Sequence
from typing import Any

from ppl_models.checkpoints import CHECKPOINT_FILE
from ppl_models.data.datasets.processes import Process
from ppl_models.data.io.dataframes import Table
from ppl_models.data.kinds import SERIES, TABLE, kind_of
from ppl_models.data.preprocessor import Roles, Target, as_names
from ppl_models.devices import on_device
from ppl_models.errors import InputError
from ppl_models.files import PathLike, check_output, exclusive, several
from ppl_models.memory import release_compiled_code
from ppl_models.models.processes.architecture import PROCESSES
from ppl_models.runs.config import ModelChoice, gather, resolve
from ppl_models.runs.fine_tuning import Earlier
from ppl_models.runs.fit_network import fit_network
from ppl_models.runs.fit_process import fit_process
from ppl_models.runs.run import Run


def fit(
    data: Table | Process,
    target: Target = None,
    *,
    inputs: Sequence[str] | None = None,
    group: str | None = None,
    holdout: float | None = None,
    folds: int | None = None,
    series: Sequence[str] | None = None,
    coords: Sequence[str] | None = None,
    model: ModelChoice = None,
    inference: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    checkpoint: PathLike | None = None,
    device: str | None = None,
    from_run: Run | PathLike | None = None,
) -> Run:
    """Fit a Bayesian neural network to a table or to images, or a neural process to series or fields.

    Args:
        data: A DataFrame, an xarray Dataset, a rows × columns array, an array of images, or the path of a
            CSV, Excel, Parquet, .npz or netCDF file or several. Or a `Process`, to train a neural process on
            without end. A target on a grid makes `convcnp` the default model.
        target: The column to predict, a list of them, or their values. Text means classes.
        inputs: The columns to predict from. By default, all the others; for a neural process, none.
        group: A column whose rows share a subject, batch or site. It gets an effect of its own, even if it
            holds numbers.
        holdout: A fraction of the rows, or of the groups, on which to score a second fit that is made without
            them. The scores are the run's `held_out`. The run itself is fitted to every row.
        folds: Or the number of folds of a cross-validation, which scores every row and takes as many fits.
        series: For a neural process, the columns that together name a series. With none, there is one.
        coords: The columns that place a point in it. They make `convcnp` the default model, or `tnp` if
            there are over two. For a field, its grid's dimensions: by default latitude and longitude, or
            the last two.
        model: A model's name; its settings, such as `{"depth": 2}`; an Equinox module that maps one row to
            its outputs; or a NumPyro function `model(x, y=None)`. Either sees standardised rows.
        inference: A backend's name or a label of your own. By default `auto`, the exact sampler.
        config: A TOML file of settings, or a mapping of them.
        settings: Overrides, such as `{"model.width": 50}`. They beat `config`, and arguments beat both.
        seed: The same seed gives the same numbers.
        checkpoint: A file in which the fit keeps its progress, and from which it goes on to the same numbers
            if it was cut off. Delete it once the run is saved.
        device: `cpu`; `gpu` or `tpu` for all of them; or some, as in `gpu:0`. Several share the chains
            or each batch. By default, JAX's first. The run predicts there too.
        from_run: A neural process to go on training, or its file. It gives the model, and any columns and
            settings that you do not.

    Returns:
        The run. If it has not converged, a `ConvergenceWarning` says so.

    Raises:
        InputError: Before any fitting, if the data or the settings cannot be used.
        FitError: If the fit broke down numerically, and left nothing worth keeping.
    """
    flat = gather(config, settings, model=model, inference=inference, seed=seed, group=group)
    if checkpoint is not None:
        check_output(checkpoint, CHECKPOINT_FILE, [*several(data), config])
    roles, earlier = Roles(target, inputs, series, coords), None if from_run is None else Earlier.of(from_run)
    if earlier:
        flat, roles, kind = earlier.settings(flat), earlier.roles(data, roles), earlier.run.preprocessor.kind
    else:
        is_process = flat.get("model.name") in tuple(PROCESSES)
        is_network = not is_process and ("model.name" in flat or callable(model))
        kind = kind_of(data, roles, is_process=is_process, is_network=is_network)
        flat = {"model.name": "tnp"} | flat if kind == SERIES and len(as_names(coords)) > 2 else flat
    resolved = resolve(flat, model=model, kind=kind)
    if kind != TABLE and (holdout, folds) != (None, None):
        raise InputError(
            "A neural process always holds out some series or frames, and its check scores them. Leave out "
            "holdout and folds, or set train.validation_share."
        )
    with exclusive(checkpoint), on_device(device):
        release_compiled_code()
        if kind == TABLE:
            run: Run = fit_network(data, roles, resolved, checkpoint, holdout, folds)
        else:
            run = fit_process(data, roles, resolved, checkpoint, earlier)
    run.warn_if_unconverged()
    return run
