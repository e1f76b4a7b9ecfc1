"""`trim`: the states, and chosen inputs or parameters, at which a scenario rests."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from twinloop.errors import ModelError, SimulationError, listing
from twinloop.fields import Kind
from twinloop.graph import Port, whole_of
from twinloop.results.run import Paths, Run
from twinloop.results.run_data import part_of
from twinloop.scenario import Scenario
from twinloop.solvers.linear.balance import Balance
from twinloop.solvers.linear.network import Network, keeps_history
from twinloop.solvers.linear.points import OperatingPoint, Situation, as_paths, situation_of
from twinloop.solvers.runtime.overrides import checked, is_internal, read
from twinloop.solvers.runtime.simulation import Simulation

_GUESS_TIMES = 8.0 ** np.arange(-3, 6)
_LONGEST_WAIT = 1.0


def trim(
    scenario: Scenario,
    *,
    inputs: Mapping[str, Any] | None = None,
    targets: Mapping[str, Any] | None = None,
    free: str | Collection[str] = (),
    drifting: str | Collection[str] = (),
    start: OperatingPoint | Run | None = None,
    params: Mapping[str, Any] | None = None,
) -> OperatingPoint:
    """Find where nothing changes, stable or not, with sources frozen at the time of `start`.

    `inputs` gives values to unwired inputs. Outputs and states in `targets` are met by adjusting the unwired inputs
    and parameters in `free`. States in `drifting`, such as the angle of a turning motor, need not rest.
    """
    situation = situation_of(scenario, start, params, as_paths(free), inputs or {})
    freed = situation.ports(as_paths(free), (Kind.INPUT, Kind.PARAM), "adjust")
    if wired := [port for port in freed if port.name in port.node.sources]:
        raise ModelError(f"Cannot adjust {wired[0]}, which is wired. Free a parameter of the block that feeds it.")
    loose = situation.ports(as_paths(drifting), (Kind.STATE, Kind.MEMORY), "leave drifting")
    aims = situation.ports(list(targets or {}), (Kind.OUTPUT, Kind.STATE), "aim for")
    wanted = {port: checked(port, value) for port, value in zip(aims, (targets or {}).values(), strict=True)}
    for guess in _guesses(situation, wholes := [*map(whole_of, freed)]):
        balance = Balance(Network(situation.graph, guess, situation.time, freed), freed, loose, wanted)
        if not (restless := balance.solve()):
            return _point(situation, balance, wholes)
    raise ModelError(
        f"Found no point of rest: {listing(restless)} cannot be balanced. Check that each target is within reach "
        "and has something free=, list states that never rest in drifting=, or give a run as start=."
    )


def _guesses(situation: Situation, freed: Collection[Port]) -> Iterator[Mapping[str, Any]]:
    """The start, and then ever later moments of a run: behind a saturated block, Newton's method sees no way to go."""
    yield situation.values
    # At zero, an input such as a heater's voltage has no slope.
    if idle := [
        port for port in freed if not np.any(situation.values.get(str(port), vars(port.node.block).get(port.name)))
    ]:
        yield {**situation.values, **{str(port): 1.0 for port in idle}}
    driven = [str(port) for port in situation.graph.ports(Kind.INPUT) if port.name in port.node.driven]
    with contextlib.suppress(SimulationError), Simulation(situation.scenario, inputs=driven, log=[]) as simulation:
        for path in situation.values.keys() & driven:
            simulation[path] = situation.values[path]
        simulation.step(0.0)
        for until in _GUESS_TIMES.tolist():
            began = time.thread_time()
            simulation.advance(until)
            waited = time.thread_time() - began
            yield {**situation.values, **simulation.result().final}
            if waited > _LONGEST_WAIT:
                return


def _point(situation: Situation, balance: Balance, freed: Collection[Port]) -> OperatingPoint:
    network, z = balance.network, balance.network.z
    for probe in balance.probes:
        probe.store(z)
    for probe in balance.buffers:
        probe.flush(z[probe.inputs])
        probe.recall(z)
    values = {str(port): read(network.array(port)) for port in situation.graph.ports(Kind.MEMORY)}
    values |= {str(port): read(np.asarray(z[index], port.field.dtype)) for port, index in network.indices.items()}
    for port in freed:
        try:
            port.field.check_bounds(values[str(port)], str(port), port.unit)
        except ModelError as error:
            raise ModelError(f"The targets are out of reach: {error}") from None
    solved = {str(port): values[str(port)] for port in freed if port.field.kind is Kind.PARAM}
    histories = {f"{probe.node.name}.initial": values[f"{probe.node.name}.u"] for probe in balance.delays}
    for block in (probe.node for probe in balance.delays if getattr(probe.node.block, "has_history", False)):
        histories |= {f"{block.name}.history": (), f"{block.name}.history_times": ()}
    inputs = {str(port): values[str(port)] for port in network.indices if port.name in port.node.driven}
    states = situation.graph.ports(Kind.STATE, Kind.MEMORY)
    initial = {str(port): values[str(port)] for port in states if not (keeps_history(port.node) or is_internal(port))}
    outputs = {str(port) for port in situation.graph.ports(Kind.OUTPUT)}
    everything = Paths("value", values, values.__getitem__, part=part_of, main=outputs)
    return OperatingPoint(everything, inputs, {**situation.params, **histories, **solved}, initial, situation.time)
