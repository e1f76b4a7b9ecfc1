"""Specifications as limits on scores, and the share of members that meet them."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from twinloop import units
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.results.run import Paths
from twinloop.studies.ensemble.batch import Kept

Spec: TypeAlias = Mapping[str, Any]
"""For each score, its maximum, or a pair of its minimum and maximum, in which None is no limit."""


class Limits(NamedTuple):
    """The range of a score that passes, in the score's unit and with both ends included."""

    low: float
    high: float

    def met_by(self, values: Array) -> np.ndarray:
        """For each member, whether all elements are within the limits. NaN never is."""
        return np.asarray(((values >= self.low) & (values <= self.high)).reshape(len(values), -1).all(axis=1))

    def describe(self, unit: str = "") -> str:
        """The limits in words."""
        unit = f" {unit}" if unit not in ("", "1") else ""
        if self.low == -math.inf:
            return f"at most {self.high:.6g}{unit}"
        return f"at least {self.low:.6g}{unit}" if self.high == math.inf else f"{self.low:.6g} to {self.high:.6g}{unit}"


class PassRate(NamedTuple):
    """The share of members that passed, with the exact (Clopper–Pearson) interval for the true rate."""

    rate: float
    low: float
    high: float
    passed: int
    members: int
    confidence: float

    def __str__(self) -> str:
        return (
            f"{self.rate:.1%} ({self.passed:,} of {self.members:,}; "
            f"{self.confidence * 100:g}% interval {self.low:.1%} to {self.high:.1%})"
        )


def pass_rate(passed: np.ndarray, confidence: float = 0.95) -> PassRate:
    """The rate among members that were drawn at random."""
    from scipy.special import betaincinv

    if not 0 < confidence < 1:
        raise ModelError(f"confidence is {confidence!r}, but must lie between 0 and 1, such as 0.95.")
    count, tail = int(passed.sum()), (1 - confidence) / 2
    low = betaincinv(count, len(passed) - count + 1, tail) if count else 0.0
    high = betaincinv(count + 1, len(passed) - count, 1 - tail) if count < len(passed) else 1.0
    return PassRate(count / len(passed), float(low), float(high), count, len(passed), confidence)


def full_name(path: str, scores: Mapping[str, Any], inner: Collection[str]) -> str:
    """A score's own path. A block's name stands for its only output or the output `y`; `inner` are no outputs."""
    if path in scores:
        return path
    if f"{path}.y" in scores and f"{path}.y" not in inner:
        return f"{path}.y"
    if str(path).partition("[")[0] in scores:
        raise ModelError(f"{path} is only part of a score. To make it a score of its own, list it in scores=.")
    return Paths("score", scores, str, main={*scores} - {*inner})[path]


def limits_of(spec: Spec, scores: Mapping[str, Any], kept: Kept) -> dict[str, Limits]:
    """A specification in numbers."""
    if not isinstance(spec, Mapping):
        raise ModelError(f"A spec gives limits by score, such as {{'rms.y': 0.5, 'peak.y': (0, 2)}}, not {spec!r:.60}.")
    found = {}
    for given, limit in spec.items():
        path = full_name(given, scores, kept.inner)
        pair = limit if isinstance(limit, tuple | list) else (None, limit)
        if len(pair) != 2:
            raise ModelError(f"The limit on {path} is {limit!r:.60}. Give its maximum, or (minimum, maximum).")
        values = scores[path] if isinstance(scores[path], np.ndarray) else None  # Before a run, it is only a shape.
        low, high = (
            unlimited if each is None else in_unit(each, kept.units.get(path, ""), f"The limit on {path}", values)
            for each, unlimited in zip(pair, (-math.inf, math.inf), strict=True)
        )
        if not low <= high:
            raise ModelError(f"No value meets the limits {limit!r} on {path}. Give them as (minimum, maximum).")
        found[path] = Limits(low, high)
    return found


def in_unit(value: Any, unit: str, what: str, typical: Any = None) -> float:
    """A number or a quantity, as a number in `unit`, for something that has the `typical` values."""
    try:
        magnitude, given = units.split(value)
        if given and not unit:
            raise ModelError("it has no unit, so give a plain number")
        units.check_degrees(magnitude, given, unit, typical)
        return float(units.convert(magnitude, given, unit))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{what} cannot be {value!r:.60}: {str(error).rstrip('.')}.") from None
