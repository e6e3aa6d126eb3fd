"""Copies count once, and replicates that agree by rounding or by chance all count."""

import numpy as np
import pandas as pd
import pytest
from support import sine_table

from ppl_models import DataWarning
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.duplicates import without_copies

SEEDS = range(5)


def kept(table, **settings):
    return without_copies(table, ["y"], None, DataSettings(**settings))


def replicated(outcome, seed, levels=10, times=12):
    x = np.repeat(np.linspace(-2, 2, levels), times)
    return pd.DataFrame({"x": x, "y": outcome(np.random.default_rng(seed), x)})


OUTCOMES = {
    "coarse readings": lambda rng, x: rng.normal(x, 0.15).round(1),
    "readings as coarse as the noise": lambda rng, x: rng.normal(x, 0.05).round(1),
    "counts": lambda rng, x: rng.poisson(np.exp(1 + x)),
    "classes": lambda rng, x: np.where(rng.logistic(x) > 0, "yes", "no"),
    "classes without noise": lambda rng, x: np.where(x > 0, "yes", "no"),
    "coarse readings, one of them filled in": lambda rng, x: np.r_[0.0137, rng.normal(x, 0.15).round(1)[1:]],
    "logarithms of counts": lambda rng, x: np.log1p(rng.poisson(np.exp(2 + x))),
    "a detection limit": lambda rng, x: np.maximum(rng.normal(x, 0.5), 0),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OUTCOMES)
def test_replicates_all_count(name):
    for seed in SEEDS:
        for shape in ((10, 12), (40, 3), (4, 30)):
            assert len(kept(table := replicated(OUTCOMES[name], seed, *shape))) == len(table), (seed, shape)


PASTED = {
    "fine": lambda seed: sine_table(30, seed),
    "rounded": lambda seed: sine_table(30, seed).round({"x": 3, "y": 1}),
    "classes": lambda seed: sine_table(30, seed).assign(y=lambda rows: rows.y > 0),
    "replicated": lambda seed: replicated(lambda rng, x: rng.normal(x).round(8), seed),
    "a few doses": lambda seed: replicated(lambda rng, x: rng.normal(x).round(1), seed, 5, 6),
    "counts in a design": lambda seed: replicated(lambda rng, x: rng.poisson(4 + x), seed, 30, 1),
    "replicated counts": lambda seed: replicated(OUTCOMES["counts"], seed, 20, 6),
}


@pytest.mark.parametrize("name", PASTED)
def test_a_table_pasted_four_times_counts_once(name):
    for table in map(PASTED[name], SEEDS):
        pasted = pd.concat([table] * 4, ignore_index=True)
        with pytest.warns(DataWarning, match=f"Dropped {3 * len(table)} of {4 * len(table)} rows"):
            assert sorted(map(tuple, kept(pasted).to_numpy().tolist())) == sorted(
                map(tuple, table.to_numpy().tolist())
            )
        assert len(kept(pasted, keep_duplicates=True)) == len(pasted)


def test_a_few_copied_rows_count_once_unless_another_column_tells_them_apart():
    table = pd.concat([sine_table(), sine_table()[:3]], ignore_index=True)
    with pytest.warns(DataWarning, match="Dropped 3 of 103"):
        kept(table)
    assert len(without_copies(table.assign(run=table.index), ["y"], ["x"], DataSettings())) == 103
