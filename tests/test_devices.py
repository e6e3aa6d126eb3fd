"""Several devices give the answers of one. They are virtual, so this file also runs as its own process."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from support import QUICK, sine_table

import ppl_models as ppl
from ppl_models.devices import current_mesh, on_device, shared_out


def network(inference, **settings):
    settings = {f"inference.{inference}": settings}
    return lambda device: (
        ppl.fit(
            sine_table(32), "y", model=QUICK, inference=inference, settings=settings, device=device
        ).function
    )


def process(name):
    def trained(device):
        settings = {"model.width": 8, "model.depth": 1, "train.steps": 10, "train.optimiser": "adam"}
        run = ppl.fit(ppl.Process("sawtooth"), model=name, settings=settings, device=device)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(run.trained.network)])

    return trained


FITS = {
    "three chains": network("auto", chains=3, max_evaluations=3000, draws=50),
    "chains with keys in their state": network("nuts", warmup=0, draws=10, max_tree_depth=2, step_size=0.01),
    "minibatches": network("map", batch_size=16, max_steps=30),
    "a batch of tasks": process("cnp"),
    "groups of tasks": process("lnp"),
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    path = tmp_path_factory.mktemp("devices") / "answers.npz"
    subprocess.run([sys.executable, Path(__file__), path], env=os.environ | flags, check=True, timeout=900)
    return dict(np.load(path))


@pytest.mark.parametrize("name", FITS)
def test_two_devices_give_the_answers_of_one(name, answers):
    assert np.ptp(answers[name][0]) > 0.1
    # Adam magnifies the rounding in a gradient of nearly zero.
    differences = np.abs(np.subtract(*answers[name]))
    np.testing.assert_array_less(np.quantile(differences, [0.99, 1]), [1e-4, 1e-3])


def test_a_batch_is_really_divided(answers):
    assert answers["shards"].tolist() == [[4, 3], [4, 3]]


def test_a_device_that_is_absent_is_refused():
    with pytest.raises(ppl.InputError, match="finds no tpu"):
        ppl.fit(sine_table(), "y", device="tpu")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    with on_device("cpu:0,1"):
        divided = jax.jit(shared_out, static_argnums=1)(np.zeros((8, 3)), current_mesh())
    found = {name: [fit("cpu"), fit("cpu:0,1")] for name, fit in FITS.items()}
    np.savez(sys.argv[1], **found, shards=[shard.data.shape for shard in divided.addressable_shards])
