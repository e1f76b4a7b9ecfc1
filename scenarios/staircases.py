"""What the rigs of current-driven SMA wires share: a reference of equal holds, and the figures of following it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import HeatedSmaWire, Playback

PERIOD = 0.01
HOLD_TIME = 10.0
WIRE = HeatedSmaWire(length="200 mm", period=PERIOD)
MAX_CURRENT = 0.32
_SETTLED_TIME = 2.0


def staircase(holds: Sequence[float], unit: str) -> Playback:
    """A reference that holds each value for `HOLD_TIME`."""
    time = HOLD_TIME * np.arange(len(holds))
    return Playback(time=time, values=holds, unit=unit, interpolation="previous", period=PERIOD)


def figures(result: tl.Run, path: str, unit: str, wires: Sequence[str]) -> dict[str, Any]:
    """How the signal at `path` followed `reference`, and what that asked of the wires.

    `rms_error` is over the last two seconds of each hold, and None if the run ended before any. The overshoot is
    the furthest that the signal passed the reference, in the direction of its latest step.
    """
    signal = result[path].to(unit)
    wanted = result["reference.y"].to(unit).at(signal.time)
    error = signal.values - wanted
    settled = error[signal.time % HOLD_TIME >= HOLD_TIME - _SETTLED_TIME]
    steps = np.diff(wanted, prepend=signal.values[0])
    latest = np.maximum.accumulate(np.where(steps != 0, np.arange(len(steps)), 0))
    return {
        f"rms_error_{unit}": float(np.sqrt(np.mean(settled**2))) if len(settled) else None,
        f"whole_run_rms_{unit}": float(np.sqrt(np.mean(error**2))),
        f"overshoot_{unit}": float(np.max(error * np.sign(steps[latest]), initial=0.0)),
        "peak_temperature_K": max(float(result[f"{wire}.temperature"].values.max()) for wire in wires),
        "peak_force_N": max(float(result[f"{wire}.force"].values.max()) for wire in wires),
        "realtime_factor": result.realtime_factor,
    }
