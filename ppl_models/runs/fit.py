"""Fitting one model by one method."""

from collections.abc import Mapping, Sequence
from typing import Any

from ppl_models.checkpoints import CHECKPOINT_FILE
from ppl_models.data.datasets.processes import Process
from ppl_models.data.io.dataframes import Table
from ppl_models.devices import on_device
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike, check_output, exclusive, several
from ppl_models.inference.registry import DEFAULT_BACKEND
from ppl_models.memory import release_compiled_code
from ppl_models.models.processes.settings import PROCESSES
from ppl_models.runs.config import Config, ModelChoice, gather, resolve
from ppl_models.runs.fields.config import FieldConfig
from ppl_models.runs.fields.fitting import asks_for_fields, fit_fields
from ppl_models.runs.problem import Problem, Target, training_table
from ppl_models.runs.processes.config import ProcessConfig
from ppl_models.runs.processes.fitting import fit_process
from ppl_models.runs.run import Run

_CHOSEN = (
    "fit chose noise that depends on the inputs, from the training rows; audit takes constant noise. "
    "Set model.likelihood to give both one model."
)
_OVERFITS = "A method that does not sample can overfit such noise, so check its coverage on held-out rows."
_DECLINED = "On these rows fit would choose noise that depends on the inputs, which this backend cannot fit."


def fit(
    data: Table | Process,
    target: Target | None = None,
    *,
    inputs: Sequence[str] | None = None,
    series: Sequence[str] | None = None,
    coords: Sequence[str] | None = None,
    model: ModelChoice = None,
    inference: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    checkpoint: PathLike | None = None,
    device: str | None = None,
) -> Run:
    """Fit a Bayesian neural network to a table or to images, or a neural process to series or fields.

    Args:
        data: A DataFrame, an xarray Dataset, a rows × columns array, an array of images, or the path of a
            CSV, Excel, Parquet, .npz or netCDF file or several. Or a `Process`, to train a neural process on
            without end. A target on a grid makes `convcnp` the default model.
        target: The column to predict, a list of them, or their values. Text means classes.
        inputs: The columns to predict from. By default, all the others; for a neural process, none.
        series: For a neural process, the columns that together name a series. With none, there is one.
        coords: The one or two columns that place a point in it. They make `convcnp` the default model.
            For a field, its grid's dimensions: by default latitude and longitude, or the last two.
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

    Returns:
        The run. If it has not converged, a `ConvergenceWarning` says so.

    Raises:
        InputError: Before any fitting, if the data or the settings cannot be used.
    """
    flat = gather(config, settings, model=model, inference=inference, seed=seed)
    if checkpoint is not None:
        check_output(checkpoint, CHECKPOINT_FILE, [*several(data), config])
    is_process = isinstance(data, Process) or series or coords or flat.get("model.name") in tuple(PROCESSES)
    run: Run
    with exclusive(checkpoint), on_device(device):
        release_compiled_code()
        if not callable(model) and asks_for_fields(data, target, series, coords, flat):
            run = fit_fields(data, target, coords, inputs, FieldConfig.of(flat), checkpoint)
        elif not is_process:
            run = _fit_network(data, target, inputs, resolve(flat, model=model), checkpoint)
        elif callable(model):
            raise InputError("A model of your own takes rows, not series. Leave out series and coords.")
        else:
            run = fit_process(data, target, series, coords, inputs, ProcessConfig.of(flat), checkpoint)
    run.warn_if_unconverged()
    return run


def _fit_network(
    data: Any,
    target: Target | None,
    inputs: Sequence[str] | None,
    config: Config,
    checkpoint: PathLike | None,
) -> Run:
    if target is None:
        raise InputError("Nothing was given to predict. Name a column, as in target='y'.")
    if len(config.labels) > 1:
        raise InputError(
            f"A fit takes one inference method, not {listing(config.labels)}. For several, audit."
        )
    method = config.method(config.labels[0] if config.labels else DEFAULT_BACKEND)
    frame, names, read, config = training_table(data, target, inputs, config)
    problem = Problem.of(frame, names, inputs, config)
    del frame
    notes = [_DECLINED] if (varying := problem.with_varying_noise()) else []
    if varying and method.backend.accepts(varying.model, len(problem.data.y)):
        problem, notes = varying, [_CHOSEN, *([] if method.backend.infers_scales is True else [_OVERFITS])]
    if reason := problem.why_unsuitable(method):
        raise InputError(reason)
    problem.announce(read)
    return problem.solve(method, notes=notes, checkpoint=checkpoint)
