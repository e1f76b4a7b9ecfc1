"""The whole journey on a virtual rig: excite, calibrate, sample, tune, check, predict, and run in twin mode.

These are the statements of docs/tutorial.md, with a job's sizes, seed and folder. A test keeps the two the same.
Unlike the tutorial's, this rig does not obey the model's equations.
"""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

import twinloop as tl
from twinloop import hil
from twinloop.blocks import PID, RMS, Chatter, DeadTime, Noise, Playback, SmaBendingActuator
from twinloop.results.figures import COLOURS, legend, new_figure
from twinloop.results.reports import Report
from twinloop.scenarios.hidden_rig import hidden_rig
from twinloop.scenarios.job import Job
from twinloop.studies.calibration import ConvergenceWarning

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEGREES = {"rad": "deg"}


def run(job: Job) -> dict[str, Any]:
    """`--seed` chooses the rig's constitutive model, its true values and its noise. Errors are in degrees."""
    job.check_honoured()
    rig = hil.Rig(
        devices={"board": hil.Arduino(port="/dev/ttyACM0")},
        actuators={"arm.voltage": hil.Actuator(channel="pwm", gain=6, average="rms", min=0, max=6, safe=0)},
        sensors={"arm.angle": hil.Sensor(channel="a2", unit="deg", gain=20, offset=-10, min=-5, max=85)},
        twin=True,
    )
    bench = hidden_rig(rig, seed=job.seed, model_error=True)
    with bench:
        arm = _data_sheet_arm()
        fit, posterior = _calibrate(job, _excite(job, arm, bench))
        plants = posterior.with_noise({"arm.sensor.std": "arm.angle"})
        noise = posterior.white_noise["arm.angle"].mean()
        time = 0.01 * np.arange(3001)
        angles = np.where(time < 3, 75, 35 + 8 * np.sin(0.2 * np.pi * (time - 3)))
        loop = _loop(arm, time, angles)
        loop = loop.with_params(fit.params)
        tuned, gains = _tune(job, loop, plants)
        robustness, prediction = _study(job, tuned, plants)
        plain, moved = _with_misfit(job, tuned, fit, time, angles)
        allowance = rms((moved - plain)[time >= 10])
        least, most = np.degrees(np.percentile(prediction.final["error"], [5, 95]))
        low, high = max(least - allowance, noise), most + allowance
        with job.progress("Running on the rig", 30.0) as progress:
            run = hil.simulate(tuned, 30.0, rig=bench, progress=progress, **_saved(job, "run.h5"))
    achieved = np.degrees(run.final["error.y"])
    drift = rms(run["arm_angle_residual.y"].between(10.0).to("deg").values)
    drifted = drift > 2 * noise
    if drifted:
        job.warnings.append(
            f"The twin drifted from the rig by {drift:.2f}° rms, against {noise:.2f}° of sensor noise. The model "
            "lacks something, so do not rely on the twin's signals, or on the fitted values as physical ones."
        )
    if not low <= achieved <= high:
        job.warnings.append(f"The rig's error of {achieved:.2f}° is outside the predicted {low:.2f}° to {high:.2f}°.")
    figures = {
        "predicted_rms_low": float(low),
        "predicted_rms_high": float(high),
        "model_error_allowance": float(allowance),
        "achieved_rms": float(achieved),
        "within_prediction": bool(low <= achieved <= high),
        "within_posterior_alone": bool(least <= achieved <= most),
        "twin_residual_rms": float(drift),
        "twin_drifted": bool(drifted),
        "held_out_rms": fit.test_rms["arm.angle"],
        "estimated_noise": float(noise),
        "error_unit": "deg",
        "estimated_delay_s": fit.params["arm.lag.delay"],
        "converged": posterior.converged,
        "pass_rate": robustness.pass_rate().rate,
        "gains": gains,
    }
    with job.progress("Writing the reports", None):
        posterior.report(job.out / "calibration.html", overwrite=job.overwrite)
        robustness.report(job.out / "robustness.html", units=_DEGREES, overwrite=job.overwrite)
        _report(job, figures, fit, robustness, prediction, run)
    return figures


def rms(values: tl.Array) -> Any:
    """The root mean square."""
    return np.sqrt(np.mean(values**2))


def _saved(job: Job, name: str) -> dict[str, Any]:
    return {"out": job.out / name, "overwrite": job.overwrite, "seed": job.seed}


def _data_sheet_arm() -> tl.Scenario:
    arm = tl.Scenario(
        wire=SmaBendingActuator(period=0.01),
        lag=DeadTime(delay="20 ms", period=0.01),
        sensor=Noise(std=0.0, period=0.01),
    )
    arm.connect("wire.angle", "lag").connect("lag", "sensor.u").expose(voltage="wire.voltage", angle="sensor.y")
    return arm


def _excite(job: Job, arm: tl.Scenario, bench: hil.VirtualRig) -> tl.Scenario:
    volts = np.append(np.full(6, 6.0), 4.5 * np.sqrt(np.random.default_rng(0).random(74)))
    drive = Playback(time=0.5 * np.arange(80), values=volts, interpolation="previous", period=0.01)
    excitation = tl.Scenario(drive=drive, arm=arm).connect("drive", "arm.voltage")
    with job.progress("Exciting the rig", 40.0) as progress:
        hil.simulate(excitation, 40.0, rig=bench, progress=progress, **_saved(job, "excitation.h5"))
    return excitation


def _calibrate(job: Job, excitation: tl.Scenario) -> tuple[tl.Fit, tl.Posterior]:
    """It has the data sheet's model and the log's file, and nothing else of the rig."""
    log = tl.load(job.out / "excitation.h5")
    angle, voltage = log["arm.angle"].to("deg"), log["guard.arm_voltage_applied"]
    measured = tl.Experiment({"arm.angle": angle}, inputs={"arm.voltage": voltage}).between(3.0)
    free = {
        "arm.wire.cooling_rate": (1, 5),
        "arm.wire.heating_gain": (3, 15),
        "arm.wire.latent_heat": (50, 200),
        "arm.wire.prestrain": (0.01, 0.04),
        "arm.wire.bending_stiffness": (0.5e-4, 3e-4),
        "arm.lag.delay": ("0 ms", "100 ms"),
    }
    with job.progress("Least squares", 1.0) as progress:
        fit = tl.fit(excitation, measured, free, holdout=0.25, steps=30, seed=job.seed, progress=progress)
    fit.save(job.out / "fit.h5", overwrite=job.overwrite)
    iterations = 400 if job.quick else None
    with (
        job.progress("Sampling", iterations) as progress,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        posterior = tl.sample_posterior(fit, iterations=iterations, progress=progress, **_saved(job, "posterior.h5"))
    job.warnings += [*fit.warnings, *posterior.warnings]
    return fit, posterior


def _loop(arm: tl.Scenario, time: np.ndarray, angles: tl.Array) -> tl.Scenario:
    loop = tl.Scenario(
        target=Playback(time=time, values=np.radians(angles), unit="rad", period=0.01),
        pid=PID(kp="0.3 V/deg", ki="0.5 V/(deg*s)", filter_time=0.05, lower="0 V", upper="6 V", period=0.01),
        arm=arm,
        error=RMS(begin=10.0, period=0.01),
        chatter=Chatter(begin=10.0, period=0.01),
    )
    loop.connect("target", "pid.setpoint", "error.reference").connect("arm.angle", "pid.measurement", "error.u")
    loop.connect("pid", "arm.voltage", "chatter.u")
    return loop


def _tune(job: Job, loop: tl.Scenario, plants: Any) -> tuple[tl.Scenario, dict[str, str]]:
    """A quick run tunes as hard as a full one, since all that follows depends on the gains.

    It takes more members than the tutorial, because a wrong model leaves the delay uncertain.
    """

    gains = {
        "pid.kp": ("0.1 V/deg", "10 V/deg"),
        "pid.ki": ("0.1 V/(deg*s)", "30 V/(deg*s)"),
        "pid.kd": ("0.01 V*s/deg", "1 V*s/deg"),
    }

    def cost(final: Any) -> Any:
        return np.degrees(final["error"]) + 0.5 * final["chatter"]

    with job.progress("Tuning", 150) as progress:
        options: dict[str, Any] = {"seed": job.seed, "progress": progress}
        tuning = tl.tune(loop, 30.0, gains=gains, cost=cost, vary=plants, members=20, candidates=150, **options)
    tuned = loop.with_params(tuning.params)
    units = {path: ends[0].partition(" ")[2] for path, ends in gains.items()}
    return tuned, {path: f"{np.radians(value):.3g} {units[path]}" for path, value in tuning.params.items()}


def _study(job: Job, tuned: tl.Scenario, plants: Any) -> tuple[tl.Study, tl.Study]:
    """On other days, and then on the rig as it was logged."""
    other_days = {
        "arm.wire.ambient_temperature": tl.PlusMinus("8 K"),
        "arm.wire.transition_temperature": tl.PlusMinus("8 K"),
    }
    spec = {"error": "0.6 deg", "chatter": "0.8 V"}
    members = 100 if job.quick else 300
    with job.progress("Checking robustness", members) as progress:
        options: dict[str, Any] = _saved(job, "robustness.h5") | {"members": members, "progress": progress}
        robustness = tl.sweep(tuned, 30.0, vary=[plants, other_days], spec=spec, **options)
    members = 100 if job.quick else 300
    with job.progress("Predicting", members) as progress:
        prediction = tl.sweep(
            tuned, 30.0, vary=plants, members=members, progress=progress, **_saved(job, "prediction.h5")
        )
    return robustness, prediction


def _with_misfit(
    job: Job, tuned: tl.Scenario, fit: tl.Fit, time: np.ndarray, angles: tl.Array
) -> tuple[tl.Array, tl.Array]:
    """The loop's angle without and with the held-out misfit. That comes with motion, so it is slowed to match."""
    (unseen,) = fit.held_out
    slower = rms(np.diff(unseen.predicted)) / rms(np.diff(angles[time >= 10]))
    misfit = np.interp(time, slower * (unseen.time - unseen.time[0]), gaussian_filter1d(unseen.residuals, 5))
    shifted = tuned.with_params({"target.values": np.radians(angles - misfit)})
    plain = tl.simulate(tuned, 30.0, **_saved(job, "model.h5"))["arm.angle"].to("deg").at(time)
    moved = tl.simulate(shifted, 30.0, **_saved(job, "model_with_misfit.h5"))["arm.angle"].to("deg").at(time) + misfit
    return plain, moved


def _report(
    job: Job, figures: dict[str, Any], fit: tl.Fit, robustness: tl.Study, prediction: tl.Study, run: tl.Run
) -> None:
    names = {"target.y": "target", "arm.angle": "rig", "arm_twin.angle": "twin"}
    names |= {"arm_angle_residual.y": "rig − twin", "guard.arm_voltage_applied": "voltage"}
    panels = [*list(names)[:3]], *list(names)[3:]
    plots = {
        "prediction": _plot_prediction(np.degrees(prediction.final["error"]), figures),
        "run": run.plot(
            *panels, units=_DEGREES, labels=names, between=(3.5, 29.9), events=False, title="The tuned loop on the rig"
        ),
        "fit": fit.plot(),
    }
    for name, figure in plots.items():
        job.save_plot(figure, name)
    report = Report("From a rig's log to a tuned loop on that rig")
    for warning in job.warnings:
        report.warning(warning)
    report.text(
        "A virtual SMA arm was driven through the Arduino driver, so all data here are computed. The calibration saw "
        "only its log. The arm obeys another constitutive model than the fitted one, and differs from it in ways that "
        "were not fitted."
    ).facts(
        {
            "Predicted rms error": "{predicted_rms_low:.3f}° to {predicted_rms_high:.3f}°".format(**figures),
            "Achieved rms error": f"{figures['achieved_rms']:.3f}°",
            "Rig − twin": f"{figures['twin_residual_rms']:.3f}° rms",
            "Sensor's noise, estimated": f"{figures['estimated_noise']:.3f}°",
            "Delay, estimated": f"{1e3 * figures['estimated_delay_s']:.1f} ms",
            **figures["gains"],
            "Pass rate, with the room and the alloy's transition up to 8 K off": str(robustness.pass_rate()),
        }
    )
    report.heading("Prediction").figure(
        plots["prediction"],
        f"The range was fixed before the run. It holds the central 90% of {prediction.members:,} draws from the "
        f"posterior, widened by {figures['model_error_allowance']:.2f}° for the model's error, and is never below the "
        "sensor's noise. The error is the measured one, from 10 s on.",
    )
    report.heading("The run").figure(plots["run"], "After 3 s of full heat, which makes the arm forget its past.")
    report.heading("Calibration").figure(plots["fit"], "The fitted model in free run, and its residuals.")
    report.text(
        "calibration.html has the parameters and the posterior, and robustness.html the study behind the pass rate."
    )
    report.save(job.out / "report.html", overwrite=job.overwrite)


def _plot_prediction(predicted: tl.Array, figures: dict[str, Any]) -> "Figure":
    low, high, achieved = (figures[name] for name in ("predicted_rms_low", "predicted_rms_high", "achieved_rms"))
    figure, (axes,) = new_figure(title="The error that was predicted, and the one achieved", size=(8, 3))
    axes.axvspan(low, high, color=COLOURS[0], alpha=0.1, linewidth=0, label="predicted range")
    axes.hist(predicted, 60, range=(0.0, 1.2 * max(high, achieved)), color=COLOURS[0], label="posterior draws")
    axes.axvline(achieved, color=COLOURS[1], linewidth=2, label="on the rig")
    axes.set(xlabel="rms tracking error [deg]", ylabel="draws")
    legend(axes)
    return figure
