import numpy as np
import pytest
from support import mixed_table, sine_table

import ppl_models as ppl


def test_the_band_of_a_linear_prior_is_gaussian_in_the_users_units():
    table = sine_table()
    figure = ppl.plot_prior(table, "y", model={"depth": 0, "weight_scale": 1e-6, "bias_scale": 2})
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    expected = table.y.mean() + np.array([-1, 1]) * 1.645 * 2 * table.y.std(ddof=0)
    assert [heights.min(), heights.max()] == pytest.approx(expected, rel=0.2)


def test_for_classes_it_shows_probabilities():
    functions, sureness = ppl.plot_prior(mixed_table(), "site", model={"width": 5}).axes
    assert functions.get_ylabel().startswith("probability of")
    assert all(0 <= line.get_ydata().min() <= line.get_ydata().max() <= 1 for line in functions.lines[:-1])
    assert "likeliest class" in sureness.get_xlabel()
