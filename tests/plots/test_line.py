import numpy as np
import pandas as pd

from ppl_models.data.preprocessor import Roles
from ppl_models.plots.line import gap_line
from ppl_models.runs.config import resolve
from ppl_models.runs.problem import Problem, read_rows


def test_the_axis_is_in_the_users_units_though_the_input_is_warped():
    x, config = np.geomspace(0.01, 1e4, 14), resolve()
    rows = pd.DataFrame({"x": x, "y": np.sin(1.5 * np.log10(x))})
    problem = Problem.of(read_rows(rows, Roles("y"), config), config)
    line = gap_line(problem.encoding, (problem.data.x, problem.data.y))
    assert problem.encoding.inputs[0].warp
    np.testing.assert_allclose(line.nearby[0], x, rtol=1e-4)
    np.testing.assert_allclose(
        problem.encoding.encode_inputs(pd.DataFrame({"x": line.axis})), line.x, atol=1e-4
    )
