"""One job for each feature, as a user would write it: `python jobs.py NAME SCALE`. features.py times them."""

import sys
from pathlib import Path

import numpy as np
import workloads

import twinloop as tl

FREE = {"plant.stiffness": (50.0, 200.0), "amplifier.time_constant": (0.002, 0.05)}
RIG = """
[devices.board]
driver = "Arduino"
port = "COM3"
[actuators."arm.voltage"]
channel = "pwm"
gain = 6.0
average = "rms"
min = 0.0
max = 6.0
safe = 0.0
[sensors."arm.angle"]
channel = "a2"
unit = "deg"
gain = 20.0
offset = -10.0
min = -5.0
max = 85.0
"""


def servo():
    return workloads.servo_axis(0)


def drive():
    return tl.Scenario(amplifier=tl.blocks.Lag(time_constant=0.02), plant=workloads.Oscillator()).connect(
        "amplifier", "plant"
    )


def write_inputs(scale):
    """A log, a measured file of 2,000 rows for each unit of scale, and a rig file."""
    tl.simulate(servo(), 100 * scale, out="log.h5")
    wave = tl.blocks.Noise(std=2.0, period=0.5)
    bench = drive().add(wave=wave, sensor=tl.blocks.Noise(std=0.002, period=0.01))
    bench.connect("wave", "amplifier").connect("plant", "sensor.u")
    run = tl.simulate(bench, 20 * scale, params={"plant.stiffness": 120.0, "amplifier.time_constant": 0.03})
    time = run["sensor.y"].time
    np.savetxt(
        "drive.csv",
        np.c_[time, run["wave.y"].at(time), run["sensor.y"].values],
        "%.6g",
        ",",
        header="time,u,y",
        comments="",
    )
    loops = tl.Scenario(
        wave=tl.blocks.Noise(mean=60.0, std=15.0, unit="degC", period=2.0),
        lag=tl.blocks.Lag(time_constant=0.7, initial=20.0),
    )
    loops.add(beam=tl.blocks.SmaBeam(period=0.1)).connect("wave", "lag").connect("lag", "beam")
    run = tl.simulate(loops, 200 * scale)
    np.savetxt(
        "loops.csv",
        np.c_[run["lag.y"].time, run["lag.y"].values, run["beam.deflection"].values],
        "%.6g",
        ",",
        header="time,u,y",
        comments="",
    )
    Path("rig.toml").write_text(RIG, encoding="utf-8")


def simulate(scale):
    tl.simulate(servo(), 100 * scale, out="out/run.h5")


def plot(scale):
    tl.load("log.h5").plot("plant.y", "pid.command").savefig("out/run.png")


def export(scale):
    from twinloop.results import save_csv

    save_csv(tl.load("log.h5"), "out/run.csv")


def diagram(scale):
    tl.diagram(workloads.mixed(30 * scale))


def linearise(scale):
    tl.linearise(workloads.lag_chain(count=20 * scale), "step", "last")


def frequency_response(scale):
    rig = drive().add(level=tl.blocks.Constant(value=0.0)).connect("level", "amplifier")
    tl.frequency_response(rig, "level", "plant", np.geomspace(0.1, 20, 10 * scale), amplitude=0.1)


def studied():
    return {"vary": {"plant.stiffness": tl.PlusMinus("20%"), "pid.kp": tl.PlusMinus("20%")}}


def sweep(scale):
    tl.sweep(servo(), 2.0, members=200 * scale, out="out/study.h5", **studied()).report("out/report.html")


def sobol(scale):
    tl.sobol(servo(), 2.0, samples={1: 64, 10: 512}[scale], **studied()).indices("score")


def tune(scale):
    tl.tune(
        servo(),
        2.0,
        gains={"pid.ki": (0.3, 10.0), "pid.kd": (0.0, 0.1)},
        cost="score",
        members=4 * scale,
        candidates=100,
        **studied(),
    )


def calibrated():
    return tl.fit(
        drive(),
        tl.Experiment.of(tl.read("drive.csv"), {"plant.y": "y"}, inputs={"amplifier.u": "u"}, hold_inputs=True),
        FREE,
        holdout=0.25,
    )


def calibrate(scale):
    calibrated().report("out/report.html")


def posterior(scale):
    tl.sample_posterior(calibrated(), iterations=2000).report("out/report.html")


def black_box(model, file):
    tl.fit(model, tl.Experiment.of(tl.read(file), "y", inputs="u"), holdout=0.2).report("out/report.html")


def hysteresis(scale):
    black_box(tl.HysteresisModel("all"), "loops.csv")


def narx(scale):
    black_box(tl.NarxModel(), "drive.csv")


def recurrent(scale):
    black_box(tl.RecurrentModel(), "drive.csv")


def predictive(scale):
    mpc = tl.blocks.NonlinearMpc(
        plant=drive().expose(u="amplifier.u", y="plant.y"),
        period=0.02,
        horizon=20,
        measured="plant.y",
        move_weight=0.01,
        lower=-3.0,
        upper=3.0,
        measurement_noise=1e-6,
    )
    loop = drive().add(wanted=tl.blocks.Sine(frequency=0.3), mpc=mpc)
    loop.connect("wanted", "mpc.setpoint").connect("plant", "mpc.measurement").connect("mpc.command", "amplifier")
    tl.simulate(loop, 10 * scale)


def rehearse(scale):
    from twinloop.scenarios import sma_bending

    tl.hil.simulate(sma_bending.build(), 20 * scale, rig="rig.toml", lockstep=True, out="out/run.h5")


def gradient(scale):
    tl.gradient(servo(), 2.0, of=["pid.ki", "amplifier.time_constant"], cost="score", members=16 * scale, **studied())


def margin(scale):
    study = tl.sweep(servo(), 2.0, members=16 * scale, spec={"score": 1.0}, **studied())
    study.margin(gain="pid.command")


def prepare(scale):
    data = tl.read("loops.csv")
    drive, response = data["u"], data["y"].resampled(0.01).smoothed(0.5)
    tl.find_lag(drive.resampled(0.03).shifted(3.0), drive)
    tl.cycles(response, drive).plot().savefig("out/cycles.png")


def next_experiment(scale):
    tl.next_experiment(calibrated(), 10.0 * scale, {"amplifier.u": (-2.0, 2.0)})


def size(scale):
    tl.size(force=5.0, stroke=0.004, cycle_time=6.0 * scale, supply=5.0)


def constraints(scale):
    tl.simulate(tl.Scenario(bob=workloads.Pendulum()), 10.0 * scale)


def chart(scale):
    tl.simulate(workloads.thermostat(), 1000.0 * scale)


def controller(count=1):
    """PID channels with filtered measurements."""
    channels = tl.Scenario()
    for k in range(count):
        pid = tl.blocks.PID(kp=2.0 + k, ki=5.0, lower=-3.0, upper=3.0, period=1e-3)
        channels.add(**{f"filter{k}": tl.blocks.Filter(frequency=50.0, period=1e-3), f"pid{k}": pid})
        ports = {f"wanted{k}": f"pid{k}.setpoint", f"angle{k}": f"filter{k}.u", f"voltage{k}": f"pid{k}.command"}
        channels.connect(f"filter{k}", f"pid{k}.measurement").expose(**ports)
    return channels


def controller0():
    return controller(10)


def export_c(scale):
    tl.export_c(controller(scale), "out")


def plant(count=30):
    return workloads.mixed(count)


def plant0():
    return plant(300)


def export_fmu(scale):
    tl.export_fmu(plant(30 * scale), "out/plant.fmu")


def view(scale):
    with tl.view(servo(), until=100.0 * scale, browser=False, wait=False) as page:
        page.save("out/view.html")


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
