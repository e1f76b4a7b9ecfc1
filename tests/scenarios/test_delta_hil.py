import json
import math

import numpy as np
import pytest
from typer.testing import CliRunner

import twinloop as tl
from twinloop import hil
from twinloop.blocks import BrakedDeltaRobot, Constant
from twinloop.cli.main import app
from twinloop.hil.rigs.swapping import swap
from twinloop.scenarios import delta_hil
from twinloop.studies import robots


def test_it_homes_follows_the_path_and_is_caught_by_its_brakes(tmp_path):
    result = CliRunner().invoke(app, ["run", "delta-hil", "--json", "--until", "5", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    figures = json.loads(result.stdout)
    assert figures["homing_error_deg"] < 0.05
    assert figures["rms_error_mm"] < 1.5
    assert abs(figures["drop_mm"]) < 3


def test_it_stays_up_when_stopped_or_abandoned_and_carries_on_when_armed_again():
    loop = delta_hil.build().with_params({"robot.initial_position": (0.0, 0.0, 0.40)})
    seen = {}

    @loop.process
    def operator(env):
        yield env.timeout(2.5)
        session.stop()
        seen["stopped"] = bench.plant.truth("robot.position")
        yield env.timeout(0.5)
        seen["held"] = bench.plant.truth("robot.position")
        session.rearm()
        yield env.timeout(2.0)
        seen["abandoned"] = bench.plant.truth("robot.position")
        bench.pacer.sleep(60.0)  # The host writes no more, so only the coupler's watchdog can act.
        seen["cut"] = bench.plant.truth("robot.position")
        session.finish()

    with hil.VirtualRig(delta_hil.build().replace(robot=loop["robot"]), delta_hil.rig(), lockstep=True) as bench:
        session = hil.Session(loop, bench, hold_on_trip=True)
        run = session.run(6.0)
    assert np.linalg.norm(seen["held"] - seen["stopped"]) < 0.01
    assert run["homing.following"].at(4.99)
    assert np.linalg.norm(seen["abandoned"] - run["path.position"].at(5.0)) < 0.003
    assert np.linalg.norm(seen["cut"] - seen["abandoned"]) < 0.03


def test_a_pause_in_mid_homing_cuts_on_time_and_homing_carries_on_when_armed_again():
    loop, seen = delta_hil.build(), {}

    @loop.process
    def operator(env):
        yield env.timeout(1.0)
        before = bench.plant.truth("robot.position")
        bench.pacer.sleep(1.0)
        seen["moved"] = np.linalg.norm(bench.plant.truth("robot.position") - before)
        yield env.timeout(0.3)
        session.rearm()

    with hil.VirtualRig(delta_hil.build(), delta_hil.rig(), lockstep=True) as bench:
        session = hil.Session(loop, bench, hold_on_trip=True)
        run = session.run(3.5)
        angles = bench.plant.truth("robot.angles")
    assert seen["moved"] < 0.03 and run.final["homing.homed"]
    assert np.abs(run.final["homing.angles"] - angles).max() < math.radians(0.2)
    trips = [each.text for each in run.events if "tripped" in each.text]
    assert len(trips) == 1 and "The outputs are safe" in trips[0]


def test_standing_still_with_the_brakes_released_is_no_stuck_sensor():
    feedback = swap(delta_hil.build(), delta_hil.rig()).feedback
    assert not feedback["robot.release"] and "robot.travel[0]" in feedback["robot.torques[0]"]


@pytest.mark.parametrize("position", [(0.0, 0.0, 0.38), (0.2, 0.1, 0.45), (-0.1, 0.15, 0.7)])
def test_homing_finds_the_angles_from_any_pose(position):
    run = tl.simulate(delta_hil.build(), 6.0, params={"robot.initial_position": position}, log=[])
    assert run.final["homing.homed"]
    assert np.abs(run.final["homing.angles"] - run.final["robot.angles"]).max() < math.radians(0.05)


@pytest.mark.parametrize(("angle", "message"), [(-1.0, "max_following_error"), (2.0, "stays closed")])
def test_a_broken_home_switch_stops_the_run(angle, message):
    with pytest.raises(tl.SimulationError, match=message):
        tl.simulate(delta_hil.build(), 20.0, params={"robot.switch_angle": angle}, log=[])


def test_the_brakes_hold_without_creeping_and_released_the_robot_falls_to_its_stops():
    robot = BrakedDeltaRobot()
    alone = tl.Scenario(robot=robot, off=Constant(value=[0.0] * 3), release=Constant(value=0.0))
    alone.connect("off", "robot.torques").connect("release", "robot.release")
    held = tl.simulate(alone, 10.0, log=["robot.travel"])
    assert np.abs(held["robot.travel"].at(10.0) - held["robot.travel"].at(1.0)).max() < 1e-7
    assert np.abs(held.final["robot.position"] - robot.initial_position).max() < 1e-4
    fallen = tl.simulate(alone, 3.0, params={"release.value": 1.0}, log=[]).final["robot.position"]
    assert robots.inverse_kinematics(fallen, robot) == pytest.approx(math.radians(88), abs=1e-3)
