"""An SMA spring's force is controlled from its resistance alone, by networks trained on two other springs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import twinloop as tl
from twinloop.blocks import (
    CandidateController,
    Constant,
    Delay,
    HeatingTag,
    NeuralNetwork,
    Noise,
    Playback,
    Product,
    RecurrentNetwork,
    ResistanceFilter,
    Select,
    SmaSpring,
    Stack,
    Sum,
    spring_bench,
)
from twinloop.blocks.spring.control import CONTROL_PERIOD, LEAST_CURRENT, MOST_CURRENT
from twinloop.blocks.spring.plant import GRAM_FORCE
from twinloop.results.block_files import save_block
from twinloop.results.figures import label, legend, new_figure
from twinloop.scenarios.job import Job, apply_settings
from twinloop.studies.learning.records import Record, read_records
from twinloop.studies.learning.samples import Scaling
from twinloop.studies.learning.sequences import free_run, mean_squared_error, train_feedforward, train_recurrent

START_UP = 30.0
HOLDS_GF = (230.0, 270.0, 310.0, 280.0, 240.0)
HOLD_TIME = 40.0
UNTIL = START_UP + HOLD_TIME * len(HOLDS_GF)
RECORDS, SAMPLES = 26, 293
VALIDATION, TEST = (4, 9, 14, 19), (7, 16, 23)
FITTED = tuple(number for number in range(RECORDS) if number not in VALIDATION + TEST)
UNSEEN = SmaSpring(force_factor=1.03, resistance_factor=0.97)
UNSEEN_RECORDS = 20

CHANGE, PRELOAD, BASELINE, TAG, CURRENT = "filter.change", "preload.y", "filter.baseline", "tag.y", "applied.y"
SENSOR_INPUTS, MODEL_INPUTS, GAINED = (CHANGE, PRELOAD, BASELINE, TAG), (CURRENT, TAG), "gained.y"
BEST_INPUTS, RELATIVE_GAIN = ("relative_change.y", "power.y"), "relative_gain.y"
# The preload and the baseline barely vary, so scaling them by their range would magnify a new spring's offset.
_OFFSETS_AND_SCALES = {
    CHANGE: (-0.15, 0.15),
    PRELOAD: (200 * GRAM_FORCE, 50 * GRAM_FORCE),
    BASELINE: (2.55, 0.5),
    TAG: (0.0, 1.0),
    CURRENT: (0.135, 0.115),
    GAINED: (75 * GRAM_FORCE, 75 * GRAM_FORCE),
}
PAPER_INPUTS = {"sensor": SENSOR_INPUTS, "model": MODEL_INPUTS, "recurrent": SENSOR_INPUTS}


class Experiments(NamedTuple):
    """Runs of the bench with a load cell, and the seconds between their samples."""

    runs: list[tl.Run]
    period: float

    def records(self, inputs: Sequence[str], numbers: Sequence[int], target: str = GAINED) -> list[Record]:
        """Some of the runs, after their start-up."""
        runs = [self.runs[number] for number in numbers]
        return read_records(runs, inputs, target, period=self.period, begin=START_UP + self.period)


def full_cycle(random: np.random.Generator) -> tl.Array:
    """Currents that rise to the most and fall again."""
    return np.interp(np.arange(SAMPLES), [0, SAMPLES // 2, SAMPLES - 1], [LEAST_CURRENT, MOST_CURRENT, LEAST_CURRENT])


def random_steps(random: np.random.Generator) -> tl.Array:
    """Random currents, each held for 10 to 80 samples."""
    return np.repeat(random.uniform(LEAST_CURRENT, MOST_CURRENT, SAMPLES), random.integers(10, 81, SAMPLES))[:SAMPLES]


def rest_force(coil: tl.Block) -> float:
    """The force of a spring before it is heated, which is gauged once when it is mounted."""
    mounted = tl.Scenario(off=Constant(value=0.0), coil=coil).connect("off", "coil.current")
    return float(tl.simulate(mounted, 0.0, log=[]).final["coil.force"])


def training_springs(seed: int) -> list[SmaSpring]:
    """Two springs in turn, which age from record to record, in a room that varies by a kelvin."""
    rooms = np.random.default_rng(seed).uniform(297.65, 298.65, RECORDS)
    return [
        SmaSpring(
            force_factor=(0.98, 1.02)[n % 2],
            resistance_factor=(1.02, 0.98)[n % 2] * (1 + 0.001 * (n // 2)),
            ambient_temperature=room,
        )
        for n, room in enumerate(rooms)
    ]


def _holds(time: Sequence[float], values: Sequence[float], unit: str) -> Playback:
    return Playback(time=time, values=values, unit=unit, interpolation="previous", period=CONTROL_PERIOD)


def _experiment(coil: SmaSpring, time: tl.Array, currents: tl.Array) -> tl.Scenario:
    bench = tl.Scenario(
        supply=_holds([0.0, *time], [LEAST_CURRENT, *currents], "A"),
        spring=spring_bench(coil),
        filter=ResistanceFilter(),
        applied=Delay(samples=1, initial=LEAST_CURRENT, period=CONTROL_PERIOD),
        tag=HeatingTag(),
        preload=Constant(value=rest_force(coil), unit="N", period=CONTROL_PERIOD),
        cell=Noise(std=0.5 * GRAM_FORCE, period=CONTROL_PERIOD),
        gained=Sum(signs="+-", period=CONTROL_PERIOD),
        relative_gain=Product(operations="*/", period=CONTROL_PERIOD),
        relative_change=Product(operations="*/", period=CONTROL_PERIOD),
        power=Product(operations="***", period=CONTROL_PERIOD),
    )
    bench.connect("supply", "spring.current", "applied").connect("applied", "tag", "power.u1", "power.u2")
    bench.connect("spring.resistance", "filter.reading").connect("spring.force", "cell.u").connect("cell", "gained.u1")
    bench.connect("preload", "gained.u2", "relative_gain.u2").connect("gained", "relative_gain.u1")
    return bench.connect(CHANGE, "relative_change.u1").connect(BASELINE, "relative_change.u2", "power.u3")


def collect(
    coils: Sequence[SmaSpring],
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
    """The paper's training data: slow full cycles, sampled once a second."""
    return collect(training_springs(seed), full_cycle, 1.0, seed, first=100)


def train(name: str, data: Experiments, seed: int = 0) -> Any:
    """The paper's "sensor", "model" or "recurrent" network. The test records are left out."""
    inputs = PAPER_INPUTS[name]
    recurrent = functools.partial(train_recurrent, input_delays=(2, 0, 0, 0), hidden_delays=2, output_delays=1)
    return (recurrent if name == "recurrent" else train_feedforward)(
        data.records(inputs, FITTED),
        validation=data.records(inputs, VALIDATION),
        input_scaling=Scaling(*np.transpose([_OFFSETS_AND_SCALES[path] for path in inputs])),
        output_scaling=Scaling(*np.transpose([_OFFSETS_AND_SCALES[GAINED]])),
        seed=seed,
    )


def train_best(steps: Experiments, seed: int = 0) -> RecurrentNetwork:
    """A recurrent sensor from ΔR/R₀ and I²·R₀ to ΔF/F₀.

    The power tells it where the force is going before the filter can, and the ratios hardly differ between springs.
    """
    fitted, held_out = (steps.records(BEST_INPUTS, numbers, RELATIVE_GAIN) for numbers in (FITTED, VALIDATION))
    seeds = np.random.default_rng(seed).integers(2**31, size=3).tolist()
    tries = (train_recurrent(fitted, (7,), validation=held_out, epochs=150, starts=1, seed=each) for each in seeds)
    return min(tries, key=lambda network: mean_squared_error(network, held_out))


def build(sensor: NeuralNetwork | RecurrentNetwork | None = None, model: NeuralNetwork | None = None) -> tl.Scenario:
    """The loop on a third spring, training any network that is left out. A rig replaces `spring`."""
    sensor, model = sensor or train("sensor", cycles(0)), model or train("model", cycles(0))
    loop = tl.Scenario(
        reference=_holds(
            [START_UP + HOLD_TIME * k for k in range(len(HOLDS_GF))], [GRAM_FORCE * each for each in HOLDS_GF], "N"
        ),
        preload=Constant(value=rest_force(SmaSpring()), unit="N", period=CONTROL_PERIOD),
        tag=HeatingTag(),
        controller=CandidateController.of(model),
        spring=spring_bench(),
        filter=ResistanceFilter(),
        features=Stack(count=len(SENSOR_INPUTS), mixed=True, period=CONTROL_PERIOD),
        sensor=sensor.replace(period=CONTROL_PERIOD),
        sensed=Select(index=0, period=CONTROL_PERIOD),
        estimate=Sum(signs="++", period=CONTROL_PERIOD),
    )
    for number, path in enumerate(SENSOR_INPUTS, 1):
        loop.connect(path, f"features.u{number}")
    loop.connect("features", "sensor").connect("preload", "estimate.u1", "controller.preload")
    loop.connect("sensor", "sensed").connect("sensed", "estimate.u2").connect("estimate", "controller.estimate")
    loop.connect("reference", "controller.reference", "tag").connect("tag", "controller.tag")
    loop.connect("controller", "spring.current").connect("spring.resistance", "filter.reading")
    if isinstance(sensor, RecurrentNetwork):
        loop.connect("filter.ready", "sensor.running")
    return loop.connect("filter.ready", "controller.ready")


def error_gf(result: tl.Run, path: str = "spring.force") -> float | None:
    """The mean distance from the reference over the second half of each hold. None if unmeasured or not reached."""
    force = result[path].between(START_UP)
    scored = (force.time - START_UP) % HOLD_TIME >= HOLD_TIME / 2
    errors = force.values[scored] - result["reference.y"].at(force.time[scored])
    return float(np.abs(errors).mean() / GRAM_FORCE) if len(errors) and np.isfinite(errors).all() else None


def run(job: Job) -> dict[str, Any]:
    """Collect cycles, train, close the loop, and then try for a better sensor. Squared errors are in gf²."""
    data = cycles(job.seed)
    networks = {name: train(name, data, job.seed) for name in PAPER_INPUTS}
    tests = {name: data.records(inputs, TEST) for name, inputs in PAPER_INPUTS.items()}
    figures: dict[str, Any] = {
        f"{name}_mse": mean_squared_error(network, tests[name]) / GRAM_FORCE**2 for name, network in networks.items()
    }
    for name, network in networks.items():
        save_block(network, job.out / f"{name}.h5", overwrite=job.overwrite)
    _plot_cycle(job, networks, tests)
    return figures | _close_loop(job, build(networks["sensor"], networks["model"])) | _improve(job, networks["sensor"])


def _close_loop(job: Job, loop: tl.Scenario) -> dict[str, Any]:
    loop, initial = apply_settings(loop, job.params)
    if "preload.value" not in job.params:
        loop = loop.with_params({"preload.value": rest_force(loop["spring.coil"])})
    result = job.simulate(loop, UNTIL)
    no_gains = {"controller.gains": 0.0 * loop["controller"].settings["gains"]}
    uncorrected = tl.simulate(loop, result.duration, params=no_gains, initial=initial, seed=job.seed)
    forces = {"estimate.y": "estimate", "spring.force": "true force", "reference.y": "reference"}
    if not np.isfinite(result["spring.force"].values).any():
        del forces["spring.force"]
    figure = result.plot(
        list(forces),
        "controller.command",
        CHANGE,
        units={"N": "gf", "A": "mA"},
        labels=forces | {"controller.command": "current", CHANGE: "ΔR"},
        title="Force control from resistance",
    )
    job.save_plot(figure, "run")
    return {
        "force_error_gf": error_gf(result),
        "estimate_error_gf": error_gf(result, "estimate.y"),
        "uncorrected_force_error_gf": error_gf(uncorrected),
        "realtime_factor": result.realtime_factor,
    }


def _improve(job: Job, sensor: NeuralNetwork) -> dict[str, Any]:
    best = train_best(collect(training_springs(job.seed), random_steps, CONTROL_PERIOD, job.seed, first=200), job.seed)
    save_block(best, job.out / "best.h5", overwrite=job.overwrite)
    unseen = collect([UNSEEN] * UNSEEN_RECORDS, random_steps, CONTROL_PERIOD, job.seed, first=300)
    plain = unseen.records(SENSOR_INPUTS, range(UNSEEN_RECORDS))
    relative, preload = unseen.records(BEST_INPUTS, range(UNSEEN_RECORDS), RELATIVE_GAIN), rest_force(UNSEEN)
    widest = int(np.argmax([record.targets.std() for record in plain]))
    estimates = {
        "sensor": free_run(sensor, plain[widest].inputs),
        "best": preload * free_run(best, relative[widest].inputs),
    }
    _plot_estimates(job, "unseen", "Random steps of an unseen spring", plain[widest], estimates)
    return {
        "sensor_mse_steps": mean_squared_error(sensor, plain) / GRAM_FORCE**2,
        "sensor_mse_best": mean_squared_error(best, relative) * (preload / GRAM_FORCE) ** 2,
    }


def _plot_cycle(job: Job, networks: dict[str, Any], tests: dict[str, list[Record]]) -> None:
    estimates = {name: free_run(network, tests[name][0].inputs) for name, network in networks.items()}
    _plot_estimates(job, "cycle", "A held-out cycle", tests["sensor"][0], estimates)


def _plot_estimates(job: Job, name: str, title: str, record: Record, estimates: dict[str, tl.Array]) -> None:
    figure, (force, error) = new_figure(2, title=title, sharex=True)
    time = (record.period or 1.0) * np.arange(1, len(record.targets) + 1)
    for network, estimate in estimates.items():
        force.plot(time, estimate / GRAM_FORCE, label=network)
        error.plot(time, (estimate - record.targets) / GRAM_FORCE)
    force.plot(time, record.targets / GRAM_FORCE, "k--", linewidth=1, label="load cell")
    force.set_ylabel(label("ΔF", "gf"))
    error.set(xlabel=label("time after start-up", "s"), ylabel=label("error", "gf"))
    legend(force)
    job.save_plot(figure, name)
