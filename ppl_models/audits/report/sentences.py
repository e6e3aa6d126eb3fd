"""The verdicts in plain words, for the page and the terminal alike."""

import math

from ppl_models.audits.assessment import Assessment
from ppl_models.audits.measurements import Measurements
from ppl_models.audits.report.grades import GRADES, graded
from ppl_models.diagnostics.probes import PLACES

_FAULTS = {
    "overconfidence": "{} times too sure of the function",
    "mean_error": "off by {} sds",
    "underconfidence": "{} times too unsure of the function",
}
_CLEARED = {"faithful": "Its mean and sd are within the limits", "unknown": "The verdict is unknown"}
_FEW_DRAWS = 100  # With fewer, even exact draws are often convicted.
_LARGE_CHANGE = 1.5  # A method whose intervals are so many times too wide or narrow is not recommended.
_SMALL_CHANGE = 0.05  # in an interval's width. Monte Carlo error alone often comes near it.


def join(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.2f}" if value < 10 else f"{value:,.0f}" if value < 1e4 else ">10,000"


def distance(run: Assessment, measure: str, region: str) -> str:
    """One cell of the table of distances."""
    value = getattr(run, measure)[region]
    if value is None:
        return "–" if run.verdicts[region] is None else "∞"
    is_bound = measure == "overconfidence" and run.at_least[region] and value < 1e4
    return f"≥ {figure(value)}" if is_bound else figure(value)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return (
        f"{seconds:.1f} s"
        if seconds < 10
        else f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
    )


def headline(comparison: Measurements) -> str:
    """One sentence: which method to use, and what that costs."""
    sizes = comparison.subsample
    scope = f" (judged on a subsample: {sizes['rows']:,} of {sizes['of']:,} rows)" if sizes else ""
    return f"{_advice(comparison)}{scope}."


def _advice(comparison: Measurements) -> str:
    ranked, exact = comparison.ranked(), comparison.reference_run.record
    if not comparison.reference_is_exact:
        return (
            f"The reference is a run of {exact.backend}, not an exact sampler, so this shows where the other "
            "runs differ from it, not which to trust"
        )
    if not comparison.reference.converged:
        wrong = join([name for name, run in ranked if run.verdict not in ("faithful", "unknown")])
        return "Give the reference more time, as it has not converged and cannot vouch for any method" + (
            f", though it already shows that you should not rely on {wrong}" if wrong else ""
        )
    if not ranked:
        return "Use the reference, since no other method could be fitted"
    usable = [(name, run) for name, run in ranked if run.verdict == "faithful" and _has_close_intervals(run)]
    name, run = min(usable, key=lambda pair: pair[1].seconds or exact.seconds, default=ranked[0])
    method = name if run.seconds is None else f"{name} ({duration(run.seconds)})"
    reference, worst = f"the reference ({duration(exact.seconds)})", graded(run)[0]
    nearest = f"the nearest method, {method}," if ranked[1:] and not usable else method
    if run.verdict == "unknown":
        why = "could not be judged at these points" if run.converged else "has not converged"
        return f"Use {reference}, because {nearest} {why}"
    state = _fault(run, worst.measure) if worst.grade else "faithful to the exact posterior"
    state += f", and its 90% intervals are {widths}" if (widths := intervals(run)) else ""
    if worst.grade in GRADES[1:] or not _has_close_intervals(run):
        return f"Use {reference}, because {nearest} is {state}"
    if run.seconds is not None and run.seconds >= exact.seconds:
        standing = "close" if worst.grade else "faithful"
        return f"Use {reference}, because {nearest} is no quicker, though it is {standing}"
    use, saving = (
        "For rough work use" if worst.grade else "Use",
        f" in place of {reference}" * bool(run.seconds),
    )
    given = "given the reference's scales, " if comparison.has_lent_scales_to(run.source) else ""
    return f"{use} {method}{saving}: {given}it is {state}"


def _has_close_intervals(run: Assessment) -> bool:
    ratio = run.worst_interval()[1]
    return ratio is None or 1 / _LARGE_CHANGE < ratio < _LARGE_CHANGE


def _fault(run: Assessment, measure: str) -> str:
    """Its size in the worst region, as the end of a sentence."""
    if _is_one_network(run):
        return "a single network, with no error bars on the function"
    if not (regions := run.past_limit.get(measure)):
        return "wrong about how the function's values move together"
    region = max(regions, key=lambda name: getattr(run, measure)[name] or float("inf"))
    size = distance(run, measure, region).replace("≥", "at least")
    return f"{_FAULTS[measure].format(size)} {PLACES[region]}"


def intervals(run: Assessment) -> str:
    """How its intervals for new observations differ from the reference's at worst, and where."""
    region, ratio = run.worst_interval()
    if region is None or ratio is None:
        return ""
    if abs(ratio - 1) <= _SMALL_CHANGE:
        return f"within {max(abs(ratio - 1), 0.01):.0%} of the exact width"
    if ratio >= 2:
        return f"up to {figure(ratio)} times too wide {PLACES[region]}"
    return f"up to {abs(ratio - 1):.0%} too {'wide' if ratio > 1 else 'narrow'} {PLACES[region]}"


def about_reference(comparison: Measurements) -> str:
    check = comparison.reference
    if check.converged:
        sizes = (
            ""
            if check.r_hat is None
            else f" (R-hat ≤ {check.r_hat:.3f}, at least {check.ess_bulk:,.0f} effective draws)"
        )
        return f"The reference converged{sizes}."
    failing = [PLACES[name] for name, region in (check.regions or {}).items() if not region["converged"]]
    if any(region.is_lower_bound for region in comparison.against.regions.values()):
        power = "There it can show that a method is overconfident, but cannot clear one."
    else:
        climbing = comparison.reference_run.predictor.is_markov
        power = "It cannot judge any method there" + (
            ", as its chains are still climbing." if climbing else "."
        )
    sentences = [
        f"The reference has not converged {join(failing) or 'anywhere'}.",
        power,
        *check.problems,
        check.advice,
    ]
    return " ".join(filter(None, sentences))


def finding(run: Assessment) -> str:
    """What is wrong with a run, and where."""
    problems = run.source.check().problems
    if run.source.predictor.info.get("degenerate"):
        return " ".join(problems)
    faults = dict.fromkeys(_fault(run, measure) for measure in _FAULTS if run.past_limit[measure])
    sentences = [f"It is {join(list(faults))}."] if faults else []
    for verdict, start in _CLEARED.items():
        if places := [PLACES[name] for name in PLACES if run.verdicts[name] == verdict]:
            sentences.append(f"{start} {'in every region' if len(places) == len(PLACES) else join(places)}.")
    if run.has_wrong_correlations:
        sentences.append("Its correlations are wrong, which misleads joint draws and batches.")
    if faults and 1 < (draws := math.prod(run.source.diagnostics.function.shape[:2])) < _FEW_DRAWS:
        sentences.append(f"It has only {draws} draws, so chance plays a part.")
    return " ".join([*sentences, *problems])


def _is_one_network(run: Assessment) -> bool:
    return (
        run.joint_distance is None and run.verdict == "overconfident" and not any(run.overconfidence.values())
    )
