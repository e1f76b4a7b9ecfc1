"""A PI loop makes an SMA bending actuator follow steps and a sine."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import twinloop as tl
from twinloop.blocks import PID, Noise, Playback, SmaBendingActuator
from twinloop.scenarios.job import Job

UNTIL = 60.0
PERIOD = 0.01
HOLDS_DEG = (30.0, 45.0, 55.0, 38.0, 22.0)
HOLD_TIME = 6.0
SINE_BEGIN = HOLD_TIME * len(HOLDS_DEG)
SINE_FREQUENCY = 0.1
SINE_AMPLITUDE_DEG = 12.0
LABELS = {
    "reference.y": "reference",
    "arm.angle": "arm",
    "controller.command": "command",
    "arm.temperature": "temperature",
}


class Reference(NamedTuple):
    """Rising and falling steps, then a sine that starts from the last of them."""

    holds_deg: tuple[float, ...]
    hold_time: float
    sine_frequency: float
    sine_amplitude_deg: float
    until: float

    def samples(self) -> tl.Array:
        """The time of each."""
        return np.arange(round(self.until / PERIOD) + 1) / round(1.0 / PERIOD)

    def angle_deg(self, time: tl.Array) -> tl.Array:
        """The wanted angle."""
        holds = np.take(self.holds_deg, (time / self.hold_time).astype(int), mode="clip")
        return np.asarray(holds + self.sine_amplitude_deg * (1.0 - np.cos(self._phase(time))))

    def rate_deg(self, time: tl.Array) -> tl.Array:
        """Its change in a second, apart from the steps."""
        return 2.0 * np.pi * self.sine_frequency * self.sine_amplitude_deg * np.sin(self._phase(time))

    def _phase(self, time: tl.Array) -> tl.Array:
        return 2.0 * np.pi * self.sine_frequency * np.maximum(time - self.hold_time * len(self.holds_deg), 0.0)


REFERENCE = Reference(HOLDS_DEG, HOLD_TIME, SINE_FREQUENCY, SINE_AMPLITUDE_DEG, UNTIL)
TRAINING = Reference((33.0, 51.0, 40.0), hold_time=4.0, sine_frequency=0.125, sine_amplitude_deg=-8.0, until=20.0)
"""Controllers that are compared on `REFERENCE` are tuned on this one."""
reference_deg = REFERENCE.angle_deg


def scored(time: tl.Array) -> NDArray[np.bool_]:
    """Which times count towards the settled errors: the sine, and the last second of each hold."""
    return (time >= SINE_BEGIN) | (time % HOLD_TIME >= HOLD_TIME - 1.0)


def build(reference: Reference = REFERENCE) -> tl.Scenario:
    """The loop. Any block with a `voltage` input and an `angle` output can replace `arm`."""
    time = reference.samples()
    loop = tl.Scenario(
        reference=Playback(
            time=time, values=np.radians(reference.angle_deg(time)), unit="rad", interpolation="previous", period=PERIOD
        ),
        # The angle stalls while the wire crosses its hysteresis. With kp/ki under about 1 s, the integral winds up
        # meanwhile, and the loop hunts.
        controller=PID(kp="1.2 V/deg", ki="0.8 V/(deg*s)", lower="0 V", upper="6 V", period=PERIOD),
        arm=SmaBendingActuator(period=PERIOD),
        sensor=Noise(std="0.2 deg", period=PERIOD),
    )
    loop.connect("reference", "controller.setpoint").connect("controller", "arm.voltage")
    return loop.connect("arm.angle", "sensor.u").connect("sensor", "controller.measurement")


def figures(result: tl.Run) -> dict[str, Any]:
    """How well a run of the loop tracked. A figure is None if the run ended before the times that it covers."""
    angle = result["arm.angle"].to("deg")
    error = angle.values - result["reference.y"].to("deg").at(angle.time)
    settled = error[scored(angle.time)]
    found = {
        "rms_error_deg": float(np.sqrt(np.mean(settled**2))) if len(settled) else None,
        "whole_run_rms_deg": float(np.sqrt(np.mean(error**2))),
        "peak_error_deg": float(np.abs(settled).max()) if len(settled) else None,
        "realtime_factor": result.realtime_factor,
    }
    if _is_known(result, "arm.temperature"):
        found["peak_temperature_K"] = float(result["arm.temperature"].values.max())
        found["hold_swing_K"] = _hold_swing(result["arm.temperature"])
    return found


def _hold_swing(temperature: tl.Signal) -> float | None:
    """The widest range in the second half of any hold. Hysteresis hides hunting from the angle, but not from this."""
    hold, into = np.divmod(temperature.time, HOLD_TIME)
    halves = [temperature.values[(hold == k) & (into >= HOLD_TIME / 2)] for k in range(len(HOLDS_DEG))]
    return max((float(np.ptp(half)) for half in halves if len(half)), default=None)


def _is_known(result: tl.Run, path: str) -> bool:
    """Another plant may lack an output, and on a rig one with no sensor is NaN."""
    return path in result and bool(np.isfinite(result[path].values).any())


def run(job: Job) -> dict[str, Any]:
    """Run the loop, plot it and score it."""
    result = job.simulate(build(), UNTIL)
    panels = [path for path in ("controller.command", "arm.temperature") if _is_known(result, path)]
    figure = result.plot(
        ["reference.y", "arm.angle"],
        *panels,
        units={"rad": "deg"},
        labels={path: name for path, name in LABELS.items() if path in result},
        title="SMA bending actuator",
    )
    job.save_plot(figure, "run")
    return figures(result)
