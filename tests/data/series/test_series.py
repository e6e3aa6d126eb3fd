import jax
import numpy as np
import pandas as pd
import pytest

from ppl_models import DataWarning, InputError, example
from ppl_models.data.preprocessor import ModelTraits, Roles
from ppl_models.data.series.pairing import pair_up
from ppl_models.data.settings import DataSettings
from ppl_models.data.stations.training_data import scattered_tasks
from ppl_models.data.training_tasks import TaskSettings

VISITS = example("visits").query("patient <= 30")


def prepared(frame, series=("patient",), coordinates=("day",), field=None, **settings):
    roles, model = (
        Roles("marker", None, series, coordinates),
        ModelTraits(is_centred=True, is_equivariant=True, receptive_field=field),
    )
    with scattered_tasks(
        frame, roles, DataSettings(**settings), TaskSettings(validation_share=0.2), model, 0
    ) as tasks:
        return tasks


def counts(points):
    return np.asarray(points.live.sum(axis=(1, 2)))


def assert_same_pieces(first, second):
    for a, b in zip(*(jax.tree.leaves(one.sampler) for one in (first, second)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_validation_holds_out_whole_series():
    result = prepared(VISITS)
    tasks = result.validation
    _, first = np.unique(tasks.target.y, axis=0, return_index=True)
    held_out = (counts(tasks.context) + counts(tasks.target))[first]
    assert len(held_out) == 6
    assert sorted([*counts(result.sampler.points), *held_out]) == sorted(VISITS.groupby("patient").size())


@pytest.mark.parametrize("seed", range(3))
def test_units_and_the_order_of_rows_do_not_matter(seed):
    scale, shift = 10 ** np.random.default_rng(seed).uniform(-4, 4, 2)
    other = VISITS.assign(day=VISITS.day * scale + shift, marker=VISITS.marker * shift + scale)
    assert_same_pieces(prepared(VISITS), prepared(other.sample(frac=1, random_state=seed)))


@pytest.mark.parametrize("written", [None, "%Y-%m-%d", "%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y"])
def test_dates_count_as_days(written):
    dates = pd.Timestamp("2021-01-01") + pd.to_timedelta(VISITS.day, unit="D")
    dated = VISITS.assign(day=dates.dt.strftime(written) if written else dates)
    stated = {"date_format": written} if written == "%d/%m/%Y" else {}
    assert_same_pieces(prepared(VISITS), prepared(dated, **stated))
    assert_same_pieces(prepared(VISITS), prepared(dated))


def test_one_long_series_is_cut_into_tasks_and_its_end_is_held_out():
    result = prepared(pd.DataFrame({"day": np.arange(3000), "marker": np.arange(3000.0)}), series=())
    training, validation = (
        points.y[points.live]
        for points in (
            result.sampler.points,
            result.validation.with_context(result.validation.target).context,
        )
    )
    assert training.max() < validation.min()
    assert len(result.sampler.points.x) > 100
    assert 50 < result.layout.most_points <= 256


def test_a_task_splits_a_series_into_parts_that_share_nothing():
    pieces = prepared(VISITS).sampler
    task = jax.jit(lambda key: pieces.draw(key, 500))(jax.random.key(0))
    context, target = task.context, task.target
    assert not (context.live & target.live).any()
    assert counts(target).min() >= 1
    assert counts(context).min() == 0
    assert set(counts(context) + counts(target)) == set(counts(pieces.points))


def test_rows_without_a_value_or_a_place_are_counted_and_dropped():
    holes = VISITS.assign(
        marker=VISITS.marker.mask(VISITS.index == 3), day=VISITS.day.mask(VISITS.index == 9)
    )
    with pytest.warns(DataWarning, match="Dropped 2"):
        assert prepared(holes).rows == len(VISITS) - 2


@pytest.mark.parametrize(
    ("frame", "roles", "message"),
    [
        (VISITS, {"coordinates": ()}, "--coords"),
        (VISITS, {"coordinates": ("dya",)}, "Did you mean 'day'"),
        (VISITS, {"series": ("day",)}, "Choose one"),
        (VISITS[:10], {}, "Too few rows"),
        (VISITS.assign(marker=1.0), {}, "varies"),
        (VISITS.assign(marker="high"), {}, "varies"),
    ],
)
def test_unusable_tables_are_refused(frame, roles, message):
    with pytest.raises(InputError, match=message):
        prepared(frame, **roles)


def test_a_receptive_field_widens_the_window():
    frame = pd.DataFrame({"day": np.arange(3000), "marker": np.arange(3000.0)})
    encoding = prepared(frame, series=(), field=365).preprocessor.encoding
    assert encoding.window[0] * encoding.coordinates[0].unit == pytest.approx(365)


def test_a_forecast_keeps_a_quarter_of_a_window_of_context():
    frame = pd.DataFrame({"day": np.arange(3000), "marker": np.arange(3000.0)})
    encoding = prepared(frame[:2000], series=()).preprocessor.encoding
    context, targets = (
        encoding.encode(part, DataSettings(), observed=True) for part in (frame[:2000], frame[2000:2090])
    )
    assert min(len(one.task.context.x) for one in pair_up(encoding, targets, context, 0)) >= 30


def test_a_placeholder_date_is_refused():
    dated = VISITS.assign(day=(pd.Timestamp("2021") + pd.to_timedelta(VISITS.day, unit="D")).astype(str))
    dated.loc[3, "day"] = "9999-12-31"
    with pytest.raises(InputError, match="9999-12-31"):
        prepared(dated)


def test_several_series_given_as_one_are_warned_of():
    with pytest.warns(DataWarning, match="--series"):
        prepared(VISITS.assign(day=VISITS.day // 50), series=())
