"""The verdicts in plain words, for the page and the terminal alike."""

from ppl_models.audits.measurements import Measurements
from ppl_models.audits.reference import Assessment
from ppl_models.diagnostics.probes import PLACES, REGIONS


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


def headline(comparison: Measurements) -> str:
    sizes = comparison.subsample
    scope = f"This audit is of a subsample: {sizes['rows']:,} of {sizes['of']:,} rows. " if sizes else ""
    return scope + _whom_to_trust(comparison)


def _whom_to_trust(comparison: Measurements) -> str:
    if not comparison.reference_is_exact:
        return (
            f"The reference is a run of {comparison.reference_run.record.backend}, not an exact sampler. "
            "This shows where the other runs differ from it, not which to trust."
        )
    by_name = dict(zip(comparison.names, comparison.runs, strict=True))
    faithful = [name for name, run in by_name.items() if run.verdict == "faithful"]
    in_part = {
        name: [PLACES[region] for region in REGIONS if run.verdicts[region] == "faithful"]
        for name, run in by_name.items()
        if name not in faithful and "faithful" in run.verdicts.values()
    }
    rest = [name for name in by_name if name not in (*faithful, *in_part)]
    wrong = [name for name in rest if by_name[name].verdict != "unknown"]
    unknown = [name for name in rest if name not in wrong]
    sentences = [
        f"You can trust {join(faithful)} here." if faithful else "",
        *(f"Trust {name} only {join(places)}." for name, places in in_part.items()),
        f"Do not rely on the uncertainty from {join(wrong)}." if wrong else "",
        f"This comparison cannot vouch for {join(unknown)}." if unknown else "",
        "The reference itself is the safe choice." if comparison.reference.converged and not faithful else "",
    ]
    return " ".join(filter(None, sentences))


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
    """What is wrong with a run and where, with the regions that share a verdict taken together."""
    if run.source.predictor.info.get("degenerate"):
        return " ".join(run.source.check().problems)
    if run.verdict == "overconfident" and run.source.diagnostics.function[:, :, 0].shape[:2] == (1, 1):
        return " ".join(
            ["It is a single network, with no error bars on the function.", *run.source.check().problems]
        )
    sentences = []
    for verdict in dict.fromkeys(filter(None, run.verdicts.values())):
        regions = [name for name in REGIONS if run.verdicts[name] == verdict]
        places = join([PLACES[name] for name in regions])
        if verdict == "overconfident":
            sentences.append(
                f"Its error bars are too narrow: {_amounts(run, 'overconfidence', regions, '×')}."
            )
        elif verdict == "underconfident":
            sentences.append(
                f"Its error bars are too wide: {_amounts(run, 'underconfidence', regions, '×')}."
            )
        elif verdict == "biased":
            sentences.append(f"Its mean is off: {_amounts(run, 'mean_error', regions, ' sd')}.")
        else:
            sentences.append(
                f"It matches the reference {places}." if verdict == "faithful" else f"No verdict {places}."
            )
    return " ".join([*sentences, *run.source.check().problems])


def _amounts(run: Assessment, measure: str, regions: list[str], unit: str) -> str:
    return join(
        [f"{distance(run, measure, name).replace('≥', 'at least')}{unit} {PLACES[name]}" for name in regions]
    )
