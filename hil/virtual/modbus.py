"""A virtual Modbus TCP module, on pymodbus's own server."""

import asyncio
import threading
from concurrent.futures import Future
from typing import Any

from twinloop.hil.virtual.modbus_watchdogs import WATCHDOGS, WRITES
from twinloop.hil.virtual.terminals import LOOPBACK, TICK, FarEnd, Terminals

_TABLES = {1: "coil", 2: "discrete", 3: "holding", 4: "input", 5: "coil", 6: "holding", 15: "coil", 16: "holding"}
_BITS = 16


class VirtualModbus(FarEnd):
    """Holds the registers that the rig maps, and refuses others. It has a watchdog if the driver declares one,
    and while that is latched it answers everything but the watchdog's own commands with exception 4."""

    def __init__(self, terminals: Terminals) -> None:
        super().__init__(terminals)
        self._registers = {name: terminals.driver.register(name) for name in (*terminals.inputs, *terminals.outputs)}
        self.watchdog = WATCHDOGS[terminals.driver.profile](terminals.driver)
        terminals.timers.append((self.watchdog.deadline, self._watch))
        port: Future[int] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(port)], daemon=True)
        self._thread.start()
        self.address = {"host": LOOPBACK, "port": port.result(timeout=30)}

    def close(self) -> None:
        self.closed.set()
        self._thread.join()

    async def _serve(self, port: "Future[int]") -> None:
        from pymodbus import simulator
        from pymodbus.server import ModbusTcpServer

        ends = [each.address + each.size for each in self._registers.values()]
        size = max(ends + [address + 1 for address in (*self.watchdog.settings, *self.watchdog.commands)])
        bits = [simulator.SimData(0, values=[False] * (size // _BITS + 1) * _BITS, datatype=simulator.DataType.BITS)]
        words = [simulator.SimData(0, count=size, datatype=simulator.DataType.REGISTERS)]
        device = simulator.SimDevice(self.terminals.driver.device_id, (bits, bits, words, words), action=self._access)
        server: Any = ModbusTcpServer(device, address=(LOOPBACK, 0))
        await server.serve_forever(background=True)
        port.set_result(server.transport.sockets[0].getsockname()[1])
        while not self.closed.is_set():
            await asyncio.sleep(TICK)
            if not self.terminals.lockstep:
                self._watch()
            for connection in list(server.active_connections.values()) if self.gone else ():
                connection.close()
        await server.shutdown()

    def _watch(self) -> None:
        if self.watchdog.expires(self.terminals.now()):
            self.terminals.make_safe()

    async def _access(self, function: int, first: int, address: int, count: int, stored: list[int], given: Any) -> Any:
        from pymodbus.constants import ExcCodes

        watchdog = self.watchdog
        if self.stalled or self.gone:
            while self.stalled:
                await asyncio.sleep(TICK)
            return ExcCodes.DEVICE_BUSY
        self._watch()
        if function in WRITES and not given:  # pymodbus reads back what it has written, for the reply.
            return None
        if function == 6 and address in (*watchdog.settings, *watchdog.commands):
            return None if watchdog.write(address, given[0], self.terminals.now()) else ExcCodes.ILLEGAL_VALUE
        if watchdog.latched:
            return ExcCodes.DEVICE_FAILURE
        if function == 3 and address in watchdog.settings:
            stored[address - first] = watchdog.settings[address]
            return None
        if not (names := self._named(function, address, len(given) if given else count)):
            return ExcCodes.ILLEGAL_ADDRESS
        watchdog.feed(function, self.terminals.now())
        for name in names:
            register = self._registers[name]
            if given:
                self.terminals.drive(name, register.decode(given[register.address - address :]))
                continue
            words = register.encode(self.terminals.read(name))
            if register.code:
                stored[register.address - first : register.address - first + len(words)] = words
            else:
                word, bit = divmod(register.address, _BITS)
                stored[word] = stored[word] & ~(1 << bit) | words[0] << bit
        return None

    def _named(self, function: int, address: int, count: int) -> list[str]:
        """The channels of a request, or none if it reaches beyond them."""
        table = _TABLES.get(function)
        if table in ("coil", "discrete") and function not in WRITES:
            count *= _BITS  # pymodbus counts these in words, so where the request ends is unknown.
        mapped = self.terminals.outputs if function in WRITES else self.terminals.inputs
        registers = {name: self._registers[name] for name in mapped if self._registers[name].table == table}
        names, reached = [], address
        for name, register in sorted(registers.items(), key=lambda entry: entry[1].address):
            if address <= register.address <= reached and register.address + register.size <= address + count:
                names.append(name)
                reached = max(reached, register.address + register.size)
        return names if reached == address + count or function in (1, 2) else []
