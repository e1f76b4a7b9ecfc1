"""The errors of each output: how long they stay correlated, how much of them is white, and how to whiten them.

With a correlation ρ between samples the usual time apart, two that are g times as far apart have φ = ρ^g, so that
uneven times and gaps need nothing special: w = (e − φ·e_before)/√(1 − φ²) is white, with the variance of e.
"""

import math
from collections.abc import Sequence

import numpy as np

from twinloop.fields import Array
from twinloop.studies.data.series import Series

MOST_CORRELATION = 1 - 1e-7
_SHORTEST_GAP = 0.05
_ONE_SIDED_95 = 1.645
_BEYOND_CHANCE = 2.6


class Errors:
    """The residuals of one output, which lie at `rows` of a problem's vector."""

    def __init__(self, series: Sequence[Series], first_row: int) -> None:
        self.output, self.unit = series[0].output, series[0].unit
        gaps = np.concatenate([np.diff(each.time, prepend=-np.inf) for each in series])
        self.count = len(gaps)
        self.rows = slice(first_row, first_row + self.count)
        self._follows = np.isfinite(gaps)
        apart = gaps[self._follows & (gaps > 0)]
        relative = np.maximum(gaps / (np.median(apart) if apart.size else 1.0), _SHORTEST_GAP).round(2)
        self._gaps, self._which, self._counts = np.unique(relative, return_inverse=True, return_counts=True)
        measured = np.concatenate([each.measured for each in series])
        self.spread = float(measured.std() or np.abs(measured).max() or 1.0)

    def correlation(self, residuals: Array) -> float:
        """The correlation of neighbouring residuals, or 0 if independent ones would often show as much."""
        own = residuals[self.rows]
        later, earlier = own[self._follows], np.roll(own, 1)[self._follows]
        power = math.sqrt((later @ later) * (earlier @ earlier))
        found = float(later @ earlier / power) if power else 0.0
        return min(found, MOST_CORRELATION) if found * math.sqrt(len(later)) > _ONE_SIDED_95 else 0.0

    def correlation_time(self, residuals: Array) -> float:
        """τ = 1 + 2Σρ in samples, pooled over runs and cut by Geyer's rule; 1 if chance could give as much."""
        from scipy.fft import irfft, next_fast_len, rfft  # Importing scipy.signal takes as long as a small fit.

        runs = self._runs(residuals)
        sums = np.zeros(2 * (max(map(len, runs)) // 2 + 1))
        for each in runs:
            size = next_fast_len(2 * len(each), real=True)
            sums[: len(each)] += irfft(abs(rfft(each, size)) ** 2, size)[: len(each)]
        if not sums[0]:
            return 1.0
        correlations, lags = sums / sums[0], math.isqrt(len(sums))
        # A slow error that is small beside the noise shows only in the sum over many lags.
        evidence = max(correlations[1], correlations[1 : 1 + lags].sum() / math.sqrt(lags)) * math.sqrt(self.count)
        pairs = correlations.reshape(-1, 2).sum(axis=1)
        time = 2 * float(pairs[np.logical_and.accumulate(pairs > 0)].sum()) - 1
        return max(time, 1.0) if evidence > _BEYOND_CHANCE else 1.0

    def white_variance(self, residuals: Array) -> float:
        """That of the part which changes from sample to sample. Second differences leave little of a smooth error."""
        bends = np.concatenate([np.diff(each, 2) for each in self._runs(residuals)])
        whole = float(np.mean(residuals[self.rows] ** 2))
        return min(float(np.mean(bends**2)) / 6, whole) if bends.size else whole

    def _runs(self, residuals: Array) -> list[Array]:
        return np.split(residuals[self.rows], np.flatnonzero(~self._follows)[1:])

    def whiten(self, residuals: Array, correlation: Array) -> tuple[Array, Array]:
        """Rows of independent residuals, and the logarithm of that transform's determinant for each."""
        kept = correlation[:, None] ** self._gaps
        gain = (1 - kept * kept) ** -0.5
        own = residuals[:, self.rows]
        white = own.copy()
        white[:, 1:] -= kept.take(self._which[1:], axis=1) * own[:, :-1]
        return white * gain.take(self._which, axis=1), np.log(gain) @ self._counts


def errors_of(series: Sequence[Series]) -> list[Errors]:
    """The errors of each output of a problem."""
    found: list[Errors] = []
    for output in dict.fromkeys(each.output for each in series):
        found.append(Errors([each for each in series if each.output == output], found[-1].rows.stop if found else 0))
    return found
