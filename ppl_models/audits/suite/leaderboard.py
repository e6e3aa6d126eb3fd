"""What `benchmark` returns."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ppl_models.audits.comparison import Comparison
from ppl_models.results import Result, plain

_COLUMNS = [
    "problem",
    "method",
    "verdict",
    "distance",
    "joint_distance",
    "interval_ratio",
    "converged",
    "seconds",
]


@dataclass(frozen=True)
class Leaderboard(Result):
    """Some methods' distances from the suite's references.

    Attributes:
        problems: Each problem's description, by its name.
        skipped: For each problem, the backends that could not fit it, each with the reason.
        comparisons: For each problem, all the figures, with their plot and their report.
    """

    problems: dict[str, str]
    skipped: dict[str, dict[str, str]]
    comparisons: dict[str, Comparison] = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """The main figures as a table.

        Returns:
            One row for each problem and method. Its `interval_ratio` is the region's that is furthest from 1.
        """
        rows = [
            run.to_dict() | {"problem": problem, "method": name, "interval_ratio": run.worst_interval()[1]}
            for problem, comparison in self.comparisons.items()
            for name, run in zip(comparison.names, comparison.runs, strict=True)
        ]
        return pd.DataFrame(rows, columns=_COLUMNS)

    def to_dict(self) -> dict[str, Any]:
        rows = self.to_frame()
        tables = {"methods": ranking(rows).to_dict("records"), "runs": rows.to_dict("records")}
        return plain(tables) | super().to_dict()


def ranking(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each method, nearest first.

    Distances are means, and times medians, over the problems that every method fitted, if there are any.
    """
    numbers = rows[["distance", "joint_distance", "seconds"]].astype(float)
    if (is_common := rows.groupby("problem").method.transform("size") == rows.method.nunique()).any():
        numbers = numbers[is_common]
    methods = rows.assign(**numbers, faithful=rows.verdict == "faithful").groupby("method", sort=False)
    summary = methods.agg(
        distance=("distance", "mean"),
        joint_distance=("joint_distance", "mean"),
        problems=("problem", "size"),
        faithful=("faithful", "sum"),
        converged=("converged", "sum"),
        seconds=("seconds", "median"),
    )
    summary = summary.sort_values("distance", kind="stable").reset_index()
    return summary.assign(rank=summary.index + 1)[["rank", *summary.columns]]
