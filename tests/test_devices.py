"""Several devices give the answers of one. They are virtual, so this file also runs as its own process."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from support import QUICK, sine_table, slow

import ppl_models as ppl
from ppl_models.devices import current_device, current_mesh, on_accelerator, on_device, shared_out


def network(inference, **settings):
    settings = {f"inference.{inference}": settings}
    return lambda device: (
        ppl.fit(
            sine_table(32), "y", model=QUICK, inference=inference, settings=settings, device=device
        ).diagnostics.function
    )


def process(name):
    def trained(device):
        settings = {"model.width": 8, "model.depth": 1, "train.steps": 10, "train.optimiser": "adam"}
        run = ppl.fit(ppl.Process("sawtooth"), model=name, settings=settings, device=device)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(run.predictor.network)])

    return trained


FITS = {
    "three chains": network("auto", chains=3, max_evaluations=3000, draws=50),
    "chains with keys in their state": network("nuts", warmup=0, draws=10, max_tree_depth=2, step_size=0.01),
    "minibatches": network("map", batch_size=16, max_steps=30),
    "a batch of tasks": process("cnp"),
    "groups of tasks": process("lnp"),
}


@pytest.mark.parametrize("names", [["minibatches"], slow(list(FITS))], ids=["one fit", "every fit"])
def test_two_devices_give_the_answers_of_one_and_a_run_predicts_where_it_was_fitted(names, tmp_path):
    flags = {"XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count=2"}
    command = [sys.executable, Path(__file__), tmp_path, *names]
    subprocess.run(command, env=os.environ | flags | {"JAX_PLATFORMS": "cpu"}, check=True, timeout=900)
    answers = np.load(tmp_path / "answers.npz")
    for name in names:
        assert np.ptp(answers[name][0]) > 0.1
        # Adam magnifies the rounding in a gradient of nearly zero.
        differences = np.abs(np.subtract(*answers[name]))
        np.testing.assert_array_less(np.quantile(differences, [0.99, 1]), [1e-4, 1e-3], name)
    assert answers["shards"].tolist() == [[4, 3], [4, 3]]
    assert answers["places"].tolist() == [1, 1, 0]
    assert len(ppl.load(tmp_path / "run.nc").predict(sine_table(3))) == 3  # Here there is no second device.


def places_of_predictions(path):
    run = ppl.fit(sine_table(32), "y", model=QUICK, inference="nngp", device="cpu:1")
    run.save(path)
    places, marginals = [], type(run.predictor).marginals_at
    type(run.predictor).marginals_at = lambda *given: (places.append(current_device().id), marginals(*given))[
        1
    ]
    run.predict(sine_table(3))
    ppl.load(path).score(sine_table(3))
    with on_device("cpu:0"):
        run.predict(sine_table(3))
    return places


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning", "ignore::ppl_models.DataWarning")
@pytest.mark.parametrize(
    ("example", "flags"),
    [
        ("gap", "--target response --set inference.auto.max_evaluations=1000"),
        ("visits", "--target marker --series patient --coords day --set train.steps=50"),
    ],
)
def test_on_an_accelerator_two_commands_with_one_seed_give_the_same_numbers(example, flags, tmp_path):
    if not on_accelerator():
        pytest.skip("needs an accelerator")
    ppl.example(example).to_csv(rows := tmp_path / "rows.csv", index=False)
    paths, uncached = [tmp_path / "a.nc", tmp_path / "b.nc"], {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", "ppl_models", "fit", rows, *flags.split(), "--out"]
    for fit in [
        subprocess.Popen([*command, path], env=os.environ | uncached | {"XLA_FLAGS": ""}) for path in paths
    ]:
        assert fit.wait(timeout=600) in (0, 3)
    first, second = (ppl.load(path).predict(rows) for path in paths)
    assert first["mean"].notna().all()
    assert first.equals(second)


def test_a_device_that_is_absent_is_refused():
    with pytest.raises(ppl.InputError, match="finds no tpu"):
        ppl.fit(sine_table(), "y", device="tpu")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    with on_device("cpu:0,1"):
        divided = jax.jit(shared_out, static_argnums=1)(np.zeros((8, 3)), current_mesh())
    found = {name: [FITS[name]("cpu"), FITS[name]("cpu:0,1")] for name in sys.argv[2:]}
    found["places"] = places_of_predictions(Path(sys.argv[1], "run.nc"))
    np.savez(
        Path(sys.argv[1], "answers.npz"),
        **found,
        shards=[shard.data.shape for shard in divided.addressable_shards],
    )
