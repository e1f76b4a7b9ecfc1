import twinloop as tl
from twinloop.scenarios import sma_mpc
from twinloop.scenarios.job import Job


def test_preview_halves_the_tuned_pids_error_within_the_temperature_limit(tmp_path):
    figures = sma_mpc.run(Job(tmp_path, quick=True))
    assert figures["rms_mpc_deg"] < 0.5 * figures["rms_pid_deg"] < 1.6
    limit = figures["temperature_limit_K"]
    assert figures["peak_temperature_mpc_K"] < limit < figures["peak_temperature_pid_K"]
    assert figures["peak_temperature_mpc_no_preview_K"] < limit
    assert tl.load(tmp_path / "mpc.h5")["mpc.status"].values.max() <= 1


def test_a_limit_that_puts_the_reference_out_of_reach_holds_within_the_margin():
    run = tl.simulate(sma_mpc.build(), 25.0, seed=1, params={"mpc.output_upper": "340 K"})
    assert 339.0 < run["arm.temperature"].values.max() < 340.0 + sma_mpc.MARGIN
