import numpy as np
import pytest

import twinloop as tl
from twinloop.scenarios import delta_ellipses, delta_handle, delta_tracking
from twinloop.scenarios.job import Job


def test_feedforward_cuts_the_tracking_error(tmp_path):
    rms = delta_tracking.run(Job(tmp_path, quick=True))["rms_mm"]
    assert rms["none"] == pytest.approx(1.046, rel=0.02)
    assert rms["linear"] == pytest.approx(0.148, rel=0.1)
    assert rms["winner"] < rms["none"]
    assert rms["blend"] < 0.13
    assert rms["exact"] < 0.01
    run = tl.load(tmp_path / "run.h5")
    robot, path = (run[f"{name}.position"].between(2.0).values[:-1] for name in ("robot", "path"))
    assert rms["blend"] == pytest.approx(1e3 * np.sqrt(3 * np.mean((robot - path) ** 2)))


def test_a_study_over_payload_and_friction_runs_on_the_scenario_as_it_is():
    vary = {"robot.payload": [0.0, 0.5, 1.0, 0.0], "robot.coulomb_friction": [0.3, 0.3, 0.3, 0.6]}
    study = tl.sweep(delta_tracking.build(), delta_tracking.UNTIL, vary=vary, scores=["rms.y"], workers=1)
    nominal, laden, heavy, sticky = 1e3 * study.final["rms.y"]
    assert nominal < 0.13 < min(laden, sticky)
    assert laden < heavy < 1.0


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
