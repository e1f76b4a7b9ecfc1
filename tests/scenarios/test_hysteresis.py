from twinloop.scenarios import hysteresis_compensation, msma_comparison, preisach_comparison
from twinloop.scenarios.job import Job


def test_the_network_predicts_minor_loops_best(tmp_path):
    figures = preisach_comparison.run(Job(tmp_path))
    errors = figures["mean_error"]
    assert figures["training_points"] == 153
    assert errors["ann"] < min(errors["table"], 0.6)
    assert errors["table"] < errors["shirley"] < 1.0


def test_the_kernel_model_beats_kp(tmp_path):
    figures = msma_comparison.run(Job(tmp_path, quick=True))
    assert figures["worst_gain_percent"] >= 11
    assert figures["worst_unseen_ratio"] <= 0.5


def test_the_inverse_cuts_the_tracking_error_threefold(tmp_path):
    figures = hysteresis_compensation.run(Job(tmp_path, quick=True))
    for plant in ("sma", "msma"):
        assert figures["rms_pid"][plant] >= 3 * figures["rms_compensated"][plant]
