"""Budgets: how many steps or evaluations a fit may take, and the setting that allows more.

A default budget is a fixed amount of work, and never of time, so that a seed gives the same numbers on a
fast machine and a slow one. The unit of work is about one multiplication.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self


def affordable(work: float, cost: float, fewest: int = 0) -> int:
    """How many steps that each `cost` so much fit into `work`, but at least `fewest`, to two digits."""
    return int(float(f"{max(work / cost, fewest):.2g}"))


class Budget(NamedTuple):
    """The steps or evaluations that a fit used.

    Attributes:
        setting: The name of the backend's setting that allows more.
        used: How many the fit took, in the units of that setting.
        warmup: How many of those went to warm-up, if the setting counts it.
        cap: How many were allowed, if the fit could have stopped sooner.
    """

    setting: str
    used: int
    warmup: int | None = None
    cap: int | None = None

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> Self | None:
        """The budget in a backend's `info`, if it has one."""
        return cls(**info["budget"]) if "budget" in info else None

    def as_info(self) -> dict[str, Any]:
        """Its entry in a backend's `info`, as plain JSON values."""
        return {"budget": {name: value for name, value in self._asdict().items() if value is not None}}

    def option(self, label: str, count: int) -> str:
        """The command-line option that allows `count` to the method with this `label`."""
        return f"--set inference.{label}.{self.setting}={count}"

    def advice(self, label: str, factor: int = 3) -> str:
        """A sentence that tells the user how to allow `factor` times what was used."""
        return f"Allow more with {self.option(label, factor * self.used)}."
