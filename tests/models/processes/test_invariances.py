import jax
import numpy as np
import pytest
from series_support import random_task, untrained
from support import slow

from ppl_models.data.task import Points, Task, stacked
from ppl_models.inference.processes import prediction
from ppl_models.inference.processes.point_steps import PointStepper
from ppl_models.models.processes.settings import CONVOLUTIONAL, PROCESSES
from ppl_models.training.settings import TrainSettings

pytestmark = pytest.mark.compile_bound


def moments(trained, *tasks):
    """Each task's means and sds, as 2 × values."""
    found = dict(prediction.marginals(trained, tasks, [0] * len(tasks)))
    return [np.array([found[index].mean, found[index].sd]) for index in range(len(tasks))]


def assert_close(first, second):
    np.testing.assert_allclose(first, second, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("name", PROCESSES)
def test_order_masks_and_other_targets_do_not_matter(name):
    trained, (context, target) = untrained(name, targets=2, sides=1), random_task(9, 7, columns=2, sides=1)
    context = context.at(np.argsort(context.x[:, 0]))
    masked = context._replace(live=context.live & (np.arange(9) != 4)[:, None])
    whole, shuffled, fewer, hidden, deleted, empty = moments(
        trained,
        Task(context, target),
        Task(context.at(np.random.default_rng(0).permutation(9)), target),
        Task(context, target.at([1, 5])),
        Task(masked, target),
        Task(context.at(np.arange(9) != 4), target),
        Task(context.at([]), target),
    )
    assert_close(shuffled, whole)
    assert_close(fewer, whole.reshape(2, 7, 2)[:, [1, 5]].reshape(2, -1))
    assert_close(hidden, deleted)
    assert np.abs(deleted - whole).max() > 1e-3
    assert np.isfinite(empty).all()


@pytest.mark.parametrize(("name", "axes"), [*((name, 1) for name in CONVOLUTIONAL), ("convcnp", 2)])
def test_convolutional_models_are_translation_equivariant(name, axes):
    trained, task = untrained(name, axes), random_task(9, 7, axes=axes)
    moved = Task(*(points._replace(x=points.x + 1234.567) for points in task))
    assert_close(*moments(trained, task, moved))


def test_a_distant_target_changes_no_other_prediction():
    trained, (context, target) = untrained("convcnp"), random_task(9, 7)
    wider = target._replace(x=np.vstack([target.x[:-2], [[-30.0], [40.0]]]))
    near, far = moments(trained, Task(context, target), Task(context, wider))
    assert_close(near[:, :-2], far[:, :-2])


@pytest.mark.parametrize(
    ("name", "objective"), [slow("acnp", "ml"), ("lnp", "npvi"), slow("convlnp", "ml"), ("convgnp", "ml")]
)
def test_padding_reaches_neither_the_loss_nor_its_gradient(name, objective):
    trained = untrained(name)
    stepper = PointStepper(trained.plan, TrainSettings(objective=objective, particles=2), 1)
    batch = Task(*(stacked(sets, 12) for sets in zip(random_task(3, 3), random_task(10, 10, 1), strict=True)))
    compiled, results = jax.jit(stepper.loss_and_gradient), []
    for filler in (0.0, np.nan, 1e6):
        padded = [
            Points(*(np.where(own.live, part, filler).astype("f") for part in own[:4]), own.live)
            for own in batch
        ]
        found = compiled(trained.network, Task(*padded), jax.random.key(0))
        results.append(np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(found)]))
    assert np.isfinite(results).all()
    np.testing.assert_allclose(results[1:], results[:1] * 2, atol=1e-5)


def test_the_loss_is_a_mean_over_just_the_values_that_exist():
    trained, tasks = untrained("cnp"), [random_task(4, count, count) for count in (5, 17, 40)]
    tasks[2].target.y[:2] = np.nan
    batch = Task(*(stacked(sets, 40) for sets in zip(*tasks, strict=True)))
    loss, _ = jax.jit(PointStepper(trained.plan, TrainSettings(), 1).loss_and_gradient)(
        trained.network, batch, jax.random.key(0)
    )
    mixtures = prediction.marginals(trained, tasks, [0] * 3)
    densities = np.hstack([mixture.log_density(tasks[index].target.y[:, 0]) for index, mixture in mixtures])
    assert np.isfinite(densities).sum() == 60
    assert -loss == pytest.approx(np.nanmean(densities), rel=2e-3)
