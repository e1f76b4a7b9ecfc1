"""`find_lag`: how far two records of the same events lie apart in time."""

import math

import numpy as np

from twinloop import filtering
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.signals import Signal, scalar_samples, seconds_between
from twinloop.ticks import seconds

_MAX_SAMPLES = 2**20
_MIN_OVERLAP, _MIN_SHARED = 0.5, 8
_WEAKEST = 0.7
_RIVAL, _RIVAL_FLOOR = 1.5, 1e-3
"""Another lag is as good if it leaves at most this multiple of the best one's unexplained variance, plus the floor."""
_VALLEY = 0.1
_MIN_EVIDENCE = 100.0
"""Of the F statistic, counting only independent residuals. Slow signals often correlate well by chance."""


def find_lag(signal: Signal, reference: Signal, *, within: float | str | None = None) -> float:
    """By how many seconds `signal` is late, so that `signal.shifted(-lag)` lines up with `reference`.

    They must have the same shape, in any units, at any rates and even upside down. The lag is the one, of at most
    `within` either way, at which they correlate best. Clocks that their files state are allowed for.
    """
    from scipy.signal import find_peaks

    own, other = scalar_samples(signal, "The signal"), scalar_samples(reference, "The reference")
    longest = max(np.ptp(own[0]), np.ptp(other[0]))
    step = max(filtering.typical_step(own[0]), filtering.typical_step(other[0]), longest / _MAX_SAMPLES)
    grids = [filtering.even_times(time[0], time[-1], step) for time, _ in (own, other)]
    first, second = (filtering.resampled(*each, grid) for each, grid in zip((own, other), grids, strict=True))
    start = own[0][0] - other[0][0]
    if signal.origin is not None and reference.origin is not None:
        start += seconds_between(reference.origin, signal.origin)
    lags = start + step * np.arange(1 - len(second), len(first))
    (strengths, misfits), reach = _likeness(first, second), math.inf if within is None else seconds(within)
    peaks = find_peaks(strengths, prominence=_VALLEY)[0]
    # A peak beside a lag with too little overlap may be the foot of a higher one.
    peaks = peaks[(np.abs(lags[peaks]) <= reach + step) & (strengths[peaks - 1] > 0) & (strengths[peaks + 1] > 0)]
    peaks = peaks[np.argsort(-strengths[peaks])]
    if not peaks.size or strengths[peaks[0]] < _WEAKEST or _by_chance(first, second, peaks[0] + 1 - len(second)):
        where = "" if within is None else f" within {reach:g} s"
        raise ModelError(
            f"The two signals are not alike at any lag{where} at which half of the shorter one overlaps the other. "
            "Give two records of the same events, such as a trigger in both files, and smooth them if they are noisy."
        )
    if min(map(np.max, np.split(misfits, [peaks[0]]))) < _RIVAL * misfits[peaks[0]] + _RIVAL_FLOOR:
        raise ModelError(
            "The signals fit about as well over a wide range of lags, as two ramps or two decays do. "
            "Give records with an event in them, such as a step."
        )
    unexplained = 1 - strengths[peaks] ** 2
    if len(peaks) > 1 and unexplained[1] < _RIVAL * unexplained[0] + _RIVAL_FLOOR:
        raise ModelError(
            f"Lags of {lags[peaks[0]]:g} and {lags[peaks[1]]:g} s fit about as well, since the signals repeat. "
            "Say how large the lag can be with within=, or use a stretch that does not repeat."
        )
    before, top, after = strengths[peaks[0] - 1 : peaks[0] + 2]
    return float(lags[peaks[0]] + step * (after - before) / (2 * (2 * top - before - after) or 1.0))


def _by_chance(first: Array, second: Array, shift: int) -> bool:
    """Whether unrelated signals might well be as alike as these are when `first` is `shift` samples late."""
    from scipy.signal import correlate

    a, b = first[max(shift, 0) : len(second) + shift], second[max(-shift, 0) : len(first) - shift]
    a, b = a - a.mean(), b - b.mean()
    explained = b * (a @ b) / (b @ b)
    covariances = correlate(a - explained, a - explained)[len(a) - 1 :]
    long_run = 2 * covariances[np.logical_and.accumulate(covariances > 0)].sum() - covariances[0]
    return bool(explained @ explained < _MIN_EVIDENCE * long_run / len(a))


def _likeness(first: Array, second: Array) -> tuple[Array, Array]:
    """At each shift, the size of Pearson's coefficient, and the variance that it leaves as a share of all of `first`'s.

    Both are 0 where the samples that overlap are few or constant.
    """
    from scipy.signal import correlate

    a, b = ((each - each.mean()) / (each.std() or 1.0) for each in (first, second))
    in_a, in_b = np.ones(len(a)), np.ones(len(b))
    count = correlate(in_a, in_b).round()
    mean_a, mean_b = correlate(a, in_b) / count, correlate(in_a, b) / count
    variances = correlate(a * a, in_b) / count - mean_a**2, correlate(in_a, b * b) / count - mean_b**2
    usable = (count >= max(_MIN_OVERLAP * min(len(a), len(b)), _MIN_SHARED)) & (np.minimum(*variances) > 1e-6)
    covariance = correlate(a, b) / count - mean_a * mean_b
    strengths = usable * np.abs(covariance) / np.sqrt(np.where(usable, variances[0] * variances[1], 1.0))
    return strengths, usable * variances[0] * (1 - strengths**2)
