"""Modules whose watchdog latches. The module and the driver share a clock that only the test moves."""

import contextlib
import dataclasses
from types import SimpleNamespace

import pytest
from needs import eventually

from twinloop import ModelError
from twinloop.hil import Actuator, DeviceError, Guard, Modbus, Rig, Sensor
from twinloop.hil.drivers import modbus
from twinloop.hil.pacer import LockStep
from twinloop.hil.virtual.rig import redirected, serve_device

MODULES = {
    "Beckhoff": {"profile": "Beckhoff"},
    "WAGO": {"profile": "WAGO"},
    "other": {"watchdog_reset": [[300, 1], [300, 0]]},
}
SAFE = "The outputs are safe."


def rig_of(safe=0, **settings):
    return Rig(
        devices={"box": Modbus(**{"host": "unused", "period": 0.1, "timeout": 30.0, "watchdog": 0.5} | settings)},
        sensors={f"p.y{k}": Sensor(channel=f"input:{k}", min=0, max=9) for k in range(2)},
        actuators={f"p.u{k}": Actuator(channel=f"holding:{k}", min=0, max=9, safe=safe) for k in range(2)},
        longest_stall=1e6,
    )


@pytest.fixture(params=MODULES)
def bench(request, monkeypatch):
    rig, clock, plant = rig_of(**MODULES[request.param]), LockStep(), {"p.y0": 3, "p.y1": 4}
    monkeypatch.setattr(modbus, "time", SimpleNamespace(perf_counter=clock.now))

    def step(guard):
        guard.sense(guard.time + 1.0)
        guard.apply([5.0, 6.0])

    def pause():
        clock.sleep(0.6)
        assert eventually(lambda: far.watchdog.latched and plant["p.u0"] == plant["p.u1"] == 0)

    with contextlib.closing(serve_device(rig, "box", plant, pacer=clock)) as far:
        yield SimpleNamespace(
            rig=redirected(rig, {"box": far}), far=far, clock=clock, plant=plant, step=step, pause=pause
        )


def test_a_pause_trips_by_name_with_safe_outputs_and_arming_resets_the_latch(bench):
    for _ in range(2):  # The second run finds the latch that the first has left.
        with Guard(bench.rig, bench.clock) as guard:
            guard.arm()
            bench.step(guard)
            assert (bench.plant["p.u0"], bench.plant["p.u1"]) == (5, 6)
            bench.pause()
            bench.step(guard)
            assert "0.5 s watchdog has probably expired" in guard.trips[0].cause and guard.state() == SAFE
            bench.pause()
            bench.step(guard)
            assert not guard.links[0].failed and bench.plant["p.u0"] == 0
            bench.pause()
            guard.arm()
            bench.step(guard)
            assert guard.armed and [each.value for each in guard.readings] == [3, 4] and bench.plant["p.u0"] == 5
        bench.pause()


def test_reads_do_not_feed_the_watchdog(bench):
    with Guard(bench.rig, bench.clock) as guard:
        guard.arm()
        bench.step(guard)
        for _ in range(3):
            bench.clock.sleep(0.2)
            guard.sense(guard.time + 1.0)
        assert not guard.armed


@pytest.mark.parametrize("bench", ["other"], indirect=True)
def test_with_no_way_to_reset_it_a_latch_is_safe_only_if_it_had_time_to_expire(bench, monkeypatch):
    monkeypatch.setattr("twinloop.hil.safety.links.PATIENCE", 0.0)
    rig = bench.rig.replace(devices={"box": dataclasses.replace(bench.rig.devices["box"], watchdog_reset=[])})
    with Guard(rig, bench.clock) as guard:
        guard.arm()
        bench.step(guard)
        bench.far.watchdog.latched = True  # As when the module has failed in another way.
        bench.step(guard)
        assert "MAY STILL BE LIVE" in guard.state()
        bench.pause()
        with pytest.raises(DeviceError, match=r"exception 4.*watchdog_reset.*The outputs are safe"):
            guard.arm()


@pytest.mark.parametrize("bench", ["Beckhoff"], indirect=True)
def test_neighbours_share_a_request_unless_the_module_refuses_that(bench):
    with Guard(bench.rig, bench.clock) as guard:
        guard.arm()
        named, asked = bench.far._named, []
        bench.far._named = lambda *request: asked.append(request) or named(*request)
        bench.step(guard)
        assert asked == [(4, 0, 2), (16, 0, 2)]
        bench.far._named = lambda *request: named(*request) if request[2] == 1 else []
        bench.plant |= {"p.y1": 7, "p.u1": None}
        bench.step(guard)
        assert guard.armed and (guard.readings[1].value, bench.plant["p.u1"]) == (7, 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"profile": "WAGO", "watchdog": 0.25}, "steps of 0.1 s"),
        ({"profile": "WAGO", "watchdog": None}, "give watchdog"),
        ({"profile": "WAGO", "safe": 1}, "watchdog sets holding:0 to 0"),
        ({"watchdog_reset": [[1]]}, "pairs"),
    ],
)
def test_a_watchdog_that_could_not_work_is_refused(settings, message):
    with pytest.raises(ModelError, match=message):
        rig_of(**settings)
