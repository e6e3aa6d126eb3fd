"""Maps of a few frames: their context, and a process's mean, sd and draws."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from ppl_models.data.contexts import sort_sources
from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.field_query import FieldQuery
from ppl_models.data.grids.lattice import Box
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.query import GridQuery
from ppl_models.data.grids.scene import Scene
from ppl_models.data.grids.stations import Places, Stations
from ppl_models.data.io.dataframes import Table
from ppl_models.data.io.netcdf import is_field
from ppl_models.data.query import Columns, PredictFn
from ppl_models.data.stations.map_query import MapQuery
from ppl_models.data.stations.preprocessor import StationPreprocessor
from ppl_models.data.task import Cells
from ppl_models.errors import InputError
from ppl_models.files import several
from ppl_models.plots.map_panels import Maps, draw_maps
from ppl_models.plots.series import plot_series
from ppl_models.runs.run import Run


def plot_fields(
    run: Run,
    context: Table,
    *,
    test: Table | None = None,
    count: int = 3,
    draws: int = 3,
    inference: str | None = None,
    seed: int | None = None,
) -> Figure:
    """Draw a process on a grid or on stations: the context, and its mean, sd and draws.

    Args:
        run: A process on a grid or on stations.
        context: A field with gaps or a table of stations, or a list that adds files of side inputs.
        test: The true values, which are drawn but not given to the model.
        count: How many frames, spread evenly over those given.
        draws: How many joint draws of each.
        inference, seed: As for `Run.predict`.

    Returns:
        A figure with a row of maps for each target in each frame.

    Raises:
        InputError: If the run makes no maps, or the data give no frame to draw.
    """
    if not run.preprocessor.is_gridded:
        raise InputError("This draws a process on a grid or on stations. For series, use plot_series.")
    if not several(context) and not several(test):
        raise InputError("There is no frame to draw. Give a context, or test data.")
    if count < 1:
        raise InputError(f"Cannot draw {count} frames. Give a count from 1 up.")
    unmapped = isinstance(run.preprocessor, StationPreprocessor) and run.preprocessor.columns.unmapped
    if unmapped and not any(map(is_field, [*several(context), *several(test)])):  # They are interpolated.
        return plot_series(run, context, test=test, count=count, inference=inference, seed=seed)
    predict = run.predict_fn(inference, None, draws)
    of_run = _of_stations if isinstance(run.preprocessor, StationPreprocessor) else _of_grid
    return draw_maps(of_run(run, context, test, count, predict, seed))


def _of_grid(
    run: Run, context: Table, test: Table | None, count: int, predict: PredictFn, seed: int | None
) -> Maps:
    has_truth = bool(several(test))
    # Further sets may lie on another grid or at other times than the frames that they tell of.
    frames = [] if run.preprocessor.encoding.others else context
    with run.open_query(
        test if test is not None and has_truth else frames, context, seed, is_scored=has_truth
    ) as query:
        assert isinstance(query, GridQuery)
        if not (keys := (scene := query.scene).keys):
            raise InputError("There is no frame to draw. Give rows that have a place.")
        keys = [keys[index] for index in _spread(len(keys), count)]
        if isinstance(scene.targets, Places) and scene.is_at_home:
            scene = replace(scene, extent=scene.encoding.box)
        query = FieldQuery(scene, query.request, query.training_times)
        cells, here = scene.context_cells(keys, query.box), scene.box.within(query.box)
        given = {"truth": scene.true_values(keys, query.box, cells.side)[0]} if has_truth else {}
        maps = {
            name: query.target.to_user(values[here])
            for name, values in (given | _context_maps(scene, keys, cells, query.box)).items()
        }
        predicted = dict(query.domain_maps(predict, keys, cells))
    points = {
        ("context", frame, index % len(scene.encoding.targets)): np.c_[reader.places.points, reader.values][
            reader.rows(key)
        ]
        for index, reader in enumerate(scene.context.fine)
        for frame, key in enumerate(keys)
        if isinstance(reader, Stations)
    }
    panels = maps | _answers(predicted, predict.draws)
    return Maps(scene.lattice, scene.box, keys, scene.encoding.targets, panels, points)


def _of_stations(
    run: Run, context: Table, test: Table | None, count: int, predict: PredictFn, seed: int | None
) -> Maps:
    tables, fields = sort_sources(test)
    with run.open_query(fields, context, seed) as query:
        assert isinstance(query, MapQuery)
        layer, (frames, *shape), targets = query.template.layer, query.shape, query.variables
        chosen, area = _spread(frames, count), math.prod(shape)
        cells = (area * chosen[:, None] + np.arange(area)).ravel()
        predicted = {
            name: values.reshape(len(chosen), *shape, -1) for name, values in query.at(predict, cells).items()
        }
        keys, box = [list(layer.frames)[index] for index in chosen], layer.box(layer.lattice)
        blank = np.full_like(predicted["mean"], np.nan)
        panels = (
            ({"truth": blank} if tables else {}) | {"context": blank} | _answers(predicted, predict.draws)
        )
        if layer.name in query.target.names:
            truth = [one.read(keys, box, layer.lattice) for one in query.truth()] if fields else []
            panels = {"truth": np.stack(truth, axis=-1)} | panels if truth else panels
        rows = {"context": query.context} | (
            {"truth": query.preprocessor.encode_context(tables, run.file_settings)} if tables else {}
        )
    encoding, points = run.preprocessor.encoding, {}
    for (name, given), (frame, labels) in product(rows.items(), enumerate(query.labels.to_numpy()[chosen])):
        if given and len(members := given.members.get(tuple(labels), ())):
            some = given.points.at(members)
            places = {
                axis.name: axis.to_user(x) for axis, x in zip(encoding.coordinates, some.x.T, strict=True)
            }
            for index, values in enumerate(encoding.target.to_user(some.y).T):
                points[name, frame, index] = np.c_[*map(places.get, query.axes), values][some.live[:, index]]
    return Maps(layer.lattice, box, keys, targets, panels, points)


def _spread(frames: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, frames - 1, count).astype(int))


def _answers(predicted: Columns, draws: int) -> Columns:
    names = {f"draw {n + 1}": f"draw_{n}" for n in range(draws)} | {"mean": "mean", "sd": "sd"}
    return {title: predicted[name] for title, name in names.items()}


def _context_maps(scene: Scene, keys: list[Key], cells: Cells, box: Box) -> dict[str, np.ndarray]:
    """The first further set, which a network builds on, and the frames' own cells unless only it is given."""
    field = [reader for reader in scene.context.fine if isinstance(reader, Layer)]  # Stations are points.
    own = scene.read(
        scene.context.fine[: cells.y.shape[-1]] if field else (), keys, box, cells.side, snaps=True
    )[0]
    maps = {"context": np.where(cells.live, own, np.nan)} if cells.live.any() or cells.others is None else {}
    if cells.others is not None:
        first, targets = scene.encoding.others[0], cells.y.shape[-1]
        when = f"{abs(first.lag)} frame(s) {'before' if first.lag > 0 else 'after'}"
        name = when if first.lag else "coarse context"
        maps[name] = cells.others[..., :targets] - scene.bias(box)[..., :targets]
    return maps
