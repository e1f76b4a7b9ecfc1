from twinloop.scenarios import sma_antagonist, sma_bias_spring
from twinloop.scenarios.job import Job


def test_the_bias_spring_rig_settles_on_each_hold(tmp_path):
    figures = sma_bias_spring.run(Job(tmp_path))
    assert figures["rms_error_mm"] < 0.05
    assert figures["peak_temperature_K"] < 390


def test_the_antagonists_settle_on_each_hold(tmp_path):
    figures = sma_antagonist.run(Job(tmp_path))
    assert figures["rms_error_deg"] < 0.5
    assert figures["peak_temperature_K"] < 390
