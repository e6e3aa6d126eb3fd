"""Results for the terminal."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table

if TYPE_CHECKING:
    from ppl_models.audits.comparison import Comparison
    from ppl_models.audits.suite.leaderboard import Leaderboard
    from ppl_models.diagnostics.check import Check
    from ppl_models.runs.held_out import HeldOut
    from ppl_models.runs.score import Score
    from ppl_models.sweeps.sweep import Sweep

UNCONVERGED = 3  # the exit status

Lines = Iterator[RenderableType]


def show(result: Any, layout: Callable[[Any], Lines], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result if isinstance(result, dict) else result.to_dict(), indent=2, allow_nan=False))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    for part in layout(result):
        console.print(part, soft_wrap=isinstance(part, str))


def show_check(result: "Check", scores: "HeldOut | None", as_json: bool) -> None:
    whole = result.to_dict() | ({"held_out_scores": scores.to_dict()} if scores else {})
    show(whole, lambda _: chain(_check(result), _held_out(scores) if scores else ()), as_json)


def _check(result: "Check") -> Lines:
    from ppl_models.diagnostics.probes import PLACES

    yield "Converged." if result.converged else "Not converged."
    if result.regions:
        yield _table(
            ["", f"R-hat (limit {result.r_hat_limit:.3f})", "bulk ESS", "tail ESS"],
            [
                [
                    PLACES[name],
                    f"{region['r_hat']:.3f}",
                    f"{region['ess_bulk']:.0f}",
                    f"{region['ess_tail']:.0f}",
                ]
                for name, region in result.regions.items()
            ],
        )
        yield f"Divergences: {result.divergences}. Frozen chains: {len(result.frozen_chains)}."
    elif result.r_hat is not None:
        yield (
            f"R-hat reaches {result.r_hat:.3f} (limit {result.r_hat_limit:.3f}). The least ESS is "
            f"{result.ess_bulk:.0f} in the bulk and {result.ess_tail:.0f} in the tails. "
            f"Divergences: {result.divergences}."
        )
    if "held_out" in result.facts:
        yield from _training(result.facts)
    else:
        figures = {key: value for key, value in result.facts.items() if isinstance(value, str | float)}
        yield ", ".join(
            f"{key.replace('_', ' ')}: {f'{value:.5g}' if isinstance(value, float) else value}"
            for key, value in figures.items()
        )
    yield from filter(None, (*result.problems, result.advice, *result.notes))


def sweep(result: "Sweep") -> Lines:
    done = result.runs - result.reused - len(result.failures)
    yield f"{done:,} run(s) done, {result.reused:,} reused, {len(result.failures):,} failed."
    for failure in result.failures:
        labels = ", ".join(f"{key} {value}" for key, value in failure.items() if key != "error")
        yield f"Failed: {labels}. {failure['error']}"


def _training(info: dict[str, Any]) -> Lines:
    cells = {
        "scored on": info["held_out"],
        "log-likelihood a value": f"{info['held_out_log_likelihood']:.3f}",
        "of a constant": f"{info['constant_log_likelihood']:.3f}",
        "in 90% interval": f"{info['held_out_coverage']:.1%}",
    }
    if "latent_share" in info:
        cells["variance from latent"] = f"{info['latent_share']:.1%}"
    yield _table(list(cells), [list(cells.values())])
    yield f"It took {info['steps']:,} steps, and kept the parameters of step {info['best_step']:,}."


def _held_out(result: "HeldOut") -> Lines:
    scores = {"this model": result.model, "a linear model": result.linear, "a constant": result.constant}
    rows = {name: _figures(one) for name, one in scores.items()}
    how = f"in {result.folds} folds" if result.folds > 1 else "from a second fit"
    yield ""
    yield f"Scores on {result.model.rows:,} rows that were held out {how}" + (
        f", as whole groups of {result.group!r}:" if result.group else ":"
    )
    yield _table(["", *rows["this model"]], [[name, *row.values()] for name, row in rows.items()])
    if result.model.by_target:
        yield _table(
            ["RMSE of", *scores],
            [
                [name, *(f"{(one.by_target or {})[name]['rmse']:.4g}" for one in scores.values())]
                for name in result.model.by_target
            ],
        )
    if result.converged < result.folds:
        yield f"{result.folds - result.converged} of these {result.folds} fit(s) did not converge."
    yield from result.notes


def _figures(score: "Score") -> dict[str, str]:
    mean, error = score.log_likelihood, score.log_likelihood_se
    cells = {
        "log-likelihood a row": ""
        if math.isnan(mean)
        else f"{mean:.3f}" + f" ± {error:.3f}" * math.isfinite(error)
    }
    if score.accuracy is not None:
        cells |= {"accuracy": f"{score.accuracy:.1%}", "Brier score": f"{score.brier:.3f}"}
        cells["AUC"] = "" if score.auc is None else f"{score.auc:.3f}"
    elif not score.by_target:
        cells |= {
            "RMSE": f"{score.rmse:.4g}",
            "in 90% interval": f"{score.coverage:.1%}",
            "CRPS": f"{score.crps:.4g}",
        }
    return cells


def score(result: "Score") -> Lines:
    cells = {"rows": str(result.rows)} | _figures(result)
    yield _table(list(cells), [list(cells.values())])
    if result.by_target:
        yield _table(
            ["target", "RMSE", "in 90% interval"],
            [
                [name, f"{figures['rmse']:.4g}", f"{figures['coverage']:.1%}"]
                for name, figures in result.by_target.items()
            ],
        )
    if result.estimator:
        yield _joint(result.to_dict())
    if result.basis == "training":
        yield "Most of these rows were fitted, which flatters the run."


def _joint(score: dict[str, Any]) -> str:
    figures = [score[key] for key in ("joint_log_likelihood", "joint_log_likelihood_se")]
    value = " ± ".join(f"{figure:.3f}" for figure in figures if figure is not None)
    text = f"Joint log-likelihood a row, over {score['tasks']:,} task(s): {value} ({score['estimator']})."
    if not score["lower_bound"]:
        return text
    error = f"with a Monte Carlo error of {score['estimator_se']:.3f}"
    return (
        f"{text} It is a lower bound, {error if score['effective_draws'] >= 2 else 'and may be loose'}; "
        f"typically {score['effective_draws']:.1f} of {score['particles']:,} draws count."
    )


def comparison(result: "Comparison") -> Lines:
    from ppl_models.audits.report import sentences
    from ppl_models.audits.report.grades import graded

    rows = [
        [
            f"{run.rank} {name}",
            "\n".join(map(str, graded(run))),
            *map(sentences.figure, (run.distance, run.joint_distance, run.worst_interval()[1])),
            sentences.duration(run.seconds),
        ]
        for name, run in result.ranked()
    ]
    floor = map(sentences.figure, (result.noise_floor["distance"], result.noise_floor["joint_distance"]))
    rows.append(
        ["reference", "its noise floor", *floor, "", sentences.duration(result.reference_run.record.seconds)]
    )
    yield sentences.headline(result)
    yield _table(
        ["", "verdict", "distance", "joint\ndistance", "interval\nratio", "fit"], rows, text_columns=2
    )
    if result.against.classifies:
        named: list[Any] = [*result.ranked(), ("noise floor", result.class_floor)]
        yield _table(
            ["", "agreement", "total variation"],
            [
                [name, f"{row['agreement']:.1%}", f"{row['total_variation']:.3f}"]
                for name, row in named
                if row
            ],
        )
    for name, run in result.ranked():
        effect = f" Its 90% intervals are {widths}." if (widths := sentences.intervals(run)) else ""
        yield f"{name}: {sentences.finding(run)}{effect}"
    yield ""
    yield sentences.about_reference(result)
    yield from (*result.reference.notes, *result.notes)
    yield from (f"{name} was skipped. {reason}" for name, reason in result.skipped.items())


def leaderboard(result: "Leaderboard") -> Lines:
    from ppl_models.audits.report.grades import graded
    from ppl_models.audits.report.sentences import duration, figure

    if not (methods := result.to_dict()["methods"]):
        yield _table(["problem", "what it is"], result.problems.items(), text_columns=2)
    else:
        yield _table(
            ["problem", "method", "verdict", "distance", "joint", "fit"],
            [
                [
                    problem,
                    name,
                    str(graded(run)[0]),
                    figure(run.distance),
                    figure(run.joint_distance),
                    duration(run.seconds),
                ]
                for problem, comparison in result.comparisons.items()
                for name, run in comparison.ranked()
            ],
            text_columns=3,
        )
        yield _table(
            ["", "mean distance", "joint", "faithful", "median fit"],
            [
                [
                    f"{method['rank']} {method['method']}",
                    *(figure(method[key]) for key in ("distance", "joint_distance")),
                    f"{method['faithful']} of {method['problems']}",
                    duration(method["seconds"]),
                ]
                for method in methods
            ],
        )
    if len({method["problems"] for method in methods}) > 1:
        yield "Means and medians are over the problems that every method fitted."
    for problem, reasons in result.skipped.items():
        yield from (f"{name} was skipped on {problem}. {reason}" for name, reason in reasons.items())


def catalogue(result: dict[str, Any]) -> Lines:
    yield _table(
        ["model", "what it is", "backends"],
        [[name, model["summary"], ", ".join(model["backends"])] for name, model in result["models"].items()],
        text_columns=3,
    )
    yield _table(
        ["backend", "what it is", "infers scales", "needs"],
        [
            [name, backend["summary"], backend["infers_scales"], backend["needs"]]
            for name, backend in result["backends"].items()
        ],
        text_columns=4,
    )
    for key, setting in result["settings"].items():
        default = "" if setting["default"] is None else f" = {json.dumps(setting['default'])}"
        yield f"{key}{default}\n    {setting['meaning']}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(title, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table
