from dataclasses import replace

import numpy as np
import pytest
from field_support import random_frames, untrained
from support import slow

from ppl_models.data.grids.lattice import Box
from ppl_models.data.task import unstacked
from ppl_models.predictors.amortised import tiles
from ppl_models.predictors.settings import ScoreSettings

pytestmark = pytest.mark.compile_bound


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "convcnp", "has_stations": True},
        {"name": "convlnp"},
        slow({"name": "convlnp", "preset": "thesis"}),
    ],
)
def test_tiles_leave_no_seam(settings, monkeypatch):
    trained = untrained(**settings).using(ScoreSettings(estimator="importance", particles=2, blocks=3))
    frames = random_frames((8, 200), share=0.03)
    if trained.traits.takes_stations:
        offset = np.where(frames.context.live, np.tanh(frames.context.x) / 2, np.float32(np.nan))
        frames = replace(frames, contexts=(frames.context._replace(offset=offset),))
    tasks = unstacked(frames)

    def results():
        return next(trained.draws(tasks, [0], smooth=True)), trained.joint(tasks).log_density

    whole = results()
    monkeypatch.setattr(tiles, "TILE", 24)
    assert (
        len({box for box, _ in tiles.tiles(Box.of((8, 200)), trained.traits.reach, trained.traits.stride)})
        > 2
    )
    for first, second in zip(whole, results(), strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-4)
