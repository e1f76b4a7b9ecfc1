"""`VirtualRig`: the blocks that a rig would replace, running in real time behind its devices' protocols."""

import collections
import contextlib
import dataclasses
import math
import threading
import time
from typing import Any, Self

import numpy as np

from twinloop import units
from twinloop.checking import check
from twinloop.errors import ModelError
from twinloop.fields import Kind
from twinloop.hil.drivers import NI, Arduino, Modbus, Scpi, SerialLines
from twinloop.hil.rig import Rig, split_path
from twinloop.hil.swapping import extract, extracted, fit_rig, members, port_at, replaced_blocks, upstream
from twinloop.hil.virtual.modbus import VirtualModbus
from twinloop.hil.virtual.ni import VirtualNI
from twinloop.hil.virtual.streams import VirtualArduino, VirtualLines, VirtualSupply
from twinloop.hil.virtual.terminals import FarEnd, Plant, Terminals
from twinloop.scenario import Scenario
from twinloop.solvers.simulation import Simulation

_IDLE = 0.25
_STREAMS = {Arduino: VirtualArduino, Scpi: VirtualSupply, SerialLines: VirtualLines}
_SERVERS = {Modbus: VirtualModbus, NI: VirtualNI}


def serve_device(rig: Rig, device: str, plant: Plant, *, pty: bool = False) -> FarEnd:
    """Start the far end of one of a rig's devices."""
    kind, terminals = type(rig.devices[device]), Terminals(rig, device, plant)
    if kind in _STREAMS:
        return _STREAMS[kind](terminals, pty)
    if kind in _SERVERS:
        return _SERVERS[kind](terminals)
    raise ModelError(f"There is no virtual {kind.__name__} for {device}. Rehearse with a stock driver in its place.")


def redirected(rig: Rig, far_ends: dict[str, FarEnd]) -> Rig:
    """The rig with the addresses of its far ends in place of its own."""
    return rig.replace(
        devices={name: dataclasses.replace(rig.devices[name], **far_ends[name].address) for name in rig.devices}
    )


class VirtualRig:
    """A context manager. `rig` is the given rig with loopback addresses, and `far_ends` has each virtual device.

    Readings are quantised as the device would, and are `delay` seconds old. The given addresses are never used.
    """

    def __init__(
        self,
        scenario: Scenario,
        rig: Rig,
        *,
        delay: float = 0.002,
        pty: bool = False,
        rate_factor: float = 1.0,
        seed: int = 0,
    ) -> None:
        if not (0 <= delay < math.inf and 0 < rate_factor < math.inf):
            raise ModelError("A virtual rig needs a finite delay of at least 0, and a rate factor above 0.")
        with contextlib.ExitStack() as resources:
            self.plant = resources.enter_context(contextlib.closing(_Plant(scenario, rig, delay, rate_factor, seed)))
            self.far_ends = {
                name: resources.enter_context(contextlib.closing(serve_device(rig, name, self.plant, pty=pty)))
                for name in rig.devices
            }
            self.rig = redirected(rig, self.far_ends)
            self._resources = resources.pop_all()

    @property
    def outputs(self) -> dict[str, float]:
        """What each actuator is giving now, as the far end sees it, in the actuator's unit."""
        return {
            path: each.from_raw(self.far_ends[each.device].terminals.outputs[each.channel])
            for path, each in self.rig.actuators.items()
        }

    def close(self) -> None:
        """Stop serving."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Plant:
    """A simulation that catches up with the wall clock, less the delay, whenever it is looked at."""

    def __init__(self, scenario: Scenario, rig: Rig, delay: float, rate_factor: float, seed: int) -> None:
        graph = check(scenario)
        self._rig = fit_rig(scenario, graph, rig)
        self._ports: dict[str, tuple[list[str], Any, tuple[float, float]]] = {}
        self._inputs: dict[str, Any] = {}
        cut: list[str] = []
        for kind, mapped in ((Kind.INPUT, self._rig.actuators), (Kind.OUTPUT, self._rig.sensors)):
            for path, each in mapped.items():
                if "." in path:
                    port, inner = port_at(scenario, graph, path, kind), scenario.ports(path.partition("[")[0], kind)
                    ends = (each.unit, port.unit) if kind is Kind.INPUT else (port.unit, each.unit)
                    element = split_path(path)[2]
                    self._ports[path] = (
                        list(map(extracted, inner)),
                        () if element is None else element,
                        units.conversion(*ends),
                    )
                    if kind is Kind.INPUT:
                        cut += inner
                        self._inputs |= {extracted(name): np.zeros(port.shape, port.dtype) for name in inner}
        blocks = [each for name in replaced_blocks(rig) for each in members(scenario, name)]
        if not blocks:
            raise ModelError("The rig stands in for no block of the scenario, so there is no plant to serve.")
        model = extract(scenario, upstream(scenario, blocks, cut), cut)
        self._simulation = Simulation(model, inputs=list(self._inputs), log=[], seed=seed)
        for path, actuator in self._rig.actuators.items():
            self._store(path, actuator.safe)
        self._simulation.step(1e-6)
        self._waiting: collections.deque[tuple[float, str, float]] = collections.deque()
        self._delay, self._rate_factor, self._origin = delay, rate_factor, time.monotonic()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="twinloop virtual plant", daemon=True)
        self._thread.start()

    def __getitem__(self, path: str) -> float:
        if path not in self._ports:  # A sensor that is only guarded reads the middle of its range.
            middle = sum(self._rig.sensors[path].span) / 2
            return middle if math.isfinite(middle) else 0.0
        (port,), element, (scale, shift) = self._ports[path]
        with self._lock:
            self._catch_up()
            return scale * float(np.asarray(self._simulation[port])[element]) + shift

    def __setitem__(self, path: str, value: float) -> None:
        with self._lock:
            self._waiting.append((self._now(), path, value))

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._simulation.close()

    def _now(self) -> float:
        return round((time.monotonic() - self._origin) * self._rate_factor, 6)

    def _store(self, path: str, value: float) -> None:
        ports, element, (scale, shift) = self._ports[path]
        for port in ports:
            self._inputs[port][element] = scale * value + shift
            self._simulation[port] = self._inputs[port]

    def _advance(self, until: float) -> None:
        if until > self._simulation.time + 1e-7:
            self._simulation.advance(until=until)

    def _catch_up(self) -> None:
        present = round(self._now() - self._delay, 6)
        while self._waiting and self._waiting[0][0] <= present:
            when, path, value = self._waiting.popleft()
            self._advance(when)
            self._store(path, value)
        self._advance(present)

    def _keep_up(self) -> None:
        while not self._closed.wait(_IDLE):
            with self._lock:
                self._catch_up()
