import numpy as np
import pytest

import twinloop as tl
from twinloop.scenarios import delta_ellipses, delta_handle, delta_tracking
from twinloop.scenarios.job import Job


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    out = tmp_path_factory.mktemp("delta")
    return delta_tracking.run(Job(out, quick=True)), out


@pytest.mark.parametrize("name", delta_tracking.FEEDFORWARDS)
def test_the_figures_recompute_from_the_log_of_a_robot_with_encoders_and_a_lag(contest, name):
    figures, out = contest
    run = tl.load(out / f"{'run' if name == 'blend' else name}.h5")
    robot, path = (run[f"{each}.position"].between(2.0).values for each in ("robot", "path"))
    distance, torques = 1e3 * np.linalg.norm(robot - path, axis=1), run["pid.command"].values
    assert figures["rms_mm"][name] == pytest.approx(np.sqrt(np.mean(distance[:-1] ** 2)))
    assert figures["max_mm"][name] == pytest.approx(distance.max())
    assert figures["peak_torque_Nm"][name] == np.abs(torques).max()
    assert figures["torque_ripple_Nm"][name] == pytest.approx(np.std(torques[2001:] - torques[2000:-1]), rel=1e-3)
    counts = run["robot.angles"].values * 200_000 / (2 * np.pi)
    assert counts == pytest.approx(np.rint(counts), abs=1e-6)
    assert run.setup.params["robot.torque_lag"] == 0.002


@pytest.mark.parametrize("name", ["none", "blend"])
def test_each_pid_is_tuned_and_keeps_a_margin(contest, name):
    loop = delta_tracking.build(name, 0, delta_tracking.QUICK_CANDIDATES)

    def error(params):
        return 1e3 * tl.simulate(loop, delta_tracking.UNTIL, params=params, log=[]).final["rms.y"]

    tuned = contest[0]["rms_mm"][name]
    assert error({}) == pytest.approx(tuned)
    assert error({"pid.kp": 200.0, "pid.ki": 1000.0, "pid.kd": 8.0}) > 5 * tuned
    assert error({"robot.torque_lag": 0.004}) < 2 * tuned


def test_a_study_over_payload_and_friction_runs_on_the_scenario_as_it_is(contest):
    loop = delta_tracking.build("blend", 0, delta_tracking.QUICK_CANDIDATES)
    vary = {"robot.payload": [0.0, 0.5, 1.0, 0.0], "robot.coulomb_friction": [0.3, 0.3, 0.3, 0.6]}
    study = tl.sweep(loop, delta_tracking.UNTIL, vary=vary, scores=["rms.y"], workers=1)
    nominal, laden, heavy, sticky = 1e3 * study.final["rms.y"]
    assert nominal == pytest.approx(contest[0]["rms_mm"]["blend"], rel=0.1)
    assert nominal < min(laden, sticky)
    assert laden < heavy < 1.0


def test_no_two_of_the_training_tuning_and_test_paths_share_a_frequency():
    paths = delta_tracking.TRAINING_PATH, delta_tracking.TUNING_PATH, delta_tracking.TEST_PATH
    frequencies = [set(each.frequencies) for each in paths]
    assert len(set.union(*frequencies)) == sum(map(len, frequencies))


def test_the_untuned_loop_on_an_ideal_robot_gives_the_worked_errors():
    alone, exact = (
        tl.simulate(delta_tracking.tracking_loop(delta_tracking.TEST_PATH, name), 6.0, log=[]).final["rms.y"]
        for name in ("none", "exact")
    )
    assert (1e3 * alone, 1e3 * exact) == pytest.approx((1.046, 0.0042), rel=0.02)


def test_a_path_out_of_the_workspace_is_refused_before_it_runs(tmp_path):
    with pytest.raises(tl.ModelError, match=r"leaves the workspace at t = 0\.\d+ s: .* leg"):
        delta_tracking.run(Job(tmp_path, params={"path.centre": [-0.25, 0, 0.65]}))
    assert not list(tmp_path.iterdir())


def test_the_operator_moves_the_handle_and_the_sweep_finds_the_arm(tmp_path):
    figures = delta_handle.run(Job(tmp_path))
    x = 1e3 * tl.load(tmp_path / "run.h5")["robot.position"].at([0.5, 1.0])[:, 0]
    assert x == pytest.approx((25.4, 94.1), rel=0.03)
    assert [figures[name] for name in ("peak_x_mm", "final_x_mm", "peak_force_N")] == pytest.approx(
        (101.8, 100, 11), rel=0.01
    )
    assert figures["arm_response"]["magnitude_N_per_m"] == pytest.approx((363.2, 326.7, 1249.9), rel=0.01)
    assert figures["arm_response"]["phase_deg"] == pytest.approx((20.2, 90.1, 149.8), abs=1.5)


def test_the_ellipses_of_both_planes_are_drawn_and_listed(tmp_path):
    figures = delta_ellipses.run(Job(tmp_path))
    assert figures["z_450_mm"]["largest_area_N2"] == pytest.approx(59.14, abs=0.01)
    assert [figures["z_650_mm"][f"{end}_area_N2"] for end in ("least", "largest")] == pytest.approx(
        (24.87, 27.91), abs=0.01
    )
    assert len(np.loadtxt(tmp_path / "ellipses.csv", delimiter=",", skiprows=1)) == sum(
        each["points"] for each in figures.values()
    )
    assert {each.stem for each in tmp_path.glob("*.png")} == {"ellipses", "ellipsoids", "workspace"}
