"""`frequency_response`: gain and phase measured by simulation, as an analyser would on a rig."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twinloop import units
from twinloop.block import Block
from twinloop.checking import check
from twinloop.errors import ModelError, SimulationError
from twinloop.fields import Array, Input, Kind, Option, Output, Param, State
from twinloop.graph import Graph, ports_of
from twinloop.scenario import Scenario
from twinloop.solvers.engine.solvers import Solver
from twinloop.solvers.linear.network import is_dead_time
from twinloop.solvers.linear.points import as_paths
from twinloop.solvers.runtime.simulation import Simulation
from twinloop.ticks import seconds

if TYPE_CHECKING:
    import control

_STEPS_PER_CYCLE = 32
_MOST_CYCLES, _MOST_HITS = 2**15, 10**6
_EXCITER = "analyser_sine"


class Exciter(Block):
    """y = u + offset + amplitude·sin(2π·frequency·t)."""

    unit: Option[str] = Option("")
    amplitude: Param[float] = Param(1.0, "1*{unit}", positive=True)
    offset: Param[float] = Param(0.0, "1*{unit}")
    frequency: Param[float] = Param(1.0, "Hz")
    u: float = Input("{unit}", default=0.0)
    y: float = Output("{unit}")

    def output(self, t: float) -> None:
        self.y = self.u + self.offset + self.amplitude * math.sin(math.tau * self.frequency * t)

    def advised_step(self, t: float) -> float:
        return 1.0 / (_STEPS_PER_CYCLE * self.frequency)


class Correlator(Block):
    """Integrals of u − centre, over a Hann window of whole cycles: alone, squared, and times the sine and cosine.

    Integrating beside the model is exact for held signals too, and needs no log.
    """

    elementwise = True
    frequency: Param[float] = Param(1.0, "Hz")
    began: Param[float] = Param(0.0, "s")
    length: Param[float] = Param(1.0, "s")
    u: float = Input()
    centre: float = Input(default=0.0)
    mean: float = State(0.0)
    real: float = State(0.0)
    imaginary: float = State(0.0)
    square: float = State(0.0)

    def derivative(self, t: float, rate: Self) -> None:
        angle = math.tau * self.frequency * t
        weighted = (self.u - self.centre) * (1.0 - math.cos(math.tau * (t - self.began) / self.length)) / self.length
        rate.mean, rate.square = weighted, weighted * (self.u - self.centre)
        rate.real = 2.0 * weighted * math.sin(angle)
        rate.imaginary = 2.0 * weighted * math.cos(angle)


def frequency_response(
    scenario: Scenario,
    input: str,
    outputs: str | Sequence[str],
    frequencies: ArrayLike,
    *,
    amplitude: Any,
    offset: Any = 0.0,
    settle: Any = 0.0,
    tolerance: float = 0.01,
    cycles: int | None = None,
    solver: Solver | None = None,
    params: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> "control.FrequencyResponseData":
    """Add a sine to one port, at each frequency in hertz, and compare each output's first harmonic with it.

    Each frequency gets a run of its own. After `settle` seconds, windows of 2, 4, 8, ... cycles follow each other
    until two agree within `tolerance`; or else there is one window of `cycles`, steady or not. `progress` is told how
    many frequencies are done.
    """
    import control

    hertz, outputs = _checked_frequencies(frequencies), as_paths(outputs)
    if not outputs or not 0 < tolerance < 1 or not 0 <= seconds(settle) < math.inf:
        raise ModelError("Name at least one output, and give a tolerance between 0 and 1 and a settle of 0 s or more.")
    if cycles is not None and cycles not in range(2, 10**9):
        raise ModelError(f"cycles is {cycles!r}, but must be a whole number of 2 or more.")
    scenario = scenario.with_params(params or {})
    rig, meters = _instrumented(scenario, input, outputs, Exciter(amplitude=amplitude, offset=offset))
    centres = [f"{meter}.centre" for meter in meters]
    graph = check(rig, centres)
    unit = _input_unit(scenario, graph, input)
    if units.conversion(graph.nodes[_EXCITER].units["y"], unit)[0] != 1.0:  # It took the amplitude's, or the source's.
        exciter = Exciter(unit=unit, amplitude=amplitude, offset=offset)
        graph = check(rig := _instrumented(scenario, input, outputs, exciter)[0], centres)
    nodes, sizes = graph.nodes, [math.prod(graph.nodes[meter].width) for meter in meters]
    scales = [
        units.conversion(nodes[meter].sources["u"].unit, _input_unit(scenario, graph, path))[0]
        for meter, path in zip(meters, outputs, strict=True)
    ]
    # Nothing tells a signal that is still on its way from none at all, so dead time is waited out.
    wait = seconds(settle) + sum(
        float(np.max(vars(node.block)["delay"])) for node in nodes.values() if is_dead_time(node)
    )
    columns = []
    for frequency in hertz.tolist():
        tuning = {f"{name}.frequency": frequency for name in (_EXCITER, *meters)}
        with Simulation(rig, inputs=centres, solver=solver, params=tuning, initial=initial, seed=seed, log=[]) as run:
            run.advance(wait)
            for meter in meters:
                run[f"{meter}.centre"] = run[f"{meter}.u"]
            window = (
                _measure(run, meters, frequency, cycles)
                if cycles
                else _measure_steady(run, meters, frequency, tolerance)
            )
            columns.append(window.harmonic * np.repeat(scales, sizes) / vars(nodes[_EXCITER].block)["amplitude"])
        if progress:
            progress(len(columns))
    labels = [
        f"{path}[{k}]" if size > 1 else path for path, size in zip(outputs, sizes, strict=True) for k in range(size)
    ]
    return control.frd(
        np.transpose(columns)[:, None, :],
        math.tau * hertz,
        inputs=[input.replace(".", "_")],
        outputs=[label.replace(".", "_") for label in labels],
    )


def _is_input(scenario: Scenario, path: str) -> bool:
    name, _, port = path.rpartition(".")
    is_exposed = scenario.exposed.get(path, (Kind.OUTPUT,))[0] is Kind.INPUT
    return is_exposed or (name in scenario.blocks and port in ports_of(scenario[name], Kind.INPUT))


def _input_unit(scenario: Scenario, graph: Graph, path: str) -> str:
    """An input may have another unit than its source. Any other port needs no conversion, and gives ""."""
    return graph.find(path, [Kind.INPUT], "measure").unit if _is_input(scenario, path) else ""


def _checked_frequencies(frequencies: ArrayLike) -> Array:
    try:
        hertz = np.unique(np.asarray(frequencies, float))
    except (TypeError, ValueError):
        hertz = np.empty(0)
    if not len(hertz) or not 0 < hertz[0] <= hertz[-1] < math.inf:
        raise ModelError(f"Give one or more frequencies above 0, in hertz, in place of {frequencies!r:.60}.")
    return hertz


def _instrumented(
    scenario: Scenario, input: str, outputs: Sequence[str], exciter: Exciter
) -> tuple[Scenario, list[str]]:
    """The scenario with the sine added, and the names of the correlators on its outputs."""
    if _is_input(scenario, input) and scenario.ports(input, Kind.INPUT)[0] not in scenario.wires:
        rig = scenario.copy().add(**{_EXCITER: exciter}).connect(_EXCITER, input)
    else:
        rig = scenario.insert(input, **{_EXCITER: exciter})
    meters = [f"analyser_{k}" for k in range(len(outputs))]
    for meter, path in zip(meters, outputs, strict=True):
        rig.add(**{meter: Correlator()}).connect(rig.wires.get(path, path), f"{meter}.u")
    return rig, meters


class _Window(NamedTuple):
    """What some cycles of each output held."""

    harmonic: NDArray[np.complex128]
    drift: Array
    """How far its mean is from that of the window before, for each cycle."""
    floor: Array
    """What counts as no harmonic at all, beside the rest of the signal."""


def _measure(run: Simulation, meters: Sequence[str], frequency: float, cycles: int) -> _Window:
    def gathered(field: str) -> Array:
        return np.concatenate([np.ravel(run[f"{meter}.{field}"]) for meter in meters])

    window = {
        "began": run.time,
        "length": cycles / frequency,
        "mean": 0.0,
        "square": 0.0,
        "real": 0.0,
        "imaginary": 0.0,
    }
    for meter in meters:
        for field, value in window.items():
            run[f"{meter}.{field}"] = value
    run.step(cycles / frequency)
    floor = 1e-5 * np.sqrt(abs(gathered("square"))) + 1e-12 * abs(gathered("centre"))
    measured = _Window(gathered("real") + 1j * gathered("imaginary"), abs(gathered("mean")) / cycles, floor)
    for meter in meters:
        run[f"{meter}.centre"] = run[f"{meter}.centre"] + run[f"{meter}.mean"]
    return measured


def _measure_steady(run: Simulation, meters: Sequence[str], frequency: float, tolerance: float) -> _Window:
    shortest = min((block.period for block in run.scenario.blocks.values() if block.sampled), default=math.inf)
    most_cycles = min(_MOST_CYCLES, max(_MOST_HITS * shortest * frequency, 16))
    earlier, cycles = _measure(run, meters, frequency, 2), 4
    while cycles <= most_cycles:
        window = _measure(run, meters, frequency, cycles)
        change = np.maximum(abs(window.harmonic - earlier.harmonic), window.drift)
        if np.all(change <= tolerance * abs(window.harmonic) + window.floor):
            return window
        earlier, cycles = window, 2 * cycles
    raise SimulationError(
        f"The response at {frequency:g} Hz had not settled after {run.time:g} s. Hold other sources constant, give an "
        "offset at which nothing drifts, or raise the amplitude. If the plant creeps, choose settle= and cycles=."
    )
