"""A search of the unit cube that asks for many points at once, as an ensemble prefers."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.studies.optimise.hypercube import latin_hypercube

Costs = Callable[[Array, "Accuracy"], Array]
"""Of points as rows."""

_GLOBAL_SHARE, _GLOBAL_SHARE_OF_MANY, _GLOBAL_OF_MANY = 0.55, 0.3, 360
_FEW = 4
"""In more dimensions than this, evolution and a simplex crawl."""
_CANDIDATES_FOR_EACH = 400
_DIFFERENCE = 1e-4
_SETTLED, _LEVEL, _OFFSET = 1e-3, 1e-2, 10.0
_HUGE = 1e100
_FIRST_SIMPLEX, _FIRST_STEP = 0.03, 0.1
_RTOL_TO_RANK, _RTOL_TO_DESCEND = 1e-3, 1e-4
_FAITHFUL, _MISLEADING = 1e-4, 1e-2
"""How far a draft's cost may be from the true one, as a share of its magnitude."""
_SHARE_OF_DRAFTS = 0.8
_LAST_FALL, _LAST_SLOPE = 1e-6, 1e-3
_ALONG_LINE = np.linspace(0, 1, 33)[1:]
_FIRST_SAMPLE, _HOPELESS = 32, 100.0


class Accuracy(NamedTuple):
    """What a batch of costs needs."""

    paired: bool = False
    """Whether each even row and the next are the two sides of a difference."""
    rtol: float = 0.0
    """Above 0, they are drafts, for which a solver may loosen its tolerance to this."""


class Found(NamedTuple):
    """The best point that was tried."""

    point: Array
    cost: float
    tried: int
    converged: bool = False
    """Whether the cost had stopped falling when the candidates ran out."""


class _Spent(Exception):
    pass


def usual_candidates(size: int, fewest: int) -> int:
    """Enough for a smooth cost to converge."""
    return max(fewest, _CANDIDATES_FOR_EACH * size if size > _FEW else 0)


def minimise(costs: Costs, start: Array, candidates: int, seed: int, *, corners: bool = False) -> Found:
    """Differential evolution, a look at the faces, and L-BFGS-B; then Nelder–Mead, unless the cost is level there.

    In many dimensions it first tries all that on drafts. With `corners`, it begins with those, or with as many as a
    fifth of the candidates.
    """
    size = len(start)
    if not hasattr(candidates, "__index__") or candidates < _fewest_candidates(size):
        raise ModelError(
            f"candidates is {candidates!r}, but {size} dimensions need at least {_fewest_candidates(size)}."
        )
    search, error = _Search(costs, start, candidates), np.inf
    if size > _FEW and candidates >= usual_candidates(size, 0):
        search.explore(seed, corners, _RTOL_TO_RANK)
        level = search.follow_gradient(int(_SHARE_OF_DRAFTS * search.left), _RTOL_TO_DESCEND)
        if (error := search.confirm()) <= _FAITHFUL and level:
            return search.best._replace(converged=True)
    if error > _MISLEADING:
        search.explore(seed, corners)
    # In few dimensions, half of what is left is kept for a cost with no useful gradient.
    if search.follow_gradient(search.left // 2 if size <= _FEW else search.left - size - 1):
        return search.best._replace(converged=True)
    shrunk, best = search.shrink_simplex(), search.best
    stretch = max((best.tried - search.explored) // 3, 5 * size)
    long_enough = best.tried - search.explored >= stretch
    settled = long_enough and search.lowest[-stretch] - best.cost <= _SETTLED * search.magnitude
    return best._replace(converged=bool(shrunk or settled))


def _fewest_candidates(size: int) -> int:
    return 10 + 4 * size


def _corners(size: int, most: int, seed: int) -> Array:
    if 2**size <= most:
        return np.array(list(np.ndindex((2,) * size)), float)
    return np.random.default_rng(seed).random((most, size)).round()


def _vertices(middle: Found, at_faces: Array) -> Array:
    """On each axis, the lowest point of the parabola through a point and the two faces. It is blind to ripples."""
    with np.errstate(all="ignore"):
        below, above = (middle.cost - at_faces[0]) / middle.point, (at_faces[1] - middle.cost) / (1 - middle.point)
        vertices = np.where(above > below, (middle.point - below / (above - below)) / 2, at_faces.argmin(axis=0))
    return np.clip(np.where(np.isfinite(vertices), vertices, middle.point), 0, 1)


class _Search:
    """The stages, which share the best point so far."""

    def __init__(self, costs: Costs, start: Array, candidates: int) -> None:
        self._costs, self._candidates, self._size = costs, candidates, len(start)
        self._start, self._bounds, self._rtol = start, [(0.0, 1.0)] * len(start), 0.0
        self.best = Found(start, np.inf, 0)
        self.lowest: list[float] = []
        """The best cost after each candidate."""
        self.explored = 0
        """How many candidates had been tried when refining began."""
        self._rise = np.inf
        """How much the cost typically rises towards a face."""

    @property
    def left(self) -> int:
        return self._candidates - self.best.tried

    @property
    def magnitude(self) -> float:
        """What a change in the cost is judged against. Its least may be 0, or it may hold a large constant."""
        return min(max(abs(self.best.cost), _SETTLED * self._rise), _OFFSET * self._rise)

    def evaluate(self, points: Array, paired: bool = False) -> Array:
        found = self._costs(points, Accuracy(paired, self._rtol))
        if found.min() < self.best.cost:
            self.best = Found(points[found.argmin()].copy(), float(found.min()), self.best.tried)
        self.best = self.best._replace(tried=self.best.tried + len(points))
        self.lowest.extend([self.best.cost] * len(points))
        return found

    def confirm(self) -> float:
        """Leave the drafts. Returns by what share of its magnitude the best one was wrong."""
        draft, magnitude = self.best, self.magnitude
        self._rtol, self.best = 0.0, draft._replace(cost=np.inf)
        error = abs(self.evaluate(np.array([draft.point, self._start]))[0] - draft.cost)
        return float(error / magnitude if magnitude and draft.cost < _HUGE else np.inf)

    def explore(self, seed: int, corners: bool, rtol: float = 0.0) -> None:
        """Look over the whole cube."""
        self._rtol, fewest = rtol, _fewest_candidates(self._size)
        if corners and self.left - fewest >= 5:
            self.evaluate(_corners(self._size, (self.left - fewest) // 5, seed))
        spare = self.left - fewest
        beyond_usual = max(spare - usual_candidates(self._size, 0), 0)
        of_many = min(_GLOBAL_SHARE_OF_MANY * spare, _GLOBAL_OF_MANY) + _GLOBAL_SHARE * beyond_usual
        self.evolve(int(_GLOBAL_SHARE * spare if self._size <= _FEW else of_many) + 5, seed)
        self.try_faces()
        self.explored = self.best.tried

    def evolve(self, candidates: int, seed: int) -> None:
        from scipy import optimize

        generator, count = np.random.default_rng(seed), min(max(candidates // 12, 4 * self._size, 8), candidates)
        population = latin_hypercube(count, self._size, generator.spawn(1)[0])
        population[0] = self.best.point
        if candidates < 2 * count:  # With no second generation, it is only a sample.
            self.sample(population)
            return
        with np.errstate(over="ignore", invalid="ignore"):  # It takes the spread of costs that stand for failures.
            optimize.differential_evolution(
                lambda columns: self.evaluate(columns.T),
                self._bounds,
                init=population,
                maxiter=candidates // count - 1,
                tol=0,
                polish=False,
                vectorized=True,
                updating="deferred",
                rng=generator,
            )

    def sample(self, points: Array) -> None:
        """It stops if the first few are all far worse than the start, as many random gains make a loop unstable."""
        own, *others = self.evaluate(points[:_FIRST_SAMPLE])
        if len(points) > _FIRST_SAMPLE and not 0 < _HOPELESS * own < min(others):
            self.evaluate(points[_FIRST_SAMPLE:])

    def try_faces(self) -> None:
        """Extremes often lie in a corner, which evolution only creeps towards."""
        before, axes = self.best, range(self._size)
        faces = np.tile(before.point, (2, self._size, 1))
        faces[0, axes, axes], faces[1, axes, axes] = 0.0, 1.0
        at_faces = self.evaluate(faces.reshape(-1, self._size)).reshape(2, self._size)
        self.evaluate(np.where(at_faces.min(axis=0) < before.cost, at_faces.argmin(axis=0), before.point)[np.newaxis])
        if self._rtol:
            self.evaluate(before.point + np.outer(_ALONG_LINE, _vertices(before, at_faces) - before.point))
        rises = at_faces[(self.best.cost < at_faces) & (at_faces < _HUGE)] - self.best.cost
        self._rise = float(np.median(rises)) if len(rises) else abs(self.best.cost)

    def follow_gradient(self, candidates: int, rtol: float = 0.0) -> bool:
        """Each gradient is one batch of differences. Returns whether it ended where the cost is smooth and level."""
        from scipy import optimize

        stop, start = self.best.tried + candidates, self.best
        if rtol != self._rtol:  # Costs of different accuracy cannot be compared.
            self._rtol, self.best = rtol, start._replace(cost=np.inf)
        scale = _SETTLED * (min(self.magnitude, abs(start.cost)) or self.magnitude) or 1.0
        constant = start.cost - np.copysign(min(self.magnitude, abs(start.cost)), start.cost)

        met: list[tuple[Array, float, Array]] = []

        def with_gradient(point: Array) -> tuple[float, Array]:
            if self.best.tried + 2 * self._size + 2 > stop:
                raise _Spent
            sides = self._either_side(point, _DIFFERENCE)
            found = self.evaluate(np.vstack([sides, point, point]), True)
            # Nearly the logarithm, so that a line search recovers from the enormous cost of an unstable trial.
            found = np.arcsinh((np.minimum(found, start.cost + 1e9 * scale) - constant) / scale)
            slopes = (found[1:-2:2] - found[:-2:2]) / np.diagonal(sides[1::2] - sides[::2])
            met.append((point, found[-1], slopes))
            return found[-1], slopes

        def is_level(point: Array, slopes: Array, most: float) -> bool:
            # A slope of exactly 0 may be the tread of a staircase.
            return bool(start.cost < _HUGE and abs(np.clip(point - slopes, 0, 1) - point).max() < most and slopes.all())

        def stop_if_settled(_: Array) -> None:
            (point, cost, slopes), before = met[-1], min(cost for _, cost, _ in met[:-1])
            # A constant in the cost flattens its logarithm.
            share = self._rise / self.magnitude if self._rise < self.magnitude else 1.0
            if rtol and before - cost < share * _LAST_FALL and is_level(point, slopes, share * _LAST_SLOPE):
                raise StopIteration

        with suppress(_Spent):
            first = with_gradient(start.point)
            # L-BFGS-B's first step is the gradient itself, which would leap across the cube.
            weight = _FIRST_STEP / max(float(np.linalg.norm(first[1])), _FIRST_STEP) if rtol else 1.0
            options = {"maxcor": min(10 + self._size, 60), "ftol": 1e-9 * weight, "gtol": 1e-5 * weight}
            options["maxls"] = 6 if rtol else 20  # Drafts soon give way where noise defeats the line search.
            last = optimize.minimize(
                lambda point: [
                    weight * each for each in (first if (point == start.point).all() else with_gradient(point))
                ],
                start.point,
                jac=True,
                method="L-BFGS-B",
                bounds=self._bounds,
                callback=stop_if_settled,
                options=options,
            )
            return is_level(last.x, last.jac / weight, _LEVEL)
        return False

    def shrink_simplex(self) -> bool:
        """Whether it shrank to a point before the candidates ran out."""
        from scipy import optimize

        start = self.best.point
        simplex = start + np.vstack([np.zeros(self._size), np.diag(np.where(start < 0.5, 1, -1) * _FIRST_SIMPLEX)])
        options = {"initial_simplex": simplex, "maxfev": self.left, "xatol": 1e-5, "fatol": np.inf}
        last = optimize.minimize(
            lambda point: self.evaluate(point[np.newaxis])[0],
            start,
            method="Nelder-Mead",
            bounds=self._bounds,
            options=options,
        )
        return bool(last.success)

    def _either_side(self, point: Array, step: float) -> Array:
        steps = np.eye(self._size)[:, np.newaxis] * [[-step], [step]]
        return np.clip(point + steps, 0, 1).reshape(-1, self._size)
