import jax
import numpy as np
import pytest

import ppl_models as ppl
from ppl_models.checkpoints import Checkpoint
from ppl_models.models.processes.architecture import PROCESSES
from ppl_models.nn.set_convolution import NARROWEST, Grid, Kernel
from ppl_models.training import parallel

pytestmark = pytest.mark.compile_bound

VISITS = ppl.example("visits").query("patient <= 40")
SMALL = {"model.name": "cnp", "model.width": 8, "train.optimiser": "adam", "train.steps": 200}


def fit(frame=VISITS, checkpoint=None, **settings):
    return ppl.fit(
        frame, "marker", series="patient", coords="day", settings=SMALL | settings, checkpoint=checkpoint
    )


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_training_that_was_cut_off_goes_on_to_the_same_parameters(tmp_path, monkeypatch):
    path, write, written = tmp_path / "progress", Checkpoint.save, []

    def write_then_stop(self, name, progress):
        write(self, name, progress)
        written.append(int(progress.state.step))
        if len(written) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", write_then_stop)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=path)
    resumed = fit(checkpoint=path)
    assert written == sorted(set(written))
    straight = fit()
    for a, b in zip(*(jax.tree.leaves(run.predictor.network) for run in (resumed, straight)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)
    with pytest.warns(UserWarning, match="starts afresh"):
        fit(VISITS.assign(marker=-VISITS.marker), checkpoint=path)


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ppl.InputError, match="not a checkpoint"):
        fit(checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_loss_that_is_not_finite_stops_training_and_says_so():
    with pytest.warns(ppl.ConvergenceWarning, match="not finite at step"):
        run = fit(**{"train.learning_rate": 1e12})
    assert run.check().facts["steps"] < 200
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.predictor.network))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_overfitting_stops_early_and_the_best_parameters_are_kept():
    noise = VISITS.query("patient <= 10").assign(
        marker=lambda frame: np.random.default_rng(0).normal(size=len(frame))
    )
    run = fit(noise, **{"model.width": 64, "train.steps": 4000, "train.patience": 3})
    diagnostics, validation = run.check().facts, run.datatree["training"]["validation"]
    assert diagnostics["stopped_early"]
    assert diagnostics["best_step"] == validation.idxmax() == validation.step[-4]


@pytest.mark.slow
def test_a_convcnp_comes_near_the_exact_gp():
    process = ppl.Process("matern", noise_variance=0.05, context=(0, 30))
    run = ppl.fit(process, settings={"train.steps": 600, "model.width": 16, "model.spacing": 0.08})
    context, targets = process.tables(100, seed=1)
    exact, score = process.exact(targets, context), run.score(targets, context=context)
    assert 0 < exact.log_likelihood.mean() - score.log_likelihood < 0.06
    assert 0 < exact.joint_log_likelihood.mean() - score.joint_log_likelihood < 0.06
    assert score.coverage == pytest.approx(0.9, abs=0.025)


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_a_briefly_trained_convcnp_closes_most_of_the_gap_from_the_prior_to_the_exact_gp():
    process = ppl.Process("matern", noise_variance=0.05, context=(5, 10), targets=(10, 10))
    settings = {"train.steps": 500, "train.optimiser": "adam", "train.learning_rate": 0.01}
    run = ppl.fit(process, settings=settings | {"model.width": 8, "model.spacing": 0.12})
    context, targets = process.tables(100, seed=1)
    exact, prior = (process.exact(targets, given).log_likelihood.mean() for given in (context, context[:0]))
    assert 0 < exact - run.score(targets, context=context).log_likelihood < 0.2 * (exact - prior)


def test_however_narrow_a_kernel_is_trained_it_leaves_no_ripple():
    kernel = jax.tree.map(lambda leaf: leaf - 100, Kernel(1, 1.0, bounded=True))
    x = jax.numpy.arange(20, 30, 0.25)[:, None]
    values = kernel.gather(jax.numpy.ones((50, 1)), x, Grid(np.zeros(1, "f"), (50,), (1.0,)))
    assert kernel.widths[0] == pytest.approx(NARROWEST)
    assert np.ptp(values) < 1e-3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_the_number_of_threads_does_not_change_the_parameters(monkeypatch):
    def parameters(threads):
        monkeypatch.setattr(parallel, "thread_count", lambda _: threads)
        run = fit(**{"model.name": "lnp", "train.steps": 20, "train.particles": 2})
        return np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(run.predictor.network)])

    np.testing.assert_array_equal(parameters(1), parameters(2))


@pytest.mark.parametrize("name", [name for name in PROCESSES if name != "kriging"])
def test_each_model_gets_enough_steps_by_default_to_train(name, monkeypatch):
    def stop(trainer, *_):
        raise KeyboardInterrupt(trainer.steps)

    monkeypatch.setattr("ppl_models.runs.fit_process.train", stop)
    with pytest.raises(KeyboardInterrupt) as stopped:
        ppl.fit(ppl.Process("eq"), model=name)
    assert 3000 <= stopped.value.args[0] <= 30_000
