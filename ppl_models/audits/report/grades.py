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
    """A `verdict`. If it is a fault, it has a `grade`, which is that of some `measure`."""

    grade: str
    verdict: str
    measure: str = ""

    def __str__(self) -> str:
        return f"{self.grade} {self.verdict}".strip()


def graded(run: Assessment) -> list[Graded]:
    """Its verdict, after any other fault that has a higher grade."""
    faults = [
        _fault(verdict, measure, max(getattr(run, measure)[name] or float("inf") for name in regions))
        for verdict, measure in MEASURE_OF.items()
        if (regions := run.past_limit[measure])
    ]
    if run.has_wrong_correlations:
        faults.append(_fault("overconfident", "joint_distance", run.joint_distance or 0.0))
    if not faults:
        return [Graded("", run.verdict)]
    faults.sort(key=lambda fault: -GRADES.index(fault.grade))
    return list(dict.fromkeys([faults[0], next(fault for fault in faults if fault.verdict == run.verdict)]))


def _fault(verdict: str, measure: str, size: float) -> Graded:
    return Graded(GRADES[bisect(_STEPS[measure], size)], verdict, measure)
