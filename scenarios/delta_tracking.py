"""A Delta robot follows a path under PID, with feedforward from learned and from exact inverse models.

The models learn from a minute of simulated motion on one path, seeing only the encoders and the torques.
Each contender's PID is then tuned on a second path, with the same budget, and scored on a third. Both are done on
`ROBOT`, so changing `robot.payload` or its friction shows how robust the contenders are.
"""

import functools
import math
from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import (
    RMS,
    CartesianPath,
    CentralDifferences,
    DeltaInverseDynamics,
    DeltaRobot,
    Narx,
    Peak,
    Playback,
    Reduce,
    SinePath,
    Sum,
)
from twinloop.scenarios.job import Job, apply_settings
from twinloop.solvers import RK4
from twinloop.studies import robots
from twinloop.studies.robots.servo import PERIOD

UNTIL, TUNING_TIME = 6.0, 2.5
SCORED_FROM = 2.0
ROBOT = DeltaRobot(torque_lag=2e-3, encoder_step=2 * math.pi / 200_000, period=PERIOD)
"""Its encoders have 10,000 counts a turn, are geared 20 to 1, and are read at each sample."""
STRIDE = 10  # Samples. Differences over fewer are mostly encoder steps.
GAIN_RANGES = {"pid.kp": (100.0, 1e4), "pid.ki": (1e3, 1e6), "pid.kd": (5.0, 100.0)}
CANDIDATES, QUICK_CANDIDATES = 200, 80
FEEDFORWARDS = {
    "none": "none: PID alone",
    "winner": "winner: one antibody answers",
    "linear": "linear: least squares",
    "blend": "blend: antibodies blended",
    "exact": "exact: inverse dynamics",
}
TRAINING_PATH = SinePath(
    amplitudes=np.repeat(np.eye(3), 3, axis=0) * np.c_[[0.08, 0.06, 0.02, 0.08, 0.06, 0.02, 0.05, 0.04, 0.025]],
    frequencies=[0.13, 0.47, 1.09, 0.17, 0.53, 0.97, 0.11, 0.59, 1.21],
)
TUNING_PATH = SinePath(amplitudes=np.diag([0.08, 0.12, 0.06]), frequencies=[0.7, 0.4, 0.8])
TEST_PATH = SinePath(amplitudes=np.diag([0.1, 0.1, 0.05]), frequencies=[0.5, 0.5, 1.0], phases=[math.pi / 2, 0, 0])


def tracking_loop(
    path: CartesianPath, feedforward: Narx | str = "none", robot: DeltaRobot | None = None
) -> tl.Scenario:
    """The robot on a path, with feedforward from an inverse model, "exact" or "none". `rms.y` is the error [m]."""
    robot = robot or DeltaRobot()
    preview = feedforward.preview if isinstance(feedforward, Narx) else 0.0 if feedforward == "none" else PERIOD
    loop = robots.servo_loop(robot).add(
        path=path.replace(preview=preview, period=PERIOD),
        miss=Sum(signs="+-", period=PERIOD),
        error=Reduce(function="norm", period=PERIOD),
        rms=RMS(begin=SCORED_FROM, period=PERIOD),
        peak=Peak(begin=SCORED_FROM, period=PERIOD),
    )
    loop.connect("path.position", "reference.position", "miss.u2").connect("robot.position", "miss.u1")
    loop.connect("miss", "error").connect("error", "rms.u", "peak.u")
    if feedforward == "none":
        return loop
    if isinstance(feedforward, Narx):
        loop.add(ahead=loop["reference"]).connect("path.ahead", "ahead")
        loop.add(model=feedforward).connect("ahead.angles", "model").connect("model", "pid.feedforward")
    elif feedforward == "exact":
        dynamics = DeltaInverseDynamics(**robot.shared_with(DeltaInverseDynamics), period=PERIOD)
        loop.add(motion=CentralDifferences(period=PERIOD), dynamics=dynamics)
        # The differences delay their input by the preview, so one inverse kinematics serves them and the PID.
        loop.disconnect("reference.position").connect("path.ahead", "reference").connect("reference.angles", "motion")
        loop.disconnect("pid.setpoint").connect("motion.value", "pid.setpoint", "dynamics.angles")
        loop.connect("motion.speed", "dynamics.speeds")
        loop.connect("motion.acceleration", "dynamics.accelerations").connect("dynamics.torques", "pid.feedforward")
    else:
        raise tl.ModelError(f"feedforward is {feedforward!r}, but must be an inverse model, 'exact' or 'none'.")
    return loop.with_params({"pid.initial": 0.0})  # The feedforward holds the robot up.


@functools.cache
def training_record(robot: DeltaRobot = ROBOT) -> tl.Experiment:
    """The torques and the encoders' angles over a minute under the untuned PID alone."""
    loop = tracking_loop(TRAINING_PATH, robot=robot)
    run = tl.simulate(loop, 60.0, log=["pid.command", "robot.angles"])
    return tl.Experiment.of(run, {"angles": "robot.angles"}, inputs={"torques": "pid.command"}).between(1.0)


@functools.cache
def inverse_model(method: str, seed: int = 0) -> Narx:
    """An inverse model of `ROBOT`. Every method has the same regressors."""
    return tl.fit(tl.InverseModel(method, stride=STRIDE, friction=0.1), training_record(), seed=seed).block


def _contender(path: CartesianPath, feedforward: str, seed: int) -> tl.Scenario:
    model = feedforward if feedforward in ("none", "exact") else inverse_model(feedforward, seed)
    return tracking_loop(path, model, ROBOT)


@functools.cache
def tuned_gains(feedforward: str, seed: int = 0, candidates: int = CANDIDATES) -> dict[str, float]:
    """The PID's gains for one feedforward. They must also suit twice the torque lag, which leaves a margin."""
    loop = tracking_loop(TUNING_PATH, robot=ROBOT).with_params({"rms.begin": 0.5})
    if feedforward != "none":
        # The feedforward depends on the path alone, so it is computed once and played back to every candidate.
        source = "dynamics.torques" if feedforward == "exact" else "model.torques"
        torques = tl.simulate(_contender(TUNING_PATH, feedforward, seed), TUNING_TIME, log=[source])[source]
        loop.add(played=Playback(time=torques.time, values=torques.values, unit="N*m", period=PERIOD))
        loop = loop.connect("played", "pid.feedforward").with_params({"pid.initial": 0.0})
    lags = {"robot.torque_lag": [ROBOT.torque_lag, 2 * ROBOT.torque_lag]}
    search: dict[str, Any] = {"candidates": candidates, "seed": seed, "solver": RK4(step=PERIOD), "workers": 1}
    return tl.tune(loop, TUNING_TIME, gains=GAIN_RANGES, cost="rms.y", over="worst", vary=lags, **search).params


def build(feedforward: str = "blend", seed: int = 0, candidates: int = CANDIDATES) -> tl.Scenario:
    """The tuned loop on the test path, with "none", "exact" or the inverse model that a method learns."""
    return _contender(TEST_PATH, feedforward, seed).with_params(tuned_gains(feedforward, seed, candidates))


def plot_errors(runs: dict[str, tl.Run]) -> Any:
    """Each contender's distance from the path, as the rms over each tenth of a second."""
    from twinloop.results.figures import label, legend, new_figure

    figure, (axes,) = new_figure(title="Delta robot: distance from the path, with the PID tuned for each feedforward")
    size = round(0.1 / PERIOD)
    for name, each in runs.items():
        error = each["error.y"].to("um")
        time, values = (part[: len(part) // size * size].reshape(-1, size) for part in (error.time, error.values))
        axes.semilogy(time.mean(axis=1), np.sqrt(np.mean(values**2, axis=1)), label=FEEDFORWARDS[name])
    axes.set(xlabel=label("time", "s"), ylabel=label("rms error over 0.1 s", "µm"))
    legend(axes)
    return figure


def run(job: Job) -> dict[str, Any]:
    """Tune the PID for each feedforward, and compare them on the test path."""
    until = UNTIL if job.until is None else job.until
    changed = apply_settings(_contender(TEST_PATH, "blend", job.seed), job.params)[0]
    path, robot, score = changed["path"], changed["robot"], changed["rms"]
    assert isinstance(path, CartesianPath) and isinstance(robot, DeltaRobot) and isinstance(score, RMS)
    if until <= score.begin:
        raise tl.ModelError(f"The error is scored from {score.begin:g} s on. Run for longer than that.")
    robots.check_path(path, until, robot)
    runs = {}
    with job.progress("Tuning", len(FEEDFORWARDS)) as report:
        for name in FEEDFORWARDS:
            loop = build(name, job.seed, QUICK_CANDIDATES if job.quick else CANDIDATES)
            runs[name] = job.simulate(loop, UNTIL, "run" if name == "blend" else name)
            report(len(runs))

    job.save_plot(plot_errors(runs), "errors")
    job.save_plot(runs["blend"].plot("robot.position", "model.torques", "pid.command", title="With the blend"), "run")
    job.save_plot(robots.plot_workspace(robot, path=runs["blend"]["path.position"].values), "workspace")
    inverse_model("blend", job.seed).save(job.out / "inverse_model.h5", overwrite=job.overwrite)
    if not job.quick:
        robots.animate(
            runs["blend"]["robot.angles"].between(0.0, UNTIL), job.out / "run.gif", robot, overwrite=job.overwrite
        )
    return {
        "rms_mm": {name: 1e3 * each.final["rms.y"] for name, each in runs.items()},
        "max_mm": {name: 1e3 * each.final["peak.y"] for name, each in runs.items()},
        "peak_torque_Nm": {name: float(np.abs(each["pid.command"].values).max()) for name, each in runs.items()},
        "torque_ripple_Nm": {name: _ripple(each["pid.command"].between(score.begin)) for name, each in runs.items()},
        "gains": {
            name: {gain: float(each.setup.params[f"pid.{gain}"]) for gain in ("kp", "ki", "kd")}
            for name, each in runs.items()
        },
    }


def _ripple(torques: tl.Signal) -> float:
    """The rms change from one sample to the next, which is what high gains make of the encoders' steps."""
    return float(np.sqrt(np.mean(np.diff(torques.values, axis=0) ** 2)))
