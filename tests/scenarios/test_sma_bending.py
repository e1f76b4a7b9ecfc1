import numpy as np
import pytest

import twinloop as tl
from twinloop import hil
from twinloop.scenarios import sma_bending, sma_bending_hil
from twinloop.scenarios.job import Job


def test_the_loop_tracks_within_a_degree_and_the_figures_come_from_the_log(tmp_path):
    figures = sma_bending.run(Job(tmp_path))
    run = tl.load(tmp_path / "run.h5")
    time, reference = run["arm.angle"].time, run["reference.y"].to("deg").values
    counted = (time >= 30) | (np.floor(time) % 6 == 5)
    error = run["arm.angle"].to("deg").values - reference
    assert figures["rms_error_deg"] == pytest.approx(np.sqrt(np.mean(error[counted] ** 2)))
    assert figures["peak_error_deg"] == pytest.approx(np.abs(error[counted]).max())
    assert figures["whole_run_rms_deg"] == pytest.approx(np.sqrt(np.mean(error**2)))
    second_halves = run["arm.temperature"].values[:3000].reshape(5, 600)[:, 300:]
    assert figures["hold_swing_K"] == pytest.approx(np.ptp(second_halves, axis=1).max())
    assert figures["rms_error_deg"] < 1
    assert (len(time), reference.min(), reference.max()) == pytest.approx((6001, 22, 55))
    assert (run["controller.command"].values.min(), run["controller.command"].values.max()) == (0, 6)
    assert np.degrees(np.std(run["sensor.y"].values - run["arm.angle"].values)) == pytest.approx(0.2, rel=0.05)
    assert (tmp_path / "run.png").exists()


@pytest.mark.parametrize("seed", range(4))
def test_the_loop_hunts_only_with_a_short_integral_time(seed):
    def swing(params):
        return sma_bending.figures(tl.simulate(sma_bending.build(), 30.0, seed=seed, params=params))["hold_swing_K"]

    assert swing({}) < 7
    assert swing({"controller.ki": "3 V/(deg*s)", "sensor.std": 0.0}) > 20


def test_a_rig_with_no_thermometer_reports_no_temperature():
    run = hil.simulate(sma_bending.build(), 0.1, rig=sma_bending_hil.rig(), lockstep=True)
    assert "peak_temperature_K" not in sma_bending.figures(run)


def test_a_run_too_short_to_score_has_no_error():
    figures = sma_bending.figures(tl.simulate(sma_bending.build(), 1.0))
    assert figures["rms_error_deg"] is None and figures["hold_swing_K"] is None
