"""A run's verdict, graded by the size of each fault."""

from bisect import bisect
from typing import NamedTuple

from ppl_models.audits.assessment import Assessment
from ppl_models.diagnostics.distances import MEASURE_OF

GRADES = ("slightly", "clearly", "severely")

# Conventions: the sizes at which a fault becomes clear, and severe.
_STEPS = {
    "overconfidence": (1.5, 4.0),
    "underconfidence": (1.5, 4.0),
    "mean_error": (1.0, 3.0),
    "joint_distance": (0.4, 0.7),
}


class Graded(NamedTuple):
    """A `verdict`, with its `grade` if it is a fault."""

    grade: str
    verdict: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def graded(run: Assessment) -> list[Graded]:
    """Its verdict, after any other fault that has a higher grade."""
    faults = [
        Graded(_grade(measure, max(getattr(run, measure)[name] or float("inf") for name in regions)), verdict)
        for verdict, measure in MEASURE_OF.items()
        if (regions := run.past_limit[measure])
    ]
    if run.has_wrong_correlations and not faults:
        faults = [Graded(_grade("joint_distance", run.joint_distance or 0.0), run.verdict)]
    if not faults:
        return [Graded("", run.verdict)]
    return list(dict.fromkeys([max(faults, key=lambda fault: GRADES.index(fault.grade)), faults[0]]))


def _grade(measure: str, size: float) -> str:
    return GRADES[bisect(_STEPS[measure], size)]
