"""Calibration and convergence."""

from typing import Any

import arviz_plots
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import xarray as xr
from matplotlib.figure import Figure
from scipy.stats import binom

from ppl_models.audits.measurements import Measurements
from ppl_models.data.query import TRAINING
from ppl_models.diagnostics.convergence import probe_mixing, probe_r_hat
from ppl_models.diagnostics.probes import PLACES, REGIONS
from ppl_models.diagnostics.scores import coverage
from ppl_models.plots.style import REFERENCE_COLOUR, colours, house_style
from ppl_models.runs.run import PosteriorRun


def plot_calibration(comparison: Measurements) -> Figure | None:
    """Coverage less its nominal level, against the range that chance allows."""
    palette = colours(comparison.names)
    curves: list[tuple[str, Any, Any]] = [("reference", comparison.reference_score, REFERENCE_COLOUR)]
    curves += [
        (name, run.score, palette[name]) for name, run in zip(comparison.names, comparison.runs, strict=True)
    ]
    if comparison.reference_score != comparison.reference_leave_one_out:
        curves.insert(0, ("reference", comparison.reference_leave_one_out, REFERENCE_COLOUR))
    scored = [(name, score, colour) for name, score, colour in curves if score is not None]
    if not scored:
        return None
    levels, rows = np.linspace(0, 1, 51), scored[0][1].rows
    with house_style():
        figure, ax = plt.subplots(figsize=(8, 3), layout="constrained")
        low, high = (100 * (bound / rows - levels) for bound in binom.interval(0.95, rows, levels))
        ax.fill_between(100 * levels, low, high, color="0.9", linewidth=0, label="within chance (95%)")
        for name, score, colour in scored:
            excess = [100 * (coverage(score.pit, level) - level) for level in levels]
            style = ":" if score.basis == TRAINING else "-"
            sns.lineplot(
                x=100 * levels,
                y=excess,
                color=colour,
                linestyle=style,
                label=f"{name} ({score.basis})",
                ax=ax,
            )
        region = "set of the likeliest classes" if comparison.against.classifies else "central interval"
        ax.set(xlabel=f"probability of the {region}, %", ylabel="rows covered − expected, %")
        sns.move_legend(ax, "center left", bbox_to_anchor=(1, 0.5))
    return figure


def plot_traces(run: PosteriorRun) -> Figure:
    """The chains at the worst probe of each region, and their log density."""
    r_hat, traces = probe_mixing(run.diagnostics.function)[0], {}
    for name in REGIONS:
        if len(here := np.flatnonzero(run.diagnostics.probes.region == name)):
            worst = here[r_hat[here].argmax()]
            traces[f"{PLACES[name]} (R-hat {r_hat[worst]:.3f})"] = _widest(
                run.diagnostics.function[:, :, worst]
            )
    traces["log density"] = run.predictor.stats["lp"]
    chains, draws = run.diagnostics.function.shape[:2]
    posterior = xr.Dataset(
        {title: (("chain", "draw"), values) for title, values in traces.items()},
        {"chain": np.arange(chains), "draw": np.arange(draws)},
    )
    with house_style():
        collection = arviz_plots.plot_trace(
            xr.DataTree.from_dict({"posterior": posterior}),
            backend="matplotlib",
            col_wrap=len(traces),
            visuals={"trace": {"linewidth": 0.4, "alpha": 0.7}},
            figure_kwargs={"figsize": (11, 2.4), "layout": "constrained"},
        )
    return collection.viz["figure"].item()


def _widest(f: np.ndarray) -> np.ndarray:
    """Of a probe's outputs, the one on which the chains differ most."""
    return f if f.ndim == 2 else f[..., probe_r_hat(f).argmax()]


def plot_progress(comparison: Measurements) -> Figure | None:
    """R-hat at every probe of the reference, and the objective of each optimised run."""
    reference, palette = comparison.reference_run, colours(comparison.names)
    elbos = {
        name: run.source.predictor.elbo for name, run in zip(comparison.names, comparison.runs, strict=True)
    }
    elbos = {name: elbo for name, elbo in elbos.items() if len(elbo) > 1}
    if not (panels := int(reference.predictor.is_markov) + bool(elbos)):
        return None
    with house_style():
        figure, axes = plt.subplots(
            1, panels, figsize=(5.5 * panels, 2.6), layout="constrained", squeeze=False
        )
        if comparison.reference.r_hat_limit is not None:
            probes = pd.DataFrame(
                {
                    "R-hat": probe_mixing(reference.diagnostics.function)[0],
                    "": map(PLACES.get, reference.diagnostics.probes.region),
                }
            )
            sns.stripplot(
                probes, x="R-hat", y="", color=REFERENCE_COLOUR, alpha=0.5, jitter=False, ax=axes[0, 0]
            )
            axes[0, 0].axvline(comparison.reference.r_hat_limit, color="#b3261e", linestyle="--", linewidth=1)
            axes[0, 0].set_title("The reference at each probe, and the limit", loc="left")
        for name, elbo in elbos.items():
            shortfall = np.max(elbo) - np.array(elbo)
            sns.lineplot(
                x=np.arange(1, len(elbo) + 1), y=shortfall, color=palette[name], label=name, ax=axes[0, -1]
            )
        if elbos:
            axes[0, -1].set_yscale("symlog", linthresh=1)
            axes[0, -1].yaxis.set_major_formatter("{x:g}")
            axes[0, -1].set(xlabel="thousands of steps", ylabel="nats", ylim=(0, None))
            axes[0, -1].set_title("Each objective's distance from its best value", loc="left")
    return figure
