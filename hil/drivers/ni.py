"""National Instruments cards, through nidaqmx: on this machine, or on an NI gRPC device server."""

import functools
import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from twinloop.errors import ModelError
from twinloop.extras import require
from twinloop.hil.driver import SWITCH, Channel, Driver, attempt_all

UPDATE_TOO_SOON = -200301
_NAME = re.compile(r"(ai|ao|ctr)\d+|(port)\d+/line\d+")
_SETTLING = 10e-6
_CONVERSION = 10e-6
_MIN_TICKS = 2.01
"""A counter stays high and low for at least two ticks of its timebase. The rest allows for rounding."""
_BUFFER_TIME = 10.0
_TRANSFER_TIME = 0.002
_REMOTE_BUSES = ("USB", "TCPIP", "COMPACT_DAQ")
_SETUP_TIMEOUT = 5.0


@dataclass(kw_only=True)
class NI(Driver):
    """Inputs are `aiN` in volts (degC for a thermocouple), `portN/lineM`, and `ctrN` as an encoder in degrees.
    Outputs are `aoN` in volts, `portN/lineM`, and `ctrN` as a PWM duty."""

    card: str
    """Its name in NI MAX, such as "Dev1"."""
    server: str = ""
    """The "host:port" of an NI gRPC device server; left out, the driver that is installed on this machine."""
    ranges: dict[str, float | list[float]] = field(default_factory=dict)
    """The ± volts, or the [low, high], of each analog channel that is not ±10 V."""
    terminals: Literal["DEFAULT", "RSE", "NRSE", "DIFF"] = "DEFAULT"
    thermocouples: dict[str, Literal["B", "E", "J", "K", "N", "R", "S", "T"]] = field(default_factory=dict)
    cold_junction: float | None = None
    """In degC, for a card with no sensor for it."""
    encoders: dict[str, int] = field(default_factory=dict)
    """The pulses in a turn of the quadrature encoder on each counter."""
    pwm_frequency: float = 100.0
    pulsed: list[str] = field(default_factory=list)
    """Analog inputs that are only valid during the PWM pulse. The counter then triggers each buffered scan."""

    def check(self) -> None:
        self.require_positive("pwm_frequency")
        for setting, kinds in (("ranges", "ai ao"), ("thermocouples", "ai"), ("pulsed", "ai"), ("encoders", "ctr")):
            for name in getattr(self, setting):
                if kind_of(name) not in kinds.split():
                    raise ModelError(f"{setting} names {name!r}, but takes channels such as {kinds.split()[0]}0.")
        for name in self.ranges:
            if len(ends := self._range(name)) != 2 or ends[0] >= ends[1]:
                raise ModelError(f"the range of {name} must be a number above 0, or two such as [0, 5].")
        if min(self.encoders.values(), default=1) <= 0:
            raise ModelError("encoders must be above 0.")

    def shortest_period(self, inputs: Sequence[str], outputs: Sequence[str]) -> float:
        if shared := set(inputs) & set(outputs):
            raise ValueError(f"{shared.pop()} cannot be both an input and an output.")
        counters = _of_kind("ctr", outputs)
        if len(counters) > 1 and set(inputs) & set(self.pulsed):
            raise ValueError("pulsed inputs follow one counter, so the card can have only one PWM output.")
        return 1 / self.pwm_frequency if counters else 0.0

    def channel(self, name: str, output: bool) -> Channel:
        kind = kind_of(name)
        if kind == "port":
            return SWITCH
        if kind == "ctr" and output:
            pulse = _SETTLING + (len(self.pulsed) + 1) * _CONVERSION
            return Channel(0.0, 1.0, pwm=True, sensing_duty=pulse * self.pwm_frequency)
        if name in self.encoders:
            return Channel(step=90 / self.encoders[name], unit="deg")
        if kind != ("ao" if output else "ai"):
            usual = "ao0, ctr0 or port0/line0" if output else "ai0, port0/line0, or a counter that is in encoders"
            raise ValueError(f"Name one like {usual}.")
        if name in self.thermocouples:
            return Channel(unit="degC")
        low, high = self._range(name)
        return Channel(low, high, (high - low) / 2**16, pulsed=name in self.pulsed)

    def open(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._tasks: list[Any] = []
        self._link: Any = None
        self._ni = require("nidaqmx", "ni")
        self._inputs, self._outputs = inputs, outputs
        self._deadline = max(_SETUP_TIMEOUT, self.timeout)
        if self.server:
            self._link = self._connect()
        self._readers: list[Callable[[], dict[str, float]]] = []
        self._writers: list[Callable[[dict[str, float]], None]] = []
        self._duties = dict.fromkeys(_of_kind("ctr", outputs), 0.0)
        self._margins: dict[str, float] = {}
        self._open_outputs()
        self._open_analog_inputs()
        self._open_other_inputs()
        self._deadline = self.timeout

    def arm(self, highest: Sequence[float]) -> None:
        self._deadline = max(_SETUP_TIMEOUT, self.timeout)
        try:
            self._trigger_scans(True)
        finally:
            self._deadline = self.timeout

    def read(self) -> list[float | None]:
        values: dict[str, float] = {}
        for reader in self._readers:
            values |= reader()
        return [values.get(name) for name in self._inputs]

    def write(self, values: Sequence[float]) -> None:
        by_name = dict(zip(self._outputs, values, strict=True))
        for writer in self._writers:
            writer(by_name)

    def make_safe(self, values: Sequence[float]) -> None:
        by_name = dict(zip(self._outputs, values, strict=True))
        attempt_all(functools.partial(writer, by_name) for writer in self._writers)
        self._trigger_scans(False)

    def reconnect(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Keep the tasks, since only they can stop what they started; gRPC reconnects by itself."""

    def close(self) -> None:
        try:
            attempt_all(task.close for task in self._tasks)
        finally:
            if self._link is not None:
                self._link.close()

    def _range(self, name: str) -> Sequence[float]:
        given = self.ranges.get(name, 10.0)
        return given if isinstance(given, Sequence) else (-given, given)

    def _connect(self) -> Any:
        grpc, driver = require("grpc", "ni"), self

        class Deadline(grpc.UnaryUnaryClientInterceptor):  # type: ignore[name-defined,misc]
            """nidaqmx only tells the server of its timeout, so a hung server would block it for ever."""

            def intercept_unary_unary(self, proceed: Any, details: Any, request: Any) -> Any:
                return proceed(details._replace(timeout=driver._deadline), request)

        options = [(f"grpc.{each}_reconnect_backoff_ms", 100) for each in ("initial", "max")]
        link = grpc.insecure_channel(self.server, [*options, ("grpc.enable_http_proxy", 0)])
        return grpc.intercept_channel(link, Deadline())

    def _task(self, purpose: str) -> Any:
        name, options = re.sub(r"\W", "-", f"twinloop {self.card} {purpose}"), None
        if self.server:
            # A server keeps a dead client's tasks running, and their channels reserved. The name finds them again.
            options = self._ni.GrpcSessionOptions(self._link, name)
            self._ni.Task(name, grpc_options=options).close()
        self._tasks.append(self._ni.Task(name, grpc_options=options))
        return self._tasks[-1]

    def _stream(self, task: Any, kind: str) -> Any:
        reading = kind.endswith("Reader")
        module = require(f"nidaqmx.stream_{'readers' if reading else 'writers'}", "ni")
        stream = getattr(module, kind)(task.in_stream if reading else task.out_stream)
        stream.verify_array_shape = False  # The check costs a request at every call.
        return stream

    def _open_outputs(self) -> None:
        for name in self._duties:
            task = self._task(name)
            channel = task.co_channels.add_co_pulse_chan_freq(f"{self.card}/{name}", freq=self.pwm_frequency)
            task.timing.cfg_implicit_timing(self._ni.constants.AcquisitionType.CONTINUOUS)
            self._margins[name] = _MIN_TICKS * self.pwm_frequency / channel.co_ctr_timebase_rate
            writer = self._stream(task, "CounterWriter")
            self._writers.append(functools.partial(self._write_duty, name, task, channel, writer))
        for kind, stream, method, dtype in (
            ("ao", "AnalogMultiChannelWriter", "write_one_sample", float),
            ("port", "DigitalMultiChannelWriter", "write_one_sample_one_line", bool),
        ):
            if names := _of_kind(kind, self._outputs):
                task = self._task(names[0])
                for name in names:
                    if kind == "ao":
                        low, high, *_ = self.channel(name, True)
                        task.ao_channels.add_ao_voltage_chan(f"{self.card}/{name}", min_val=low, max_val=high)
                    else:
                        task.do_channels.add_do_chan(f"{self.card}/{name}")
                task.start()
                write = getattr(self._stream(task, stream), method)
                self._writers.append(functools.partial(self._write_levels, names, write, dtype))

    def _write_levels(self, names: list[str], write: Any, dtype: type, values: dict[str, float]) -> None:
        levels = np.array([values[name] for name in names], float)
        write(levels > 0.5 if dtype is bool else levels, timeout=self.timeout)

    def _write_duty(self, name: str, task: Any, channel: Any, writer: Any, values: dict[str, float]) -> None:
        margin = self._margins[name]
        duty = min(values[name], 1 - margin) if values[name] >= margin else 0.0
        if not duty:
            task.stop()  # The line then idles low.
        elif not self._duties[name]:
            channel.co_pulse_duty_cyc = duty
            task.start()
        elif duty != self._duties[name]:
            try:
                writer.write_one_sample_pulse_frequency(self.pwm_frequency, duty, timeout=self.timeout)
            except self._ni.errors.DaqError as error:
                if error.error_code != UPDATE_TOO_SOON:
                    raise
                return  # The counter has not yet used the last duty; the next step writes again.
        self._duties[name] = duty

    def _open_analog_inputs(self) -> None:
        self._analog = sorted(_of_kind("ai", self._inputs), key=lambda name: name not in self.pulsed)
        self._triggered, self._scans = False, None
        if not self._analog:
            return
        self._on_demand = self._analog_task("on demand")
        if self._analog[0] in self.pulsed:
            self._scans = self._analog_task("scans")
            constants, timing = self._ni.constants, self._scans[0].timing
            clock = f"/{self.card}/{next(iter(self._duties)).capitalize()}InternalOutput"
            continuous, scans = constants.AcquisitionType.CONTINUOUS, math.ceil(_BUFFER_TIME * self.pwm_frequency)
            timing.cfg_samp_clk_timing(self.pwm_frequency, clock, sample_mode=continuous, samps_per_chan=scans)
            timing.delay_from_samp_clk_delay_units = constants.DigitalWidthUnits.SECONDS
            timing.delay_from_samp_clk_delay = _SETTLING
            timing.ai_conv_rate = 1 / _CONVERSION
            options = self._ni.GrpcSessionOptions(self._link, "") if self.server else None
            self._remote = self._ni.system.Device(self.card, grpc_options=options).bus_type.name in _REMOTE_BUSES
        self._on_demand[0].start()
        self._readers.append(self._read_analog)

    def _analog_task(self, purpose: str) -> tuple[Any, Any]:
        task, constants = self._task(f"{self._analog[0]} {purpose}"), self._ni.constants
        for name in self._analog:
            if name in self.thermocouples:
                junction = "BUILT_IN" if self.cold_junction is None else "CONSTANT_USER_VALUE"
                task.ai_channels.add_ai_thrmcpl_chan(
                    f"{self.card}/{name}",
                    max_val=400.0,
                    thermocouple_type=constants.ThermocoupleType[self.thermocouples[name]],
                    cjc_source=constants.CJCSource[junction],
                    cjc_val=self.cold_junction or 0.0,
                )
            else:
                low, high, *_ = self.channel(name, False)
                wiring = constants.TerminalConfiguration[self.terminals]
                task.ai_channels.add_ai_voltage_chan(f"{self.card}/{name}", "", wiring, low, high)
        return task, self._stream(task, "AnalogMultiChannelReader")

    def _trigger_scans(self, wanted: bool) -> None:
        """A card runs one analog input task at a time, and a stopped counter triggers nothing."""
        if self._scans and wanted != self._triggered:
            old, new = (self._on_demand, self._scans) if wanted else (self._scans, self._on_demand)
            old[0].stop()
            new[0].start()
            self._triggered = wanted

    def _scans_waiting(self, task: Any) -> int:
        """Over USB or Ethernet the query only asks the card to send what it has, so the newest scans come after it."""
        before = count = task.in_stream.avail_samp_per_chan
        deadline = time.perf_counter() + min(_TRANSFER_TIME, self.period / 4)
        while self._remote and count == before:
            late = time.perf_counter() > deadline
            count = task.in_stream.avail_samp_per_chan
            if late:
                break
        return int(count)

    def _read_analog(self) -> dict[str, float]:
        task, reader = self._scans if self._scans and self._triggered else self._on_demand
        if not (count := self._scans_waiting(task) if self._triggered else 1):
            return {}
        scans = np.empty((len(self._analog), count))
        reader.read_many_sample(scans, count, timeout=self.timeout)
        newest = zip(self._analog, scans[:, -1].tolist(), strict=True)
        return {name: value for name, value in newest if self._triggered or name not in self.pulsed}

    def _open_other_inputs(self) -> None:
        for name in self._inputs:
            if kind_of(name) == "ai":
                continue
            task = self._task(name)
            if name in self.encoders:
                task.ci_channels.add_ci_ang_encoder_chan(f"{self.card}/{name}", pulses_per_rev=self.encoders[name])
                read = self._stream(task, "CounterReader").read_one_sample_double
            else:
                task.di_channels.add_di_chan(f"{self.card}/{name}")
                read = self._stream(task, "DigitalSingleChannelReader").read_one_sample_one_line
            task.start()
            self._readers.append(functools.partial(self._read_one, name, read))

    def _read_one(self, name: str, read: Any) -> dict[str, float]:
        return {name: float(read(timeout=self.timeout))}


def kind_of(name: str) -> str:
    """One of "ai", "ao", "ctr" and "port", or "" if the name is no channel's."""
    match = _NAME.fullmatch(name)
    return (match[1] or match[2]) if match else ""


def _of_kind(kind: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if kind_of(name) == kind]
