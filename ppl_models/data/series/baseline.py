"""The trend and the seasons of a long series, which a network that sees one window of it could not know."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import chdtri, expit, logit

from ppl_models.data.series.seasons import next_period, waves
from ppl_models.data.series.wander import Series, Wander

_MOST_PERIODS = 5
_MOST_HARMONICS = 48  # of one period. A week of hourly values has its shape in about so many.
_HARMONIC_CHANCE = 0.005  # that a harmonic is kept although it is absent
_MOST_SERIES, _MOST_POINTS = 24, 30_000  # in the search, which then takes seconds
# The prior comes from the training series, which are often the context too. So many times their own doubt
# is added to it, lest they count twice.
_LOOSENING = 4.0
_UNLIKE = 0.02  # the prior chance that a series has a phase and a trend unlike those in training
_USUAL_GAP = 0.75  # as a quantile, so that clusters of points do not decide it
_NYQUIST = 0.52  # cycles to a gap. It is a little over a half, since most months are longer than the mean.


class Fitted(NamedTuple):
    """At some points: the baseline, its seasonal part, and the variance of its change since the context."""

    baseline: np.ndarray
    seasons: np.ndarray
    variance: np.ndarray


class Baseline(BaseModel, frozen=True):
    """A slope, and a cosine and a sine at each of the `frequencies`, which each series has its own of.

    All is in encoded units, and there is no intercept. `mean` and `sd` give the coefficients' prior.
    """

    periods: tuple[float, ...]
    frequencies: tuple[float, ...]
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    wander: Wander

    @classmethod
    def learn(
        cls, series: Sequence[Series], calendar: Sequence[float], periods: Sequence[float] | None
    ) -> Self:
        """Without given `periods`, they are searched for, and first among those of the `calendar`."""
        series = sorted((one for one in series if np.ptp(one[0]) > 0), key=lambda one: -len(one[0]))
        gap = float(np.quantile(np.concatenate([np.diff(np.unique(x)) for x, _ in series]), _USUAL_GAP))
        sample, extent = _sample(series), max(np.ptp(x) for x, _ in series)
        found, tried = cls._of(sample, (), (), Wander.fit(sample, gap, extent)), list[float]()
        for turn in range(_MOST_PERIODS if periods is None else len(periods)):
            known, unused = found.frequencies, [period for period in calendar if period not in tried]
            closed = [*known, *(1 / period for period in tried)]
            period = (
                periods[turn]
                if periods
                else next_period(found._residuals(sample), found.wander, gap, unused, closed)
            )
            if period is None:
                break
            tried.append(period)
            harmonics = np.arange(1, min(int(_NYQUIST * period / gap), _MOST_HARMONICS) + 1) / period
            new = [line for line in harmonics if np.all(np.abs(np.subtract(known, line)) * extent > 0.5)]
            trial = cls._of(sample, (*found.periods, period), (*known, *new), found.wander)
            wander = Wander.fit(trial._residuals(sample), gap, extent)
            if set(lines := _needed(sample, trial.frequencies, wander)) & set(new):
                found = cls._of(sample, trial.periods, lines, wander)
        return cls._of(series, found.periods, found.frequencies, found.wander)

    def given(self, context: Series, x: np.ndarray) -> Fitted:
        """At `x`, by generalised least squares on one series' context, drawn towards the prior.

        A series may be unlike those in training, so part of the prior has their sizes and no phase or sign.
        """
        mean, design = np.array(self.mean), _design(x, self.frequencies)
        coefficients, covariance, change = mean, np.diag(np.square(self.sd)), 0 * design
        if len(given := context[0]):
            equations = _normal_equations(context, self.frequencies, self.wander)
            sizes = np.append(
                mean[0] ** 2 + (10 * self.sd[0]) ** 2,
                np.repeat((mean[1:] ** 2).reshape(-1, 2).sum(axis=1), 2),
            )
            alike, unlike = (
                _posterior(*equations, centre, np.square(self.sd) + added)
                for centre, added in ((mean, 0), (0 * mean, sizes))
            )
            share = expit(unlike.log_evidence - alike.log_evidence + logit(_UNLIKE))
            step = unlike.mean - alike.mean
            coefficients = alike.mean + share * step
            covariance = (1 - share) * (
                alike.covariance + share * np.outer(step, step)
            ) + share * unlike.covariance
            change = design - _design(x.clip(given[0], given[-1]), self.frequencies)
        variance = np.sum(change @ covariance * change, axis=1)
        return Fitted(design @ coefficients, design[:, 1:] @ coefficients[1:], variance)

    def scaled(self, factor: float) -> Self:
        scaled = {name: tuple(factor * value for value in getattr(self, name)) for name in ("mean", "sd")}
        return self.model_copy(update=scaled | {"wander": self.wander.scaled(factor)})

    @classmethod
    def _of(
        cls, series: Sequence[Series], periods: Sequence[float], lines: Sequence[float], wander: Wander
    ) -> Self:
        """With the prior that these series give, by the moments of their own estimates."""
        estimates, variances = _estimates(series, lines, wander)
        weights = 1 / (variances + np.median(variances, axis=0))
        mean = np.average(estimates, axis=0, weights=weights)
        excess = np.average((estimates - mean) ** 2 - variances, axis=0, weights=weights).clip(0)
        doubt = 1 / np.sum(1 / variances, axis=0)
        # A wander alone gives a slope, so one within two standard errors of zero is not carried on.
        kept = np.append(max(1 - 4 * doubt[0] / (mean[0] ** 2 + 1e-300), 0), np.ones(len(mean) - 1))
        mean, sd = np.sqrt(kept) * mean, np.sqrt(excess + doubt * np.maximum(_LOOSENING * kept, 0.5))
        return cls(periods=periods, frequencies=lines, mean=mean, sd=sd, wander=wander)

    def _residuals(self, series: Sequence[Series]) -> list[Series]:
        return [(x, y - self.given((x, y), x).baseline) for x, y in series]


class _Posterior(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float


def _posterior(gram: np.ndarray, moment: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> _Posterior:
    """The evidence is up to a constant that does not depend on the prior."""
    covariance, pull = np.linalg.inv(gram + np.diag(1 / variance)), moment + mean / variance
    volume = np.linalg.slogdet(covariance)[1] - np.log(variance).sum()
    return _Posterior(
        covariance @ pull, covariance, (pull @ covariance @ pull - mean @ (mean / variance) + volume) / 2
    )


def _design(x: np.ndarray, frequencies: Sequence[float]) -> np.ndarray:
    return np.column_stack([x, waves(x, frequencies)])


def _normal_equations(
    series: Series, frequencies: Sequence[float], wander: Wander
) -> tuple[np.ndarray, np.ndarray]:
    """With the intercept integrated out."""
    x, y = series
    columns = np.column_stack([_design(x, frequencies), y])
    columns = np.column_stack([columns - columns.mean(axis=0), np.ones(len(x))])
    gram = columns.T @ wander.solve(x, columns)[0]
    gram = gram[:-1, :-1] - np.outer(gram[-1, :-1], gram[-1, :-1]) / gram[-1, -1]
    return gram[:-1, :-1], gram[-1, :-1]


def _estimates(
    series: Sequence[Series], lines: Sequence[float], wander: Wander
) -> tuple[np.ndarray, np.ndarray]:
    """Each series' own coefficients, and their variances. A weak ridge settles those that it cannot show."""
    ridge, found = 0.1 / max(np.var(np.concatenate([y for _, y in series])), 1e-12), []
    for one in series:
        gram, moment = _normal_equations(one, lines, wander)
        covariance = np.linalg.inv(gram + ridge * np.eye(len(gram)))
        found.append([covariance @ moment, covariance.diagonal()])
    estimates, variances = np.swapaxes(found, 0, 1)
    return estimates, variances


def _needed(series: Sequence[Series], lines: Sequence[float], wander: Wander) -> list[float]:
    estimates, variances = _estimates(series, lines, wander)
    squares = (estimates**2 / variances)[:, 1:].sum(axis=0).reshape(-1, 2).sum(axis=1)
    return np.array(lines)[squares > chdtri(2 * len(series), _HARMONIC_CHANCE)].tolist()


def _sample(series: Sequence[Series]) -> list[Series]:
    """The first few. Points that are dropped at random leave every frequency in view."""
    some, rng = series[:_MOST_SERIES], np.random.default_rng(0)
    count = max(int(np.searchsorted(np.cumsum([len(x) for x, _ in some]), _MOST_POINTS, "right")), 1)
    return [
        (x[kept], y[kept])
        for x, y in some[:count]
        for kept in [np.sort(rng.permutation(len(x))[:_MOST_POINTS])]
    ]
