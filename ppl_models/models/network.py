"""A Bayesian network of any architecture: the priors on its weights and scales, and its likelihood."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro import handlers
from numpyro.distributions import constraints, transforms

from ppl_models.distributions.likelihood import Outputs
from ppl_models.models.model import Dims, Model, Sites
from ppl_models.models.noise_basis import noise_basis, term_features
from ppl_models.models.priors import unit_prior

# As a share of the target's sd. With less noise, rounding in single precision shows in the log-likelihood.
_SINGLE_PRECISION_NOISE = 5e-4


class _LogNormal(NamedTuple):
    """A prior: a `floor`, plus a log-normal variable with this `median`, whose logarithm has this `sd`."""

    floor: float
    median: float
    sd: float
    shape: tuple[int, ...] = ()

    def distribution(self) -> dist.Distribution:
        above_floor = transforms.AffineTransform(self.floor, 1.0, domain=constraints.positive)
        excess = dist.LogNormal(jnp.full(self.shape, np.log(self.median)), self.sd)
        return dist.TransformedDistribution(excess, above_floor).to_event(len(self.shape))


@dataclass(frozen=True, kw_only=True)
class Network(Model):
    """Every weight is a draw of unit variance (the sites `raw_...`) times its prior sd.

    Attributes:
        weight_scale, bias_scale, noise: A scale that is None is a sample site.
        likelihood_df, dispersion, dispersion_ratio, hurdle_scale: The same, for likelihoods that have them.
        noise_ratios: The same. Each multiplies the noise, to the power of one term of `noise_basis`.
        noise_spread, is_graded: The prior sd of the ratios' logarithms, which is zero if the noise is
            constant, and the argument of `noise_basis`.
        targets: The number of target columns, or of classes.
        noise_floor, target_sd: The least that inferred noise can be, and the sd of the encoded target.
        known_noise: Whether `x` ends with each target's error bar.
        offset: For counts, the logarithm of their mean. For a hurdle, what zero is encoded as.
    """

    weight_scale: tuple[float, ...] | None = None
    bias_scale: tuple[float, ...] | None = None
    noise: float | tuple[float, ...] | None = None
    noise_floor: float = 0.0
    target_sd: float = 1.0
    targets: int = 1
    known_noise: bool = False
    offset: tuple[float, ...] = (0.0,)
    likelihood_df: float | None = 4.0
    dispersion: float | None = None
    dispersion_ratio: float | None = None
    hurdle_scale: float | None = None
    noise_ratios: tuple[float, ...] | None = None
    noise_spread: float = 0.0
    is_graded: tuple[bool, ...] = ()
    prior: str = "gaussian"
    prior_df: float = 4.0

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        x = jnp.asarray(x)
        sites = self.sample_sites()
        with handlers.scale(scale=1 / self.temperature):
            outputs = self.outputs(sites, x)
            numpyro.deterministic("f", outputs[:, 0] if self.output_count == 1 else outputs)
            distribution = self.observe(outputs, sites, x)
            with numpyro.plate("rows", len(x)):
                numpyro.sample("y", distribution, obs=None if y is None else self._shaped(y, distribution))

    def sample_sites(self) -> Sites:
        """The scales and the weights, as sample sites."""
        sites = {name: numpyro.sample(name, prior) for name, prior in self.scale_priors().items()}
        with handlers.scale(scale=1 / self.temperature):
            for name, shape in self.weight_shapes().items():
                sites[name] = numpyro.sample(name, self.unit_prior().expand(shape).to_event(len(shape)))
        return sites

    def observe(self, outputs: Array, sites: Sites, x: Array) -> dist.Distribution:
        # Networks hold units × rows. Slicing that way round spares the gradient a transposition.
        starts = range(0, self.output_count, self.targets)
        values = [outputs.T[start : start + self.targets].T for start in starts]
        settings = (self.noise_floor, self.target_sd, self.offset)
        named = Outputs(values, self.noise_at(sites, x), self.scales(sites), *settings)
        return self.family.over_rows(self.family.from_outputs(named), self.targets)

    def noise_at(self, sites: Sites, x: Array) -> Array:
        """The fixed, inferred or known noise, as rows × targets. It is 1 if the likelihood takes none."""
        scales = self.scales(sites)
        noise = x[:, self.inputs :] if self.known_noise else scales.get("noise", 1.0)
        if "noise_ratios" in scales:
            steps = jnp.log(scales["noise_ratios"]).reshape(self.targets, -1).T
            basis = noise_basis(jnp.asarray(x[:, : self.inputs]), self.is_graded)
            noise = self.noise_floor + (noise - self.noise_floor) * jnp.exp(basis @ steps.astype(basis.dtype))
        return jnp.broadcast_to(noise, (len(x), self.targets))

    @property
    def output_count(self) -> int:
        return self.targets * self.family.outputs_per_target

    @abstractmethod
    def hyperprior_scales(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale of the half-normal prior on each entry of `weight_scale` and of `bias_scale`."""

    @abstractmethod
    def scale_groups(self) -> dict[str, np.ndarray]:
        """For each weight, its scale's position in `weight_scale` and `bias_scale` laid end to end."""

    def unit_prior(self) -> dist.Distribution:
        return unit_prior(self.prior, self.prior_df)

    def scale_priors(self) -> dict[str, dist.Distribution]:
        """The priors of the scales that are not fixed."""
        weights, biases = self.hyperprior_scales()
        priors = {
            "weight_scale": dist.HalfNormal(jnp.asarray(weights)).to_event(1),
            "bias_scale": dist.HalfNormal(jnp.asarray(biases)).to_event(1),
        }
        return {name: priors.get(name) or self.log_normals[name].distribution() for name in self.inferred}

    @property
    def scale_names(self) -> tuple[str, ...]:
        noise = ["noise", *(["noise_ratios"] if self.noise_spread else [])]
        has_noise = self.family.takes_noise and not self.known_noise
        return ("weight_scale", "bias_scale", *(noise if has_noise else []), *self.family.shared)

    def scale_floors(self) -> dict[str, float]:
        """The least that each inferred scale can be. Samplers move the logarithm of the excess."""
        return {
            name: self.log_normals[name].floor if name in self.log_normals else 0.0 for name in self.inferred
        }

    @property
    def inferred(self) -> tuple[str, ...]:
        return tuple(name for name in self.scale_names if getattr(self, name) is None)

    @property
    def needs_double_precision(self) -> bool:
        return self.noise is not None and np.min(self.noise) < _SINGLE_PRECISION_NOISE * self.target_sd

    def scales(self, sites: Sites) -> dict[str, Array]:
        """All the scales: the inferred ones from `sites`, and the fixed ones."""
        values = self.fixed_scales() | {name: sites[name] for name in self.inferred}
        return {name: jnp.asarray(value) for name, value in values.items()}

    def typical_scales(self) -> dict[str, np.ndarray]:
        weights, biases = self.hyperprior_scales()
        typical = {"weight_scale": np.ones_like(weights), "bias_scale": np.ones_like(biases)}
        typical |= {
            name: np.full(one.shape, one.floor + one.median) for name, one in self.log_normals.items()
        }
        return {name: typical[name] for name in self.inferred}

    def fixed_scales(self) -> dict[str, float | tuple[float, ...]]:
        return {name: getattr(self, name) for name in self.scale_names if name not in self.inferred}

    def fixed_at(self, scales: Sites) -> Self:
        """The scales are rounded to the four digits that a report shows."""
        values: dict[str, Any] = {}
        for name in set(self.inferred) & set(scales):
            rounded = tuple(float(f"{value:.4g}") for value in np.ravel(scales[name]))
            values[name] = rounded if self.typical_scales()[name].ndim else rounded[0]
        return replace(self, **values)

    def unfixed(self) -> Self:
        """The same model with all its scales inferred."""
        nothing: dict[str, Any] = dict.fromkeys(self.scale_names)
        return replace(self, **nothing)

    def site_dims(self) -> Dims:
        noise = ["target"] if self.targets > 1 else []
        return {
            "weight_scale": ["weight_group"],
            "bias_scale": ["layer"],
            "noise": noise,
            "noise_ratios": ["noise_term"],
        }

    def describe_statistics(self) -> str:
        parts = [
            self.family.describe(self.targets, self.known_noise)
            + (" that depends on the inputs" if "noise_ratios" in self.scale_names else ""),
            "" if self.prior == "gaussian" else f"{self.prior} prior",
            "" if self.temperature == 1 else f"temperature {self.temperature:g}",
        ]
        return ", ".join(filter(None, parts))

    @property
    def log_normals(self) -> dict[str, _LogNormal]:
        """Above 2 degrees of freedom the noise has an sd. A dispersion of 1% is as good as Poisson."""
        terms = self.targets * len(term_features(self.is_graded))
        return {
            "noise": _LogNormal(
                self.noise_floor, 0.1 * self.target_sd, 1.5, (self.targets,) * (self.targets > 1)
            ),
            "noise_ratios": _LogNormal(0.0, 1.0, self.noise_spread, (terms,)),
            "likelihood_df": _LogNormal(2.0, 3.0, 1.2),
            "dispersion": _LogNormal(0.01, 0.3, 1.5),
            "dispersion_ratio": _LogNormal(0.0, 0.8, 0.2),  # From 0.6 to 1 is usual.
            "hurdle_scale": _LogNormal(0.0, 2.0, 1.0),
        }

    def _shaped(self, y: ArrayLike, distribution: dist.Distribution) -> Array:
        values = jnp.reshape(y, distribution.shape())
        return values.astype(int) if self.family.support == "classes" else values
