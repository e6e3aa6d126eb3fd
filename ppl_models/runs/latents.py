"""A latent process's posteriors on some series or frames, with their check and their netCDF file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.query import Probed
from ppl_models.diagnostics.check import Check
from ppl_models.diagnostics.convergence import Mixing
from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.files import PathLike, netcdf_kind, save_netcdf
from ppl_models.inference.latents import convergence_warning, infer_latents
from ppl_models.inference.method import ENCODER, Method
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.runs.predict import unwarped

_SOURCE = "latents of ppl-models"
LATENTS_FILE = netcdf_kind("a process's latents", "source", _SOURCE)

_MOST_STORED = 5e7  # numbers of the latents, which take 200 MB


class TaskPosterior(NamedTuple):
    """Arrays are chains × draws × their own shape.

    Attributes:
        latent: Every `thinning`th draw, in the units in which the prior is a standard normal.
        f, mean: The function at the probes: encoded, and as the target's mean in the user's units.
        sd_noise: At each probe, encoded.
    """

    probed: Probed
    latent: np.ndarray
    thinning: int
    f: np.ndarray
    mean: np.ndarray
    sd_noise: np.ndarray
    stats: dict[str, np.ndarray]
    info: dict[str, Any]
    mixing: Mixing | None
    problems: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Latents:
    """The posterior of a latent process on each of some series or frames. Get one from `Run.infer`."""

    method: Method | None
    target: Numbers | Classes
    tasks: Sequence[TaskPosterior]

    def check(self) -> Check:
        """Whether the fit of every series or frame converged. ArviZ judges any chains, on the function.

        Returns:
            The verdict, with the worst R-hat and effective sample sizes, and the names of any that failed.
        """
        failed = {task.probed.name: task.problems for task in self.tasks if task.problems}
        facts: dict[str, Any] = {"tasks": len(self.tasks), "unconverged": list(failed)}
        problems = []
        if self.method and failed:
            info = next(task.info for task in self.tasks if task.problems)
            problems.append(convergence_warning(self.method, failed, len(self.tasks), info))
        figures: dict[str, Any] = {}
        if mixing := [task.mixing for task in self.tasks if task.mixing]:
            figures = asdict(Mixing.worst(mixing))
            figures["divergences"] = sum(int(task.stats["diverging"].sum()) for task in self.tasks)
        return Check(not failed, tuple(problems), (), None, facts, **figures)

    @property
    def datatree(self) -> xr.DataTree:
        """The draws in ArviZ's schema: the latents in `posterior`, and the curves in `function`."""
        names = np.array([task.probed.name for task in self.tasks], object)
        mean = np.concatenate([task.mean for task in self.tasks], axis=2)
        draws, step = np.arange(mean.shape[1]), max(task.thinning for task in self.tasks)
        latents = _stacked([task.latent[:, :: step // task.thinning] for task in self.tasks])
        common = {"chain": np.arange(len(mean)), "draw": draws}
        axes = ("chain", "draw", "task", *(f"z_dim_{axis}" for axis in range(latents.ndim - 3)))
        groups = {
            "posterior": xr.Dataset({"z": (axes, latents)}, common | {"draw": draws[::step], "task": names}),
            "function": xr.Dataset(
                {"f": (("chain", "draw", "probe", "output")[: mean.ndim], mean)},
                common | self._probe_labels(),
            ),
        }
        if stats := {
            name: _stacked([task.stats[name] for task in self.tasks]) for name in self.tasks[0].stats
        }:
            variables = {name: (axes[:3], values) for name, values in stats.items()}
            groups["sample_stats"] = xr.Dataset(variables, common | {"task": names})
        about = {"source": _SOURCE, "inference": self.method.label if self.method else ENCODER}
        about["warning"] = " ".join(self.check().problems)
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=about), **groups})

    def save(self, path: PathLike) -> None:
        """Write the `datatree` as one netCDF file.

        Args:
            path: Where. The new file replaces earlier latents there, and nothing else.

        Raises:
            InputError: If `path` holds something else, or cannot be written.
        """
        save_netcdf(self.datatree, path, LATENTS_FILE)

    def __repr__(self) -> str:
        state = "converged" if self.check().converged else "NOT converged"
        return f"<Latents of {len(self.tasks)} task(s) of {self.target.name!r}, {state}>"

    def _probe_labels(self) -> dict[str, Any]:
        probed = [task.probed for task in self.tasks]
        columns = np.concatenate([np.nonzero(one.task.target.live)[-1] for one in probed])
        labels = {
            "task": np.repeat([one.name for one in probed], [len(one.region) for one in probed]).astype(
                object
            ),
            "region": np.concatenate([one.region for one in probed]).astype(object),
            "target": np.array(self.target.names, object)[columns],
        }
        for index, name in enumerate(probed[0].places):  # netCDF bans slashes.
            is_free = name not in (*labels, "chain", "draw", "probe", "output", "f") and name.isidentifier()
            labels[name if is_free else f"coordinate_{index}"] = np.concatenate(
                [one.places[name] for one in probed]
            )
        classes = (
            {"output": np.array(self.target.outputs, object)} if isinstance(self.target, Classes) else {}
        )
        return {name: ("probe", values) for name, values in labels.items()} | classes


def latents_of(
    process: Amortised,
    target: Numbers | Classes,
    probed: Sequence[Probed],
    method: Method | None,
    share: float,
) -> Latents:
    """`share` is that of each context which gives the prior. Without a `method`, they are the encoder's."""
    tasks = {}
    for index, posterior in infer_latents(process, [one.task for one in probed], method, share):
        mixture, fit = posterior.mixture(process), posterior.fit
        warp = target.warp_at(np.flatnonzero(posterior.task.target.live), mixture.location.shape[1:])
        f, mean = mixture.location, unwarped(mixture, warp).location
        if isinstance(target, Numbers):
            columns = [target.columns[column] for column in np.nonzero(posterior.task.target.live)[-1]]
            mean = mean * [column.scale for column in columns] + [column.centre for column in columns]
        thinning = 2 ** int(len(probed) * fit.standard.size / _MOST_STORED).bit_length()
        f, mean = posterior.by_chain(f), posterior.by_chain(mean).astype("float32")
        noise = mixture.sd_noise if isinstance(mixture, NumericMixture) else 0 * mixture.mean
        latent = fit.standard[:, ::thinning].copy()
        tasks[index] = TaskPosterior(
            probed[index], latent, thinning, f, mean, noise, fit.stats, fit.info, *posterior.judged(f)
        )
    return Latents(method, target, [tasks[index] for index in range(len(probed))])


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Along a third axis. Those on smaller grids end in NaNs."""
    shape = np.max([array.shape[2:] for array in arrays], axis=0).astype(int)

    def padded(array: np.ndarray) -> np.ndarray:
        ends = [(0, 0), (0, 0), *((0, size) for size in shape - array.shape[2:])]
        return np.pad(array, ends, constant_values=np.nan) if np.any(shape - array.shape[2:]) else array

    return np.stack(list(map(padded, arrays)), axis=2)
