"""What a fit takes over from an earlier neural process that it goes on training."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ppl_models.data.datasets.processes import Process
from ppl_models.data.io.netcdf import is_field
from ppl_models.data.kinds import GRID
from ppl_models.data.preprocessor import ModelTraits, Preprocessor, Roles, as_names
from ppl_models.data.training_tasks import Layout, TaskSettings
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike, several
from ppl_models.models.processes.architecture import Architecture
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.runs.load import load
from ppl_models.runs.run import Run
from ppl_models.settings import flatten

_LEARNING_RATE = 1e-3  # A third of the usual one keeps more of what was learned.
_OF_THE_DATA = ("model.noise_column", "model.periods")
_COUNTS = {"targets": "target(s)", "sides": "side feature(s)", "axes": "coordinate(s)", "classes": "classes"}
_COUNTS["others"] = "earlier frame(s) and coarser grid(s)"


@dataclass(frozen=True)
class Earlier:
    run: Run[Preprocessor, Amortised]

    @classmethod
    def of(cls, given: Run | PathLike) -> Self:
        run = given if isinstance(given, Run) else load(given)
        if not isinstance(run.predictor, Amortised):
            raise InputError(
                "Only a neural process can go on training. Fit a network afresh, on all the rows."
            )
        return cls(run)

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its own, by dotted key, under those `given`. How training goes starts from the defaults."""
        stored, of_tasks = (
            flatten(self.run.record.config),
            [f"train.{key}" for key in TaskSettings.model_fields],
        )
        fixed = [
            key for key in given if key.startswith("model.") or key in ("train.objective", "data.standardize")
        ]
        if changed := [key for key in fixed if given[key] != stored.get(key) and key not in _OF_THE_DATA]:
            raise InputError(
                f"{listing(changed)} cannot change once a process is trained. Leave it out, or fit afresh."
            )
        kept = {
            key: value
            for key, value in stored.items()
            if key in (*of_tasks, "train.objective") or not key.startswith(("train.", "seed"))
        }
        return kept | {"train.learning_rate": _LEARNING_RATE} | dict(given)

    def roles(self, data: object, given: Roles) -> Roles:
        """If the target is the same, so is any other role that is not given."""
        known = self.run.preprocessor.roles
        if self.run.preprocessor.kind == GRID and not all(map(is_field, several(data))):
            raise InputError(
                "The earlier process is on a grid, and these data are not. Give fields, or fit afresh."
            )
        if isinstance(data, Process) or (given.target is not None and as_names(given.target) != known.target):
            return given
        return known._replace(**{role: names for role, names in given._asdict().items() if names is not None})

    def traits(self, usual: ModelTraits) -> ModelTraits:
        built, architecture = self.run.predictor.traits, self.run.predictor.architecture
        return replace(
            usual,
            likelihood=architecture.likelihood,
            support=LIKELIHOODS[architecture.likelihood].support,
            is_centred=built.is_centred,
            has_baseline=built.has_baseline,
            climatology=built.climatology,
            takes_stations=built.takes_stations,
            span=built.span,
        )

    def adapted(self, layout: Layout) -> tuple[Architecture, NeuralProcess]:
        """Its architecture and its network, for tasks of this layout."""
        process, counts = self.run.predictor, vars(layout) | {"axes": len(layout.span)}
        sizes = process.architecture.model_dump()
        if sizes.get("has_baseline", False) != layout.has_baseline:
            raise InputError(
                "The earlier process was trained on windows of long series, and these series are short. Give "
                "long ones, or fit afresh."
            )
        for key, words in _COUNTS.items():
            if sizes.get(key, counts[key]) != counts[key]:
                raise InputError(
                    f"The earlier process has {sizes[key]} {words}, and these data give {counts[key]}. Give "
                    "data like those that it was trained on, or fit afresh."
                )
        if sizes.get("known_noise", False) != layout.known_noise:
            raise InputError("Error bars cannot come or go once a process is trained. Fit afresh.")
        architecture = process.architecture.adapted(layout).model_copy(update={"widening": 1.0})
        return architecture, architecture.with_parameters(process.network)
