"""Whether a run can be trusted as a fit, and what more work would buy if not."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_models.diagnostics.convergence import ESS_AIM, Mixing, chain_faults, frozen_chains, mixing_by_region
from ppl_models.diagnostics.probes import PLACES, REGIONS
from ppl_models.models.network import Network
from ppl_models.runs.baseline import worse_than_a_constant
from ppl_models.runs.results import Result

if TYPE_CHECKING:
    from ppl_models.runs.network_run import NetworkRun


@dataclass(frozen=True)
class Check(Result):
    """The diagnostics of a run. Those of chains are on function values, and None where there are no chains.

    Attributes:
        converged: Whether `problems` is empty. For an approximation it means that the fit finished, not that
            the approximation is good: that is what an audit measures.
        r_hat: The largest rank-normalised R-hat over the probes.
        r_hat_limit: The most that it may be.
        ess_bulk, ess_tail: The smallest effective sample sizes over the probes.
        regions: The same at the data, between it and outside it.
        divergences: The draws that followed a divergent transition.
        advice: What more time would buy, if the run has not converged.
        facts: What the backend measured, such as `log_evidence`. `to_dict` puts these at the top level.
    """

    converged: bool
    problems: tuple[str, ...]
    notes: tuple[str, ...]
    advice: str | None
    facts: dict[str, Any]
    r_hat: float | None = None
    r_hat_limit: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    regions: dict[str, dict[str, Any]] | None = None
    divergences: int | None = None
    frozen_chains: tuple[int, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        values = super().to_dict()
        return values | {key: value for key, value in values.pop("facts").items() if key not in values}


def check_run(run: "NetworkRun") -> Check:
    posterior, rescaling = run.posterior, run.record.rows * run.encoding.target.log_unit
    facts = {
        key: value - rescaling if key in ("log_evidence", "elbo") else value
        for key, value in posterior.info.items()
    }
    notes = (*posterior.notes, *_noise_floor_note(run))
    problems = [*posterior.problems, *faults(run, run.function), *worse_than_a_constant(run)]
    if not posterior.is_markov:
        advice = _more_steps(run) if problems and "budget" in facts else None
        return Check(not problems, tuple(problems), notes, advice, facts)

    mixing = mixing_by_region(run.function, run.probes.region)
    worst = Mixing.worst(list(mixing.values()))
    if not worst.converged:
        problems.append(
            f"The chains have not mixed: R-hat reaches {worst.r_hat:.3f} (limit {worst.r_hat_limit:.3f}), "
            f"and the effective sample size is {min(worst.ess_bulk, worst.ess_tail):.0f} (aim {ESS_AIM})."
        )
    return Check(
        converged=not problems,
        problems=tuple(dict.fromkeys(problems)),
        notes=notes,
        advice=_shorter_steps(run, problems) if worst.converged else _longer_chains(run, mixing),
        facts=facts,
        regions={
            name: asdict(mixing[name]) | {"converged": mixing[name].converged}
            for name in REGIONS
            if name in mixing
        },
        divergences=int(np.sum(posterior.stats.get("diverging", 0))),
        frozen_chains=tuple(frozen_chains(run.function)),
        **asdict(worst),
    )


def faults(run: "NetworkRun", f: np.ndarray) -> list[str]:
    """What spoils a run in every region at once, given its draws of the function."""
    found = [] if np.isfinite(f).all() else ["Some draws of the function are not finite."]
    return found + (chain_faults(f, run.posterior.stats) if run.posterior.is_markov else [])


def _noise_floor_note(run: "NetworkRun") -> list[str]:
    model = run.posterior.model
    if not isinstance(model, Network) or run.record.config["model"]["noise"] is not None:
        return []
    noise = run.posterior.median_scales().get("noise", model.noise)
    if noise is None or np.min(noise) > 1.25 * model.noise_floor:
        return []
    return [
        f"The noise is at its floor, {model.noise_floor / model.target_sd:.1%} of the target's sd. The data "
        "may be more precise than the intervals say; to allow that, lower model.noise_floor."
    ]


def _more_steps(run: "NetworkRun") -> str:
    budget = run.posterior.info["budget"]
    return f"Allow more with --set inference.{run.label}.{budget['setting']}={3 * budget['used']}."


def _shorter_steps(run: "NetworkRun", problems: list[str]) -> str | None:
    if not any("diverged" in problem for problem in problems):
        return None
    if "target_accept" in run.record.config["inference"].get(run.label, {}):
        return f"Take shorter steps with --set inference.{run.label}.target_accept=0.95."
    return "Fix the noise or the scales, take a smooth activation, or try --inference nuts."


def _longer_chains(run: "NetworkRun", mixing: dict[str, Mixing]) -> str | None:
    """Extrapolate from how the chains have mixed so far."""
    if not (budget := run.posterior.info.get("budget")):
        return None
    warmup = budget.get("warmup", 0)
    needed = {
        name: warmup + 1.25 * mixing[name].shortfall * (budget["used"] - warmup)
        for name in REGIONS
        if name in mixing and not mixing[name].converged
    }
    times = [
        f"{_duration(run.record.seconds * amount / budget['used'])} {PLACES[name]}"
        for name, amount in needed.items()
    ]
    advice = (
        f"At this rate, convergence would take about {', '.join(times)}: "
        f"--set inference.{run.label}.{budget['setting']}={float(f'{max(needed.values()):.2g}'):.0f}."
    )
    if max(part.r_hat for part in mixing.values()) > 1.1:
        advice += (
            " The chains are far apart, so it may take much longer. Pooled, they act as an ensemble: "
            "check their coverage on held-out rows. Constant and larger noise, fixed scales, a smooth "
            "activation or a wider network mixes faster."
        )
    return advice


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.0f} h"
