import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits
from support import slow

import ppl_models as ppl
from ppl_models.nn.cnn import patches

DIGITS = load_digits(n_class=3)
IMAGES, LABELS = DIGITS.images[:150], DIGITS.target[:150]
SMALL = {"name": "cnn", "channels": [4], "width": 8, "weight_scale": 1.5, "bias_scale": 1}


@pytest.mark.parametrize("sides", [(6, 6), (7, 4)])
def test_a_layer_on_patches_is_a_convolution(sides, no_tf32):
    rng = np.random.default_rng(0)
    maps, filters = jnp.asarray(rng.normal(size=(2, *sides, 5))), jnp.asarray(rng.normal(size=(4, 3, 3, 2)))
    layout = ("CHWN", "OHWI", "CHWN")
    expected = jax.lax.conv_general_dilated(maps, filters, (2, 2), [(1, 1)] * 2, dimension_numbers=layout)
    np.testing.assert_allclose(jnp.tensordot(filters.reshape(4, -1), patches(maps), 1), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("inference", "options", "prior"),
    [("laplace", {"curvature": "kronecker"}, "gaussian"), slow("dropout", {}, "empirical-covariance")],
)
def test_it_classifies_images_and_so_does_its_file(inference, options, prior, tmp_path):
    settings = {f"inference.{inference}": {"draws": 100, "batch_size": 32, **options}, "model.prior": prior}
    ppl.fit(IMAGES, LABELS, model=SMALL, inference=inference, settings=settings).save(tmp_path / "run.nc")
    run = ppl.load(tmp_path / "run.nc")
    predicted = run.predict(DIGITS.images[150:])
    assert list(predicted)[:4] == ["label", "p_0", "p_1", "p_2"]
    assert np.mean(predicted["label"] == DIGITS.target[150:]) > 0.8
    assert run.score(IMAGES, LABELS).basis == "training"
    with pytest.raises(ppl.InputError, match=r"shape \(8, 8\), not \(7, 8\)"):
        run.predict(IMAGES[:, 1:])


def test_an_archive_gives_the_arrays_that_go_with_the_target(tmp_path):
    path = tmp_path / "digits.npz"
    np.savez(path, x=IMAGES, y=LABELS, x_test=IMAGES[:7], names=np.array(["zero", "one", "two"]))
    run = ppl.fit(path, "y", model=SMALL, inference="map")
    assert run.record.rows == 150
    assert run.score(path).accuracy > 0.95
