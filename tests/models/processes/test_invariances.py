import jax
import numpy as np
import pytest
from series_support import mixtures, padded, random_task, untrained
from support import slow

from ppl_models.data.task import Points, Task, shifted
from ppl_models.models.processes.architecture import EQUIVARIANT, PROCESSES
from ppl_models.training.settings import TrainSettings
from ppl_models.training.trainer import Trainer

pytestmark = pytest.mark.compile_bound


def moments(trained, *tasks):
    """Each task's means and sds, as 2 × values."""
    return [np.array([mixture.mean, mixture.sd]) for mixture in mixtures(trained, tasks)]


def assert_close(first, second):
    np.testing.assert_allclose(first, second, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("name", PROCESSES)
def test_order_masks_and_other_targets_do_not_matter(name):
    trained, task = untrained(name, targets=2, sides=1), random_task(9, 7, columns=2, sides=1)
    context, target = task.context.at(np.argsort(task.context.x[:, 0])), task.target
    masked = context._replace(live=context.live & (np.arange(9) != 4)[:, None])
    whole, in_two, shuffled, fewer, hidden, deleted, empty = moments(
        trained,
        Task((context,), target),
        Task((context.at(slice(4)), context.at(slice(4, None))), target),
        Task((context.at(np.random.default_rng(0).permutation(9)),), target),
        Task((context,), target.at([1, 5])),
        Task((masked,), target),
        Task((context.at(np.arange(9) != 4),), target),
        Task((context.at([]),), target),
    )
    assert_close(in_two, whole)
    assert_close(shuffled, whole)
    assert_close(fewer, whole.reshape(2, 7, 2)[:, [1, 5]].reshape(2, -1))
    assert_close(hidden, deleted)
    assert np.abs(deleted - whole).max() > 1e-3
    assert np.isfinite(empty).all()


@pytest.mark.parametrize(
    ("name", "axes"), [*((name, 1) for name in EQUIVARIANT), ("convcnp", 2), slow("convlnp", 2), ("tnp", 4)]
)
def test_a_shift_changes_nothing_for_an_equivariant_model(name, axes):
    trained, task = untrained(name, axes), random_task(9, 7, axes=axes)
    moved = shifted(task, -4.567 if name == "kriging" else -1234.567)  # It feels the rounding of a far place.
    assert_close(*moments(trained, task, moved))


def test_a_distant_target_changes_no_other_prediction():
    trained, task = untrained("convcnp"), random_task(9, 7)
    wider = task.target._replace(x=np.vstack([task.target.x[:-2], [[-30.0], [40.0]]]))
    near, far = moments(trained, task, Task(task.contexts, wider))
    assert_close(near[:, :-2], far[:, :-2])


@pytest.mark.parametrize(
    ("name", "objective"),
    [slow("acnp", "ml"), ("lnp", "npvi"), slow("convlnp", "npvi"), slow("tnp", "ml"), ("convgnp", "ml")],
)
def test_padding_reaches_neither_the_loss_nor_its_gradient(name, objective):
    trained = untrained(name, objective=objective)
    trainer = Trainer(trained.architecture, TrainSettings(objective=objective, particles=2), 1)
    batch = padded([random_task(3, 3), random_task(10, 10, 1)], 12)
    compiled, results = jax.jit(trainer.loss_and_gradient), []
    for filler in (0.0, np.nan, 1e6):
        filled = batch.map(
            lambda points, filler=filler: Points(
                *(np.where(points.live, part, filler).astype("f") for part in points[:4]), points.live
            )
        )
        found = compiled(trained.network, filled, jax.random.key(0))
        results.append(np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(found)]))
    assert np.isfinite(results).all()
    np.testing.assert_allclose(results[1:], results[:1] * 2, atol=1e-5)


def test_the_loss_is_a_mean_over_just_the_values_that_exist():
    trained, tasks = untrained("cnp"), [random_task(4, count, count) for count in (5, 17, 40)]
    tasks[2].target.y[:2] = np.nan
    batch = padded(tasks, 40)
    loss, _ = jax.jit(Trainer(trained.architecture, TrainSettings(), 1).loss_and_gradient)(
        trained.network, batch, jax.random.key(0)
    )
    pairs = zip(tasks, mixtures(trained, tasks), strict=True)
    densities = np.hstack([mixture.log_density(task.target.y[:, 0]) for task, mixture in pairs])
    assert np.isfinite(densities).sum() == 60
    assert -loss == pytest.approx(np.nanmean(densities), rel=2e-3)
