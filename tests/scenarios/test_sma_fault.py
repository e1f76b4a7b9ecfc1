import numpy as np
import pytest

import twinloop as tl
from twinloop.scenarios import sma_fault
from twinloop.scenarios.job import Job


def test_the_supervisor_rides_out_the_draught_and_cuts_the_power_in_time(tmp_path):
    figures = sma_fault.run(Job(tmp_path, quick=True))
    assert figures["peak_temperature_K"] < figures["temperature_limit_K"] == 390 < figures["peak_unsupervised_K"]
    assert not figures["tripped_without_faults"]
    run = tl.load(tmp_path / "run.h5")
    notes = [event.text for event in run.events if event.kind == "note"]
    assert notes == ["draught begins", "draught ends", "sensor sticks", "power cut"]
    assert not run["controller.command"].between(figures["trip_time_s"]).values.any()

    spread = figures["spread"]
    assert spread["false_trips"] == spread["overheated_with_faults"] == spread["failed_to_run"] == 0
    assert spread["overheated_with_faults_unsupervised"] > spread["members"] / 2

    # The counts are those that the members' own logs give.
    study = tl.load(tmp_path / "spread_faulty.h5")
    draws = [{path: values[k] for path, values in study.draws.items()} for k in range(study.members)]
    logged = {"log": ["arm.temperature"]}
    runs = [tl.simulate(sma_fault.build(), 60.0, params=each, member=k, **logged) for k, each in enumerate(draws)]
    assert spread["tripped_with_faults"] == sum(sma_fault.trip_time(each) is not None for each in runs)
    assert spread["peak_with_faults_K"] == pytest.approx(max(each["arm.temperature"].values.max() for each in runs))


@pytest.mark.parametrize("prestrain", [0.018, 0.027])
def test_the_gauge_finds_the_martensite_of_an_arm_that_it_does_not_know(prestrain):
    params = {"arm.prestrain": prestrain, "arm.bending_stiffness": 1.5e-4, "arm.diameter": 0.12e-3}
    run = tl.simulate(sma_fault.build(faulty=False), 30.0, params=params)
    error = run["gauge.martensite"].values - run["arm.martensite"].values
    assert np.median(abs(error)) < 0.015


@pytest.mark.parametrize("begin", [0.0, 0.3, 5.0, 6.1, 12.2, 17.0, 27.0, 43.0])
def test_the_wire_is_safe_whenever_the_sensor_sticks(begin):
    run = tl.simulate(sma_fault.build(faulty=False), sma_fault.UNTIL, params={"stuck.begin": begin})
    assert run["arm.temperature"].values.max() < 390


@pytest.mark.parametrize("begin", [np.inf, 13.0, 32.0])
def test_the_arm_that_runs_hottest_is_safe_too(begin):
    corner = {"cooling_rate": 0.8, "heating_gain": 1.2, "prestrain": 0.8, "bending_stiffness": 1.2}
    loop = sma_fault.build(faulty=False)
    params = {f"arm.{name}": getattr(loop["arm"], name) * by for name, by in corner.items()}
    run = tl.simulate(loop, sma_fault.UNTIL, params=params | {"arm.ambient_temperature": 300.0, "stuck.begin": begin})
    assert run["arm.temperature"].values.max() < 390
    assert np.isfinite(begin) or sma_fault.trip_time(run) is None
