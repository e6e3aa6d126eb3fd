"""A GPU rounds a float32 product to TF32 unless told not to. What it is told shows in the compiled text."""

import re

import jax
import pytest
from support import sine_table

import ppl_models as ppl
from ppl_models.data.series.layout import Layout
from ppl_models.models.processes.architecture import Architecture
from ppl_models.models.processes.assembly import assemble
from ppl_models.models.processes.generative import log_likelihood
from ppl_models.models.processes.grids import training_grid
from ppl_models.models.processes.settings import ProcessSettings

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]

PROCESS = ppl.Process("matern", noise_variance=0.05, context=(3, 3), targets=(7, 7))


def products(text):
    """Those in float32 that are rounded, and those that are not."""
    lines = re.findall(r"stablehlo\.(?:dot_general|convolution).*xf32>$", text, re.MULTILINE)
    return [own for own in lines if "HIGHEST" not in own], [own for own in lines if "HIGHEST" in own]


@pytest.fixture
def compiled(tmp_path):
    """Gives the text of all that has been compiled during the test."""
    before = jax.config.values["jax_dump_ir_to"]
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    yield lambda: "\n".join(re.sub(r" loc\(.*", "", own.read_text()) for own in tmp_path.glob("*.mlir"))
    jax.config.update("jax_dump_ir_to", before)


@pytest.mark.parametrize("inference", ["map", "laplace"])
def test_a_network_is_fitted_and_predicts_without_it(inference, compiled):
    model = {"width": 7, "likelihood": "heteroscedastic", "weight_scale": 2.0, "bias_scale": 1.0}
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
    plan = Architecture.of(ProcessSettings(name="convgnp", width=8), Layout.of_process(PROCESS))
    network, task = assemble(plan, 0), PROCESS.draw(key := jax.random.key(0), 2)
    encoded = network.encode(task.context, training_grid(plan, network, task, key))

    def rounded(function):
        return products(jax.jit(function).lower(network, encoded, None, task.target).as_text())[0]

    assert len(rounded(log_likelihood)) == len(rounded(lambda own, *given: own.decode(*given))) > 0
