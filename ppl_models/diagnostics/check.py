"""The verdict on a fit."""

from dataclasses import dataclass
from typing import Any

from ppl_models.results import Result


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
        facts: What the backend or training measured, such as `log_evidence`. `to_dict` puts these at the top
            level.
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
