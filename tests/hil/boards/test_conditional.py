"""A conditional scenario stays conditional when it is cut out of its loop: for a board, a virtual rig or a twin."""

import numpy as np
import pytest
from avr import need_uno

import twinloop as tl
from twinloop import hil
from twinloop.blocks import Constant, Enable, Gain, Hold, Step
from twinloop.hil.boards.emulators import VirtualUno

RIG = hil.Rig(
    devices={"board": hil.Arduino(port="absent")},
    actuators={"plant.u": hil.Actuator(channel="pwm", gain=5.0, average="mean", min=0.0, max=4.0, safe=0.0, unit="V")},
    sensors={"plant.y": hil.Sensor(channel="a2", min=-1.0, max=5.0, unit="V")},
)


def doubler(switch_at):
    """y = 2·u from `switch_at` on, and 0.5 before."""
    gated = tl.Scenario(gate=Enable(idle={"twice.y": 0.5}), twice=Gain(gain=2.0))
    gated.expose(on="gate.u", u="twice.u", y="twice.y")
    outer = tl.Scenario(switch=Step(time=switch_at), gated=gated, after=Gain())
    return outer.connect("switch", "gated.on").connect("gated.y", "after").expose(u="gated.u", y="after.y")


def loop_of(controller, plant):
    loop = tl.Scenario(level=Constant(value="1 V"), held=Hold(period=0.01), controller=controller, plant=plant)
    return loop.connect("level", "held").connect("held", "controller.u").connect("controller.y", "plant.u")


def test_a_board_does_not_drive_until_its_controller_is_enabled():
    need_uno()
    gated = tl.Scenario(gate=Enable(), twice=Gain(gain=2.0)).expose(on="gate.u", u="twice.u", y="twice.y")
    loop = loop_of(gated, Gain()).add(switch=Step(time=0.5)).connect("switch", "controller.on")
    with VirtualUno(sketch := hil.Sketch(loop, RIG)) as uno:
        uno.run(0.45)
        assert uno.time_high == 0.0
        uno.run(0.2)
        assert uno.duty == pytest.approx(2.0 / 5.0, rel=1e-3)
    with hil.VirtualRig(loop, RIG, lockstep=True) as bench:
        run = sketch.record(0.7, on=bench, compiled=False)
    np.testing.assert_allclose(run["guard.plant_u_applied"].at([0.4, 0.6]), [0.0, 2.0])


def test_a_processor_in_the_loop_governs_only_the_blocks_that_the_simulation_does():
    controller = tl.Scenario(inner=doubler(0.095), held=Hold(period=0.01)).connect("inner.y", "held")
    loop = loop_of(controller.expose(u="inner.u", y="held.y"), Gain())
    run = hil.Processor(loop, "controller", target="any").simulate(0.2, on="host", compiled=False)
    np.testing.assert_allclose(run["controller.y"].at([0.05, 0.15]), [0.5, 2.0])


def test_a_processor_refuses_a_controller_whose_process_it_would_lose():
    controller = tl.Scenario(held=Hold(period=0.01)).expose(u="held.u", y="held.y")
    controller.process(lambda env: (yield env.timeout(1.0)))
    with pytest.raises(tl.ModelError, match="controller has a process"):
        hil.Processor(loop_of(controller, Gain()), "controller")


def test_a_virtual_rigs_plant_and_a_twin_keep_their_conditions():
    loop = loop_of(Gain(), doubler(0.5))
    run = hil.simulate(loop, 1.0, rig=RIG.replace(twin=True), lockstep=True)
    for path in ("plant.y", "plant_twin.gated.twice.y"):
        np.testing.assert_allclose(run[path].at([0.4, 0.95]), [0.5, 2.0], atol=0.02)


def weakening():
    """A gain of 2, which a process halves at 0.5 s."""
    plant = tl.Scenario(twice=Gain(gain=2.0)).expose(u="twice.u", y="twice.y")

    @plant.process
    def wear(env):
        yield env.timeout(0.5)
        env["twice.gain"] = 1.0 if env["y"] > 1.0 else 0.0

    return plant


def test_a_virtual_rigs_plant_and_a_twin_keep_their_processes():
    run = hil.simulate(loop_of(Gain(), weakening()), 1.0, rig=RIG.replace(twin=True), lockstep=True)
    for path in ("plant.y", "plant_twin.twice.y"):
        np.testing.assert_allclose(run[path].at([0.4, 0.95]), [2.0, 1.0], atol=0.02)


def test_a_virtual_rig_runs_the_processes_of_a_scenario_that_is_only_its_plant():
    truth = tl.Scenario(plant=Gain(gain=2.0))

    @truth.process
    def wear(env):
        yield env.timeout(0.5)
        env["plant.gain"] = 1.0

    with hil.VirtualRig(truth, RIG, lockstep=True) as bench:
        run = hil.simulate(loop_of(Gain(), Gain()), 1.0, rig=bench)
    np.testing.assert_allclose(run["plant.y"].at([0.4, 0.95]), [2.0, 1.0], atol=0.02)
