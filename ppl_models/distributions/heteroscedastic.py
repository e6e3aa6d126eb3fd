"""Noise whose scale is one more output of the network."""

from collections.abc import Mapping

import jax
from jaxtyping import Array, ArrayLike

from ppl_models.distributions.gaussian import Gaussian
from ppl_models.distributions.hurdle import Hurdle
from ppl_models.distributions.likelihood import Outputs, Parameters
from ppl_models.distributions.student_t import StudentT

_NOISE_SHIFT = -1.5  # An output of zero means noise of a fifth of the target's sd.
_SIGMA = (
    f"; sigma = noise_floor + target_sd * softplus(the target's last output / target_sd - {-_NOISE_SHIFT})"
)


class Heteroscedastic(Gaussian):
    description = "Gaussian noise from a second output"
    formula = Gaussian.formula + _SIGMA
    takes_noise = False
    outputs_per_target = 2
    noise_varies = True

    def from_outputs(self, outputs: Outputs) -> Parameters:
        return {"location": outputs.values[0], "scale": _scale(outputs)}


class HeteroscedasticT(StudentT):
    description = "Student-t noise from a second output"
    formula = StudentT.formula + _SIGMA
    takes_noise = False
    outputs_per_target = 2
    noise_varies = True

    def from_outputs(self, outputs: Outputs) -> Mapping[str, ArrayLike]:
        return super().from_outputs(outputs._replace(noise=_scale(outputs)))


class HeteroscedasticHurdle(Hurdle):
    description = "a hurdle for zeros and Gaussian noise from a further output"
    formula = Hurdle.formula + _SIGMA
    takes_noise = False
    outputs_per_target = 3
    noise_varies = True

    def from_outputs(self, outputs: Outputs) -> Parameters:
        return super().from_outputs(outputs._replace(values=outputs.values[:2], noise=_scale(outputs)))


def _scale(outputs: Outputs) -> Array:
    level = jax.nn.softplus(outputs.values[-1] / outputs.target_sd + _NOISE_SHIFT)
    return outputs.noise_floor + outputs.target_sd * level
