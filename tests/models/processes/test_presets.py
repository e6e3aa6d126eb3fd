import jax
import pytest

from ppl_models import InputError, Process
from ppl_models.data.series.training_data import process_layout
from ppl_models.models.processes.settings import SeriesSettings

LAYOUT = process_layout(Process("eq"))


@pytest.mark.parametrize(
    ("name", "preset", "field", "count"),
    [
        ("convcnp", "thesis", 2, 42_822),
        ("convcnp", "thesis", 4, 51_014),
        ("convcnp", "thesis", 16, 100_166),
        ("convlnp", "thesis", 2, 88_486),
        ("convlnp", "thesis", 4, 104_870),
        ("convlnp", "thesis", 16, 203_174),
        ("anp", "thesis", None, 530_178),
        ("lnp", "thesis", None, 479_874),
        ("cnp", "thesis", None, 66_818),
        # Table 5.1 prints five more for these two than the authors' released networks have.
        ("convcnp", "thesis-small", None, 6_532),
        ("convcnp", "thesis-xl", None, 50_612),
    ],
)
def test_presets_have_the_parameter_counts_of_the_thesis(name, preset, field, count):
    settings = SeriesSettings(name=name, preset=preset, receptive_field=field)
    network = settings.build(LAYOUT).assemble(0)
    assert sum(leaf.size for leaf in jax.tree.leaves(network)) == count


def test_a_grid_too_fine_to_train_is_refused():
    with pytest.raises(InputError, match=r"model\.spacing"):
        SeriesSettings(spacing=1e-6).build(LAYOUT)
