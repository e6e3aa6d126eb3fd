"""What is chosen from the rows, and what a user's settings take out of that choice."""

import numpy as np
import pandas as pd
import pytest
from support import sine_table

import ppl_models as ppl
from ppl_models.data.preprocessor import Roles
from ppl_models.data.tables.summary import describe_warps
from ppl_models.runs.config import resolve
from ppl_models.runs.problem import Problem, read_rows

TARGETS = {
    "plain": lambda x, rng: np.sin(3 * x) + rng.normal(0, 0.1, len(x)),
    "skewed": lambda x, rng: np.exp(np.sin(x) + rng.normal(0, 0.8, len(x))),
    "shares": lambda x, rng: 100 / (1 + np.exp(2 * x + rng.normal(0, 0.5, len(x)))),
    "fan": lambda x, rng: np.sin(3 * x) + rng.normal(0, 0.05 + x**2 / 4),
    "outliers": lambda x, rng: TARGETS["plain"](x, rng) + 2 * (np.arange(len(x)) % 20 == 0) * np.sign(x),
    "poisson": lambda x, rng: rng.poisson(np.exp(np.sin(x))),
    "overdispersed": lambda x, rng: rng.negative_binomial(np.exp(3 + np.sin(x)) / 9, 0.1),
    "whole grams": lambda x, rng: np.round(200 + 40 * x + rng.normal(0, 3, len(x))),
    "zeros": lambda x, rng: TARGETS["skewed"](x, rng) * (rng.logistic(x) > 0),
    "whole amounts": lambda x, rng: np.round(rng.gamma(10, 80 + 10 * x)) * (rng.logistic(x) > 0),
    "yes or no": lambda x, rng: 1.0 * (rng.logistic(x) > 0),
}


def table(name, rows=120, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": (x := rng.uniform(-2, 2, rows)), "y": TARGETS[name](x, rng)})


def problem(rows, settings=None, targets=("y",)):
    config = resolve(settings=settings)
    return Problem.of(read_rows(rows, Roles(list(targets)), config), config)


@pytest.mark.parametrize(
    ("name", "likelihood", "noise_varies", "bounds"),
    [
        ("plain", "gaussian", False, ""),
        ("skewed", "gaussian", False, "'y' from 0 up"),
        ("shares", "gaussian", False, "'y' from 0 to 100"),
        ("fan", "gaussian", True, ""),
        ("outliers", "student-t", False, ""),
        ("poisson", "negative-binomial", False, ""),
        ("overdispersed", "negative-binomial", False, ""),
        ("whole grams", "gaussian", False, ""),
        ("zeros", "hurdle", False, "'y' from 0 up"),
        ("whole amounts", "hurdle", None, "'y' from 0 up"),
        ("yes or no", "categorical", None, ""),
    ],
)
def test_each_kind_of_target_gets_its_likelihood_on_nearly_every_table(
    name, likelihood, noise_varies, bounds
):
    def is_right(found):
        described = describe_warps(found.encoding).partition("; ")[2]
        varies = None if noise_varies is None else found.model.noise_spread > 0
        return (found.model.likelihood, varies, described) == (likelihood, noise_varies, bounds)

    assert sum(is_right(problem(table(name, seed=seed))) for seed in range(4)) >= 3


def test_a_skewed_target_and_an_input_that_spans_decades_get_logarithms():
    rows = table("skewed")
    assert np.corrcoef(problem(rows).data.y, np.log(rows.y))[0, 1] > 0.99
    x = np.geomspace(0.01, 1e4, 14)
    found = problem(pd.DataFrame({"x": x, "y": np.sin(1.5 * np.log10(x))}))
    assert np.corrcoef(found.data.x[:, 0], np.log(x))[0, 1] > 0.98


def test_an_input_that_spans_decades_is_left_straight_if_the_target_is_linear_in_it():
    rng = np.random.default_rng(0)
    x = np.exp(rng.uniform(-4, 4, 60))
    found = problem(pd.DataFrame({"x": x, "y": 20 - x + rng.normal(size=60)}))
    assert np.corrcoef(found.data.x[:, 0], x)[0, 1] > 0.999


def test_an_input_with_a_long_tail_is_warped_if_the_target_cannot_tell():
    rng = np.random.default_rng(0)
    rows = table("skewed", 60).assign(long=np.exp(1.5 * rng.normal(size=60)), even=rng.uniform(size=60))
    assert [column.warp is not None for column in problem(rows).encoding.inputs[1:]] == [True, False]


def test_the_units_make_no_difference():
    rows = table("skewed").assign(x=lambda rows: np.exp(2 * rows.x))
    first, second = problem(rows), problem(rows.assign(x=1.8 * rows.x + 32, y=1000 * rows.y))
    assert first.model == second.model
    np.testing.assert_array_equal(first.data.x, second.data.x)
    np.testing.assert_array_equal(first.data.y, second.data.y)


@pytest.mark.parametrize(
    "settings",
    [
        {"model.noise": 0.5},
        {"model.weight_scale": 2},
        {"model.bias_scale": 1},
        {"model.depth": 0},
        {"data.standardize": False},
    ],
    ids=str,
)
def test_a_user_who_fixes_something_gets_a_plain_network(settings):
    rows = table("zeros").assign(x=lambda rows: np.exp(3 * rows.x), site=["a", "b"] * 60)
    found = problem(rows, settings)
    model = found.model
    assert (model.likelihood, model.linear, model.columns, model.noise_spread) == ("gaussian", (), (), 0)
    assert (model.width, model.inputs, describe_warps(found.encoding)) == (100, 3, "")


@pytest.mark.parametrize("likelihood", ["gaussian", "student-t", "heteroscedastic"])
def test_a_named_likelihood_is_for_the_target_as_it_is(likelihood):
    found = problem(table("zeros"), {"model.likelihood": likelihood})
    assert (found.model.likelihood, found.model.likelihood_df, found.model.noise_spread) == (likelihood, 4, 0)
    assert found.encoding.target.warp is None


def test_warps_can_be_turned_off_or_on():
    rows = table("skewed").assign(x=lambda rows: np.exp(3 * rows.x))
    assert not describe_warps(problem(rows, {"model.warp": False}).encoding)
    cover = table("shares").assign(y=lambda rows: rows.y * (rows.index % 4 > 0))
    assert describe_warps(problem(cover, {"model.warp": False}).encoding).endswith("'y' from 0 up")
    named = problem(rows, {"model.warp": True, "model.likelihood": "gaussian"})
    assert describe_warps(named.encoding) == "warps of 'y', 'x'; 'y' from 0 up"
    rows["y"] = np.log(rows.x) ** 2 + rows.y / 10
    assert describe_warps(problem(rows, {"model.warp": True, "model.noise": 1}).encoding) == "warps of 'x'"


def test_each_of_several_targets_gets_its_own_warp():
    found = problem(table("skewed").assign(other=table("plain").y), targets=("y", "other"))
    assert [column.warp is not None for column in found.encoding.target.columns] == [True, False]


def test_a_group_of_numbers_is_a_category_even_beside_a_fixed_noise():
    rows = sine_table(60).assign(subject=np.arange(60) // 10)
    model = problem(rows, {"data.group": "subject", "model.noise": 0.1}).model
    assert model.columns == model.linear == (0, *[1] * 7)


@pytest.mark.parametrize(("name", "likelihood"), [("plain", ""), ("zeros", "-hurdle")])
def test_many_rows_get_the_deeper_network(name, likelihood):
    model = problem(table(name, 2001)).model
    assert (model.depth, model.likelihood) == (2, f"heteroscedastic{likelihood}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.likelihood": "hurdle"}, "never negative"),
        ({"model.likelihood": "negative-binomial"}, "whole numbers"),
        ({"model.likelihood": "hurdle", "model.noise": 1}, "takes no noise"),
        ({"data.group": "subject"}, "subject"),
    ],
)
def test_what_the_rows_cannot_have_is_refused(settings, message):
    with pytest.raises(ppl.InputError, match=message):
        problem(sine_table(), settings)


def test_of_very_many_inputs_the_one_that_matters_still_gets_its_warp():
    x = np.exp(2 * (rng := np.random.default_rng(0)).normal(size=(60, 50)))
    found = problem(pd.DataFrame(x).add_prefix("x").assign(y=np.log(x[:, 47]) + rng.normal(0, 0.1, 60)))
    assert np.corrcoef(found.data.x[:, 47], np.log(x[:, 47]))[0, 1] > 0.99


def test_a_few_outliers_among_many_rows_are_found_though_the_search_sees_a_sample():
    def likelihood(seed):
        rows = table("plain", 1800, seed)
        middling = rows.index[rows.y.abs() < 0.2][:2]  # They are then neither the least nor the greatest.
        rows.loc[middling, "y"] += 0.9
        return problem(rows).model.likelihood

    assert [likelihood(seed) for seed in range(2)] == ["student-t"] * 2


@pytest.mark.parametrize(
    ("effect", "is_a_group"),
    [
        (lambda number: np.random.default_rng(1).normal(0, 0.5, 20)[number], True),
        (lambda number: 0 * number, False),
        (lambda number: np.log1p(number), False),
        (lambda number: np.sin(number / 2), False),
    ],
    ids=["offsets", "nothing", "trend", "wave"],
)
def test_whole_numbers_are_groups_only_if_their_effects_have_no_order(effect, is_a_group):
    rows = sine_table(100).assign(number=np.arange(100) // 5)
    encoding = problem(rows.assign(y=rows.y + effect(rows.number.to_numpy()))).encoding
    assert (encoding.inputs[1].kind == "categorical") == is_a_group


@pytest.mark.parametrize("name", ["shares", "overdispersed"])
def test_a_target_that_is_not_scaled_by_its_sd_still_knows_that(name):
    rows = table(name).assign(y=lambda rows: rows.y if name == "overdispersed" else 90 + rows.y / 10)
    target = problem(rows).encoding.target
    assert (target.scale, target.sd) == (100 if name == "shares" else 1, pytest.approx(rows.y.std(ddof=0)))
    with pytest.raises(ppl.InputError, match=r"(holds|has) -99"):
        target.encode(pd.DataFrame({"y": [-99]}))
