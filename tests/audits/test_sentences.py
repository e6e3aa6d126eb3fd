from dataclasses import replace
from types import SimpleNamespace

import pytest

from ppl_models.audits.assessment import Assessment
from ppl_models.audits.report.grades import graded
from ppl_models.audits.report.sentences import headline, intervals
from ppl_models.diagnostics.probes import REGIONS


def between(value, elsewhere=1.0):
    return dict.fromkeys(REGIONS, elsewhere) | {"between": value}


def assessed(too_sure=1.0, mean_off=0.0, width=1.0, seconds=2.0):
    past = {"overconfidence": too_sure > 1.25, "mean_error": mean_off > 0.5, "underconfidence": False}
    verdict = "overconfident" if past["overconfidence"] else "biased" if past["mean_error"] else "faithful"
    return Assessment(
        **dict.fromkeys(["run", "inference", "backend", "score", "source"]),
        distance=0.1,
        joint_distance=0.1,
        interval_ratio=between(width),
        verdict=verdict,
        verdicts=between(verdict, "faithful"),
        overconfidence=between(too_sure),
        underconfidence=between(1.0),
        mean_error=between(mean_off, 0.0),
        at_least=between(False, False),
        reasons={},
        converged=True,
        seconds=seconds,
        past_limit={measure: ["between"] * is_past for measure, is_past in past.items()},
        has_wrong_correlations=False,
    )


def advice(converged=True, **runs):
    comparison = SimpleNamespace(
        ranked=lambda: list(runs.items()),
        reference_is_exact=True,
        reference=SimpleNamespace(converged=converged),
        reference_run=SimpleNamespace(record=SimpleNamespace(seconds=30.0)),
        subsample=None,
        has_lent_scales_to=lambda run: False,
    )
    return headline(comparison)


def test_the_headline_names_the_quickest_faithful_method():
    assert advice(a=assessed(seconds=20), b=assessed(), c=assessed(9, seconds=0.1)) == (
        "Use b (2.0 s) in place of the reference (30 s): it is faithful to the exact posterior, and its 90% "
        "intervals are within 1% of the exact width."
    )
    assert advice(a=assessed(seconds=50)).startswith("Use the reference")


def test_the_headline_says_what_the_nearest_method_would_cost():
    assert advice(a=assessed(1.3, width=0.98), b=assessed(500)) == (
        "For rough work use a (2.0 s) in place of the reference (30 s): it is 1.30 times too "
        "sure of the function between the data, and its 90% intervals are within 2% of the exact width."
    )
    assert advice(a=assessed(3, width=0.5), b=assessed(500)) == (
        "Use the reference (30 s), because the nearest method, a (2.0 s), is 3.00 times too sure of the "
        "function between the data, and its 90% intervals are up to 50% too narrow between the data."
    )


def test_wrong_correlations_or_intervals_keep_a_method_from_being_recommended():
    shuffled = replace(assessed(1.3), joint_distance=0.9, has_wrong_correlations=True)
    assert str(graded(shuffled)[0]) == "severely overconfident"
    assert advice(a=shuffled).startswith("Use the reference (30 s), because a (2.0 s) is wrong about how")
    assert advice(a=assessed(width=3)).startswith("Use the reference")


def test_an_unconverged_reference_recommends_no_method():
    said = advice(False, a=replace(assessed(), verdict="unknown"), b=assessed(9))
    assert said.startswith("Give the reference more time")
    assert said.endswith("not rely on b.")


@pytest.mark.parametrize(
    ("too_sure", "mean_off", "expected"),
    [
        (1, 0, ["faithful"]),
        (1.28, 0, ["slightly overconfident"]),
        (3, 0.6, ["clearly overconfident"]),
        (522, 9, ["severely overconfident"]),
        (1.28, 9, ["severely biased", "slightly overconfident"]),
    ],
)
def test_a_verdict_is_graded_by_its_size(too_sure, mean_off, expected):
    assert list(map(str, graded(assessed(too_sure, mean_off)))) == expected


def test_wide_intervals_are_put_in_words():
    assert intervals(assessed(width=1.3)) == "up to 30% too wide between the data"
    assert intervals(assessed(width=4)) == "up to 4.00 times too wide between the data"
