"""The posterior density of a problem's unknowns, and of each autoregressive output's correlation.

Each output's noise variance has a conjugate inverse-gamma prior. It is integrated out here, which lets the chains mix
faster, and is drawn afterwards from its exact conditional at every step. A correlation is sampled as arcsin ρ, in which
its Jeffreys prior is flat. A tempered output keeps the variance that the fit found. Its weak likelihood lets
the prior matter, and a flat one from 10 to 3,000 would all but rule out 100, so there it is flat in the logarithm.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from twinloop.errors import ModelError, suggest
from twinloop.fields import Array
from twinloop.studies.calibration import identifiability
from twinloop.studies.calibration.noise import MOST_CORRELATION, errors_of
from twinloop.studies.calibration.problem import Problem
from twinloop.studies.calibration.students import square_root
from twinloop.studies.calibration.surrogates import Target
from twinloop.studies.optimise.least_squares import descend, jacobian

_STEEPEST = math.asin(MOST_CORRELATION)
_NUMBERS_AT_ONCE, _FEWEST_AT_ONCE = 2**20, 16
_REFITS = 3
_REFIT_STEPS = 40
_SETTLINGS = 3
_THIN = 0.02
"""A start that had to be drawn in to this share of the posterior's width has met a thin, bent ridge."""
_QUANTILES = np.array([0.158655, 0.5, 0.841345])


class NoiseModel(NamedTuple):
    """What is assumed of one output's errors. The variance's prior is worth `prior_weight` samples."""

    output: str
    unit: str
    samples: int
    autoregressive: bool
    prior_weight: float
    prior_variance: float
    temperature: float = 1.0
    """Above 1, the variance is fixed, and the log likelihood is divided by this."""
    left_out: float = 1.0
    """The mean squared error of a run that is left out of the fit, over that of one which is in it."""
    white_variance: float | None = None
    """The part that is noise, if the residuals are correlated."""

    @property
    def tempered(self) -> bool:
        """Whether the errors are taken for the model's."""
        return self.temperature > 1


class PosteriorDensity:
    """For rows of points, rows of the log density followed by each output's sum of whitened squares."""

    def __init__(self, problem: Problem, noise: Sequence[NoiseModel], priors: Mapping[str, Any]) -> None:
        self._problem, self._space = problem, problem.space
        self._noise, self._errors = noise, errors_of(problem.series)
        self._correlated = [k for k, each in enumerate(noise) if each.autoregressive]
        self._low = np.append(self._space.low, np.zeros(len(self._correlated)))
        self._high = np.append(self._space.high, np.full(len(self._correlated), _STEEPEST))
        self._priors = [each for name, prior in priors.items() for each in self._placed(name, prior)]
        self._tempered = np.array([each.tempered for each in noise])
        self._flat = self._space.by_factors * float(not self._tempered.any())
        """1 for each logarithmic coordinate whose prior is flat in its own unit, and not in its logarithm."""
        self._flat[[k for k, _ in self._priors]] = self._space.by_factors[[k for k, _ in self._priors]]
        self._variances = np.array([each.temperature * each.prior_variance for each in noise])
        self._powers = np.array([-(each.samples + each.prior_weight) / 2 for each in noise]) * ~self._tempered
        self._slopes = -0.5 / self._variances * self._tempered
        self._floors = np.array([each.prior_weight * each.prior_variance for each in noise])
        self._firsts = [each.rows.start for each in self._errors]

    def _placed(self, name: str, prior: Any) -> list[tuple[int, Any]]:
        names = self._space.names
        places = [k for k, each in enumerate(names) if name in (each, each.partition("[")[0])]
        if not places:
            raise ModelError(f"priors= names {name!r}, which is not sampled. {suggest(name, names)}")
        if not hasattr(prior, "logpdf"):
            raise ModelError(f"The prior of {name} needs a logpdf method, as scipy.stats.norm(2.0, 0.1) has.")
        return [(k, prior) for k in places]

    def __call__(self, points: Array) -> Array:
        if len(points) > (chunk := max(_NUMBERS_AT_ONCE // len(self._problem.measured), _FEWEST_AT_ONCE)):
            return np.concatenate([self(points[k : k + chunk]) for k in range(0, len(points), chunk)])
        inside: Any = ((points >= self._low) & (points <= self._high)).all(axis=1)
        if all(inside.tolist()):
            return self._within_bounds(points)[0]
        found = np.full((len(points), 1 + len(self._noise)), -np.inf)
        if inside.any():
            found[inside] = self._within_bounds(points[inside])[0]
        return found

    def target(self) -> Target:
        """What a surrogate is learned from."""
        deviations = np.repeat(np.sqrt(self._variances), [each.samples for each in self._noise])

        def residuals(points: Array) -> tuple[Array, Array]:
            found, white = self._within_bounds(points)
            return found[:, 0], white / deviations

        return Target(residuals, len(deviations), self._low, self._high)

    def _within_bounds(self, points: Array) -> tuple[Array, Array]:
        x = points[:, : self._space.size]
        residuals, log_density = self._whitened(x, points[:, self._space.size :])
        found = np.empty((len(points), 1 + len(self._noise)))
        found[:, 1:] = squares = np.add.reduceat(residuals * residuals, self._firsts, axis=1) + self._floors
        log_density = log_density + np.log(squares) @ self._powers + squares @ self._slopes + x @ self._flat
        for k, prior in self._priors:
            log_density += prior.logpdf(self._space.natural(x)[:, k])
        found[:, 0] = np.fmax(log_density, -np.inf)  # NaN, from a failed simulation, rejects the point.
        return found, residuals

    def _whitened(self, x: Array, angles: Array) -> tuple[Array, Any]:
        residuals = self._problem.residuals(x)
        log_determinant: Any = 0.0
        for column, k in enumerate(self._correlated):
            residuals[:, self._errors[k].rows], part = self._errors[k].whiten(residuals, np.sin(angles[:, column]))
            log_determinant += part
        return residuals, log_determinant

    def peak(self) -> tuple[Array, Array]:
        """A point near the mode, and the covariance there. Correlations and priors move it from the least squares."""
        space, x = self._space, np.ones(self._space.size)
        counts = [each.samples for each in self._noise]
        # A prior pulls like one more measurement, at its median with its central 68% as the noise.
        pulled = [(k, quantile(_QUANTILES)) for k, prior in self._priors if (quantile := _quantile(prior))]

        def weighted(rows: Array) -> Array:
            pulls = [2 * (space.natural(rows)[:, k] - middle) / (high - low) for k, (low, middle, high) in pulled]
            white = self._whitened(rows, np.tile(angles, (len(rows), 1)))[0]
            return np.column_stack([white / np.repeat(deviations, counts), *pulls])

        reweighted = len(counts) > 1 and self._tempered.any()
        for remaining in range(_REFITS if self._correlated or pulled else int(reweighted), -1, -1):
            residuals = self._problem.residuals(x[None])[0]
            angles = np.arcsin([self._errors[k].correlation(residuals) for k in self._correlated])
            white = self._whitened(x[None], angles[None])[0][0]
            deviations = np.sqrt((np.add.reduceat(white * white, self._firsts) + self._floors) / counts)
            deviations = np.where(self._tempered, np.sqrt(self._variances), deviations)
            if remaining:
                x = descend(weighted, space, x, _REFIT_STEPS).x
        derivatives = jacobian(weighted, space, x, weighted(x[None])[0], central=True)
        covariance = np.diag(np.append(np.zeros(space.size), [1 / counts[k] for k in self._correlated]))
        covariance[: space.size, : space.size] = identifiability.covariance(
            derivatives, identifiability.ranges(space, x)
        )
        return np.clip(np.append(x, angles), self._low, self._high), covariance

    def scattered(self, peak: Array, covariance: Array, count: int, seed: int) -> Array:
        """Starts spread twice as wide as the posterior, each drawn in until it is not hopelessly improbable."""
        random, root = np.random.default_rng([seed, 1]), square_root(covariance)
        floor = self(peak[None])[0, 0] - 4 * len(peak) - 10
        if floor == -np.inf:
            raise ModelError("A prior is zero at the fitted values. Make the fit's bounds and the priors agree.")
        starts, waiting = np.tile(peak, (count, 1)), np.arange(count)
        for width in 2 * 0.8 ** np.arange(40):
            trials = peak + width * random.standard_normal((len(waiting), len(peak))) @ root
            if _THIN * 0.8**_SETTLINGS < width < _THIN:
                # Chains that begin together on such a ridge stay together, and their agreement would prove nothing.
                trials = np.array([self._settled(each) for each in peak + (trials - peak) / _THIN])
            good = self(trials)[:, 0] > floor
            starts[waiting[good]], waiting = trials[good], waiting[~good]
            if not waiting.size:
                break
        return starts

    def _settled(self, point: Array) -> Array:
        """The bottom of the valley beside a point."""
        x, angles = np.split(point.clip(self._low, self._high), [self._space.size])
        target = self.target()

        def white(rows: Array) -> Array:
            return target.residuals(np.column_stack([rows, np.tile(angles, (len(rows), 1))]))[1]

        failed = not np.isfinite(white(x[None])).all()
        return np.append(x if failed else descend(white, self._space, x, _REFIT_STEPS).x, angles)


def _quantile(prior: Any) -> Any:
    """SciPy's older distributions and its newer ones name it differently."""
    return getattr(prior, "ppf", None) or getattr(prior, "icdf", None)
