"""PID, sliding mode and H∞, tuned alike and compared on the same posterior draws of an SMA bending actuator."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import IAE, PID, RMS, Chatter, Peak, Playback, SlidingMode, SmaBendingActuator, Sqrt
from twinloop.results.figures import COLOURS, legend, new_figure
from twinloop.scenarios import sma_bending, sma_calibration
from twinloop.scenarios.job import Job
from twinloop.scenarios.sma_bending import PERIOD, REFERENCE, TRAINING, UNTIL, Reference
from twinloop.studies.calibration import (
    HInfinityDesign,
    PlantFamily,
    Posterior,
    design_h_infinity,
    design_sliding_mode,
    plant_family,
)
from twinloop.studies.sweeps import Comparison, Tuning, compare, tune

LIMITS: dict[str, Any] = {"lower": 0.0, "upper": 36.0, "unit": "V**2"}
OPERATING_DEG = (26.0, 40.0, 52.0)
WINDOW = 25.0
BANDWIDTH = 2.0
EFFORTS = (150.0, 1200.0)
"""The range of what H∞ may command for a radian of error, in V²."""
CHATTER_PRICE = 1.0
"""The degrees of error that one volt of change at every sample is worth."""
RATE_GAIN = {"feedforward.rate_gain": (0.0, 120.0)}
TUNED = {
    "pid": {
        "controller.kp": (30.0, 3000.0),
        "controller.ki": (3.0, 3000.0),
        "controller.kd": (0.1, 100.0),
        "controller.filter_time": (0.005, 1.0),
        **RATE_GAIN,
    },
    "sliding_mode": {"controller.surface_rate": (0.3, 30.0), "controller.layer_rate": (0.03, 30.0)},
    "h_infinity": RATE_GAIN,
}
_TITLES = {"pid": "PID", "sliding_mode": "sliding mode", "h_infinity": "H∞"}
_LOGGED = ["arm.angle", "root.y", "arm.temperature"]


class Feedforward(tl.Block):
    """y = bias + angle_gain·angle + rate_gain·rate: the command with which a first-order plant follows a reference."""

    bias: tl.Param[float] = tl.Param(0.0, "V**2")
    angle_gain: tl.Param[float] = tl.Param(0.0, "V**2/rad")
    rate_gain: tl.Param[float] = tl.Param(0.0, "V**2*s/rad")
    angle: float = tl.Input("rad")
    rate: float = tl.Input("rad/s")
    y: float = tl.Output("V**2")

    def output(self, t: float) -> None:
        self.y = self.bias + self.angle_gain * self.angle + self.rate_gain * self.rate


def loop_with(controller: tl.Block, reference: Reference = REFERENCE) -> tl.Scenario:
    """The loop of sma-bending. Every controller commands the voltage's square, in which the heating is linear.

    Each also gets the reference's rate: at a port for it, or else through a `Feedforward`, which is 0 until set.
    """
    loop = sma_bending.build(reference).replace(controller=controller).insert("arm.voltage", root=Sqrt())
    time = reference.samples()
    rates = np.radians(reference.rate_deg(time))
    loop.add(
        rate=Playback(time=time, values=rates, unit="rad/s", interpolation="previous", period=PERIOD),
        error=IAE(period=PERIOD),
        sine_error=RMS(begin=reference.hold_time * len(reference.holds_deg), period=PERIOD),
        chatter=Chatter(period=PERIOD),
        hottest=Peak(kind="highest", period=PERIOD),
    )
    if isinstance(controller, SlidingMode):
        loop.connect("rate", "controller.setpoint_rate")
    else:
        loop.add(feedforward=Feedforward(period=PERIOD)).connect("feedforward", "controller.feedforward")
        loop.connect("reference", "feedforward.angle").connect("rate", "feedforward.rate")
    loop.connect("arm.angle", "error.u", "sine_error.u").connect("reference", "error.reference", "sine_error.reference")
    return loop.connect("root", "chatter.u").connect("arm.temperature", "hottest.u")


def scores(final: Mapping[str, Any], until: float = UNTIL) -> dict[str, tl.Array]:
    """The true angle's error over the whole run and on the sine, and the voltage's RMS change between samples."""
    error, chatter = np.degrees(final["error.y"]) / until, final["chatter.y"]
    return {
        "mean_error_deg": error,
        "sine_rms_deg": np.degrees(final["sine_error.y"]),
        "chatter_V": chatter,
        "peak_temperature_K": final["hottest.y"],
        "cost": error + CHATTER_PRICE * chatter,
    }


def cost(final: Mapping[str, Any], until: float = UNTIL) -> tl.Array:
    """What every controller is tuned for and ranked by."""
    return scores(final, until)["cost"]


def calibrated(job: Job, truth: dict[str, Any]) -> Posterior:
    """A short, noisy record, so that the six parameters stay uncertain. The others are taken as known."""
    record = sma_calibration.experiment("training", sma_calibration.training_voltage, 30.0, 1.0, truth, job.seed)
    arm = SmaBendingActuator(period=sma_calibration.PERIOD)
    fit = sma_calibration.fit_arm(arm, sma_calibration.SAMPLED, record, seed=job.seed)
    return sma_calibration.sample(job, fit, 1_000 if job.quick else None)


def surveyed(first: tl.Scenario, posterior: Posterior, draws: int, seed: int) -> PlantFamily:
    """The first-order plants seen while a loop follows a few sines about each operating angle."""
    time = np.arange(round(WINDOW * len(OPERATING_DEG) / PERIOD)) * PERIOD
    swing = sum(
        size * np.sin(2 * np.pi * hertz * time) for size, hertz in ((4, 0.1), (2, 0.35), (0.7, 0.85), (0.3, 1.7))
    )
    angles = np.take(OPERATING_DEG, (time / WINDOW).astype(int), mode="clip") + swing
    survey = first.replace(reference=Playback(time=time, values=np.radians(angles), unit="rad", period=PERIOD))
    windows = [(WINDOW * k + 5.0, WINDOW * (k + 1)) for k in range(len(OPERATING_DEG))]
    return plant_family(
        survey.with_params({"sensor.std": 0.0}),
        posterior,
        command="controller.command",
        output="arm.angle",
        windows=windows,
        bandwidth=BANDWIDTH,
        order=1,
        draws=draws,
        seed=seed,
    )


def nominal_inverse(sliding: SlidingMode) -> dict[str, float]:
    """The `Feedforward` that gives another controller the model which is built into sliding mode."""
    gain = math.sqrt(sliding.least_gain * sliding.most_gain)
    inverse = {"bias": -sliding.bias, "angle_gain": sliding.stiffness, "rate_gain": 1.0}
    return {f"feedforward.{name}": value / gain for name, value in inverse.items()}


def tuned(
    job: Job, name: str, variants: Sequence[tl.Block], model: Mapping[str, float], posterior: Posterior
) -> tuple[int, Tuning]:
    """Which variant of a contender does best on the training reference, and its tuning. They share one budget."""
    members, candidates = (2, 48) if job.quick else (3, 240)
    tunings: list[Tuning] = []
    with job.progress(f"Tuning {_TITLES[name]}", candidates) as report:
        for controller in variants:
            loop = loop_with(controller, TRAINING)
            tuning = tune(
                loop.with_params(model),
                TRAINING.until,
                gains=TUNED[name],
                cost=functools.partial(cost, until=TRAINING.until),
                vary=posterior,
                members=members,
                candidates=candidates // len(variants),
                seed=job.seed,
                progress=lambda done: report(done + sum(each.candidates for each in tunings)),
            )
            tunings.append(tuning)
    best = int(np.argmin([each.cost for each in tunings]))
    return best, tunings[best]._replace(candidates=sum(each.candidates for each in tunings))


def run(job: Job) -> dict[str, Any]:
    """`--set arm.NAME=VALUE` changes the true actuator, which the calibration's data come from."""
    truth = job.params
    job.check_honoured()
    posterior = calibrated(job, truth)
    draws, efforts = (20, np.geomspace(*EFFORTS, 3)) if job.quick else (100, np.geomspace(*EFFORTS, 8))
    pid = PID(kp=170.0, ki=340.0, kd=5.0, filter_time=0.05, period=PERIOD, **LIMITS)
    family = surveyed(loop_with(pid), posterior, draws // 4, job.seed + 1)
    sliding = design_sliding_mode(family, PERIOD, **LIMITS)
    designs = [design_h_infinity(family, PERIOD, effort=effort, **LIMITS) for effort in efforts]
    variants: dict[str, Sequence[tl.Block]] = {
        "pid": [pid],
        "sliding_mode": [sliding],
        "h_infinity": [design.block for design in designs],
    }
    loops, chosen, tunings = {}, {}, {}
    for name, controllers in variants.items():
        model = {} if name == "sliding_mode" else nominal_inverse(sliding)
        chosen[name], tunings[name] = tuned(job, name, controllers, model, posterior)
        loops[name] = loop_with(controllers[chosen[name]]).with_params(model | tunings[name].params)
    with job.progress("Comparing", len(loops) * draws) as report:
        logging: dict[str, Any] = {"log": _LOGGED, "log_period": PERIOD}
        results = compare(loops, UNTIL, vary=posterior, members=draws, seed=job.seed, progress=report, **logging)
    for name, study in results.studies.items():
        study.save(job.out / f"{name}.h5", overwrite=job.overwrite)
    design, effort = designs[chosen["h_infinity"]], float(efforts[chosen["h_infinity"]])
    job.save_plot(_plot_tracking(results), "tracking")
    job.save_plot(_plot_uncertainty(design), "uncertainty")

    figures: dict[str, Any] = {"draws": draws, "gain_units": "V², rad and s"}
    for name, study in results.studies.items():
        figures[name] = {
            **{score: float(np.nanmedian(values)) for score, values in scores(study.final).items()},
            "worst_cost": float(np.nanmax(cost(study.final))),
            "failed": len(study.failures),
            "true_arm_cost": float(cost(job.simulate(loops[name], UNTIL, f"{name}_true_arm").final)),
            "candidates": tunings[name].candidates,
            **{path.partition(".")[2]: value for path, value in tunings[name].params.items()},
        }
    figures["h_infinity"] |= {"effort": effort, "gamma": design.gamma, "bandwidth_Hz": design.bandwidth}
    best, second, _ = sorted(loops, key=lambda name: figures[name]["cost"])
    lead = results.difference(second, best, cost)
    return figures | {
        "best": best,
        "lead_in_cost_95": [lead.low, lead.high],
        "gain_ratio_between_draws": float(np.max(family.gain.max(axis=0) / family.gain.min(axis=0))),
        "gain_ratio_between_angles": float(np.max(family.gain.max(axis=1) / family.gain.min(axis=1))),
    }


def _plot_tracking(results: Comparison) -> Any:
    title = "A reference that they were not tuned on: median and 95% band over the same posterior draws"
    figure, (angles, errors, volts) = new_figure(3, title=title, size=(11, 8), sharex=True)
    for colour, (name, study) in zip(COLOURS, results.studies.items(), strict=False):
        reference, angle = (
            sma_bending.reference_deg(study.time),
            np.degrees(study.envelope("arm.angle", (2.5, 50, 97.5)).values),
        )
        voltage = study.envelope("root.y", (2.5, 50, 97.5)).values
        for axes, (low, median, high) in ((angles, angle), (errors, angle - reference), (volts, voltage)):
            axes.fill_between(study.time, low, high, color=colour, alpha=0.2, linewidth=0)
            axes.plot(study.time, median, color=colour, linewidth=1, label=_TITLES[name])
    angles.plot(study.time, reference, "k--", linewidth=0.8, label="reference")
    angles.set_ylabel("angle [deg]")
    errors.set(ylabel="error [deg]", ylim=(-3, 3))
    volts.set(ylabel="voltage [V]", xlabel="time [s]")
    legend(angles)
    return figure


def _plot_uncertainty(design: HInfinityDesign) -> Any:
    figure, (axes,) = new_figure(title="H∞ is robust to the linear plants: the weighted closed loop stays below 1")
    s, hertz = 1j * design.omega, design.omega / (2 * np.pi)
    gain = design.nominal(s) * design.controller(s)
    axes.loglog(hertz, design.uncertainty, label="relative error of 95% of plants")
    axes.loglog(hertz, np.abs(design.uncertainty_weight(s)), "--", label="weight W")
    axes.loglog(hertz, np.abs(design.uncertainty_weight(s) * gain / (1 + gain)), label="W times the closed loop")
    axes.loglog(hertz, np.abs(1 / (1 + gain)), label="sensitivity")
    axes.set(xlabel="frequency [Hz]", ylabel="magnitude", ylim=(0.01, 5))
    legend(axes)
    return figure
