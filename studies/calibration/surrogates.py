"""A cheap, smooth stand-in for a posterior density, learned from the residuals of a few thousand simulations.

A thin, bent ridge makes the log density hard to interpolate, but the residuals whose squares it sums stay smooth. So
their leading principal components are each fitted by a quadratic and cubic radial functions, and then squared.
The radial functions measure distance in the directions in which the components bend, as the fit before found them.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from twinloop.fields import Array
from twinloop.studies.calibration.students import square_root

_COMPONENTS, _CENTRES_EACH, _MOST_CENTRES = 24, 40, 500
_NUMBERS_AT_ONCE, _FIRST_ROWS, _FEWEST_ROWS = 2**23, 512, 16
_RIDGE = 1e-11
_PROBES = 200
_LEAST_BENDING = 1e-8


class Target(NamedTuple):
    """A density as a surrogate needs it."""

    residuals: Callable[[Array], tuple[Array, Array]]
    """For rows of points within the bounds, the log density and the residuals in units of their deviations."""
    residual_count: int
    low: Array
    high: Array


class Surrogate(NamedTuple):
    """−½ of the sum of the components' squares, plus a last column for all else in the log density.

    It is a function of whitened points z, which stand for `mean + z @ root`.
    """

    mean: Array
    root: Array
    metric: Array
    centres: Array
    """A column for each: with u = z @ metric, [u, |u|², 1] times it is their squared distance."""
    coefficients: Array
    ceiling: float
    """On the last column, which unlike the squares could rise without end where nothing was simulated."""

    def whitened(self, points: Array) -> Array:
        """Their z."""
        return np.asarray(np.linalg.solve(self.root.T, (points - self.mean).T).T)

    def features(self, z: Array) -> tuple[Array, Array]:
        """The value of each quadratic term and radial function, and the distances from the centres."""
        (count, size), (first, second, _) = z.shape, _pairs(z.shape[1] + 1)
        padded, features = np.ones((count, size + 2)), np.empty((count, len(first) + self.centres.shape[1]))
        padded[:, :size] = z
        np.multiply(padded.take(first, axis=1), padded.take(second, axis=1), out=features[:, : len(first)])
        padded[:, :size] = u = z @ self.metric
        padded[:, size] = np.vecdot(u, u)
        squares = np.abs(padded @ self.centres)
        np.multiply(squares, distances := np.sqrt(squares), out=features[:, len(first) :])
        return features, distances

    def _slopes(self, z: Array, distances: Array, weights: Array) -> Array:
        """The gradient of each row's weighted sum of the columns."""
        size, (first, _, places) = z.shape[1], _pairs(z.shape[1] + 1)
        shares = weights @ self.coefficients.T
        products = shares.take(places[:size], axis=1)
        quadratic = (products[..., :size] @ z[..., None])[..., 0] + products[..., size]
        quadratic += products.diagonal(axis1=1, axis2=2) * z
        pulls = (shares[:, len(first) :] * distances) @ self.centres[: size + 1].T
        radial = 1.5 * pulls[:, :size] + 3 * pulls[:, size:] * (z @ self.metric)
        return np.asarray(quadratic + radial @ self.metric.T)

    def linearised(self, z: Array) -> tuple[Array, Array]:
        """The columns, and their gradients by point, coordinate and column."""
        (count, size), (first, _, places) = z.shape, _pairs(z.shape[1] + 1)
        features, distances = self.features(z)
        products = self.coefficients[places[:, :size]] * (1 + np.eye(size + 1, size))[..., None]
        quadratic = (z @ products[:size].reshape(size, -1)).reshape(count, size, -1) + products[size]
        weights = self.centres[: size + 1].T[..., None] * self.coefficients[len(first) :, None]
        pulls = (distances @ weights.reshape(len(weights), -1)).reshape(count, size + 1, -1)
        radial = 1.5 * pulls[:, :size] + 3 * pulls[:, size:] * (z @ self.metric)[..., None]
        return features @ self.coefficients, quadratic + self.metric @ radial

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The log of its density up to a constant, and the gradient of that."""
        features, distances = self.features(z)
        weights = -(features @ self.coefficients)
        height = np.minimum(-weights[:, -1], self.ceiling) - 0.5 * np.vecdot(weights[:, :-1], weights[:, :-1])
        weights[:, -1] = -weights[:, -1] < self.ceiling
        return height, self._slopes(z, distances, weights)


@functools.cache
def _pairs(count: int) -> Any:
    """The two factors of each product of up to two coordinates, and for any two factors, the place of their product."""
    first, second = np.triu_indices(count)
    places = np.empty((count, count), int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


class Training:
    """The simulations so far, each as its log density and the components of its residuals."""

    def __init__(self, target: Target) -> None:
        self._target, size = target, len(target.low)
        self._basis: Array | None = None
        self._points, self._components = np.empty((0, size)), list[Array]()
        self._log_densities = np.empty(0)
        self._bending: Array | None = None

    def add(self, points: Array) -> Array:
        """Simulate them, and return their log densities. The first must all have worked before."""
        chunk, found = int(np.clip(_NUMBERS_AT_ONCE // self._target.residual_count, _FEWEST_ROWS, _FIRST_ROWS)), []
        for some in np.split(points, range(chunk, len(points), chunk)):
            log_densities, residuals = self._target.residuals(some)
            found.append(log_densities)
            residuals = residuals[worked := np.isfinite(log_densities)]
            if self._basis is None:
                weights = _weights(log_densities[worked], points.shape[1])
                moved = (residuals - np.average(residuals, 0, weights)) * weights[:, None]
                self._basis = np.linalg.svd(moved, full_matrices=False)[2][:_COMPONENTS].T
            self._components.append(residuals @ self._basis)
            self._points = np.vstack([self._points, some[worked]])
            self._log_densities = np.append(self._log_densities, log_densities[worked])
        return np.concatenate(found)

    def fitted(self, mean: Array, covariance: Array, random: np.random.Generator) -> Surrogate:
        """By least squares, in which a point counts for less the more improbable it is."""
        from scipy.linalg import block_diag, null_space

        components, size, root = np.vstack(self._components), len(mean), square_root(covariance)
        weights = _weights(self._log_densities, size)
        rest = self._log_densities + 0.5 * np.square(components).sum(axis=1)
        metric = np.eye(size)
        if self._bending is not None:
            values, vectors = np.linalg.eigh(root @ self._bending @ root.T)
            metric = vectors * np.maximum(values / values[-1], _LEAST_BENDING) ** 0.25
        blank = Surrogate(mean, root, metric, np.empty(0), np.empty(0), float(rest[weights > 0.5].max()) + 1)
        z, terms = blank.whitened(self._points), (size + 1) * (size + 2) // 2
        count = min(_CENTRES_EACH * size, _MOST_CENTRES, len(z) // 4)
        chosen = random.choice(z, count, replace=False, p=weights / weights.sum())
        u = chosen @ metric
        blank = blank._replace(centres=np.vstack([-2 * u.T, np.ones(count), np.vecdot(u, u)]))
        # As in a spline, the radial functions' weights are orthogonal to every quadratic. Their sum then levels off
        # beyond the simulations, where it would otherwise grow as a cube and wall the crowd in.
        allowed = block_diag(np.eye(terms), null_space(blank.features(chosen)[0][:, :terms].T))
        features = blank.features(z)[0] @ allowed
        # Off the ridge, the rest is mostly what the components leave out, and says nothing of its trend along it.
        solved = [_solved(features, components, weights), _solved(features, rest[:, None], weights**3)]
        found = blank._replace(coefficients=allowed @ np.hstack(solved))
        self._bending = _bending(found, chosen[:_PROBES])
        # Laid out as a file would give them back, since other rounding would part resumed chains from unbroken ones.
        return Surrogate._make([*map(np.ascontiguousarray, found[:-1]), found.ceiling])


def _weights(log_densities: Array, size: int) -> Array:
    return np.asarray(1 / (1 + np.square((log_densities.max() - log_densities) / (2 * size + 4))))


def _solved(features: Array, wanted: Array, weights: Array) -> Array:
    scaled = features * weights[:, None]
    scaled /= (norms := np.linalg.norm(scaled, axis=0))
    normal = scaled.T @ scaled + _RIDGE * np.eye(len(norms))
    return np.asarray(np.linalg.solve(normal, scaled.T @ (wanted * weights[:, None])) / norms[:, None])


def _bending(surrogate: Surrogate, z: Array) -> Array:
    """The scatter of the columns' gradients between these points, in the coordinates before whitening."""
    slopes = surrogate.linearised(z)[1]
    changes = np.linalg.solve(surrogate.root, np.hstack(list(slopes - slopes.mean(axis=0))))
    return np.asarray(changes @ changes.T)
