"""A user's own NumPyro function as a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from ppl_models.distributions import observation
from ppl_models.errors import InputError
from ppl_models.models.model import Given, Model, Sites

_FORM = "Write it as model(x, y=None), with a deterministic site f and an observed site y in a plate rows."


@dataclass(frozen=True, kw_only=True)
class Function(Model):
    """`targets` is the number of target columns, or of classes, and `event` the shape of a row of `y`."""

    kind = "function"

    given: Given
    targets: int = 1
    event: tuple[int, ...] = ()
    image: tuple[int, ...] = ()

    @classmethod
    def of(cls, function: Any, inputs: int, image: tuple[int, ...], temperature: float) -> Self:
        """Run the function without data, to learn its likelihood and refuse what no backend could fit."""
        common: dict[str, Any] = {"given": Given(function), "inputs": inputs, "image": image}
        bare = cls(**common)
        (likelihood, shape, event, latent), (*_, again) = bare._inspect(2), bare._inspect(3)
        if latent != again:
            raise InputError(
                "The function has a latent variable for each row, so it cannot predict new rows. "
                "Move that variation into the distribution of y."
            )
        if not latent:
            raise InputError("The function has no sample site but y, so there is nothing to infer.")
        targets = shape[1] if len(shape) > 1 else 1
        model = cls(**common, likelihood=likelihood, targets=targets, event=event, temperature=temperature)
        model._require_plain_rows()
        return model

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        if y is not None:
            y = jnp.asarray(y, int if self.likelihood == "categorical" else None).reshape(-1, *self.event)
        with handlers.scale(scale=1 / self.temperature):
            self.given.value(jnp.reshape(x, (-1, *(self.image or [self.inputs]))), y)

    def outputs(self, sites: Sites, x: Array) -> Array:
        distribution = self._trace(sites, x)["y"]["fn"]
        if self.likelihood == "categorical":
            return observation.logits(distribution)
        values = observation.parameters(distribution)
        parts = [
            value if name == "location" and "scale" in values else jnp.log(value)
            for name, value in values.items()
        ]
        return jnp.hstack([part.reshape(len(x), -1) for part in parts])

    def observe(self, outputs: Array, sites: Sites, x: Array) -> dist.Distribution:
        if self.likelihood == "categorical":
            return dist.Categorical(logits=outputs)
        first, *rest = jnp.split(outputs, outputs.shape[1] // self.targets, axis=1)
        if self.likelihood == "poisson":
            family, arguments = dist.Poisson, [jnp.exp(first)]
        elif self.likelihood == "student-t":
            family, arguments = dist.StudentT, [jnp.exp(rest[1]), first, jnp.exp(rest[0])]
        else:
            family, arguments = dist.Normal, [first, jnp.exp(rest[0])]
        if self.targets == 1:
            return family(*(argument[:, 0] for argument in arguments))
        return family(*arguments).to_event(1)

    @property
    def noise_varies(self) -> bool:
        return self.likelihood in ("gaussian", "student-t")

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return self._latent_shapes

    def describe(self) -> str:
        return f"your function {getattr(self.given.value, '__name__', '')}".strip()

    @cached_property
    def _latent_shapes(self) -> dict[str, tuple[int, ...]]:
        return self._inspect(2)[-1]

    def _trace(self, sites: Sites, x: Array) -> dict[str, Any]:
        return handlers.trace(handlers.substitute(handlers.seed(self, 0), sites)).get_trace(x)

    def _require_plain_rows(self) -> None:
        """Refuse a function that does not observe the `y` it is given, or whose rows affect each other."""
        x, y = np.random.default_rng(0).uniform(0.5, 1.5, (3, self.inputs)), np.ones((3, *self.event))

        def run(x: Array, y: Array) -> tuple[Array, Array, Array]:
            site = handlers.trace(handlers.seed(self, 0)).get_trace(x, y)["y"]
            observed = jnp.asarray(site["is_observed"]) & jnp.all(jnp.ravel(site["value"]) == jnp.ravel(y))
            return observed, self.outputs({}, x)[:1], self.outputs({}, x[:1])

        observed, together, alone = jax.jit(run)(x, y)
        if not observed:
            raise InputError("The site y should have obs=y, unchanged. Transform the target beforehand.")
        if not np.allclose(together, alone, rtol=1e-2, atol=1e-3, equal_nan=True):
            raise InputError(
                "The function's prediction for a row depends on the other rows, as when it takes x.mean(0). "
                "Work such statistics out beforehand."
            )

    def _inspect(self, rows: int) -> tuple[Any, ...]:
        """The family of `y`, and the shapes of its location, of one row of it and of the latent sites."""
        found = []

        def run(x: Array) -> None:
            trace = self._trace({}, x)
            if trace.get("y", {}).get("type") != "sample":
                raise InputError(f"The function has no sample site called y. {_FORM}")
            distribution = trace.pop("y")["fn"]
            if (family := observation.family_of(distribution)) is None:
                raise InputError("The site y should be Normal, StudentT, Poisson, Categorical or Bernoulli.")
            if distribution.batch_shape != (rows,) or len(distribution.event_shape) > 1:
                raise InputError(
                    f"For {rows} rows the site y has batch shape {distribution.batch_shape}, not ({rows},). "
                    "Give f one value a row, as in f[:, 0]; for several targets, use .to_event(1)."
                )
            shape = observation.parameters(distribution)["location"].shape
            found.append((family, shape, tuple(distribution.event_shape), _latent(trace)))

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


def _latent(trace: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, site in trace.items():
        latent = site["type"] == "sample" and not site["is_observed"]
        if site["type"] == "param" or (latent and site["fn"].support.is_discrete):
            raise InputError(f"The site {name!r} cannot be inferred. Give it a continuous prior, or fix it.")
        if latent:
            shapes[name] = tuple(biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"])))
    return shapes
