"""What a network learned: how much each input matters, and what it does."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppl_models.data.columns.features import Categorical, Numeric
from ppl_models.data.columns.labels import label_codes
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.tables.imputation import feature_slices, marked_gaps
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.devices import as_fitted
from ppl_models.diagnostics import effects
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike
from ppl_models.predictors.posterior import Posterior
from ppl_models.runs.load import load
from ppl_models.runs.predict import function_draws
from ppl_models.runs.run import PosteriorRun, Run

MOST_INPUTS = 500  # Each takes up to a second or so.

_DRAWS, _MOST_ROWS = 400, 5000  # The ends of an interval are then within about a tenth of an sd.
_TAILS = (0.05, 0.95)


@dataclass(frozen=True, eq=False)
class Explanation:
    """All figures are in the target's units, or for classes are probabilities. Intervals are central, of 90%.

    Attributes:
        importance: By input, with the most important first: its `importance`, from `lower` to `upper`. That
            is the sd, over the training rows, of the change that the input makes to the function, alone and
            together with other inputs.
        effects: For each `input`, `output` and `value` of that input: the `effect`, from `lower` to `upper`.
            That is how far the function lies above its average for that reason.
    """

    importance: pd.DataFrame
    effects: pd.DataFrame


def explain(run: Run | PathLike, *, target: str | None = None, seed: int | None = None) -> Explanation:
    """Rank a network's inputs, and give the effect of each, with its uncertainty.

    Args:
        run: A network that was fitted to a table, or its file.
        target: Which of several targets, by default the first; or which class, by default all together.
        seed: By default, that of the fit.

    Returns:
        Two tables, of the `importance` and of the `effects`.

    Raises:
        InputError: If the run is a neural process, is of images or of over 500 inputs, or was saved without
            its training rows.
    """
    run = run if isinstance(run, Run) else load(run)
    if reason := why_no_effects(run):
        raise InputError(reason)
    run.warn_if_unconverged()
    with as_fitted(run.record.device_choice):
        return _explained(run, chosen_outputs(run.preprocessor.target, target), run.seed(seed))


def why_no_effects(run: Run) -> str | None:
    if not (isinstance(run.predictor, Posterior) and isinstance(run.preprocessor, TablePreprocessor)):
        return (
            "Only a network has effects of its inputs, and this is a neural process. Plot it with a context."
        )
    if run.preprocessor.training is None:
        return (
            "Effects are judged at the training rows, and this run was saved without them. Save it with them."
        )
    if any(column.kind == "image" for column in run.preprocessor.encoding.inputs):
        return "The effects of pixels are not worked out. Give a table."
    if len(run.preprocessor.encoding.inputs) > MOST_INPUTS:
        return f"Effects are worked out for at most {MOST_INPUTS} inputs. Fit fewer."
    return None


def chosen_outputs(target: Numbers | Classes, name: str | None) -> list[int]:
    """Of two classes, the second says all."""
    if name is None:
        count = len(target.outputs)
        return list(range(count == 2, count)) if isinstance(target, Classes) else [0]
    return [output_index(target, name)]


def output_index(target: Numbers | Classes, name: object) -> int:
    """The place of a target or a class, however that was typed."""
    names = list(target.outputs or target.names)
    if (index := int(label_codes(pd.Series([name], dtype=object), names)[0])) < 0:
        raise InputError(f"The run predicts {listing(names)}. Name one of them with --target.")
    return index


def _explained(run: PosteriorRun, outputs: list[int], seed: int) -> Explanation:
    assert run.preprocessor.training is not None
    encoding, posterior, rng = (
        run.preprocessor.encoding,
        run.predictor.thinned(_DRAWS),
        np.random.default_rng(seed),
    )
    every, target = run.preprocessor.training[0], encoding.target
    x, names = (
        every[rng.permutation(len(every))[:_MOST_ROWS]],
        np.array(target.outputs or target.names, object),
    )

    def function(rows: np.ndarray) -> np.ndarray:
        f = np.concatenate(function_draws(posterior, target, rows))
        return f.reshape(len(f), len(rows), -1)[..., outputs]

    importance, tables = {}, []
    for column, part in zip(encoding.inputs, feature_slices(encoding.inputs), strict=True):
        if isinstance(column, Categorical):
            found = effects.of_category(function, x, part, rng)
            values = np.array(column.labels, object)[found.levels]
        else:
            assert isinstance(column, Numeric)
            known = x[~marked_gaps(column, x[:, part])]
            if len(np.unique(known[:, part.start])) < 2:  # All that it can say is whether it is missing.
                found = effects.of_number(function, x, part.stop - 1, rng)
                values = np.array(["given", "missing"], object)[found.levels.astype(int)]
            else:
                found = effects.of_number(function, known, part.start, rng)
                values = encoding.as_given(column.name, column.to_user(found.levels))
        importance[column.name] = np.quantile(found.importance, [0.5, *_TAILS])
        lower, upper = np.quantile(found.draws, _TAILS, axis=0)
        table = {"input": column.name, "output": np.tile(names[outputs], len(values))}
        table |= {
            "value": pd.Index(values).astype(object).repeat(len(outputs)),
            "effect": found.draws.mean(axis=0).ravel(),
        }
        tables.append(pd.DataFrame(table | {"lower": lower.ravel(), "upper": upper.ravel()}))
    ranked = pd.DataFrame.from_dict(importance, "index", columns=["importance", "lower", "upper"])
    return Explanation(
        ranked.sort_values("importance", ascending=False, kind="stable").rename_axis("input"),
        pd.concat(tables, ignore_index=True),
    )
