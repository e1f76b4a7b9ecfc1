"""Modbus TCP modules, through pymodbus."""

import functools
import logging
import math
import re
import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from twinloop.errors import ModelError
from twinloop.hil.driver import SWITCH, Channel, DeviceError, Driver, attempt_all
from twinloop.hil.drivers.modbus_watchdogs import PROFILES, Watchdog

_TYPES = {
    "uint16": ("H", Channel(0, 2**16 - 1, 1)),
    "int16": ("h", Channel(-(2**15), 2**15 - 1, 1)),
    "uint32": ("I", Channel(0, 2**32 - 1, 1)),
    "int32": ("i", Channel(-(2**31), 2**31 - 1, 1)),
    "float32": ("f", Channel(-3.4e38, 3.4e38)),
}
_NAME = re.compile(rf"(coil|discrete):(\d{{1,5}})|(holding|input):(\d{{1,5}})(?::({'|'.join(_TYPES)}))?")
_READERS = {
    "coil": "read_coils",
    "discrete": "read_discrete_inputs",
    "holding": "read_holding_registers",
    "input": "read_input_registers",
}
_LONGEST_RUN = 32
"""Channels in one request. At two registers each, that is well within the protocol's 123."""
_DEVICE_FAILURE = 4
_ADVICE = {
    1: "It lacks that function. Check whether the channel is a holding or an input register",
    2: "Addresses count from 0",
    3: "It does not take that value or length. Check the channel's type and the limits",
    _DEVICE_FAILURE: (
        "A likely cause is that the module's watchdog has expired and latched, as it may after any run. "
        "Reset the watchdog as the module's manual says, or give profile or watchdog_reset so that arming does"
    ),
    6: "It is busy",
    10: "A gateway has no path to it. Check device_id",
    11: "A gateway got no answer from it. Check device_id and the module's power",
}


class RefusedError(DeviceError):
    """A Modbus exception response."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Register(NamedTuple):
    """Where a channel lies, and how its number is held there."""

    table: str
    address: int
    code: str
    """The `struct` code of the number, or "" for one bit."""
    channel: Channel
    low_word_first: bool

    @property
    def size(self) -> int:
        """Its length in registers, or 1 for a bit."""
        return struct.calcsize(f">{self.code or 'H'}") // 2

    def encode(self, value: float) -> list[int]:
        """The words that hold a value. One that does not fit raises, and never wraps."""
        packed = struct.pack(f">{self.code or 'H'}", value if self.code == "f" else round(value))
        return list(struct.unpack(f">{self.size}H", packed))[:: -1 if self.low_word_first else 1]

    def decode(self, words: Sequence[int]) -> float:
        """The value that words hold."""
        packed = struct.pack(f">{self.size}H", *words[: self.size][:: -1 if self.low_word_first else 1])
        return float(struct.unpack(f">{self.code or 'H'}", packed)[0])


@dataclass(kw_only=True)
class Modbus(Driver):
    """Channels are `holding:ADDRESS:TYPE`, `input:ADDRESS:TYPE`, `coil:ADDRESS` and `discrete:ADDRESS`.

    Addresses count from 0, and the type is uint16 if left out.
    """

    host: str
    port: int = 502
    device_id: int = 1
    word_order: Literal["big", "little"] = "big"
    watchdog: float | None = None
    """Seconds of the module's communication watchdog. With no `profile`, set it yourself, with the same safe values."""
    profile: Literal["", "Beckhoff", "WAGO"] = ""
    """A family of couplers whose watchdog the driver sets, starts and resets."""
    watchdog_reset: list[list[int]] = field(default_factory=list)
    """For another module whose watchdog latches: the [holding register, value] pairs that reset it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._fed = math.inf

    def check(self) -> None:
        self.require_positive("watchdog")
        if not self.host or not 0 < self.port < 2**16 or not 0 <= self.device_id < 256:
            raise ModelError("it needs a host, a port from 1 to 65535, and a device_id from 0 to 255.")
        if (self.profile or self.watchdog_reset) and self.watchdog is None:
            raise ModelError("profile and watchdog_reset are for the module's watchdog, so give watchdog in seconds.")
        if self.profile and self.watchdog_reset:
            raise ModelError("profile already says how to reset the watchdog. Remove watchdog_reset.")
        if not all(len(pair) == 2 and 0 <= min(pair) <= max(pair) < 2**16 for pair in self.watchdog_reset):
            raise ModelError("watchdog_reset takes [register, value] pairs from 0 to 65535, as in [[0x1008, 0xAA55]].")
        self.watchdog_registers()

    def watchdog_registers(self) -> Watchdog:
        """What to write to the module's watchdog, as far as that is known."""
        if self.profile and self.watchdog:
            return PROFILES[self.profile](self.watchdog)
        return Watchdog(reset=[(address, value) for address, value in self.watchdog_reset])

    @property
    def cutoff(self) -> float | None:
        return self.watchdog

    def shortest_period(self, inputs: Sequence[str], outputs: Sequence[str]) -> float:
        written: dict[tuple[str, int], str] = {}
        for name, register in zip(outputs, map(self.register, outputs), strict=True):
            for address in range(register.address, register.address + register.size):
                if (other := written.setdefault((register.table, address), name)) != name:
                    raise ValueError(f"{other} and {name} overlap. A 32-bit number takes two registers.")
        return 0.0

    def register(self, name: str) -> Register:
        """The register that a channel's name describes."""
        match = _NAME.fullmatch(name)
        if not match or int(match[2] or match[4]) >= 2**16:
            raise ValueError(f"Write it like input:0, holding:4:int16 or coil:2. The types are {', '.join(_TYPES)}.")
        code, channel = ("", SWITCH) if match[1] else _TYPES[match[5] or "uint16"]
        return Register(match[1] or match[3], int(match[2] or match[4]), code, channel, self.word_order == "little")

    def channel(self, name: str, output: bool) -> Channel:
        register = self.register(name)
        if output and register.table not in ("holding", "coil"):
            raise ValueError("Only holding registers and coils can be written.")
        return register.channel._replace(after_cutoff=0.0) if output and self.profile else register.channel

    def open(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        from pymodbus.client import ModbusTcpClient

        self._client: Any = None
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # It would print each failure that it also raises.
        self._inputs, self._outputs = list(map(self.register, inputs)), list(map(self.register, outputs))
        self._reads, self._writes = _runs(self._inputs), _runs(self._outputs)
        self._watchdog = self.watchdog_registers() if outputs else Watchdog()
        self._armed = False
        self._safe: dict[Register, float] = {}
        self._client = ModbusTcpClient(self.host, port=self.port, timeout=self.timeout, retries=0)
        if not self._client.connect():
            raise DeviceError(f"nothing answers at {self.host}:{self.port}")
        self._unlatching(self._configure_watchdog)

    def arm(self, highest: Sequence[float]) -> None:
        self._restart_watchdog()
        self._write_safe()
        self._armed = True

    def read(self) -> list[float]:
        values: dict[Register, float] = {}
        self._unlatching(lambda: _in_runs(self._reads, lambda run: values.update(self._fetch(run))))
        return [values[each] for each in self._inputs]

    def write(self, values: Sequence[float]) -> None:
        by_register = dict(zip(self._outputs, values, strict=True))
        _in_runs(self._writes, lambda run: self._store(run, by_register))

    def make_safe(self, values: Sequence[float]) -> None:
        self._armed, self._safe = False, dict(zip(self._outputs, values, strict=True))
        starved = self.watchdog is not None and time.perf_counter() - self._fed >= self.watchdog
        try:
            self._unlatching(self._write_safe)
        except RefusedError as refusal:
            # A watchdog that had time to expire, and now refuses writes, is holding the outputs at its safe values.
            if not (starved and refusal.code == _DEVICE_FAILURE):
                raise

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _unlatching(self, action: Callable[[], object]) -> None:
        """Nothing feeds the watchdog unless the rig is armed, so that it has expired is then no fault."""
        try:
            action()
        except RefusedError as refusal:
            if self._armed or refusal.code != _DEVICE_FAILURE or not self._watchdog.reset:
                raise
            self._restart_watchdog()
            self._write_safe()
            action()

    def _configure_watchdog(self) -> None:
        """A module may keep these in flash, and refuses them while its watchdog runs, so only changes are written."""
        if changes := [
            (address, value)
            for address, value in self._watchdog.settings
            if self._request(_READERS["holding"], "holding", address, count=1).registers != [value]
        ]:
            self._restart_watchdog(changes)

    def _restart_watchdog(self, changes: Sequence[tuple[int, int]] = ()) -> None:
        for address, value in (*self._watchdog.reset, *changes, *self._watchdog.start):
            self._request("write_register", "holding", address, value)

    def _write_safe(self) -> None:
        attempt_all(functools.partial(self._store, [register], self._safe) for register in self._safe)

    def _fetch(self, run: list[Register]) -> dict[Register, float]:
        first, count = run[0], sum(each.size for each in run)
        reply = self._request(_READERS[first.table], first.table, first.address, count=count)
        words = reply.registers if first.code else reply.bits
        return {each: each.decode(words[each.address - first.address :]) for each in run}

    def _store(self, run: list[Register], values: dict[Register, float]) -> None:
        first, sent = run[0], time.perf_counter()
        words = [word if each.code else bool(word) for each in run for word in each.encode(values[each])]
        method = "write_register" if first.code else "write_coil"
        if len(words) == 1:
            self._request(method, first.table, first.address, words[0])
        else:
            self._request(f"{method}s", first.table, first.address, words)
        self._fed = sent

    def _request(self, method: str, table: str, address: int, *values: Any, **options: Any) -> Any:
        reply = getattr(self._client, method)(address, *values, device_id=self.device_id, **options)
        if reply.isError():
            code = reply.exception_code
            advice = _ADVICE.get(code, "See the module's manual")
            if code == _DEVICE_FAILURE and self._armed and self._watchdog.reset:
                advice = f"Its {self.watchdog:g} s watchdog has probably expired and latched. Arming resets it"
            raise RefusedError(f"it refused {table}:{address} with Modbus exception {code}. {advice}", code)
        return reply


def _runs(registers: Sequence[Register]) -> list[list[Register]]:
    """Neighbours go in one request, which is quicker, and samples or moves several axes at one instant."""
    runs: list[list[Register]] = []
    for each in sorted(registers):
        last = runs[-1][-1] if runs and len(runs[-1]) < _LONGEST_RUN else None
        if last and (last.table, last.address + last.size) == (each.table, each.address):
            runs[-1].append(each)
        else:
            runs.append([each])
    return runs


def _in_runs(runs: list[list[Register]], request: Callable[[list[Register]], object]) -> None:
    """Make each run's request. A run that the module cannot take at once is split for good."""
    for run in list(runs):
        try:
            request(run)
        except RefusedError as refusal:
            if len(run) == 1 or refusal.code >= _DEVICE_FAILURE:
                raise
            runs.remove(run)
            runs += [[each] for each in run]
            for each in run:
                request([each])
