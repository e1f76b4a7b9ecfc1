import pytest

import twinloop as tl
from twinloop.blocks import Constant, Playback
from twinloop.scenarios import sma_antagonist, sma_bias_spring, staircases
from twinloop.scenarios.job import Job


def test_the_bias_spring_rig_settles_on_each_hold(tmp_path):
    figures = sma_bias_spring.run(Job(tmp_path))
    assert figures["rms_error_mm"] < 0.05
    assert figures["peak_temperature_K"] < 390


def test_the_antagonists_settle_on_each_hold(tmp_path):
    figures = sma_antagonist.run(Job(tmp_path))
    assert figures["rms_error_deg"] < 0.5
    assert figures["overshoot_deg"] < 1.5
    assert figures["peak_temperature_K"] < 390


def test_overshoot_counts_only_passing_the_reference_in_the_direction_of_its_step():
    rig = tl.Scenario(
        reference=staircases.staircase([5.0, 1.0], "mm"),
        slider=Playback(time=[0, 1, 2, 10, 11, 12], values=[0, 5.5, 5, 5, 0.25, 1], unit="mm", period=0.01),
        off=Constant(value=0.0),
        wire=staircases.WIRE,
    )
    rig.connect("off", "wire.current").connect("slider", "wire.applied_stroke")
    figures = staircases.figures(tl.simulate(rig, 19.0), "slider.y", "mm", ["wire"])
    assert figures["overshoot_mm"] == pytest.approx(0.75)
    assert figures["rms_error_mm"] == pytest.approx(0.0, abs=1e-12)
    # A second in which the error goes straight from a to b adds (a² + ab + b²)/3.
    squares = sum(a * a + a * b + b * b for a, b in [(-5, 0.5), (0.5, 0), (4, -0.75), (-0.75, 0)]) / 3
    assert figures["whole_run_rms_mm"] == pytest.approx((squares / 19) ** 0.5, rel=0.01)
