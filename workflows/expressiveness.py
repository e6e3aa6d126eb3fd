"""What mean-field and dropout networks can express: Figures 3.1 to 3.3, 3.7 and 3.13 of Foong (2022).

Each family is trained to match a Gaussian process's mean and variance directly. For Figure 3.13, whose data
were not published, it then moves by stages to the ELBO.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from benchmarks.common import public_file
from support.network_sweeps import THESIS, band, save, start, swept
from support.theorem_checks import bound_shares, construction_errors

import ppl_models as ppl

GRID = pd.DataFrame({"x": np.linspace(-1, 1, 100)})
MODEL = THESIS | {"model.weight_scale": 4}


def matched(case: ppl.Case) -> pd.DataFrame:
    """The wide limit's moments on the grid, and those that the family reaches. `stages` weigh the ELBO."""
    options, rng, data = case.options, np.random.default_rng(0), case.data["rows"]
    target = case.fit().predict(case.data["test"])
    x, target_moments = (
        target[["x"]].to_numpy(),
        (target[["mean"]].to_numpy(), target[["sd_function"]].to_numpy() ** 2),
    )
    if options["drops_inputs"]:  # A variance so small that, for this mean, it breaks Proposition 8's bound.
        target_moments = (target_moments[0], target_moments[1] / 100)
    shapes = [(fan_out, fan_in) for fan_in, fan_out in pairwise([1, *[50] * options["depth"], 1])]
    if options["family"] == "svi":
        sds = [(np.full(shape, shape[1] ** -0.5), np.ones(shape[0])) for shape in shapes]
        family: Any = ppl.MeanField(jax.tree.map(np.zeros_like, sds), jax.tree.map(np.log, sds))
        family = jax.tree.map(lambda leaf: leaf + rng.normal(0, 0.01, leaf.shape), family)
    else:
        layers = [
            [rng.uniform(-1, 1, size) / shape[1] ** 0.5 for size in (shape, shape[0])] for shape in shapes
        ]
        family = ppl.Dropout(layers, [0.05 * options["drops_inputs"], *[0.05] * options["depth"]])
    prior = [(case.settings["model.weight_scale"] / shape[1] ** 0.5, 1.0) for shape in shapes]
    optimiser, stages = optax.adam(1e-3), options["stages"]

    def loss(family: Any, key: jax.Array, share: float) -> jax.Array:
        found = family.moments(x, key, options["draws"])
        squared_error = sum(
            jnp.sum((moment - aim) ** 2) for moment, aim in zip(found, target_moments, strict=True)
        )
        if len(stages) == 1:
            return squared_error
        mean, variance = family.moments(data[["x"]].to_numpy(), key)
        squares = jnp.sum((data[["y"]].to_numpy() - mean) ** 2 + variance) / case.settings["model.noise"] ** 2
        return (1 - share) * squared_error + share * (squares / 2 + family.divergence(prior))

    @jax.jit
    def train(state: Any, share: float, steps: int) -> Any:
        def step(index: int, state: Any) -> Any:
            key = jax.random.fold_in(jax.random.key(steps), index)
            updates, moments = optimiser.update(jax.grad(loss)(state[0], key, share), state[1])
            return optax.apply_updates(state[0], updates), moments

        return jax.lax.fori_loop(0, steps, step, state)

    state, curves = (family, optimiser.init(family)), {}
    for share, steps in stages:
        state = train(state, float(share), steps)
        mean, variance = (np.ravel(moment) for moment in state[0].moments(x, jax.random.key(0), 2000))
        curves = (
            {"matched_mean": mean, "matched_variance": variance}
            | curves
            | {"mean": mean, "variance": variance}
        )
    return pd.DataFrame(curves).assign(x=x, target_mean=target_moments[0], target_variance=target_moments[1])


def curves(data: pd.DataFrame, budget: dict[str, Any], out: Path) -> pd.DataFrame:
    def described(figure: str, family: list[str], layers: int, stages: Any, **changes: Any) -> dict[str, Any]:
        job = {"stages": stages, "drops_inputs": figure == "C.2"}
        job["draws"] = budget.get(f"more_draws.{figure}", budget["draws"])
        return {
            "data": {figure: {"rows": changes.pop("rows", data), "test": GRID, "target": "y"}},
            "inference": "nngp",
            "grid": {"job.family": family, "job.depth": [layers]},
            "settings": MODEL | {"model": {"depth": 1, "noise": 1} | changes, "job": job},
        }

    steps, both, rng = budget["steps"], ["svi", "dropout"], np.random.default_rng(0)
    annealed = [[0, steps], *([tenth / 10, steps // 5] for tenth in range(1, 10)), [1, 2 * steps]]
    clean = data.assign(y=rng.normal(1.5 * np.sin(4 * data.x) + 1, 0.1))
    figures = [
        described("3.13", both, 2, annealed, rows=clean, depth=2, noise=0.1, weight_scale=3),
        described("3.7", both, 2, [[0, steps]]),
        described("C.2", ["dropout"], 2, [[0, steps]]),
        described("3.3", both, 1, [[0, steps]]),
    ]
    return swept(
        [figure for figure in figures if next(iter(figure["data"])) in budget["figures"]],
        budget,
        out,
        matched,
    ).table


def draw_regions(path: Path) -> None:
    figure, grid = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained")
    for ax, (p, q, mirrored) in zip(
        grid, [((-2, -2), (1, 1), (-1, -1)), ((1, -2), (1, 1), (1, -1))], strict=False
    ):
        ax.plot(*np.transpose([p, q]), "k:o", *np.transpose([q, mirrored]), "C3-")
        ax.annotate("   p", p), ax.annotate("   q", q)
        ax.set_title("Theorem 1: on the red part,\nV[f] ≤ V[f(p)] + V[f(q)]")
    corners = np.array([[-1.8, -0.6], [0.4, -1.7], [1.9, 0.3], [0.6, 1.6], [-1.1, 1.3]]).T
    grid[2].fill(*corners, alpha=0.2), grid[2].plot(*corners, "C0o", 0, 0, "C3o")
    grid[2].set_title("Theorem 3: V[f] at the red point is\nat most the largest at a blue one")
    for ax in grid:
        ax.axhline(0, color="0.8", zorder=0), ax.axvline(0, color="0.8", zorder=0)
        ax.set(xlim=(-2.5, 2.5), ylim=(-2.5, 2.5), aspect=1, xlabel="x1", ylabel="x2")
    figure.savefig(path, dpi=75)


def draw(name: str, rows: pd.DataFrame, path: Path) -> None:
    figure, grid = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for index, (family, curve) in enumerate(rows.groupby("family", sort=False)):
        if name == "3.13":
            band(grid[index], curve.x, curve.target_mean, curve.target_variance**0.5, "0.4", "wide limit")
            band(
                grid[index],
                curve.x,
                curve["mean"],
                curve.variance**0.5,
                f"C{index}",
                f"{family}, after the ELBO",
            )
            edges = curve[["matched_mean"]].to_numpy() + curve[["matched_variance"]].to_numpy() ** 0.5 * [
                -2,
                2,
            ]
            grid[index].plot(curve.x, edges, f"C{index}:", label=["before it", None])
            grid[index].set(xlabel="x", ylabel="f ± 2 sd")
            continue
        for ax, moment in zip(grid, ("mean", "variance"), strict=True):
            ax.plot(curve.x, curve[f"target_{moment}"], "k--", label=None if index else "target")
            ax.plot(curve.x, curve[moment], f"C{index}", label=family)
            ax.set(xlabel="x", ylabel=f"{moment} of f")
        if (name, family) == ("3.3", "svi"):
            bound = curve.variance.iloc[:50].min() + curve.variance.iloc[50:].min()
            grid[1].axhline(bound, color="0.5", linestyle=":", label="Theorem 1's bound")
        if name == "C.2":
            least = 0.05 * np.ptp(curve["mean"]) ** 2 / 8
            grid[1].axhline(least, color="0.5", linestyle=":", label="the least that its peak can be")
            grid[1].set_ylim(top=1.5 * curve.variance.max())
    for ax in grid:
        ax.legend(loc={"3.13": "lower right", "C.2": "best"}.get(name, "upper left"), fontsize="small")
    figure.suptitle(f"{rows.depth.iloc[0]} hidden layer(s){', with the input dropped too' * (name == 'C.2')}")
    figure.savefig(path, dpi=80)


def main() -> None:
    budget, out = start(__file__, __doc__)
    if budget["data"] == "example":
        data = ppl.example("gap").set_axis(["x", "y"], axis=1).assign(x=lambda frame: frame.x / 5 - 1)
    else:
        data = pd.read_csv(public_file(budget["data"])).set_axis(["x", "y"], axis=1)
    rows, summary = curves(data, budget, out), []
    for name, here in rows.groupby("data"):
        draw(name, here, out / f"figure-{name}.png")
        for family, curve in here.groupby("family"):
            errors = {
                f"{key}_error": (curve[key] - curve[f"target_{key}"]).abs().max()
                for key in ("mean", "variance")
            }
            middle = dict(curve.iloc[50][["target_variance", "matched_variance", "variance", "hardware"]])
            summary.append({"figure": name, "family": family} | errors | middle)
    save(pd.DataFrame(summary), out / "fits.csv", budget)
    draw_regions(out / "figure-3.1-3.2.png")
    shares = pd.DataFrame(bound_shares(budget["trials"]).items(), columns=["bound", "largest_share"])
    save(shares.assign(trials=budget["trials"]), out / "bounds.csv", budget)
    target = rows[rows.data == "3.3"][["x", "target_mean", "target_variance"]].iloc[: len(GRID)].to_numpy().T
    save(pd.DataFrame(construction_errors(*target)), out / "theorem-4.csv", budget)


if __name__ == "__main__":
    main()
