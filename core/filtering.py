"""Resampling, smoothing and differentiating samples. Every filter is symmetric, so none delays the signal."""

import math

import numpy as np
from numpy.typing import NDArray

from twinloop.errors import ModelError
from twinloop.fields import Array

MAX_SAMPLES = 100_000_000
_FINEST_GRID = 2**22
_PASSED, _STOPBAND_DB = 0.6, 70.0
"""The share of the new Nyquist frequency that is left alone, and the attenuation from that frequency on."""
_SAME_RATE = 1.02
_PARABOLA = 3
_DEVIATION_PER_MEDIAN = 1.4826 / math.sqrt(70)
"""Of white noise, over the median size of its fourth differences."""
NOISE_REACH = 4.0
"""The standard deviations beyond which noise hardly ever goes."""


def known_samples(time: Array, values: Array, *, last: bool = False) -> tuple[Array, Array]:
    """One element's samples without the missing. Those that share a time give their mean, or their `last`."""
    if (back := np.flatnonzero(np.diff(time) < 0)).size:
        raise ModelError(f"The signal's time goes backwards at row {back[0] + 1}, counted from 0. Sort or split it.")
    known = np.isfinite(values) & np.isfinite(time)
    time, values = time[known], values[known]
    starts = np.flatnonzero(np.diff(time, prepend=-np.inf))
    if len(starts) < 2:
        raise ModelError(f"This needs a signal with values at two times or more, and it has {len(starts)}.")
    if last:
        return time[starts], values[np.append(starts[1:], len(time)) - 1]
    return time[starts], np.add.reduceat(values, starts) / np.diff(starts, append=len(time))


def typical_step(time: Array) -> float:
    """The time between rising samples."""
    if not len(gaps := np.diff(time)):
        return 1.0
    # The mean undoes rounded time stamps, but only the median ignores dropped samples.
    mean = gaps.mean()
    return float(mean if gaps.max() < 1.5 * mean else np.median(gaps))


def even_times(start: float, stop: float, period: float) -> Array:
    """From `start`, as far as `stop`."""
    if not 0 < period < math.inf:
        raise ModelError(f"The period must be above 0, not {period:g} s.")
    if (count := (stop - start) / period) > MAX_SAMPLES:
        raise ModelError(f"A period of {period:g} s makes over {MAX_SAMPLES:,} samples. Give a longer one.")
    return start + period * np.arange(math.floor(count + 1e-6) + 1.0)


def resampled(time: Array, values: Array, new: Array) -> Array:
    """The values at other times, without the frequencies that those cannot hold."""
    grid, even = _on_even_grid(time, values)
    if len(new) < 2 or (ratio := typical_step(new) / (grid[1] - grid[0])) < _SAME_RATE:
        return np.asarray(np.interp(new, time, values))
    from scipy.signal import firwin, kaiserord, oaconvolve

    count, beta = kaiserord(_STOPBAND_DB, (1 - _PASSED) / ratio)
    taps = firwin(count | 1, (1 + _PASSED) / 2 / ratio, window=("kaiser", beta))
    padded = _extended(even, len(taps) // 2, round(3 * ratio))
    return np.asarray(np.interp(new, grid, oaconvolve(padded - even[0], taps, "valid") + even[0]))


def interval_means(time: Array, values: Array, new: Array) -> Array:
    """The mean of held values from each new time to the next, which keeps a pulse train's energy."""
    edges = np.append(new, 2 * new[-1] - new[-2]) if len(new) > 1 else np.append(new, new + typical_step(time))
    knots = np.append(time, max(time[-1], edges[-1]) + 1.0)
    integral = np.append(0.0, np.cumsum((values - values[0]) * np.diff(knots)))
    return np.asarray(np.diff(np.interp(edges, knots, integral)) / np.diff(edges) + values[0])


def local_parabolas(time: Array, values: Array, window: float, order: int) -> Array:
    """The value, or at `order` 1 the slope, of the parabola that fits the `window` about each time (Savitzky–Golay)."""
    from scipy.signal import oaconvolve

    grid, even = _on_even_grid(time, values)
    step, span = grid[1] - grid[0], grid[-1] - grid[0]
    if not 3 * typical_step(time) <= window <= span:
        raise ModelError(
            f"The window is {window:g} s, but must span from four samples, {3 * typical_step(time):.3g} s, "
            f"to the whole signal, {span:g} s."
        )
    half = max(min(round(window / step / 2), (len(grid) - 1) // 2), 1)
    places = np.linspace(-1, 1, 2 * half + 1)
    powers = np.vander(places, _PARABOLA, increasing=True)
    fitter = np.linalg.pinv(powers)
    reader = np.column_stack([0 * places, 1 + 0 * places, 2 * places]) / (half * step) if order else powers
    moved = even - even[0]
    first, last = reader[:half] @ (fitter @ moved[: len(places)]), reader[-half:] @ (fitter @ moved[-len(places) :])
    middle = oaconvolve(moved, (reader[half] @ fitter)[::-1], "valid")
    return np.asarray(np.interp(time, grid, np.concatenate([first, middle, last]) + (0.0 if order else even[0])))


def noise_deviation(values: Array) -> float:
    """That of the white part. Slow changes leave little in fourth differences, and steps do not move their median."""
    bends = np.abs(np.diff(values, 4))
    return _DEVIATION_PER_MEDIAN * float(np.median(bends)) if bends.size else 0.0


def denoised(values: Array, count: int) -> Array:
    """Each sample moved towards the median of the `count` about it, but no further than noise could have put it."""
    from scipy.ndimage import median_filter

    reach = NOISE_REACH * noise_deviation(values)
    middle = median_filter(values, count | 1, mode="reflect")
    return np.asarray(np.clip(middle, values - reach, values + reach))


def _on_even_grid(time: Array, values: Array) -> tuple[Array, Array]:
    """Interpolated at about the rate of the densest stretches."""
    span, gaps = time[-1] - time[0], np.diff(time)
    step = gaps.mean() if gaps.max() < 1.5 * gaps.mean() else np.quantile(gaps, 0.1)
    grid: NDArray[np.float64] = np.linspace(
        time[0], time[-1], min(round(span / step), max(8 * len(time), _FINEST_GRID)) + 1
    )
    return grid, np.interp(grid, time, values)


def _extended(values: Array, count: int, fitted: int) -> Array:
    """Mirrored beyond each end, with the trend there going on. A point reflection would keep the end's noise."""
    padded = np.pad(values, count, "reflect")
    fitted = min(max(fitted, 2), len(values))
    mirrored = np.pad(np.arange(len(values)), count, "reflect")
    for ends, rows in ((slice(fitted), slice(count)), (slice(-fitted, None), slice(-count, None))):
        slope = np.polyfit(np.arange(fitted), values[ends], 1)[0]
        padded[rows] += slope * (np.arange(-count, len(values) + count)[rows] - mirrored[rows])
    return padded
