"""Nonlinear MPC against a PID, with and without preview, on an SMA bending actuator that differs from the model."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import (
    RMS,
    Chatter,
    ExtendedKalmanFilter,
    Noise,
    NonlinearMpc,
    Peak,
    Playback,
    Preview,
    SampledPID,
    SmaBendingActuator,
)
from twinloop.blocks.kernels.scalars import clip
from twinloop.errors import suggest
from twinloop.results.figures import COLOURS, legend, new_figure
from twinloop.scenarios.job import Job, apply_settings
from twinloop.scenarios.sma_bending import PERIOD, REFERENCE, SINE_BEGIN, TRAINING, Reference
from twinloop.studies.sweeps import Tuning, tune

REST = 3.0
"""A reference begins after this long at rest, so that its first step can be seen coming too."""
UNTIL = REST + REFERENCE.until
CONTROL_PERIOD, HORIZON = 0.05, 30
MAX_POWER = 5.8
"""In watts: 6 V across the cold wire."""
TEMPERATURE_LIMIT = 355.0
MARGIN = 2.0
"""The controllers only have an estimate of the temperature, so they aim this many kelvin below the limit.

It is not tuned: a margin that just suits one reference is too small for the next."""
NOISE = np.radians(0.2)
CHATTER_PRICE, EXCESS_PRICE = 1.0, 1.0
"""The degrees of error that are worth a watt of change at every sample, and a kelvin over the limit."""
MODEL = SmaBendingActuator(period=CONTROL_PERIOD)
ESTIMATOR: dict[str, Any] = {
    "plant": MODEL,
    "period": CONTROL_PERIOD,
    "inputs": "power",
    "measured": "angle",
    "measurement_noise": NOISE**2,
    "estimated": ("wire_temperature", "cooling_rate", "heating_gain"),
    "initial_covariance": np.square([3.0, 0.5, 1.5]),
    "process_noise": np.square([0.1, 0.002, 0.005]),
}
"""Every controller learns the temperature, the cooling and the heating from the angle, with this Kalman filter."""
CONTENDERS = {
    "pid_no_preview": "PID, no preview",
    "mpc_no_preview": "MPC, no preview",
    "pid": "PID with preview",
    "mpc": "MPC with preview",
}
GAINS = {
    "pid.kp": (5.0, 200.0),
    "pid.ki": (5.0, 500.0),
    "pid.kd": (0.01, 10.0),
    "early.speed": (0.3, 5.0),
    "mpc.move_weight": (1e-5, 0.1),
    "mpc.limit_weight": (0.01, 10.0),
}
_COLD_RESISTANCE = MODEL.martensite_resistivity * MODEL.length / (math.pi * MODEL.diameter**2 / 4)


class EarlySteps(tl.Block):
    """Passes on a previewed reference, but takes a step of size Δ early by Δ/speed. Slower motion is unchanged."""

    speed: tl.Param[float] = tl.Param(1.5, "rad/s", positive=True)
    coming: tl.Array = tl.Input("rad", shape="rows")
    y: float = tl.Output("rad")

    def output(self, t: float) -> None:
        self.y = self.coming[0]
        for k in range(1, len(self.coming)):
            if abs(self.coming[k] - self.coming[0]) >= self.speed * k * self.period:
                self.y = self.coming[k]


class PowerCeiling(tl.Block):
    """The power that would take the model's wire to `aim` in one period, if none of it transformed."""

    aim: tl.Param[float] = tl.Param(TEMPERATURE_LIMIT - MARGIN, "K")
    ambient: tl.Param[float] = tl.Param(MODEL.ambient_temperature, "K")
    resistance: tl.Param[float] = tl.Param(_COLD_RESISTANCE, "ohm")
    temperature: float = tl.Input("K")
    cooling_rate: float = tl.Input("1/s")
    heating_gain: float = tl.Input("K/(s*V**2)")
    y: float = tl.Output("W")

    def output(self, t: float) -> None:
        left = math.exp(-self.cooling_rate * self.period)
        steady_rise = (self.aim - self.ambient - left * (self.temperature - self.ambient)) / (1.0 - left)
        self.y = steady_rise * self.cooling_rate / (self.heating_gain * self.resistance)


class CappedPID(SampledPID):
    """A `PID` that also stays below `ceiling`, and does not wind up there."""

    ceiling: float = tl.Input("{unit}")

    def limited(self, value: float) -> float:
        return clip(min(value, self.ceiling), self.lower, self.upper)


def true_arm() -> SmaBendingActuator:
    """It cools 20% faster than the model, heats 15% slower, and stands in a room 3 K warmer."""
    return SmaBendingActuator(
        period=PERIOD,
        cooling_rate=1.2 * MODEL.cooling_rate,
        heating_gain=0.85 * MODEL.heating_gain,
        ambient_temperature=MODEL.ambient_temperature + 3.0,
    )


def build(contender: str = "mpc", reference: Reference = REFERENCE) -> tl.Scenario:
    """One of `CONTENDERS`, untuned. It reads the noisy angle, and commands the power, in which heating is linear."""
    if contender not in CONTENDERS:
        raise tl.ModelError(f"There is no contender {contender!r}. {suggest(contender, CONTENDERS)}")
    time = reference.samples()
    angles = np.radians(np.append(0.0, reference.angle_deg(time)))
    played: dict[str, Any] = {
        "time": np.append(0.0, REST + time),
        "values": angles,
        "unit": "rad",
        "interpolation": "previous",
    }
    loop = tl.Scenario(
        reference=Playback(**played, period=PERIOD),
        arm=true_arm(),
        sensor=Noise(std=NOISE, period=PERIOD),
        error=RMS(period=PERIOD),
        chatter=Chatter(period=CONTROL_PERIOD),
        hottest=Peak(kind="highest", period=PERIOD),
    )
    kind, preview = contender.partition("_")[0], not contender.endswith("no_preview")
    if preview:
        loop.add(coming=Preview(**played, period=CONTROL_PERIOD, ahead=HORIZON))
    (_add_pid if kind == "pid" else _add_mpc)(loop, preview=preview)
    loop.connect("sensor", f"{kind}.measurement").connect(f"{kind}.command", "arm.power", "chatter.u")
    loop.connect("arm.angle", "sensor.u", "error.u").connect("reference", "error.reference")
    return loop.connect("arm.temperature", "hottest.u")


def _add_mpc(loop: tl.Scenario, *, preview: bool) -> None:
    mpc = NonlinearMpc(
        **ESTIMATOR,
        horizon=HORIZON,
        preview=preview,
        lower=0.0,
        upper=MAX_POWER,
        move_weight=2e-5,
        limited="temperature",
        output_upper=TEMPERATURE_LIMIT - MARGIN,
        limit_weight=0.01,
    )
    loop.add(mpc=mpc).connect("coming" if preview else "reference", "mpc.setpoint")


def _add_pid(loop: tl.Scenario, *, preview: bool) -> None:
    loop.add(
        pid=CappedPID(kp=30.0, ki=80.0, kd=1.0, lower=0.0, upper=MAX_POWER, period=CONTROL_PERIOD),
        filter=ExtendedKalmanFilter(**ESTIMATOR),
        ceiling=PowerCeiling(period=CONTROL_PERIOD),
    )
    loop.connect("sensor", "filter.measurement").connect("pid.command", "filter.command")
    for estimate in ("temperature", "cooling_rate", "heating_gain"):
        loop.connect(f"filter.{estimate}", f"ceiling.{estimate}")
    loop.connect("ceiling", "pid.ceiling")
    if preview:
        loop.add(early=EarlySteps(period=CONTROL_PERIOD)).connect("coming", "early.coming")
    loop.connect("early" if preview else "reference", "pid.setpoint")


def cost(final: Mapping[str, Any]) -> Any:
    """What every controller is tuned for and ranked by, in degrees."""
    excess = np.maximum(final["hottest.y"] - TEMPERATURE_LIMIT, 0.0)
    return np.degrees(final["error.y"]) + CHATTER_PRICE * final["chatter.y"] + EXCESS_PRICE * excess


def tuned(job: Job, contender: str, settings: Mapping[str, Any]) -> Tuning | None:
    """On the true plant, but with another reference and other noise. What `--set` gives is not tuned."""
    loop = build(contender, TRAINING)
    own = {path: value for path, value in settings.items() if path.rpartition(".")[0] in loop.blocks}
    loop, initial = apply_settings(loop, own)
    gains = {path: ends for path, ends in GAINS.items() if path.partition(".")[0] in loop.blocks and path not in own}
    if not gains:
        return None
    until, candidates = (8.0, 26) if job.quick else (TRAINING.until, 60)
    with job.progress(f"Tuning {CONTENDERS[contender]}", candidates) as report:
        options: dict[str, Any] = {"initial": initial, "seed": job.seed, "progress": report}
        return tune(loop, REST + until, gains=gains, cost=cost, candidates=candidates, **options)


def scores(result: tl.Run) -> dict[str, float | None]:
    """The figures of one run. Each key has a gap for the contender's name."""
    angle = result["arm.angle"].to("deg")
    on_sine = (angle.values - result["reference.y"].to("deg").values)[angle.time >= REST + SINE_BEGIN]
    return {
        "cost_{}": float(cost(result.final)),
        "rms_{}_deg": float(np.degrees(result.final["error.y"])),
        "sine_rms_{}_deg": float(np.sqrt(np.mean(on_sine**2))) if len(on_sine) else None,
        "chatter_{}_W": float(result.final["chatter.y"]),
        "peak_temperature_{}_K": float(result.final["hottest.y"]),
    }


def plot(runs: Mapping[str, tl.Run]) -> Any:
    """Angle, temperature and power, with a column for each pair that has the same information."""
    title = "PID and MPC on a reference that they were not tuned on"
    figure, panels = new_figure(3, 2, title=title, size=(11, 7.5), sharex=True, sharey="row")
    grid = np.reshape(panels, (3, 2))
    for column, ending, heading in zip(grid.T, ("_no_preview", ""), ("without preview", "with preview"), strict=True):
        wanted = runs["pid"]["reference.y"].to("deg")
        column[0].plot(wanted.time, wanted.values, color="black", linewidth=0.8, label="reference")
        column[1].axhline(TEMPERATURE_LIMIT, color="black", linestyle="--", linewidth=0.8, label="limit")
        for kind, colour in zip(("pid", "mpc"), COLOURS, strict=False):
            result = runs[kind + ending]
            signals = result["arm.angle"].to("deg"), result["arm.temperature"], result[f"{kind}.command"]
            for axes, signal in zip(column, signals, strict=True):
                label = kind.upper() if axes is column[0] else None
                axes.plot(signal.time, signal.values, color=colour, linewidth=0.9, label=label)
        column[0].set_title(heading)
        column[2].set_xlabel("time [s]")
    for axes, name in zip(grid[:, 0], ("angle [deg]", "temperature [K]", "power [W]"), strict=True):
        axes.set_ylabel(name)
    legend(grid[0, 1])
    legend(grid[1, 1])
    return figure


def run(job: Job) -> dict[str, Any]:
    """Tune the four controllers alike, and score them on the same noise and a reference that is new to them."""
    loops, settings = {name: build(name) for name in CONTENDERS}, job.params
    # A wrong --set or --rig is refused before the tuning, which is slow.
    apply_settings(tl.Scenario(**{**loops["pid"].blocks, **loops["mpc"].blocks}), settings)
    until = job.until or UNTIL
    job.check_honoured()
    runs, figures = {}, dict[str, Any]()
    for name, loop in loops.items():
        tuning = tuned(job, name, settings)
        gains = tuning.params if tuning else {}
        runs[name] = job.simulate(loop, until, name=name, params=gains)
        figures |= {pattern.format(name): value for pattern, value in scores(runs[name]).items()}
        figures[f"{name}_gains"] = {path.partition(".")[2]: np.asarray(value).item() for path, value in gains.items()}
        figures[f"{name}_candidates"] = tuning.candidates if tuning else 0
    job.save_plot(plot(runs), "comparison")
    return figures | {"temperature_limit_K": TEMPERATURE_LIMIT, "mpc_realtime_factor": runs["mpc"].realtime_factor}
