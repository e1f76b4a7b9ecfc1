"""The blocks that a rig replaces, simulated on their own behind its virtual devices."""

import collections
import contextlib
import math
import threading
from typing import Any

import numpy as np

from twinloop import units
from twinloop.checking import check
from twinloop.errors import ModelError, SimulationError
from twinloop.fields import Kind
from twinloop.hil.pacer import LockStep, Pacer
from twinloop.hil.rigs.rig import Rig, split_path
from twinloop.hil.rigs.swapping import extract, fit_rig, members, needed_by, port_at, replaced_blocks
from twinloop.scenario import Scenario
from twinloop.solvers.runtime.simulation import Simulation

_IDLE = 0.25
_DIGITS = 9


class SimulatedPlant:
    """A simulation that catches up with the pacer's clock, less the delay, whenever it is looked at.

    Once it has failed it reads NaN, and `failure` says why.
    """

    def __init__(self, scenario: Scenario, rig: Rig, pacer: Pacer, delay: float, seed: int) -> None:
        driven = [port for path in rig.actuators for port in scenario.ports(path.partition("[")[0], Kind.INPUT)]
        graph = check(scenario, [port for port in driven if port not in scenario.wires])
        self.rig = fit_rig(scenario, graph, rig)
        self.failure: SimulationError | None = None
        self._ports: dict[str, tuple[list[str], Any, tuple[float, float]]] = {}
        self._inputs: dict[str, Any] = {}
        cut: list[str] = []
        for kind, mapped in ((Kind.INPUT, self.rig.actuators), (Kind.OUTPUT, self.rig.sensors)):
            for path, each in mapped.items():
                if "." in path:
                    port, inner = port_at(scenario, graph, path, kind), scenario.ports(path.partition("[")[0], kind)
                    ends = (each.unit, port.unit) if kind is Kind.INPUT else (port.unit, each.unit)
                    self._ports[path] = list(inner), split_path(path)[2], units.conversion(*ends)
                    if kind is Kind.INPUT:
                        cut += inner
                        self._inputs |= {name: np.zeros(port.shape, port.dtype) for name in inner}
        blocks = [each for name in replaced_blocks(rig) for each in members(scenario, name)]
        if not blocks:
            raise ModelError("The rig replaces no block of the scenario, so there is no plant to serve.")
        model = extract(scenario, needed_by(scenario, blocks, cut), cut)
        self._simulation = Simulation(model, inputs=list(self._inputs), log=[], seed=seed)
        for path, actuator in self.rig.actuators.items():
            self._store(path, actuator.safe)
        self._waiting: collections.deque[tuple[float, str, float]] = collections.deque()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._pacer, self._delay, self._reached = pacer, delay, 0.0
        self._thread = None if isinstance(pacer, LockStep) else threading.Thread(target=self._keep_up, daemon=True)
        self._advance(1e-6 if self._thread else 0.0)  # The first step is slow.
        self._origin = pacer.now()
        if self._thread:
            self._thread.start()

    def __getitem__(self, path: str) -> float:
        if path not in self._ports:  # A sensor that is only guarded reads the middle of its range.
            middle = sum(self.rig.sensors[path].span) / 2
            return middle if math.isfinite(middle) else 0.0
        (port,), element, (scale, shift) = self._ports[path]
        with self._lock:
            self._catch_up()
            if self.failure:
                return math.nan
            value = self._simulation[port]
            return scale * float(value if element is None else value[element]) + shift

    def __setitem__(self, path: str, value: float) -> None:
        with self._lock:
            self._waiting.append((self._now(), path, value))

    def truth(self, port: str) -> Any:
        """The value of any port of the plant, whether or not a sensor reads it, as of the delay ago."""
        with self._lock:
            self._catch_up()
            if self.failure:
                raise self.failure
            return np.array(self._simulation[port])

    def close(self) -> None:
        """End the simulation."""
        self._closed.set()
        if self._thread:
            self._thread.join()
        with contextlib.suppress(SimulationError):  # Nobody is left to read what it would have given.
            self._simulation.close()

    def _now(self) -> float:
        return round((self._pacer.now() - self._origin) * self._pacer.rate_factor, _DIGITS)

    def _store(self, path: str, value: float) -> None:
        ports, element, (scale, shift) = self._ports[path]
        for port in ports:
            values = self._inputs[port]
            values[() if element is None else element] = scale * value + shift
            self._simulation[port] = values.item() if element is None else values

    def _advance(self, until: float) -> None:
        if until > self._reached:
            self._reached = until
            self._simulation.advance(until=until)

    def _catch_up(self) -> None:
        present = round(self._now() - self._delay, _DIGITS)
        try:
            while self._waiting and self._waiting[0][0] <= present and not self.failure:
                when, path, value = self._waiting.popleft()
                self._advance(when)
                self._store(path, value)
            if not self.failure:
                self._advance(present)
        except SimulationError as error:
            self.failure = error

    def _keep_up(self) -> None:
        while not self._closed.wait(_IDLE):
            with self._lock:
                self._catch_up()
