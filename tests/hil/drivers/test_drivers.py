"""Each driver's channels and traps, through its real client library, against its virtual far end."""

import contextlib
import math
import socket
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from needs import eventually, need_modules, need_pty

from twinloop.hil import NI, Actuator, Arduino, DeviceError, Guard, Modbus, Rig, Scpi, Sensor, SerialLines
from twinloop.hil.virtual.rig import redirected, serve_device

SLOW = {"period": 1.0, "timeout": 5.0, "accept_no_watchdog": True}
WIDE = {"min": -1e6, "max": 1e6}


@contextlib.contextmanager
def served(driver, sensors, actuators, plant, pty=False):
    need_pty(pty)
    rig = Rig(devices={"box": driver}, sensors=sensors, actuators=actuators, longest_stall=60.0)
    with contextlib.closing(serve_device(rig, "box", plant, pty=pty)) as far:
        yield redirected(rig, {"box": far}), far


def exchange(guard, *commands):
    """The readings, after the commands have been written."""
    t = guard.time + 10.0
    guard.sense(t)
    guard.apply(commands)
    guard.sense(t + 5.0)
    assert guard.armed, guard.trips
    return [each.value for each in guard.readings]


def test_ni_reads_and_writes_every_kind_of_channel():
    need_modules("nidaqmx", "grpc")
    card = NI(card="Dev1", thermocouples={"ai3": "K"}, encoders={"ctr1": 90}, pulsed=["ai1", "ai2"], **SLOW)
    sensors = {
        "p.volts": Sensor(channel="ai0", **WIDE),
        "p.heat": Sensor(channel="ai3", **WIDE),
        "p.angle": Sensor(channel="ctr1", **WIDE),
        "p.switch": Sensor(channel="port0/line1", **WIDE),
        "p.ohms": Sensor(channel="ai1", over="ai2", gain=10.0, **WIDE),
    }
    actuators = {
        "p.level": Actuator(channel="ao1", min=-5, max=5, safe=-1),
        "p.relay": Actuator(channel="port1/line0", min=0, max=1, safe=0),
        "p.duty": Actuator(channel="ctr0", min=0, max=1, safe=0),
    }
    plant = {"p.volts": 1.2345, "p.heat": 81.5, "p.angle": 12.3, "p.switch": 1.0, "p.ohms": 42.0}
    with served(card, sensors, actuators, plant) as (rig, far):
        with Guard(rig) as guard:
            guard.arm()
            assert far.terminals.outputs["ctr0"] == pytest.approx(0.004)
            assert exchange(guard, 2.5, 1.0, 0.3) == pytest.approx([1.2345, 81.5, 12.0, 1.0, 42.0], rel=2e-4)
            for duty, given in ((0.3, 0.3), (1.0, 1 - 2.01 * 100 / 80e6), (0.0, 0.004)):
                wanted = pytest.approx({"ao1": 2.5, "port1/line0": 1.0, "ctr0": given})
                assert eventually(lambda: exchange(guard, 2.5, 1.0, duty) and far.terminals.outputs == wanted)  # noqa: B023
        assert far.terminals.outputs == {"ao1": -1.0, "port1/line0": 0.0, "ctr0": 0.0}


def test_ni_keeps_two_ticks_from_either_end_of_the_duty():
    need_modules("nidaqmx", "grpc")
    actuators = {"p.u": Actuator(channel="ctr0", min=0, max=1, safe=0)}
    with served(NI(card="Dev1", pwm_frequency=20e3, **SLOW), {}, actuators, {}) as (rig, far):
        with Guard(rig) as guard:
            guard.arm()
            for duty, ticks in ((1.0, 3998), (4e-4, 0), (6e-4, 2.4), (0.0, 0)):
                exchange(guard, duty)
                assert far.terminals.outputs["ctr0"] * 4000 == pytest.approx(ticks, abs=0.02)
        rig.devices["box"].pwm_frequency = 30e6
        with pytest.raises(DeviceError, match="not supported"):
            Guard(rig).open()


@pytest.mark.parametrize(
    ("channel", "ranges", "message"), [("ai16", {}, "does not exist"), ("ai0", {"ai0": 20}, "no range")]
)
def test_ni_refuses_a_channel_or_range_that_the_card_lacks(channel, ranges, message):
    need_modules("nidaqmx", "grpc")
    card, sensors = NI(card="Dev1", ranges=ranges, **SLOW), {"p.y": Sensor(channel=channel)}
    with served(card, sensors, {}, {}) as (rig, _), pytest.raises(DeviceError, match=message):
        Guard(rig).open()


@pytest.mark.parametrize(("word_order", "words"), [("big", [0xFFFE, 0x7960]), ("little", [0x7960, 0xFFFE])])
def test_modbus_carries_every_type(word_order, words):
    module = Modbus(host="unused", word_order=word_order, **SLOW)
    assert module.register("input:0:int32").encode(-100_000) == words
    values = {"input:0:int32": -100_000, "holding:9:float32": 1.5, "input:4:int16": -7, "discrete:19": 1, "coil:1": 0}
    sensors = {f"p.y{k}": Sensor(channel=name, **WIDE) for k, name in enumerate(values)}
    written = {"holding:0": 65_535, "holding:2:float32": -2.25, "coil:3": 1}
    actuators = {
        f"p.u{k}": Actuator(channel=name, min=min(value, 0), max=max(value, 0), safe=0)
        for k, (name, value) in enumerate(written.items())
    }
    plant = dict(zip(sensors, values.values(), strict=True))
    with served(module, sensors, actuators, plant) as (rig, far), Guard(rig) as guard:
        guard.arm()
        assert exchange(guard, *written.values()) == list(values.values())
        assert far.terminals.outputs == written
        guard.close()
        with pytest.raises(DeviceError, match="refused input:2"):
            Guard(rig.replace(sensors={"p.y": Sensor(channel="input:2", **WIDE)})).open()


@pytest.mark.parametrize("pty", [False, True])
def test_scpi_speaks_a_dialect_and_a_late_reply_answers_no_later_query(pty):
    need_modules("pyvisa", "pyvisa_py")
    supply = Scpi(resource="unused", setters={"current": "ISET1:{}"}, setup=["VSET1:6"], **SLOW | {"timeout": 1.0})
    sensors = {"p.i": Sensor(channel="current", **WIDE), "p.v": Sensor(channel="voltage", **WIDE)}
    actuators, plant = {"p.u": Actuator(channel="current", min=0, max=1, safe=0)}, {"p.i": 0.2, "p.v": 4.0}
    with served(supply, sensors, actuators, plant, pty) as (rig, far), Guard(rig) as guard:
        guard.arm()
        assert (exchange(guard, 0.25), plant["p.u"]) == ([0.2, 4.0], 0.25)
        far.stall(1.5)
        guard.sense(100.0)
        assert (guard.armed, guard.state(), plant["p.u"]) == (False, "The outputs are safe.", 0.0)
        guard.arm()
        assert exchange(guard, 0.5) == [0.2, 4.0]
        plant["p.v"] = 9.91e37
        guard.sense(200.0)
        assert guard.trips[-1].cause == "p.v read nan"


def test_scpi_does_not_switch_on_after_a_setup_command_is_refused():
    need_modules("pyvisa", "pyvisa_py")
    actuators = {"p.u": Actuator(channel="current", min=0, max=1, safe=0.1)}
    with served(Scpi(resource="unused", **SLOW), {}, actuators, {}) as (rig, far):
        rig.devices["box"].setup = ["VLOT 6"]
        far.terminals.history.clear()
        with Guard(rig) as guard, pytest.raises(DeviceError, match="Undefined header"):
            guard.arm()
        assert set(far.terminals.history) == {("current", 0.0)}


def test_scpi_does_not_call_the_output_safe_when_its_off_command_is_refused():
    need_modules("pyvisa", "pyvisa_py")
    actuators = {"p.u": Actuator(channel="current", min=0, max=1, safe=0)}
    with served(Scpi(resource="unused", **SLOW), {}, actuators, {}) as (rig, _):
        rig.devices["box"].off = "OUT0"
        with pytest.raises(DeviceError, match=r"OUT0.*Undefined header"):
            Guard(rig).open()


@pytest.mark.parametrize("settings", [{"select": "INST:NSEL 2"}, {"setup": ["INST:NSEL 2", "VOLT 6"]}])
def test_scpi_selects_its_channel_in_every_message_and_reads_off_back(settings):
    need_modules("pyvisa", "pyvisa_py")
    supply = Scpi(resource="unused", **settings, **SLOW)
    with served(supply, {}, {"p.u": Actuator(channel="current", min=0, max=1, safe=0)}, {}) as (rig, far):
        heard, respond = [], far.respond
        far.respond = lambda: heard.extend(bytes(far.received).splitlines()) or respond()
        with Guard(rig) as guard:
            guard.arm()
            exchange(guard, 0.25)
        addressed = [each for each in heard if any(word in each for word in (b"CURR", b"VOLT", b"OUTP"))]
        assert all(each.removeprefix(b"*CLS;:").startswith(b"INST:NSEL 2;:") for each in addressed)
        assert addressed[-1] == b"INST:NSEL 2;:OUTP?"

        far.model = far.model._replace(show_state=lambda *_: "1")
        with pytest.raises(DeviceError, match="still on"):
            Guard(rig).open()


def test_scpi_reads_each_reply_before_asking_again_and_undoes_what_the_setup_did_to_the_setpoint():
    need_modules("pyvisa", "pyvisa_py")
    supply = Scpi(resource="unused", setup=["CURR 0.9"], on=":OUTP ON", error_query=":SYST:ERR?", **SLOW)
    with served(supply, {}, {"p.u": Actuator(channel="current", min=0, max=1, safe=0)}, {}) as (rig, far):
        heard, respond = [], far.respond
        far.respond = lambda: heard.append(bytes(far.received)) or respond()
        with Guard(rig) as guard:
            guard.arm()
        assert {value for _, value in far.terminals.history} == {0.0}
        assert all(each.count(b"?") < 2 and b"::" not in each for each in heard)


@pytest.mark.parametrize(
    ("sent", "settings", "expected"),
    [
        (b"345,6\r\n1.5,-2e3\r\n7,8", {}, [1.5, -2000.0]),
        (b"345,6\r\n", {}, [None, None]),
        (b"\nA0:1.5\tforce2 = - 3.25 N\nready\n" * 2, {}, [1.5, -3.25]),
        (b"\r12g .5mm\r" * 2, {}, [12.0, 0.5]),
        (b"\n1,5;2,25\n", {}, [None, None]),
        (b"\n1,5;2,25\n", {"decimal_comma": True}, [1.5, 2.25]),
        (b"\n1 nan\n", {}, [1.0, math.nan]),
        (b"\nversion 2 of 2019\n", {}, [None, None]),
        (b"\nST 1 2\nST 1 2\nUS 3 4\nUS 5 6\n", {}, [5.0, 6.0]),
        (b"\n1 2 g\n1 2 g\n3 4 kg\n3 4 kg\n", {}, [1.0, 2.0]),
    ],
)
def test_lines_give_the_newest_whole_reading(sent, settings, expected):
    sensor = SerialLines(port="loop://", baud=9600, period=0.1, columns=2, **settings)
    sensor.open(["1", "2"], [])
    sensor._serial.write(sent)
    assert sensor.read() == pytest.approx(expected, nan_ok=True)
    assert sensor.read() == [None, None]
    sensor.close()


def test_lines_come_from_a_virtual_sensor_on_a_pty():
    scale, sensors = SerialLines(port="unused", baud=9600, columns=2, **SLOW), {"p.y": Sensor(channel="2", gain=2.0)}
    with served(scale, sensors, {}, {"p.y": 12.5}, pty=True) as (rig, _), Guard(rig) as guard:
        guard.refresh()
        assert guard.readings[0].value == 12.5


def test_the_virtual_arduino_quantises_and_gives_no_current_between_pulses():
    sensors = {"p.y": Sensor(channel="a2", **WIDE), "p.ohms": Sensor(channel="voltage", over="current", **WIDE)}
    actuators, board = {"p.u": Actuator(channel="pwm", min=0, max=1, safe=0)}, Arduino(port="-", watchdog=2.0, **SLOW)
    with served(board, sensors, actuators, {"p.y": 1.2345, "p.ohms": 0.5}, pty=True) as (rig, _), Guard(rig) as guard:
        assert rig.devices["box"].read() == [253 * 5 / 1024, None, None]
        guard.arm()
        assert guard.readings[1].value == pytest.approx(0.5, abs=1e-3)


@pytest.fixture
def closed_port():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("module", "channel", "make"),
    [
        ("serial", "a2", lambda port: Arduino(port=f"socket://127.0.0.1:{port}")),
        ("nidaqmx", "ai0", lambda port: NI(card="Dev1", server=f"127.0.0.1:{port}", period=0.1)),
        ("pyvisa", "current", lambda port: Scpi(resource=f"TCPIP::127.0.0.1::{port}::SOCKET", period=0.1)),
        ("pymodbus.client", "input:0", lambda port: Modbus(host="127.0.0.1", port=port, period=0.1)),
    ],
)
def test_an_absent_device_or_library_is_refused(module, channel, make, closed_port, monkeypatch):
    need_modules(module.partition(".")[0])
    rig = Rig(devices={"box": make(closed_port)}, sensors={"y": Sensor(channel=channel)})
    with pytest.raises(DeviceError, match=r"Cannot open box.*Nothing was energised"):
        Guard(rig).open()
    if module not in ("serial", "pymodbus.client"):  # Those come with every install.
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(DeviceError, match="pip install"):
            Guard(rig).open()


@pytest.mark.parametrize(("code", "advice"), [(4, "exception 4.*watchdog.*Reset"), (2, "exception 2. Addresses")])
def test_a_modbus_exception_names_its_likely_cause(code, advice):
    actuators = {"p.u": Actuator(channel="holding:0", min=0, max=1, safe=0)}
    reply = SimpleNamespace(isError=lambda: True, exception_code=code)
    with served(Modbus(host="unused", **SLOW), {}, actuators, {}) as (rig, _), Guard(rig):
        module = rig.devices["box"]
        with (
            patch.object(module._client, "write_register", return_value=reply),
            pytest.raises(DeviceError, match=advice),
        ):
            module.write([1.0])
