"""The line through the data's widest gap, along which functions are drawn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppl_models.data.columns.targets import Classes
from ppl_models.data.tables.encoding import Encoding
from ppl_models.diagnostics.geometry import Geometry


@dataclass(frozen=True)
class Line:
    """Its encoded points, its axis, and the training rows that lie near it.

    Of several targets it shows the first, and of classes the one that is commonest near its start.
    """

    x: np.ndarray
    axis: np.ndarray
    label: str
    gap: np.ndarray
    ends: pd.DataFrame
    nearby: tuple[np.ndarray, np.ndarray]
    output: int
    output_label: str

    def shown(self, values: np.ndarray, dimensions: int = 1) -> np.ndarray:
        """The output that is drawn, of values that have `dimensions` besides any axis of outputs."""
        return values[..., self.output] if values.ndim > dimensions else values


def gap_line(encoding: Encoding, training: tuple[np.ndarray, np.ndarray] | None) -> Line | None:
    """None if no input is continuous, or without training rows."""
    if training is None:
        return None
    (x, y), target = training, encoding.target
    geometry = Geometry(x, encoding.continuous(x))
    if (cut := geometry.widest_gap()) is None:
        return None
    step = (cut.ends[1] - cut.ends[0]) / geometry.unit
    offset = (x - cut.ends[0]) / geometry.unit
    along = offset @ step / (step @ step)
    away = np.linalg.norm(offset - along[:, None] * step, axis=1)
    near = (
        (away <= min(0.25 * np.linalg.norm(step), 0.5))
        & (cut.position[0] <= along)
        & (along <= cut.position[-1])
    )

    if isinstance(target, Classes):
        output = int(y[np.linalg.norm(offset, axis=1).argmin()])
        observed, output_label = y == output, f"probability of {target.outputs[output]}"
    else:
        output, observed, output_label = 0, target.to_user(y).reshape(len(y), -1)[:, 0], target.names[0]
    ends = encoding.decode_inputs(cut.ends)
    ends = ends.iloc[:, :0] if encoding.image else ends
    moving = [name for name in ends.columns if ends[name].nunique() > 1]
    label, gap = "position on the line from A (0) to B (1)", np.array([0.0, 1.0])
    axis, places = cut.position, along[near]
    if len(moving) == 1:
        label = moving[0]
        gap, axis, places = (
            encoding.decode_inputs(cut.ends[0] + np.outer(positions, np.diff(cut.ends, axis=0)))[
                label
            ].to_numpy()
            for positions in (gap, axis, places)
        )
    return Line(cut.x, axis, label, gap, ends, (places, observed[near].astype(float)), output, output_label)
