"""The linear plants that a posterior allows, over the places where a loop works.

A hysteretic plant has no useful linearisation at a point, so each plant is regressed on a stretch of simulated motion.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinloop.errors import ModelError, SimulationError
from twinloop.fields import Array
from twinloop.scenario import Scenario
from twinloop.studies.sweeps import sweep

_SAMPLES_PER_CYCLE = 50


@dataclass(frozen=True, eq=False)
class PlantFamily:
    """y⁽ⁿ⁾ = gain·u − damping·ẏ − stiffness·y + bias, for n = `order`; `damping` is 0 in the first order.

    Each array has a row for each draw and a column for each window.
    """

    order: int
    gain: Array
    damping: Array
    stiffness: Array
    drift: Array
    """y⁽ⁿ⁾ − gain·u at each time in a window, by draw."""
    motion: Array
    """ẏ, y and 1 at the same times, along the last axis."""
    bandwidth: float
    """In Hz; the models say nothing of faster motion."""
    input_unit: str
    output_unit: str

    def responses(self, omega: Array) -> NDArray[np.complex128]:
        """A row for each plant, at these frequencies in rad/s."""
        s = 1j * omega
        gain, damping, stiffness = (each.reshape(-1, 1) for each in (self.gain, self.damping, self.stiffness))
        return np.asarray(gain / (s**self.order + damping * s + stiffness))


def plant_family(
    loop: Scenario,
    posterior: Any,
    *,
    command: str,
    output: str,
    windows: Sequence[tuple[float, float]],
    bandwidth: float,
    order: int = 2,
    draws: int = 40,
    seed: int = 0,
) -> PlantFamily:
    """Run a scenario for draws of a posterior, and fit a plant from `command` to `output` in each of the `windows`.

    The scenario must move the plant as it will be used, with some excitation up to `bandwidth` in Hz, about a different
    operating point in each window of (start, stop) seconds. In place of a posterior, any `vary` of a sweep will do.
    """
    from scipy.signal import bilinear, lfilter

    if order not in (1, 2) or not 0 < bandwidth < math.inf:
        raise ModelError(f"order must be 1 or 2 and bandwidth above 0 Hz, not {order!r} and {bandwidth!r}.")
    if not windows or any(not 0 <= start <= stop - 2 / bandwidth for start, stop in windows):
        raise ModelError(f"Give windows as (start, stop), each at least {2 / bandwidth:g} s long.")
    rate, until = _SAMPLES_PER_CYCLE * bandwidth, max(stop for _, stop in windows)
    time = np.arange(int(until * rate)) / rate
    study = sweep(loop, until, vary=posterior, members=draws, log=[command, output], log_times=time, seed=seed)
    if study.failures:
        raise SimulationError(f"{len(study.failures)} draws failed. The first: {next(iter(study.failures.values()))}")
    if study.traces[command].ndim > 2 or study.traces[output].ndim > 2:
        raise ModelError(f"{command} and {output} must be scalars. Pick one element with a Select block.")
    corner = 2 * math.pi * bandwidth

    def smoothed(path: str, derivative: int) -> Array:
        """Both sides of the equation pass the same filter, which yields the derivatives too."""
        traces, numerator = study.traces[path], [corner**3] + [0] * derivative
        found = lfilter(*bilinear(numerator, np.poly([-corner] * 3), rate), traces - traces[:, :1])
        return np.asarray(found + (0 if derivative else traces[:, :1]))

    u, highest = smoothed(command, 0), smoothed(output, order)
    motion = np.stack([smoothed(output, 1) * (order - 1), smoothed(output, 0), np.ones_like(u)], axis=-1)
    inside = [np.flatnonzero((time >= start) & (time < stop)) for start, stop in windows]
    fitted = np.array([[_regressed(u[k, at], motion[k, at], highest[k, at]) for at in inside] for k in range(len(u))])
    gain = fitted[..., 0]
    if not (np.all(gain > 0) or np.all(gain < 0)):
        raise ModelError(
            f"The gain from {command} to {output} changes sign or vanishes, from {gain.min():.3g} to {gain.max():.3g}. "
            "Excite the plant more, or try the other order."
        )
    drift = np.hstack([highest[:, at] - gain[:, [w]] * u[:, at] for w, at in enumerate(inside)])
    units = (study.envelope(path).unit for path in (command, output))
    return PlantFamily(
        order, gain, -fitted[..., 1], -fitted[..., 2], drift, motion[:, np.hstack(inside)], bandwidth, *units
    )


def _regressed(u: Array, motion: Array, highest: Array) -> Array:
    """The coefficients of u, ẏ and y. Taking out the means takes out the bias."""
    columns = np.column_stack([u, motion[:, :2]])
    columns = columns - columns.mean(axis=0)
    sizes = np.where(columns.any(axis=0), columns.std(axis=0), 1.0)
    return np.asarray(np.linalg.lstsq(columns / sizes, highest)[0] / sizes)
