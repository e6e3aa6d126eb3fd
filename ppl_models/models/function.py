"""A user's own NumPyro function as a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from ppl_models.distributions.generic import GENERIC, Generic
from ppl_models.distributions.likelihood import TableLikelihood, unwrapped
from ppl_models.distributions.registry import table_likelihoods
from ppl_models.errors import InputError
from ppl_models.models.model import Given, Model, Sites

_FORM = "Write it as model(x, y=None), with an observed site y that has one value for each row of x."
_PRIOR_DRAWS = 16
_UNCONSTRAINED = ("location", "logits", "outputs")  # The outputs hold the logarithm of any other parameter.


class _Signature(NamedTuple):
    """What one run of the function shows of its site `y`, and the shapes of its latent sites."""

    likelihood: str
    targets: int
    event: tuple[int, ...]
    latent: dict[str, tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class Function(Model):
    """`targets` is the number of target columns, or of classes, and `event` the shape of a row of `y`."""

    kind = "function"

    given: Given
    targets: int = 1
    event: tuple[int, ...] = ()
    image: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, function: Callable[..., object], inputs: int, image: tuple[int, ...], temperature: float
    ) -> Self:
        """Run the function without data, to learn its likelihood and refuse what no backend could fit."""
        bare = cls(given=Given(function), inputs=inputs, image=image)
        likelihood, targets, event, latent = bare._inspect(rows=2)
        if latent != bare._inspect(rows=3).latent:
            raise InputError(
                "The function has a latent variable for each row, so it cannot predict new rows. "
                "Move that variation into the distribution of y."
            )
        if not latent:
            raise InputError("The function has no sample site but y, so there is nothing to infer.")
        model = replace(bare, likelihood=likelihood, targets=targets, event=event, temperature=temperature)
        model._require_plain_rows()
        return model

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        if y is not None:
            y = jnp.asarray(y, int if self._is_discrete else None).reshape(-1, *self.event)
        with handlers.scale(scale=1 / self.temperature):
            self.given.value(jnp.reshape(x, (-1, *(self.image or [self.inputs]))), y)

    def outputs(self, sites: Sites, x: Array) -> Array:
        if isinstance(family := self.family, Generic):
            return jax.vmap(lambda row: family.outputs(self._trace(sites, row[None])["y"]["fn"]))(x)
        parameters = self.family.parameters(self._trace(sites, x)["y"]["fn"])
        parts = [value if name in _UNCONSTRAINED else jnp.log(value) for name, value in parameters.items()]
        return jnp.hstack([part.reshape(len(x), -1) for part in parts])

    def observe(self, outputs: Array, sites: Sites, x: Array) -> dist.Distribution:
        names = self.family.parameter_names
        parts = zip(names, jnp.split(outputs, len(names), axis=1), strict=True)
        parameters = {name: part if name in _UNCONSTRAINED else jnp.exp(part) for name, part in parts}
        return self.family.over_rows(parameters, self.targets)

    def require_possible(self, x: np.ndarray, y: np.ndarray) -> None:
        """Refuse targets to which the function gives no density, such as a zero under a LogNormal."""

        def is_possible(x: Array, y: Array, seed: Array) -> Array:
            site = handlers.trace(handlers.seed(self, jax.random.key(seed))).get_trace(x, y)["y"]
            return site["fn"].support(site["value"])

        # The support may depend on the latent sites, so one draw of those that allows a row is enough.
        possible = jax.jit(jax.vmap(is_possible, (None, None, 0)))(x, y, np.arange(_PRIOR_DRAWS))
        if (outside := ~np.any(possible, axis=0).reshape(len(y), -1).all(axis=1)).any():
            raise InputError(
                f"{outside.sum():,} row(s) have a target, such as {y[outside][0]}, that is impossible under "
                f"{self.family.description}. Correct those rows, or observe another distribution."
            )

    @cached_property
    def family(self) -> TableLikelihood:
        if self.likelihood != GENERIC:
            return table_likelihoods()[self.likelihood]
        with jax.ensure_compile_time_eval():
            return Generic(self._trace({}, jnp.ones((1, self.inputs)))["y"]["fn"])

    @property
    def noise_varies(self) -> bool:
        return "scale" in self.family.parameter_names

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return self._latent_shapes

    def describe(self) -> str:
        return f"your function {getattr(self.given.value, '__name__', '')}".strip()

    @cached_property
    def _latent_shapes(self) -> dict[str, tuple[int, ...]]:
        return self._inspect(rows=2).latent

    @property
    def _is_discrete(self) -> bool:
        return self.family.support == "classes" or (
            self.likelihood == GENERIC and self.family.support == "counts"
        )

    def _trace(self, sites: Sites, x: Array) -> dict[str, Any]:
        with handlers.block():  # A caller's handlers must not see the sites a second time.
            return handlers.trace(handlers.substitute(handlers.seed(self, 0), sites)).get_trace(x)

    def _require_plain_rows(self) -> None:
        """Refuse a function that does not observe the `y` it is given, or whose rows affect each other."""
        x, y = np.random.default_rng(0).uniform(0.5, 1.5, (3, self.inputs)), np.ones((3, *self.event))

        def run(x: Array, y: Array) -> tuple[Array, Array, Array]:
            site = handlers.trace(handlers.seed(self, 0)).get_trace(x, y)["y"]
            observed = jnp.asarray(site["is_observed"]) & jnp.all(jnp.ravel(site["value"]) == jnp.ravel(y))
            together, alone = (self._trace({}, rows)["y"] for rows in (x, x[:1]))
            drawn = together["value"]
            return observed, together["fn"].log_prob(drawn)[:1], alone["fn"].log_prob(drawn[:1])

        observed, together, alone = jax.jit(run)(x, y)
        if not observed:
            raise InputError("The site y should have obs=y, unchanged. Transform the target beforehand.")
        if not np.allclose(together, alone, rtol=1e-2, atol=1e-3, equal_nan=True):
            raise InputError(
                "The function's prediction for a row depends on the other rows, as when it takes x.mean(0). "
                "Work such statistics out beforehand."
            )

    def _inspect(self, rows: int) -> _Signature:
        """Trace the function on so many rows, without computing anything."""
        found = []

        def run(x: Array) -> None:
            trace = self._trace({}, x)
            if trace.get("y", {}).get("type") != "sample":
                raise InputError(f"The function has no sample site called y. {_FORM}")
            distribution = trace.pop("y")["fn"]
            likelihood = _likelihood_of(distribution)
            if distribution.batch_shape != (rows,) or len(distribution.event_shape) > 1:
                raise InputError(
                    f"For {rows} rows the site y has batch shape {distribution.batch_shape}, not ({rows},). "
                    "Give f one value a row, as in f[:, 0]; for several targets, use .to_event(1)."
                )
            targets = prod(distribution.event_shape)
            if likelihood == "categorical":
                targets = table_likelihoods()[likelihood].parameters(distribution)["logits"].shape[1]
            found.append(_Signature(likelihood, targets, tuple(distribution.event_shape), _latent(trace)))

        try:
            jax.eval_shape(run, np.zeros((rows, self.inputs), "float32"))
        except InputError:
            raise
        except NotImplementedError:
            raise InputError(
                "One of the function's priors cannot be drawn from. Make it a proper one."
            ) from None
        except (TypeError, ValueError, IndexError, AttributeError, AssertionError) as error:
            shape = (rows, *(self.image or [self.inputs]))
            raise InputError(f"The function failed on an x of shape {shape}: {error}. {_FORM}") from error
        return found[0]


def _likelihood_of(distribution: dist.Distribution) -> str:
    kinds = [(kind, name) for name, family in table_likelihoods().items() for kind in family.numpyro_types]
    return next((name for kind, name in kinds if isinstance(unwrapped(distribution), kind)), GENERIC)


def _latent(trace: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, site in trace.items():
        latent = site["type"] == "sample" and not site["is_observed"]
        if site["type"] == "param" or (latent and site["fn"].support.is_discrete):
            raise InputError(f"The site {name!r} cannot be inferred. Give it a continuous prior, or fix it.")
        if latent:
            shapes[name] = tuple(biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"])))
    return shapes
