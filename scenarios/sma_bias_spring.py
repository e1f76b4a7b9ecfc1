"""A current-driven SMA wire positions a slider against a bias spring."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import PID, BiasSpring, EndStops, HeatedSmaWire, Mass, Noise, Playback
from twinloop.scenarios.job import Job

PERIOD = 0.01
HOLD_TIME = 10.0
HOLDS_MM = (3.0, 7.0, 5.0, 2.0, 6.0)
UNTIL = HOLD_TIME * len(HOLDS_MM)
_SETTLED_TIME = 2.0


def staircase(holds: Sequence[float], unit: str) -> Playback:
    """A reference that holds each value for `HOLD_TIME`."""
    time = HOLD_TIME * np.arange(len(holds))
    return Playback(time=time, values=holds, unit=unit, interpolation="previous", period=PERIOD)


def settled_error(result: tl.Run, path: str, unit: str) -> float | None:
    """The rms error over the last two seconds of each hold, or None if the run ended before any."""
    signal = result[path].to(unit)
    error = signal.values - result["reference.y"].to(unit).at(signal.time)
    error = error[signal.time % HOLD_TIME >= HOLD_TIME - _SETTLED_TIME]
    return float(np.sqrt(np.mean(error**2))) if len(error) else None


def build() -> tl.Scenario:
    """The spring presses the slider against its lower stop until the wire is warm enough to lift it off."""
    rig = tl.Scenario(
        reference=staircase(HOLDS_MM, "mm"),
        controller=PID(
            kp="0.6 A/mm",
            ki="0.3 A/(mm*s)",
            kd="0.05 A*s/mm",
            filter_time=0.05,
            lower="0 A",
            upper="0.32 A",
            period=PERIOD,
        ),
        wire=HeatedSmaWire(thermal="material", length="200 mm", prestrain=0.05),
        slider=Mass(mass="50 g"),
        spring=BiasSpring(stiffness="0.1 N/mm", preload="1.2 N"),
        stops=EndStops(lower=0.0, upper="9 mm"),
        sensor=Noise(std="0.01 mm", period=PERIOD),
    )
    rig.connect("reference", "controller.setpoint").connect("controller", "wire.current")
    rig.connect("wire.force", "slider.pull").connect("spring", "slider.opposition").connect("stops", "slider.contact")
    rig.connect("slider.position", "wire.applied_stroke", "spring", "stops.position", "sensor.u")
    return rig.connect("slider.velocity", "stops.velocity").connect("sensor", "controller.measurement")


def run(job: Job) -> dict[str, Any]:
    """Run the loop, plot it and score it."""
    result = job.simulate(build(), UNTIL)
    panels = ["reference.y", "slider.position"], "controller.command", "wire.temperature", "wire.force"
    job.save_plot(result.plot(*panels, units={"m": "mm"}, title="SMA wire against a bias spring"), "run")
    return {
        "rms_error_mm": settled_error(result, "slider.position", "mm"),
        "peak_temperature_K": float(result["wire.temperature"].values.max()),
        "peak_force_N": float(result["wire.force"].values.max()),
        "realtime_factor": result.realtime_factor,
    }
