"""Two current-driven SMA wires turn a pulley against each other."""

from typing import Any

import twinloop as tl
from twinloop.blocks import PID, Gain, HeatedSmaWire, Noise, Pulley, Saturation
from twinloop.scenarios.job import Job
from twinloop.scenarios.sma_bias_spring import HOLD_TIME, PERIOD, settled_error, staircase

HOLDS_DEG = (15.0, 30.0, 0.0, -25.0, 10.0)
UNTIL = HOLD_TIME * len(HOLDS_DEG)
WIRES = ("agonist", "antagonist")


def build() -> tl.Scenario:
    """One signed command: above zero it heats the agonist, and below zero the antagonist."""
    wire = HeatedSmaWire(thermal="material", length="200 mm", prestrain=0.03)
    rig = tl.Scenario(
        reference=staircase(HOLDS_DEG, "deg"),
        controller=PID(
            kp="0.15 A/deg",
            ki="0.08 A/(deg*s)",
            kd="0.015 A*s/deg",
            filter_time=0.05,
            lower="-0.32 A",
            upper="0.32 A",
            period=PERIOD,
        ),
        reverse=Gain(gain=-1.0),
        agonist_driver=Saturation(lower=0.0),
        antagonist_driver=Saturation(lower=0.0),
        agonist=wire,
        antagonist=wire,
        pulley=Pulley(radius="5 mm"),
        sensor=Noise(std="0.1 deg", period=PERIOD),
    )
    rig.connect("reference", "controller.setpoint").connect("controller", "agonist_driver", "reverse")
    rig.connect("reverse", "antagonist_driver")
    rig.connect("agonist_driver", "agonist.current").connect("antagonist_driver", "antagonist.current")
    rig.connect("agonist.force", "pulley.pull").connect("pulley.position", "agonist.applied_stroke")
    rig.connect("antagonist.force", "pulley.opposition")
    rig.connect("pulley.opposite_position", "antagonist.applied_stroke")
    return rig.connect("pulley.angle", "sensor.u").connect("sensor", "controller.measurement")


def run(job: Job) -> dict[str, Any]:
    """Run the loop, plot it and score it."""
    result = job.simulate(build(), UNTIL)
    temperatures, forces = ([f"{wire}.{port}" for wire in WIRES] for port in ("temperature", "force"))
    panels = ["reference.y", "pulley.angle"], "controller.command", temperatures, forces
    job.save_plot(result.plot(*panels, units={"rad": "deg"}, title="Antagonistic SMA wires"), "run")
    return {
        "rms_error_deg": settled_error(result, "pulley.angle", "deg"),
        "peak_temperature_K": max(float(result[path].values.max()) for path in temperatures),
        "peak_force_N": max(float(result[path].values.max()) for path in forces),
        "realtime_factor": result.realtime_factor,
    }
