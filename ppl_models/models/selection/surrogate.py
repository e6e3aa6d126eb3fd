"""A Gaussian process that stands in for the network while its warps and its likelihood are chosen.

Its evidence is known in closed form, so the warps can be found by maximising it (Snelson et al. 2004). The
kernel is a Matérn-5/2 with a length scale for each input, plus linear terms. It is written in NumPy, because
a whole search takes less time than compiling its gradient would.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from scipy.linalg import lapack
from scipy.spatial.distance import pdist, squareform

from ppl_models.data.columns.warps import STRAIGHT, UNBOUNDED, Warp, least_width
from ppl_models.models.noise_basis import noise_basis, term_features

_ITERATIONS = 50  # of L-BFGS. On real tables, more gain under a nat.
_LEAST_VARIANCE = 1e-6  # of the noise, which keeps the covariance well-conditioned
_STEP = 1e-5  # for the differences that give a warp's gradient
_FAILED = 1e10  # the loss where it is not finite, from which L-BFGS backs away
_SLIGHT = 1.5  # the log width, in sds, of a bend that is too slight to matter


class Features(NamedTuple):
    """For each feature: its input, the group of its linear term, and whether it has many values."""

    columns: np.ndarray
    linear: np.ndarray
    is_graded: np.ndarray


class Parameters(NamedTuple):
    """The last three describe the warps: of each graded feature, and last of the target."""

    log_lengths: np.ndarray
    log_slopes: np.ndarray
    log_amplitude: np.ndarray
    log_noise: np.ndarray
    noise_steps: np.ndarray
    log_widths: np.ndarray
    offsets: np.ndarray
    log_softness: np.ndarray

    def shaped(self, vector: np.ndarray) -> "Parameters":
        return Parameters(*np.split(vector, np.cumsum([len(part) for part in self[:-1]])))


class LeftOut(NamedTuple):
    """Each warped `target`, with the `mean` and `sd` that the other rows predict for it."""

    target: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @property
    def residuals(self) -> np.ndarray:
        return (self.target - self.mean) / self.sd


class _Warped(NamedTuple):
    """What depends on the warps. The columns of `values` are the graded features and the target."""

    values: np.ndarray
    log_slopes: np.ndarray
    x: np.ndarray
    basis: np.ndarray


@dataclass(frozen=True)
class Surrogate:
    """The process on some rows, at some `parameters`.

    Attributes:
        bounds: Of the target `y`.
        anchors: Near where each warp bends, if it `bends`.
        usual_widths: The middle of the prior on each log width.
        noise_spread: The prior sd of each step in the log noise. At zero, the noise is constant.
        inflation: By how much each row's noise variance is multiplied, to set outliers aside.
    """

    x: np.ndarray
    y: np.ndarray
    features: Features
    bounds: tuple[float, float]
    anchors: np.ndarray
    bends: np.ndarray
    usual_widths: np.ndarray
    parameters: Parameters
    noise_spread: float = 0.0
    inflation: np.ndarray | float = 1.0

    @classmethod
    def unwarped(cls, x: np.ndarray, y: np.ndarray, features: Features, bounds: tuple[float, float]) -> Self:
        zeros = np.zeros(features.is_graded.sum() + 1)
        start = _priors(features)[0]
        return cls(x, y, features, bounds, zeros, zeros > 0, zeros + _SLIGHT, start)

    @property
    def values(self) -> np.ndarray:
        return np.column_stack([self.x[:, self.features.is_graded], self.y])

    @property
    def warps(self) -> Warp:
        """With an entry for each graded feature, and last for the target."""
        values, parameters = self.values, self.parameters
        mean, sd = values.mean(axis=0), values.std(axis=0)
        width = sd * np.where(self.bends, np.exp(parameters.log_widths), STRAIGHT)
        centre = np.where(self.bends, self.anchors + width * parameters.offsets, mean)
        span = (np.arcsinh((mean + sd - centre) / width) - np.arcsinh((mean - sd - centre) / width)) / 2
        low, high = np.transpose([*[(-UNBOUNDED, UNBOUNDED)] * (len(sd) - 1), self.bounds])
        softness = np.append(np.full(len(sd) - 1, 1 / STRAIGHT), span[-1] * np.exp(parameters.log_softness))
        ends = np.full(len(sd), UNBOUNDED)
        return Warp(centre, width, low, high, softness, -ends, ends, 0 * sd, 1 + 0 * sd)

    @property
    def loss(self) -> float:
        """Minus the log posterior, up to a constant."""
        return self._loss_and_gradient(loss_alone=True)[0]

    def fitted(self) -> Self:
        """At the mode that is reached from these parameters."""
        values = self.values
        narrowest = np.log([*map(least_width, values.T, self.anchors)] / values.std(axis=0))
        narrowest[:-1] -= 4  # An input has no density to gain by a sharp bend.
        lowest = self.parameters.shaped(np.full(len(start := np.hstack(self.parameters)), -12.0))
        lowest = lowest._replace(log_widths=narrowest, log_softness=np.full(1, -4.0))

        def at(vector: np.ndarray) -> Any:
            return replace(self, parameters=self.parameters.shaped(vector))

        found = scipy.optimize.minimize(
            lambda vector: at(vector)._loss_and_gradient(),
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(least, 8.0) for least in np.hstack(lowest)],
            options={"maxiter": _ITERATIONS, "ftol": 1e-5, "maxcor": 30},
        )
        return at(found.x)

    def left_out(self) -> LeftOut:
        """Its sds are those of an ordinary row, without the inflation."""
        warped = self._warped()
        noise, y = self._noise(warped), warped.values[:, -1]
        precision, _ = _inverse(self._kernel(warped.x)[0], noise * self.inflation)
        variance = 1 / np.diag(precision)
        of_function = np.maximum(variance - noise * self.inflation, 0)
        return LeftOut(y, y - precision @ y * variance, np.sqrt(of_function + noise))

    def noise_evidence(self) -> tuple[float, float]:
        """At a mode: the nats that the steps in the noise cost by Occam's razor, and a better spread.

        Both come from a Laplace approximation (MacKay 1992), in which a row counts by how much of its
        left-out variance is noise.
        """
        warped = self._warped()
        noise = self._noise(warped) * self.inflation
        shares = noise * np.diag(_inverse(self._kernel(warped.x)[0], noise)[0])
        basis = warped.basis - np.average(warped.basis, axis=0, weights=shares**2)
        gains = 2 * np.linalg.svd(self.noise_spread * shares[:, None] * basis, compute_uv=False) ** 2
        factor = np.sqrt(np.sum(self.parameters.noise_steps**2) / np.sum(gains / (1 + gains)))
        return float(np.log1p(gains).sum() / 2), float(f"{self.noise_spread * factor:.2g}")

    def anchored(self) -> Self:
        """The same warps, each anchored at the nearest of its column's least, median and greatest."""
        warps, places = self.warps, np.quantile(self.values, [0, 0.5, 1], axis=0)
        nearest = np.take_along_axis(places, np.abs(places - warps.centre).argmin(axis=0)[None], axis=0)[0]
        offsets = np.where(self.bends, (warps.centre - nearest) / warps.width, 0)
        return replace(self, anchors=nearest, parameters=self.parameters._replace(offsets=offsets))

    def with_noise_spread(self, spread: float) -> Self:
        """With the same noise at each row, unless the spread is or becomes zero."""
        steps = self.parameters.noise_steps * (self.noise_spread / spread if spread else 0)
        return replace(self, noise_spread=spread, parameters=self.parameters._replace(noise_steps=steps))

    def _warped(self) -> _Warped:
        """The target is warped apart, since it alone may have bounds, which take most of the time."""
        warps, x, is_graded = self.warps, self.x.copy(), self.features.is_graded
        bent = np.column_stack([warps[:-1](x[:, is_graded]), warps[-1](self.y)])
        warped = (bent - bent.mean(axis=0)) / (sd := bent.std(axis=0))
        x[:, is_graded] = warped[:, :-1]
        basis = (
            noise_basis(x, is_graded)
            if self.noise_spread
            else np.zeros((1, len(self.parameters.noise_steps)))
        )
        return _Warped(
            warped,
            np.log(warps[-1].slope(self.y) / sd[-1]),
            x,
            np.broadcast_to(basis, (len(x), basis.shape[1])),
        )

    def _noise(self, warped: _Warped) -> np.ndarray:
        log_sd = self.parameters.log_noise + self.noise_spread * warped.basis @ self.parameters.noise_steps
        return _LEAST_VARIANCE + np.exp(2 * log_sd)

    def _kernel(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """The covariance; its Matérn part, and the derivative of that by squared distance; and the inputs.

        The derivative's diagonal is zero, for those distances never change.
        """
        parameters, (columns, linear, _) = self.parameters, self.features
        scaled, sloped = (
            x / np.exp(parameters.log_lengths)[columns],
            x * np.exp(parameters.log_slopes)[linear],
        )
        distance, variance = pdist(np.sqrt(5) * scaled), np.exp(2 * parameters.log_amplitude)
        decay = variance * np.exp(-distance)
        first = (1 + distance) * decay
        matern, derivative = squareform(first + distance**2 / 3 * decay), squareform(-5 / 6 * first)
        np.fill_diagonal(matern, variance)
        covariance = sloped @ sloped.T.copy()  # With the copy, NumPy takes the faster product.
        covariance += matern
        covariance += 1
        return covariance, matern, derivative, scaled, sloped

    @np.errstate(all="ignore")
    def _loss_and_gradient(self, *, loss_alone: bool = False) -> tuple[float, np.ndarray]:
        parameters, (columns, linear, is_graded), warped = self.parameters, self.features, self._warped()
        covariance, matern, derivative, scaled, sloped = self._kernel(warped.x)
        noise, y = self._noise(warped), warped.values[:, -1]
        precision, log_det = _inverse(covariance, noise * self.inflation)
        weights = precision @ y
        evidence = warped.log_slopes.sum() - (weights @ y + log_det) / 2
        penalty, pull = self._penalty()
        if not np.isfinite(loss := float(penalty - evidence)) or loss_alone:
            return loss if np.isfinite(loss) else _FAILED, np.zeros(len(pull))

        by_covariance = np.outer(weights, weights)
        by_covariance -= precision
        by_covariance /= 2
        by_squares = np.multiply(by_covariance, derivative, out=derivative)
        by_scaled = 4 * (by_squares.sum(axis=1)[:, None] * scaled - by_squares @ scaled)
        by_sloped = by_covariance @ (2 * sloped)
        by_log_noise = 2 * np.diag(by_covariance) * (noise - _LEAST_VARIANCE) * self.inflation
        by_x = by_scaled / np.exp(parameters.log_lengths)[columns]
        by_x += by_sloped * np.exp(parameters.log_slopes)[linear]

        def by_warps(name: str, has_effect: bool | np.bool_) -> np.ndarray:
            """Each column has its own warp, so one difference serves them all."""
            if not has_effect:
                return np.zeros(len(self.bends))
            moved = parameters._replace(**{name: getattr(parameters, name) + _STEP})
            other = replace(self, parameters=moved)._warped()
            of_terms = (
                by_log_noise @ (other.basis - warped.basis) * self.noise_spread * parameters.noise_steps
            )
            of_x = np.sum(by_x * (other.x - warped.x), axis=0) + np.bincount(
                term_features(is_graded), of_terms
            )
            of_y = np.sum(other.log_slopes - warped.log_slopes) - weights @ (other.values[:, -1] - y)
            return np.append(of_x[is_graded], of_y) / _STEP

        gradient = Parameters(
            -np.bincount(columns, np.sum(by_scaled * scaled, axis=0)),
            np.bincount(linear, np.sum(by_sloped * sloped, axis=0)),
            np.full(1, 2 * np.vdot(by_covariance, matern)),
            by_log_noise.sum(keepdims=True),
            self.noise_spread * by_log_noise @ warped.basis,
            by_warps("log_widths", self.bends.any()),
            by_warps("offsets", self.bends.any()),
            by_warps("log_softness", self.bounds != (-UNBOUNDED, UNBOUNDED))[-1:],
        )
        slope = pull - np.hstack(gradient)
        return (loss, slope) if np.isfinite(slope.sum()) else (_FAILED, np.zeros(len(slope)))

    def _penalty(self) -> tuple[float, np.ndarray]:
        """Minus the log prior, and its gradient. That of a width has heavy tails, to reach a logarithm."""
        means, sds = _priors(self.features)
        means = means._replace(log_widths=self.usual_widths)
        z = self.parameters.shaped((np.hstack(self.parameters) - np.hstack(means)) / np.hstack(sds))
        z = z._replace(log_widths=z.log_widths * self.bends, offsets=z.offsets * self.bends)
        terms = Parameters(*(part**2 / 2 for part in z))._replace(
            log_widths=2 * np.log1p(z.log_widths**2 / 4)
        )
        slopes = z._replace(log_widths=z.log_widths / (1 + z.log_widths**2 / 4))
        return np.hstack(terms).sum(), np.hstack(slopes) / np.hstack(sds)


def _priors(features: Features) -> tuple[Parameters, Parameters]:
    """Means and sds. Distances grow as the root of the number of inputs, and so should the lengths."""
    inputs, warps = features.columns.max() + 1, features.is_graded.sum() + 1
    sizes = (inputs, features.linear.max() + 1, 1, 1, len(term_features(features.is_graded)), warps, warps, 1)
    means = (0.5 + np.log(inputs) / 2, -1 - np.log(inputs) / 2, 0.0, -1.5, 0.0, _SLIGHT, 0.0, -1.5)
    sds = (1.5, 1.5, 1.0, 2.0, 1.0, 1.0, 1.5, 1.5)
    return Parameters(*map(np.full, sizes, means)), Parameters(*map(np.full, sizes, sds))


def _inverse(covariance: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, float]:
    """Of their sum, which overwrites the `covariance`; and its log determinant, or NaN if it has none."""
    np.fill_diagonal(covariance, covariance.diagonal() + noise)
    factor, failure = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    log_det = np.nan if failure else 2 * np.log(np.diag(factor)).sum()
    half = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    np.fill_diagonal(half, half.diagonal() / 2)
    return half.T + half, log_det
