"""Active learning on Naval: Table 3.1 and Figures 3.14 to 3.16 of Foong (2022), and the exact network.

From five random rows, a method labels the row of the pool at which its function is least sure, and is
refitted, fifty times. The table has the test RMSE of the last fit, in units of the target's sd.
"""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from benchmarks.common import table
from sklearn.manifold import TSNE
from support.network_sweeps import PLAIN_ENSEMBLE, THESIS, as_in_thesis, save, start, swept

import ppl_models as ppl

PUBLISHED = {
    ("nngp", "active"): (0.04, 0.04, 0.04, 0.05),
    ("nngp", "random"): (0.12, 0.13, 0.15, 0.16),
    ("svi", "active"): (0.94, 0.46, 0.35, 0.31),
    ("svi", "random"): (0.15, 0.23, 0.28, 0.32),
    ("dropout", "active"): (0.69, 0.36, 0.38, 0.45),
    ("dropout", "random"): (0.22, 0.35, 0.43, 0.47),
}
MAPPED = 7  # Every seventh row is drawn. The rows cycle through nine speeds, so it must not share a factor.


def learn(case: ppl.Case) -> dict[str, Any]:
    """With the authors' splits. While choosing, the exact sampler has a cap of its own."""
    rows, seed, options = case.data["rows"], case.settings["seed"], case.options
    shuffled = rows.iloc[np.random.RandomState(seed).permutation(len(rows))]
    pool, test = shuffled[: (cut := int(0.9 * len(rows)))], shuffled[cut:]
    order, is_active = (
        list(pool.index[np.random.RandomState(seed).permutation(cut)]),
        options["choice"] == "active",
    )
    known, converged, maps = order[: 5 if is_active else 5 + options["queries"]], [], {}
    choosing = {"inference.auto.max_evaluations": options["cap"]} if "cap" in options else {}
    for query in range(options["queries"] * is_active):
        run = case.fit(rows.loc[known], choosing)
        known.append(ppl.suggest(run, pool.drop(known)).index[0])
        converged.append(run.check().converged)
        if query == seed == 0:
            maps["before"] = run.predict(rows[:: options["mapped"]]).sd_function.tolist()
    run = case.fit(rows.loc[known])
    if seed == 0:
        maps["after"] = run.predict(rows[:: options["mapped"]]).sd_function.tolist()
    about = {"converged": run.check().converged, "r_hat": run.check().r_hat, "known": known, **maps}
    return about | {"rmse": run.score(test).rmse, "choices_converged": np.mean(converged or np.nan)}


def described(rows: pd.DataFrame, part: dict[str, Any], budget: dict[str, Any]) -> dict[str, Any]:
    model = {
        "model.weight_scale": 2**0.5,
        "model.noise": 0.01,
        "job.queries": budget["queries"],
        "job.mapped": MAPPED,
    }
    others = {"inference.auto.draws": 125, "inference.laplace.draws": 500}
    capped = {
        "job.cap": budget["choosing_evaluations"],
        "inference.auto.max_evaluations": budget["scoring_evaluations"],
    }
    settings = THESIS | PLAIN_ENSEMBLE | model | others | as_in_thesis(budget["steps"], budget["particles"])
    return {
        "data": {"naval": {"rows": rows, "target": "y"}},
        "inference": part["backends"],
        "seeds": range(part["seeds"]),
        "grid": {"model.depth": part["depths"], "job.choice": ["active", "random"]},
        "settings": settings | (capped if "auto" in part["backends"] else {}),
    }


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "seeds": ("rmse", "size"),
        "rmse": ("rmse", "mean"),
        "se": ("rmse", "sem"),
        "r_hat": ("r_hat", "max"),
    }
    columns |= {key: (key, "mean") for key in ("converged", "choices_converged", "job_seconds")}
    rows = (
        runs.groupby(["inference", "depth", "choice"])
        .agg(**columns, hardware=("hardware", "first"))
        .reset_index()
    )
    theirs = [
        PUBLISHED.get((row.inference, row.choice), [None] * 4)[row.depth - 1] for row in rows.itertuples()
    ]
    rows.insert(6, "thesis", theirs)
    return rows


def draw(rows: pd.DataFrame, runs: pd.DataFrame, out: Path) -> None:
    """On a t-SNE map of the inputs, for the first seed."""
    x, runs = rows.drop(columns="y"), runs[runs.seed == 0]
    mapped = x.index[::MAPPED]
    placed = mapped.union(np.unique(np.concatenate(runs.known.tolist())))
    places = pd.DataFrame(
        TSNE(perplexity=min(30, len(placed) / 4), random_state=0).fit_transform(x.loc[placed]), placed
    )

    def panel(ax: Any, title: str, colours: Any, known: list[int]) -> None:
        points = ax.scatter(*places.loc[mapped].to_numpy().T, c=colours, s=5, cmap="crest")
        ax.figure.colorbar(points, ax=ax, shrink=0.8)
        ax.plot(*places.loc[known[5:]].to_numpy().T, "rx", *places.loc[known[:5]].to_numpy().T, "kx")
        ax.set(title=title, xticks=[], yticks=[])

    for depth, here in runs[runs.depth.isin([1, 3])].groupby("depth"):
        shown = pd.concat([active := here[here.choice == "active"], here[here.choice == "random"][:1]])
        figure = plt.figure(figsize=(13, 2.9 * (count := -(-len(shown) // 4))), layout="constrained")
        for index, row in enumerate(shown.itertuples(), 1):
            title = row.inference if row.choice == "active" else "random"
            panel(
                figure.add_subplot(count, 4, index), title, np.linalg.norm(x.loc[mapped], axis=1), row.known
            )
        figure.suptitle(
            f"Rows chosen with {depth} hidden layer(s), in red; colour is distance from the origin"
        )
        figure.savefig(out / f"figure-3.{14 if depth == 1 else 15}.png", dpi=70)
        if depth == 1:
            figure, grid = plt.subplots(2, len(active), figsize=(3 * len(active), 5.4), layout="constrained")
            for (top, bottom), row in zip(grid.reshape(2, -1).T, active.itertuples(), strict=True):
                panel(top, f"{row.inference}: sd before", row.before, row.known[:5])
                panel(bottom, f"{row.inference}: sd after", row.after, row.known)
            figure.savefig(out / "figure-3.16.png", dpi=65)


def main() -> None:
    budget, out = start(__file__, __doc__)
    rows = table(budget["data"])
    rows = rows.loc[:, rows.nunique() > 1].rename(columns={rows.columns[-1]: "y"})
    rows = (rows - rows.mean()) / (rows.std(ddof=0) + 1e-6)
    runs = swept([described(rows, part, budget) for part in budget["parts"]], budget, out, learn).table
    runs = runs.rename(columns={"model.depth": "depth"}).astype({"r_hat": float, "choices_converged": float})
    save(summary(runs), out / "table-3.1.csv", budget)
    draw(rows, runs, out)


if __name__ == "__main__":
    main()
