"""Maps of a few frames: their context, and a process's mean, sd and draws."""

from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure

from ppl_models.data.grids.dimensions import GRIDS, describe, find_axis
from ppl_models.data.grids.scene import Scene
from ppl_models.data.grids.stations import Places
from ppl_models.errors import InputError
from ppl_models.files import several
from ppl_models.plots.style import house_style
from ppl_models.runs.fields.run import FieldRun
from ppl_models.runs.run import Run, require_draws

_GAP_COLOUR = "0.85"


def plot_fields(
    run: Run,
    context: Any,
    *,
    test: Any = None,
    count: int = 3,
    draws: int = 3,
    inference: str | None = None,
    seed: int | None = None,
) -> Figure:
    """A row of maps for each target in `count` frames, spread evenly over those given.

    `context` is a field with gaps or a table of stations, or a list that adds files of side inputs.
    `test` holds the true values, which are drawn but not given to the model.
    """
    if not isinstance(run, FieldRun):
        raise InputError("This draws a process on a grid. For series, use plot_series.")
    if not several(context) and not several(test):
        raise InputError("There is no frame to draw. Give a context, or test data.")
    if count < 1:
        raise InputError(f"Cannot draw {count} frames. Give a count from 1 up.")
    require_draws(draws, False)
    has_truth = bool(several(test))
    with run.answers(test if has_truth else context, context, inference, seed, scored=has_truth) as answers:
        if not (keys := answers.scene.keys):
            raise InputError("There is no frame to draw. Give rows that have a place.")
        keys = [keys[index] for index in np.unique(np.linspace(0, len(keys) - 1, count).astype(int))]
        is_field = not isinstance(answers.scene.wanted, Places)
        scene = (
            answers.scene if is_field or not answers.scene.is_at_home else _on_training_grid(answers.scene)
        )
        answers = replace(answers, scene=scene)
        frames, here = scene.frames(keys, answers.box), scene.box.within(answers.box)
        frames.wanted[here] = (scene.domain(frames, answers.box) | run.config.score.everywhere)[here]
        scene.settle_wanted(frames, everywhere=run.config.score.everywhere)
        maps = (
            {"truth": answers.to_user("mean", scene.true_values(keys, answers.box, frames.side))}
            if has_truth
            else {}
        )
        summaries = answers.summaries(keys, frames, 0.9)
        maps |= {"context": answers.to_user("mean", frames.y), "mean": summaries["mean"]}
        maps |= {
            f"draw {index + 1}": own for index, own in enumerate(answers.draws(keys, frames, draws, False))
        }
        maps["sd"] = summaries["sd"]
    return _draw(
        scene, [describe(key) if key else "" for key in keys], {name: own[here] for name, own in maps.items()}
    )


def _on_training_grid(scene: Scene) -> Scene:
    return replace(scene, extent=scene.encoding.box)


def _draw(scene: Scene, titles: list[str], maps: dict[str, np.ndarray]) -> Figure:
    targets, names = scene.encoding.targets, scene.lattice.names
    rows, columns = scene.lattice.coordinates(scene.box)
    if any(find_axis(own, names[:1]) for _, own in GRIDS):  # East is across, whichever axis came first.
        rows, columns, names = columns, rows, (names[1], names[0])
        maps = {name: own.swapaxes(1, 2) for name, own in maps.items()}
    is_upright = scene.lattice.step[0] != 1 or any(find_axis(own, names[:1]) for own, _ in GRIDS)
    height = float(np.clip(2.3 * len(rows) / len(columns), 1.2, 3.5))
    with house_style():
        shape = (len(titles) * len(targets), len(maps))
        size = (2.3 * shape[1] + 2.2, (height + 0.35) * shape[0] + 0.6)
        figure, grid = plt.subplots(
            *shape, figsize=size, layout="constrained", squeeze=False, sharex=True, sharey=True
        )
        for axes, (frame, index) in zip(grid, np.ndindex(len(titles), len(targets)), strict=True):
            target, own = targets[index], {name: values[frame, ..., index] for name, values in maps.items()}
            low, high = np.nanpercentile([own[name] for name in own if name != "sd"], [0.1, 99.9])
            is_rain = target.trace is not None
            norm = PowerNorm(0.5, 0, max(high, target.scale)) if is_rain else Normalize(low, high)
            for ax, (name, values) in zip(axes, own.items(), strict=True):
                style: dict[str, Any] = {"cmap": "YlGnBu" if is_rain else "viridis", "norm": norm}
                style = {"cmap": "magma", "vmin": 0} if name == "sd" else style
                mesh = ax.pcolormesh(columns, rows, values, shading="nearest", rasterized=True, **style)
                ax.set_facecolor(_GAP_COLOUR)
                ax.set_title(
                    f"{name}: {titles[frame]}".removesuffix(": ") if ax is axes[0] else name,
                    loc="left",
                    fontsize=9,
                )
                if ax in axes[-2:]:
                    figure.colorbar(
                        mesh, ax=ax, label=target.name + (f" ({target.units})" if target.units else "")
                    )
        grid[0, 0].yaxis.set_inverted(not is_upright)
        figure.supxlabel(names[1], fontsize=10)
        figure.supylabel(names[0], fontsize=10)
    return figure
