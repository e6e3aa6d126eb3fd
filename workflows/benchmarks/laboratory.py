"""How soon `suggest` finds the best 5% of a laboratory's experiments, beside BoTorch's default GP.

Each table is replayed as a pool, with its replicates averaged (Liang et al. 2021). Every method starts from
the same five rows, none of them among the best, and chooses one row at a time by log expected improvement.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import racing
from common import cached_rows, command_line, public_file, save_summary

import ppl_models as ppl

MINIMISED = ("silver_nanoparticles", "perovskite")
TOP, START = 0.05, 5


def pool(name: str) -> pd.DataFrame:
    rows = (
        ppl.example(name[8:])
        if name.startswith("example:")
        else pd.read_csv(public_file(f"tables/{name}.csv"))
    )
    return rows.groupby(list(rows.columns[:-1]), as_index=False).mean()


def ours(
    rows: pd.DataFrame, known: list[int], minimize: bool, count: int, settings: dict[str, Any]
) -> list[int]:
    warnings.simplefilter("ignore")
    while len(known) < count:
        run = ppl.fit(rows.loc[known], rows.columns[-1], settings=settings)
        known.append(ppl.suggest(run, rows.drop(known), strategy="log-ei", minimize=minimize).index[0])
    return known


def replayed(name: str, method: str, budget: dict[str, Any]) -> list[dict[str, Any]]:
    """`first` counts the experiments after the start, and is one past the last if none was among the best."""
    rows, minimize, found = pool(name), name in MINIMISED, []
    y, count = rows.iloc[:, -1].to_numpy() * (-1 if minimize else 1), START + budget["experiments"]
    is_best = y >= np.sort(y)[-int(np.ceil(TOP * len(y)))]
    generators = [np.random.default_rng(seed) for seed in budget["seeds"]]
    starts = [rng.choice(np.flatnonzero(~is_best), START, replace=False).tolist() for rng in generators]
    if method == "botorch":
        given = {"starts": starts, "count": count}
        orders = racing.peer(
            budget["peer_python"], "botorch", given, x=rows.iloc[:, :-1].to_numpy(float), y=y
        )["orders"]
    elif method == "random":
        others = [
            rng.permutation(rows.index.drop(start)) for rng, start in zip(generators, starts, strict=True)
        ]
        orders = [[*start, *rest][:count] for start, rest in zip(starts, others, strict=True)]
    else:
        settings = {"inference.name": method, "inference.auto.enough_draws": budget["enough_draws"]}
        orders = [ours(rows, start, minimize, count, settings) for start in starts]
    for seed, order in zip(budget["seeds"], orders, strict=True):
        hits = is_best[order[START:]]
        first = np.append(hits, True).argmax() + 1
        found.append(
            {"seed": seed, "first": first, "found": hits.sum(), "best": is_best.sum(), "rows": len(y)}
        )
    return found


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("peer_python",))
    (out / "jobs").mkdir(exist_ok=True)
    parts, seeds = [], f"{budget['seeds'][0]}-{budget['seeds'][-1]}"
    for name in budget["tables"]:
        for method in [*budget["backends"], "random", *(["botorch"] if "peer_python" in budget else [])]:
            path = out / "jobs" / f"laboratory-{name.replace(':', '-')}-{method}-{seeds}.nc"
            labels = {"table": name, "method": method, "experiments": budget["experiments"]}
            parts.append(cached_rows(path, replayed, (name, method, budget), **labels))
            print(name, method, parts[-1][["first", "found"]].mean().round(1).to_dict(), flush=True)
    save_summary(
        rows := pd.concat(parts, ignore_index=True).assign(budget=budget["budget"]), out / "laboratory.csv"
    )
    print(rows.pivot_table(["first", "found"], "table", "method", margins=True).round(1).to_string())


if __name__ == "__main__":
    main()
