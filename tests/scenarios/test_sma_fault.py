import pytest

import twinloop as tl
from twinloop.scenarios import sma_fault
from twinloop.scenarios.job import Job


def test_the_supervisor_rides_out_the_draught_and_cuts_the_power_in_time(tmp_path):
    figures = sma_fault.run(Job(tmp_path))
    assert figures["peak_temperature_K"] < figures["temperature_limit_K"] == 390 < figures["peak_unsupervised_K"]
    assert not figures["tripped_without_faults"]
    run = tl.load(tmp_path / "run.h5")
    notes = [event.text for event in run.events if event.kind == "note"]
    assert notes == ["draught begins", "draught ends", "sensor sticks", "power cut"]
    assert not run["controller.command"].between(figures["trip_time_s"]).values.any()


@pytest.mark.parametrize("begin", [0.0, 0.3, 5.0, 6.1, 12.2, 17.0, 27.0, 43.0])
def test_the_wire_is_safe_whenever_the_sensor_sticks(begin):
    run = tl.simulate(sma_fault.build(faulty=False), sma_fault.UNTIL, params={"stuck.begin": begin})
    assert run["arm.temperature"].values.max() < 390


def test_no_noise_trips_a_healthy_loop():
    loop = sma_fault.build(faulty=False)
    assert [sma_fault.trip_time(tl.simulate(loop, sma_fault.UNTIL, seed=seed, log=[])) for seed in range(8)] == [
        None
    ] * 8
