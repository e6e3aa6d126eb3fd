"""The rule for default counts, and what a budget stores and advises."""

import json

import pytest

from ppl_models.budget import Budget, affordable


@pytest.mark.parametrize(
    ("work", "cost", "fewest", "count"), [(1e9, 81, 0, 12_000_000), (1e4, 7, 3000, 3000), (99.6, 1, 0, 100)]
)
def test_a_default_count_has_two_digits_and_a_floor(work, cost, fewest, count):
    assert affordable(work, cost, fewest) == count


@pytest.mark.parametrize(
    "stored",
    [{"setting": "draws", "used": 10}, {"setting": "max_evaluations", "used": 9, "warmup": 0, "cap": 20}],
)
def test_a_budget_is_stored_with_only_the_keys_that_it_has(stored):
    assert json.dumps(Budget.from_info({"budget": stored}).as_info()) == json.dumps({"budget": stored})
    assert Budget.from_info({}) is None


def test_the_advice_names_the_method_and_its_setting():
    assert Budget("max_steps", 500).advice("mine") == "Allow more with --set inference.mine.max_steps=1500."
