"""The posterior of a network, which is what every backend returns."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.preprocessor import Preprocessor
from ppl_models.data.task import Task
from ppl_models.distributions.mixtures import Mixture, NumericMixture
from ppl_models.errors import InputError, warn
from ppl_models.models import stored
from ppl_models.models.model import Model
from ppl_models.predictors.predictor import Marginals, Predictor, read_outcome

ROW_BLOCK = 256  # Draws × rows × units then come to tens of megabytes.

_NOISE = "noise_in_target_units"
_MOST_VALUES = 4_000_000  # in a group of a run file, which is 16 MB
_PREDICTIVE_DRAWS = 200  # are enough for a predictive check, where no leave-one-out needs more
_FEWEST_DRAWS = 40  # in all chains; fewer log-likelihoods are of no use


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior(Predictor):
    """A distribution over functions, in the units of the encoded data.

    Attributes:
        model: The model that it is a posterior of, with any scales that were fixed on the way.
        info: In it, `log_evidence` and `elbo` are converted to the user's units, `biased` marks chains that
            are not exact, and `budget` is a `Budget`.
        stats: Chains × draws statistics under ArviZ's names. Markov chains have `lp`, and weighted draws
            have a normalised `log_weight`.
        elbo: An optimiser's objective after each window of steps.
        predicts_anywhere: If false, it is known only at the run's probes.
    """

    predicts_anywhere: ClassVar[bool] = True

    model: Model
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    elbo: tuple[float, ...] = ()

    @abstractmethod
    def marginals_at(self, x: np.ndarray) -> Mixture:
        """The predictive distribution of each row, which does not depend on the other rows."""

    @abstractmethod
    def draws_at(self, x: np.ndarray) -> np.ndarray:
        """Equally weighted joint draws of the noise-free function, as chains × draws × rows.

        Several targets, or classes, add a last axis.
        """

    def marginals(self, tasks: Sequence[Task]) -> Marginals:
        x = np.concatenate([task.target.x for task in tasks])
        if len(tasks) > 1:  # Versions of the same rows have many in common.
            distinct, places = np.unique(x, axis=0, return_inverse=True)
            yield np.arange(len(x)), self.marginals_at(distinct).of_rows(places.ravel())
            return
        for rows in row_blocks(len(x)):
            yield np.arange(*rows.indices(len(x))), self.marginals_at(x[rows])

    def draws(self, tasks: Sequence[Task], numbers: Sequence[int], smooth: bool) -> Iterator[np.ndarray]:
        mixture, seed = self.given_numbers(tasks, numbers), tasks[0].seed.value()
        if smooth:
            return iter(mixture.location)
        if not isinstance(mixture, NumericMixture):
            raise InputError("For classes, the draws are of their probabilities. Add --smooth.")
        return iter(
            mixture.sample(np.random.default_rng([seed, numbers[0]]), np.arange(len(numbers))[:, None])
        )

    def given_numbers(self, tasks: Sequence[Task], numbers: Sequence[int]) -> Mixture:
        """`given_draws`, with the stored ones in a random order, which begins again when they run out."""
        x, seed = np.concatenate([task.target.x for task in tasks]), tasks[0].seed.value()
        if max(numbers) >= (count := math.prod(self.draws_shape)):
            warn(f"The run holds {count:,} draw(s) of the function, so further draws repeat those.")
        return self.given_draws(x, np.random.default_rng(seed).permutation(count)[np.mod(numbers, count)])

    def given_draws(self, x: np.ndarray, chosen: np.ndarray) -> Mixture:
        """The rows' distribution, with a component for each `chosen` draw of the function."""
        raise NotImplementedError(f"A posterior of the kind {self.kind} makes its own draws.")

    def leave_one_out(self, x: np.ndarray, y: np.ndarray) -> tuple[Mixture, np.ndarray] | None:
        """For some training rows, the prediction of each without it, and whether that is reliable."""
        return None

    def median_scales(self) -> dict[str, np.ndarray]:
        """The posterior median of each inferred scale."""
        return {}

    @property
    def draws_shape(self) -> tuple[int, int]:
        """The chains, and the draws in each, that `draws_at` gives."""
        raise NotImplementedError(f"A posterior of the kind {self.kind} makes its own draws.")

    @property
    def has_new_effects(self) -> bool:
        """Whether the weights for new categories, which no training row touches, have kept their spread."""
        return True

    @property
    def has_log_likelihood(self) -> bool:
        """Not for an approximation, from whose draws ArviZ's leave-one-out would be wrong."""
        return self.is_markov

    @property
    def is_markov(self) -> bool:
        """Whether the draws come from Markov chains, whose mixing has to be checked."""
        return "lp" in self.stats

    def to_tree(self, preprocessor: Preprocessor) -> xr.DataTree:
        features, target = preprocessor.features, preprocessor.target
        labels = {"feature": features, "weight_group": self.model.weight_groups(features)}
        groups = {
            name: group.assign_coords(
                {dim: np.array(labels[dim], object) for dim in labels if dim in group.dims}
            )
            for name, group in self.to_groups().items()
        }
        if "noise" in self.model.site_dims() and "noise" in (sites := groups["posterior"]):
            sites[_NOISE] = sites["noise"] * target.typical_unit
        if preprocessor.training is not None:
            groups |= self._groups_by_row(*preprocessor.training, target, preprocessor.target_variable)
        root = xr.Dataset(
            attrs={"model": stored.to_json(self.model), "outcome": self.outcome(elbo=self.elbo)}
        )
        return xr.DataTree.from_dict({"/": root, **groups})

    @classmethod
    def from_tree(cls, tree: xr.DataTree, given: object) -> Self:
        if _NOISE in tree["posterior"]:
            del tree["posterior"][_NOISE]
        return cls.from_groups(
            tree, model=stored.from_json(tree.attrs["model"], given), **read_outcome(tree, "elbo")
        )

    def _groups_by_row(
        self, x: np.ndarray, y: np.ndarray, target: Numbers | Classes, name: str
    ) -> dict[str, xr.Dataset]:
        """At the training rows and in the user's units, with the draws thinned to keep the groups small."""
        if y.size * _FEWEST_DRAWS > _MOST_VALUES:
            return {}
        (chains, draws), rng = self.draws_shape, np.random.default_rng(0)
        most = _MOST_VALUES if self.has_log_likelihood else min(_MOST_VALUES, _PREDICTIVE_DRAWS * y.size)
        kept = np.arange(0, draws, math.ceil(chains * draws * y.size / most))
        chosen, drawn, densities = np.ravel(draws * np.arange(chains)[:, None] + kept), [], []
        for rows in row_blocks(len(y)):
            mixture = self.given_draws(x[rows], chosen)
            values = target.to_user(mixture.sample(rng, np.arange(len(chosen))[:, None]))
            drawn.append(values.astype(int if target.is_discrete else np.float32))
            if self.has_log_likelihood:
                found = mixture.component_log_density(y[rows]) - target.log_units(y[rows])
                densities.append(found.astype(np.float32))

        def group(blocks: list[np.ndarray]) -> xr.Dataset:
            values = np.hstack(blocks).reshape(chains, len(kept), len(y), *blocks[0].shape[2:])
            labels = {"chain": np.arange(chains), "draw": kept, "row": np.arange(len(y))}
            labels |= {"output": np.array(target.names, object)} if values.ndim > 3 else {}
            return xr.Dataset({name: (tuple(labels), values)}, labels)

        parts = {"posterior_predictive": drawn, "log_likelihood": densities}
        return {title: group(blocks) for title, blocks in parts.items() if blocks}

    @abstractmethod
    def to_groups(self) -> dict[str, xr.Dataset]:
        """The groups that hold its draws, or whatever stands for them."""

    @classmethod
    @abstractmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        """The inverse of `to_groups`; `common` holds the attributes above."""


def row_blocks(rows: int) -> list[slice]:
    """Slices that cover the rows a few at a time, so that memory does not grow as draws × rows."""
    return [slice(start, start + ROW_BLOCK) for start in range(0, rows, ROW_BLOCK)]


def padded(x: np.ndarray) -> np.ndarray:
    """A block of rows filled up to the one size, so that each function compiles once."""
    return np.resize(x.astype(float), (ROW_BLOCK, x.shape[1]))
