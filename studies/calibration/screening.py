"""Proposals that have already wandered far on a surrogate, so that one simulation buys a long move.

The wandering is Hamiltonian Monte Carlo, which follows bends and bounces off the bounds, or on a very thin ridge a
glide along it. It leaves the surrogate's density in detailed balance, so accepting its end by the ratio of the true
density to the surrogate's keeps the posterior exact. This is the surrogate transition method (Liu, 2001).
"""

import math
from typing import NamedTuple

import numpy as np

from twinloop.fields import Array
from twinloop.studies.calibration.gliding import glided
from twinloop.studies.calibration.students import Student
from twinloop.studies.calibration.surrogates import Surrogate, Target, Training

_DURATION = 3.0
"""Of a flight, at about one standard deviation in each unit of time."""
_FLIGHTS, _MOST_LEAPS, _GLIDES = 4, 200, 12
"""For one proposal. On a thinner ridge the leaps go to fewer flights, and if one would need more, it glides."""
_LEAPS = (0.3, 1.3)
"""Each flight's leap is drawn between these multiples of the usual one, since a ridge is thinner in places."""
_LANDED = 0.85
"""The share of flights that the usual leap is tuned to have accepted."""
_MOST_BOUNCES = 12
_POWER = 0.85
"""Of the surrogate's density. A chain sticks where that is too low, so its tails had better be too heavy."""
_SCOUTINGS = 3
_WALKERS, _ROUNDS = 256, 10
_TUNERS, _TUNINGS, _TUNING_LEAPS, _FIRST_LEAP = 64, 6, 8, 0.1


class Screen(NamedTuple):
    """A surrogate, and how to move on it."""

    surrogate: Surrogate
    low: Array
    high: Array
    leap: float

    def wandered(self, starts: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Where each point ends, and the log of the surrogate's density at its start over that at its end."""
        z = self.surrogate.whitened(starts)
        first, slopes = self.surrogate(z)
        height, leaps = first, math.ceil(_DURATION / self.leap)
        for _ in range(min(_FLIGHTS, _MOST_LEAPS // leaps)):
            z, height, slopes = self._flown(z, height, slopes, leaps, random)
        for _ in range(_GLIDES if leaps > _MOST_LEAPS else 0):
            z, height = self._glided(z, height, random)
        ends = (self.surrogate.mean + z @ self.surrogate.root).clip(self.low, self.high)
        return np.where((height == first)[:, None], starts, ends), _POWER * (first - height)

    def scouted(self, starts: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """The same for the furthest out of a few wanderings, since a fair sample would hardly show the tails."""
        ends, back = self.wandered(starts, random)
        for _ in range(_SCOUTINGS - 1):
            trials, more = self.wandered(ends, random)
            before, after = (np.linalg.norm(self.surrogate.whitened(each), axis=1) for each in (ends, trials))
            further = after > before
            ends, back = np.where(further[:, None], trials, ends), np.where(further, back + more, back)
        return ends, back

    def tuned(self, crowd: Array, random: np.random.Generator) -> "Screen":
        """With a leap that suits this crowd."""
        z = self.surrogate.whitened(crowd)
        height, slopes = self.surrogate(z)
        for _ in range(_TUNINGS):
            landed = np.mean(self._flown(z, height, slopes, _TUNING_LEAPS, random)[1] != height)
            self = self._replace(leap=min(self.leap * math.exp(2 * (landed - _LANDED)), 1.0))
        return self

    @np.errstate(all="ignore")  # A flight that diverges is refused.
    def _flown(
        self, z: Array, height: Array, slopes: Array, leaps: int, random: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """One step of Hamiltonian Monte Carlo."""
        leap = self.leap * random.uniform(*_LEAPS, (len(z), 1))
        kick, speed = _POWER * leap, random.standard_normal(z.shape)
        energy = 0.5 * np.vecdot(speed, speed) + random.standard_exponential(len(z))
        there, pull = z.copy(), slopes
        speed -= 0.5 * kick * pull
        for _ in range(leaps):
            speed += kick * pull
            there += leap * speed
            self._bounce(there, speed)
            found, pull = self.surrogate(there)
        speed += 0.5 * kick * pull
        moves = 0.5 * np.vecdot(speed, speed) - _POWER * (found - height) < energy
        rows = moves[:, None]
        return np.where(rows, there, z), np.where(moves, found, height), np.where(rows, pull, slopes)

    def _glided(self, z: Array, height: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """One step along a ridge that is too thin to fly."""
        trials, back = glided(self.surrogate, z, random)
        points, found = self.surrogate.mean + trials @ self.surrogate.root, self.surrogate(trials)[0]
        moves = _POWER * (found - height) + back > -random.standard_exponential(len(z))
        moves &= ((points >= self.low) & (points <= self.high)).all(axis=1)
        return np.where(moves[:, None], trials, z), np.where(moves, found, height)

    def _bounce(self, z: Array, speed: Array) -> None:
        """Mirror those that left the bounds in each wall that they met, in turn. One that goes on and on is lost."""
        mean, root = self.surrogate.mean, self.surrogate.root
        for _ in range(_MOST_BOUNCES):
            points = mean + z @ root
            beyond = points - np.minimum(np.maximum(points, self.low), self.high)
            if not (out := np.flatnonzero((np.abs(beyond) > 0).any(axis=1))).size:
                return
            beyond, closing = beyond[out], speed[out] @ root
            rows, walls = np.arange(len(out)), np.abs(beyond / closing).argmax(axis=1)
            normals = root.T[walls]
            normals *= 2 / np.vecdot(normals, normals)[:, None]
            z[out] -= beyond[rows, walls, None] * normals
            speed[out] -= closing[rows, walls, None] * normals
        z[out] = np.nan


def learned(target: Target, visited: Array, student: Student, random: np.random.Generator) -> Screen:
    """Each round lets a crowd scout the surrogate, simulates where it went, and fits the surrogate again."""
    size, training = visited.shape[1], Training(target)
    crowd = random.choice(visited, max(_WALKERS, size**2 // 2))
    nearby = (crowd + 0.5 * (student.draw(len(crowd), random) - student.mean)).clip(target.low, target.high)
    heights = training.add(np.vstack([crowd, nearby]))[: len(crowd)]
    covariance, leap = student.root.T @ student.root, _FIRST_LEAP
    for remaining in range(_ROUNDS, -1, -1):
        covariance = 0.1 * covariance + 0.9 * np.cov(crowd.T)
        surrogate = training.fitted(crowd.mean(axis=0), covariance, random)
        screen = Screen(surrogate, target.low, target.high, leap).tuned(crowd[:_TUNERS], random)
        if remaining:
            trials, back = screen.scouted(crowd, random)
            found, leap = heights.copy(), screen.leap
            if (moved := back != 0).any():
                found[moved] = training.add(trials[moved])
            accepted = _POWER * (found - heights) + back > -random.standard_exponential(len(crowd))
            crowd, heights = np.where(accepted[:, None], trials, crowd), np.where(accepted, found, heights)
    return screen
