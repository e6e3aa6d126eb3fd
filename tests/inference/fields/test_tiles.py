import numpy as np
import pytest
from field_support import random_canvas, untrained
from support import slow

from ppl_models.inference.fields import tiling
from ppl_models.inference.fields.estimators import estimate
from ppl_models.inference.fields.prediction import draw

pytestmark = pytest.mark.compile_bound


@pytest.mark.parametrize(
    "settings", [{"name": "convcnp"}, {"name": "convlnp"}, slow({"name": "convlnp", "preset": "thesis"})]
)
def test_tiles_leave_no_seam(settings, monkeypatch):
    trained, canvas = untrained(**settings), random_canvas((8, 200), share=0.03)

    def results():
        joint = estimate(trained, canvas, "importance", 2, 0).log_likelihood if trained.plan.latent else 0
        return draw(trained, canvas, 3, smooth=True), joint

    whole = results()
    monkeypatch.setattr(tiling, "TILE", 24)
    assert len({box for box, _ in trained._tiles(canvas.box, False)}) > 2
    for first, second in zip(whole, results(), strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-4)
