"""The experiments on a bench with a load cell, and the networks that spring-self-sensing trains on them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import twinloop as tl
from twinloop.blocks import Constant, Delay, HeatingTag, Noise, Playback, Product, Sum
from twinloop.blocks.spring.control import CONTROL_PERIOD, MAX_CURRENT, MIN_CURRENT
from twinloop.blocks.spring.plant import GRAM_FORCE
from twinloop.scenarios.spring_batch import START_UP, BatchSpring, batch, rest_force, sensed

CYCLE_PERIOD, STEP_PERIOD = 2.0, 0.5
TRAINING_SPRINGS = 2
RECORDS, SAMPLES = 26, 293
VALIDATION, TEST = (4, 9, 14, 19), (7, 16, 23)
FITTED = tuple(number for number in range(RECORDS) if number not in VALIDATION + TEST)

CHANGE, PRELOAD, BASELINE, TAG, CURRENT = "filter.change", "preload.y", "filter.baseline", "tag.y", "applied.y"
SENSOR_INPUTS, MODEL_INPUTS, GAINED = (CHANGE, PRELOAD, BASELINE, TAG), (CURRENT, TAG), "gained.y"
BEST_INPUTS, RELATIVE_GAIN = ("relative_change.y", "power.y"), "relative_gain.y"
# The preload and the baseline barely vary, so scaling them by their range would magnify a new spring's offset.
_OFFSETS_AND_SCALES = {
    CHANGE: (-0.04, 0.04),
    PRELOAD: (200 * GRAM_FORCE, 50 * GRAM_FORCE),
    BASELINE: (2.7, 0.5),
    TAG: (0.0, 1.0),
    CURRENT: (0.135, 0.115),
    GAINED: (75 * GRAM_FORCE, 75 * GRAM_FORCE),
}
PAPER_INPUTS = {"sensor": SENSOR_INPUTS, "model": MODEL_INPUTS, "recurrent": SENSOR_INPUTS}
STEP_SENSORS = {  # The family, the inputs and the output. Ratios differ less between springs.
    "steps": (tl.NetworkModel, SENSOR_INPUTS, GAINED),
    "power": (tl.NetworkModel, BEST_INPUTS, RELATIVE_GAIN),
    "best": (tl.RecurrentModel, BEST_INPUTS, RELATIVE_GAIN),
}


class Experiments(NamedTuple):
    """Runs of the bench with a load cell, and the seconds between their samples."""

    runs: list[tl.Run]
    period: float

    def records(self, inputs: Sequence[str], numbers: Sequence[int], output: str = GAINED) -> list[tl.Experiment]:
        """Some of the runs, after their start-up."""
        begin = START_UP + self.period
        columns = [{path: self.runs[number][path].between(begin) for path in (*inputs, output)} for number in numbers]
        return [tl.Experiment.of(each, output, inputs=inputs, period=self.period) for each in columns]

    @property
    def time(self) -> tl.Array:
        """Of the samples, from the end of the start-up."""
        return self.period * np.arange(1.0, SAMPLES + 1)

    @property
    def load_cell(self) -> tl.Array:
        """Its readings less the force at rest, in gf, with a row for each run."""
        return np.array([run[GAINED].at(START_UP + self.time) / GRAM_FORCE for run in self.runs])


def full_cycle(random: np.random.Generator) -> tl.Array:
    """Currents that rise to the maximum and fall again."""
    return np.interp(np.arange(SAMPLES), [0, SAMPLES // 2, SAMPLES - 1], [MIN_CURRENT, MAX_CURRENT, MIN_CURRENT])


def random_steps(random: np.random.Generator) -> tl.Array:
    """Random currents, each held for 10 to 80 samples."""
    return np.repeat(random.uniform(MIN_CURRENT, MAX_CURRENT, SAMPLES), random.integers(10, 81, SAMPLES))[:SAMPLES]


def training_springs(seed: int) -> list[BatchSpring]:
    """The batch's first two springs in turn, which age from record to record, in a room that varies by a kelvin."""
    springs, rooms = batch(TRAINING_SPRINGS), np.random.default_rng(seed).uniform(297.65, 298.65, RECORDS)
    aged = []
    for number, room in enumerate(rooms):
        uses, which = divmod(number, TRAINING_SPRINGS)
        names = ("austenite_resistivity", "martensite_resistivity")
        worn = {name: getattr(springs[which], name) * (1 + 0.001 * uses) for name in names}
        aged.append(springs[which].replace(ambient_temperature=room, **worn))
    return aged


def unseen_springs(count: int) -> list[BatchSpring]:
    """The springs of the batch that follow those two."""
    return batch(TRAINING_SPRINGS + count)[TRAINING_SPRINGS:]


def holds(time: Sequence[float], values: Sequence[float], unit: str) -> Playback:
    """A source that holds each value from its time on."""
    return Playback(time=time, values=values, unit=unit, interpolation="previous", period=CONTROL_PERIOD)


def _experiment(coil: BatchSpring, time: tl.Array, currents: tl.Array) -> tl.Scenario:
    bench = sensed(coil).add(
        supply=holds([0.0, *time], [MIN_CURRENT, *currents], "A"),
        applied=Delay(samples=1, initial=MIN_CURRENT, period=CONTROL_PERIOD),
        tag=HeatingTag(),
        preload=Constant(value=rest_force(coil), unit="N", period=CONTROL_PERIOD),
        cell=Noise(std=0.5 * GRAM_FORCE, period=CONTROL_PERIOD),
        gained=Sum(signs="+-", period=CONTROL_PERIOD),
        relative_gain=Product(operations="*/", period=CONTROL_PERIOD),
        relative_change=Product(operations="*/", period=CONTROL_PERIOD),
        power=Product(operations="***", period=CONTROL_PERIOD),
    )
    bench.connect("supply", "spring.current", "applied").connect("applied", "tag", "power.u1", "power.u2")
    bench.connect("spring.force", "cell.u").connect("cell", "gained.u1")
    bench.connect("preload", "gained.u2", "relative_gain.u2").connect("gained", "relative_gain.u1")
    return bench.connect(CHANGE, "relative_change.u1").connect(BASELINE, "relative_change.u2", "power.u3")


def collect(
    coils: Sequence[BatchSpring],
    currents: Callable[[np.random.Generator], tl.Array],
    period: float,
    seed: int,
    first: int,
) -> Experiments:
    """Start each spring up and drive it. Members are numbered from `first`, and each has its own currents and noise."""
    time, log = START_UP + period * np.arange(SAMPLES), [*_OFFSETS_AND_SCALES, *BEST_INPUTS, RELATIVE_GAIN]
    runs = []
    for member, coil in enumerate(coils, first):
        bench = _experiment(coil, time, currents(np.random.default_rng([seed, member])))
        runs.append(tl.simulate(bench, time[-1] + period, log=log, seed=seed, member=member))
    return Experiments(runs, period)


@functools.lru_cache(maxsize=1)
def cycles(seed: int) -> Experiments:
    """The paper's training data: slow full cycles, sampled every two seconds."""
    return collect(training_springs(seed), full_cycle, CYCLE_PERIOD, seed, first=100)


def _scalings(inputs: Sequence[str]) -> dict[str, Any]:
    offsets, scales = np.transpose([_OFFSETS_AND_SCALES[path] for path in inputs])
    return {"input_scaling": (offsets, scales), "output_scaling": _OFFSETS_AND_SCALES[GAINED]}


def train(name: str, data: Experiments, seed: int = 0) -> Any:
    """The paper's "sensor", "model" or "recurrent" network. The test records are left out."""
    inputs = PAPER_INPUTS[name]
    recurrent = functools.partial(tl.RecurrentModel, input_delays=(2, 0, 0, 0), hidden_delays=2, output_delays=1)
    family = (recurrent if name == "recurrent" else tl.NetworkModel)(
        validation=data.records(inputs, VALIDATION), **_scalings(inputs)
    )
    return tl.fit(family, data.records(inputs, FITTED), seed=seed).block


def train_on_steps(name: str, steps: Experiments, seed: int = 0) -> Any:
    """One of `STEP_SENSORS`. Each has the same records, hidden units, epochs and starts."""
    kind, inputs, output = STEP_SENSORS[name]
    fitted, held_out = (steps.records(inputs, numbers, output) for numbers in (FITTED, VALIDATION))
    family = kind((7,), validation=held_out, epochs=100, starts=3, **(_scalings(inputs) if output == GAINED else {}))
    return tl.fit(family, fitted, seed=seed).block


def estimates(network: tl.Block, data: Experiments, inputs: Sequence[str], output: str = GAINED) -> tl.Array:
    """The gain in force that a network estimates in free run, in gf, with a row for each run."""
    predicted = [each.predicted for each in tl.predict(network, data.records(inputs, range(len(data.runs)), output))]
    scales = [run.final[PRELOAD] if output == RELATIVE_GAIN else 1.0 for run in data.runs]
    return np.array([each * scale / GRAM_FORCE for each, scale in zip(predicted, scales, strict=True)])
