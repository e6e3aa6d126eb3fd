"""A GPU rounds a float32 product to TF32 unless told not to. What it is told shows in the compiled text."""

import re

import jax
import pytest
from support import sine_table

import ppl_models as ppl
from ppl_models.data.series.training_data import process_layout
from ppl_models.models.processes.model import log_likelihood
from ppl_models.models.processes.settings import SeriesSettings

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]

PROCESS = ppl.Process("matern", noise_variance=0.05, context=(3, 3), targets=(7, 7))


def products(text):
    """Those in float32 that are rounded, and those that are not."""
    lines = re.findall(r"stablehlo\.(?:dot_general|convolution).*xf32>$", text, re.MULTILINE)
    return [line for line in lines if "HIGHEST" not in line], [line for line in lines if "HIGHEST" in line]


@pytest.fixture
def compiled(tmp_path):
    """Gives the text of all that has been compiled during the test."""
    before = jax.config.values["jax_dump_ir_to"]
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    yield lambda: "\n".join(re.sub(r" loc\(.*", "", path.read_text()) for path in tmp_path.glob("*.mlir"))
    jax.config.update("jax_dump_ir_to", before)


@pytest.mark.parametrize(("inference", "width"), [("map", 7), ("laplace", 9)])
def test_a_network_is_fitted_and_predicts_without_it(inference, width, compiled):
    model = {"width": width, "likelihood": "heteroscedastic", "weight_scale": 2.0, "bias_scale": 1.0}
    settings = {f"inference.{inference}.max_steps": 100}
    ppl.fit(sine_table(23), "y", model=model, inference=inference, settings=settings).predict(sine_table(3))
    rounded, exact = products(compiled())
    assert exact
    assert not rounded


def test_a_process_draws_its_tasks_without_it():
    rounded, exact = products(jax.jit(lambda key: PROCESS.draw(key, 2)).lower(jax.random.key(0)).as_text())
    assert exact
    assert not rounded


def test_in_training_only_the_network_has_it_and_not_the_covariance():
    architecture = SeriesSettings(name="convgnp", width=8).build(process_layout(PROCESS))
    network, task = architecture.assemble(0), PROCESS.draw(key := jax.random.key(0), 2)
    encoded = network.encode(task, architecture.minibatch(network, task, "ml", key).grid)

    def rounded(function):
        return products(jax.jit(function).lower(network, encoded, None, task.target).as_text())[0]

    assert len(rounded(log_likelihood)) == len(rounded(lambda network, *given: network.decode(*given))) > 0
