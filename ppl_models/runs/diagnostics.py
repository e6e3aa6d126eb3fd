"""A run's diagnostics, and how those of a posterior are worked out."""

from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np

from ppl_models.budget import Budget
from ppl_models.data.preprocessor import Preprocessor
from ppl_models.diagnostics.check import Check
from ppl_models.diagnostics.convergence import ESS_AIM, Mixing, chain_faults, frozen_chains, mixing_by_region
from ppl_models.diagnostics.probes import PLACES, REGIONS, Probes
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.predictors.posterior import Posterior
from ppl_models.runs.baseline import overdispersion, worse_than_a_constant
from ppl_models.runs.held_out import HeldOut
from ppl_models.runs.predict import function_draws
from ppl_models.runs.record import Record

NO_PROBES, NO_DRAWS = Probes(np.zeros((0, 0)), np.zeros(0, str)), np.zeros((0, 0, 0))


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The `check`, and for a posterior its draws of the `function` at the `probes`, in the user's units."""

    check: Check
    probes: Probes = NO_PROBES
    function: np.ndarray = field(default_factory=lambda: NO_DRAWS)
    held_out: HeldOut | None = None

    def without_rows(self) -> Self | None:
        """Without the probes that are training rows, or None if there are only those."""
        if len(away := self.probes.region != "at_data") and not away.any():
            return None
        return replace(
            self,
            probes=Probes(self.probes.x[away], self.probes.region[away]),
            function=self.function[:, :, away],
            held_out=self.held_out and self.held_out.without_rows(),
        )


def diagnose(
    posterior: Posterior,
    preprocessor: Preprocessor,
    record: Record,
    probes: Probes,
    function: np.ndarray | None = None,
) -> Diagnostics:
    """`function` is drawn afresh unless it is given. Chains are judged on the scale of any warp."""
    target, training = preprocessor.target, preprocessor.training
    f = posterior.draws_at(probes.x) if function is None else target.to_model(function)
    if function is None:
        function = function_draws(posterior, target, probes.x) if target.warp else target.rescaled(f)
    problems = [*posterior.problems, *faults(posterior, f)]
    if np.isfinite(f).all():
        problems += worse_than_a_constant(posterior, preprocessor, f[:, :, probes.region == "between"])
        problems += overdispersion(posterior, preprocessor)
    rescaling = target.log_units(training[1]).sum() if training else record.rows * np.log(target.scale).sum()
    info = {
        key: value - float(rescaling) if key in ("log_evidence", "elbo") else value
        for key, value in posterior.info.items()
    }
    notes, budget = (*posterior.notes, *_noise_floor_note(posterior, record)), Budget.from_info(info)
    if not posterior.is_markov:
        advice = budget.advice(record.inference) if problems and budget else None
        return Diagnostics(Check(not problems, tuple(problems), notes, advice, info), probes, function)
    mixing = mixing_by_region(f, probes.region)
    worst = Mixing.worst(list(mixing.values()))
    if not worst.converged:
        problems.append(
            f"The chains have not mixed: R-hat reaches {worst.r_hat:.3f} (limit {worst.r_hat_limit:.3f}), "
            f"and the effective sample size is {min(worst.ess_bulk, worst.ess_tail):.0f} (aim {ESS_AIM})."
        )
    check = Check(
        converged=not problems,
        problems=tuple(dict.fromkeys(problems)),
        notes=notes,
        advice=_shorter_steps(record, problems)
        if worst.converged
        else budget and _longer_chains(record, budget, mixing),
        facts=info,
        regions={
            name: asdict(mixing[name]) | {"converged": mixing[name].converged}
            for name in REGIONS
            if name in mixing
        },
        divergences=int(np.sum(posterior.stats.get("diverging", 0))),
        frozen_chains=tuple(frozen_chains(f)),
        **asdict(worst),
    )
    return Diagnostics(check, probes, function)


def faults(posterior: Posterior, f: np.ndarray) -> list[str]:
    """What spoils a posterior in every region at once, given its draws of the function."""
    found = [] if np.isfinite(f).all() else ["Some draws of the function are not finite."]
    return found + (chain_faults(f, posterior.stats) if posterior.is_markov else [])


def _noise_floor_note(posterior: Posterior, record: Record) -> list[str]:
    model = posterior.model
    if not isinstance(model, HasPriorScales) or record.config["model"]["noise"] is not None:
        return []
    noise = posterior.median_scales().get("noise", model.noise)
    if noise is None or np.min(noise) > 1.25 * model.noise_floor:
        return []
    return [
        f"The noise is at its floor, {model.noise_floor / model.target_sd:.1%} of the target's sd. The data "
        "may be more precise than the intervals say; to allow that, lower model.noise_floor."
    ]


def _shorter_steps(record: Record, problems: list[str]) -> str | None:
    if not any("diverged" in problem for problem in problems):
        return None
    if "target_accept" in record.config["inference"].get(record.inference, {}):
        return f"Take shorter steps with --set inference.{record.inference}.target_accept=0.95."
    return "Fix the noise or the scales, take a smooth activation, or try --inference nuts."


def _longer_chains(record: Record, budget: Budget, mixing: dict[str, Mixing]) -> str:
    """Extrapolate from how the chains have mixed so far."""
    warmup = budget.warmup or 0
    needed = {
        name: warmup + 1.25 * mixing[name].shortfall * (budget.used - warmup)
        for name in REGIONS
        if name in mixing and not mixing[name].converged
    }
    times = [
        f"{_duration(record.seconds * count / budget.used)} {PLACES[name]}" for name, count in needed.items()
    ]
    option = budget.option(record.inference, int(float(f"{max(needed.values()):.2g}")))
    advice = f"At this rate, convergence would take about {', '.join(times)}: {option}."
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
