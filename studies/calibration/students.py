"""Student's t in several dimensions, as a proposal."""

from typing import NamedTuple

import numpy as np

from twinloop.fields import Array

_DEGREES_OF_FREEDOM = 8.0
"""Tails heavier than the posterior's keep a chain from sticking where jumps seldom land."""


class Student(NamedTuple):
    """A location, and the root R of the scale matrix RᵀR."""

    mean: Array
    root: Array

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """A point in each row."""
        stretch = np.sqrt(_DEGREES_OF_FREEDOM / random.chisquare(_DEGREES_OF_FREEDOM, (count, 1)))
        return np.asarray(self.mean + stretch * random.standard_normal((count, len(self.mean))) @ self.root)

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""
        squares = np.square(np.linalg.solve(self.root.T, (points - self.mean).T)).sum(axis=0)
        return np.asarray(-0.5 * (_DEGREES_OF_FREEDOM + len(self.mean)) * np.log1p(squares / _DEGREES_OF_FREEDOM))


def square_root(covariance: Array) -> Array:
    """R with RᵀR = C, even where rounding has left C not quite positive."""
    deviations = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    root: Array = np.sqrt(np.maximum(values, 1e-14))[:, None] * vectors.T * deviations
    return root
