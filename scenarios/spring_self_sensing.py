"""An SMA spring's force is controlled from its resistance alone, by networks trained on two other springs.

The springs of a batch differ, so the networks and the loop are also scored on many that they have not met.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import CandidateController, Constant, HeatingTag, NeuralNetwork, RecurrentNetwork, Sum
from twinloop.blocks.spring.control import CONTROL_PERIOD
from twinloop.blocks.spring.plant import GRAM_FORCE
from twinloop.results.figures import label, legend, new_figure
from twinloop.scenarios import spring_training as training
from twinloop.scenarios.job import Job, apply_settings
from twinloop.scenarios.spring_batch import START_UP, VARIED, BatchSpring, Coil, batch, rest_force, sensed
from twinloop.scenarios.spring_training import CHANGE, PAPER_INPUTS, SENSOR_INPUTS, STEP_SENSORS, Experiments

HOLDS_GF = (230.0, 270.0, 310.0, 280.0, 240.0)
HOLD_TIME = 40.0
UNTIL = START_UP + HOLD_TIME * len(HOLDS_GF)
UNSEEN_SPRINGS, QUICK_UNSEEN_SPRINGS = 20, 10
LABELS = {
    "sensor": "from resistance",
    "model": "from current",
    "recurrent": "from resistance, recurrent",
    "steps": "from resistance",
    "power": "from resistance and power",
    "best": "from resistance and power, recurrent",
}


def build(
    sensor: NeuralNetwork | RecurrentNetwork | None = None, model: NeuralNetwork | None = None, coil: Coil | None = None
) -> tl.Scenario:
    """The loop on `coil`, or on the batch's third spring. A network left out is trained. A rig replaces `spring`."""
    sensor = sensor or training.train("sensor", training.cycles(0))
    model = model or training.train("model", training.cycles(0))
    coil = coil or training.unseen_springs(1)[0]
    ports = ("change", "preload", "baseline", "tag")
    loop = sensed(coil).add(
        reference=training.holds(
            [START_UP + HOLD_TIME * k for k in range(len(HOLDS_GF))], [GRAM_FORCE * each for each in HOLDS_GF], "N"
        ),
        preload=Constant(value=rest_force(coil), unit="N", period=CONTROL_PERIOD),
        tag=HeatingTag(),
        controller=CandidateController.of(model),
        sensor=sensor.replace(
            input_names=ports, input_sizes=(), output_names=("gain",), output_sizes=(1,), period=CONTROL_PERIOD
        ),
        estimate=Sum(signs="++", period=CONTROL_PERIOD),
    )
    for path, port in zip(SENSOR_INPUTS, ports, strict=True):
        loop.connect(path, f"sensor.{port}")
    loop.connect("preload", "estimate.u1", "controller.preload")
    loop.connect("sensor", "estimate.u2").connect("estimate", "controller.estimate")
    loop.connect("reference", "controller.reference", "tag").connect("tag", "controller.tag")
    loop.connect("controller", "spring.current")
    if isinstance(sensor, RecurrentNetwork):
        loop.connect("filter.ready", "sensor.running")
    return loop.connect("filter.ready", "controller.ready")


def error_gf(result: tl.Run, path: str = "spring.force") -> float | None:
    """The mean distance from the reference over the second half of each hold. None if unmeasured or not reached."""
    force = result[path]
    return _held_error(force.time, force.values - result["reference.y"].at(force.time))


def _held_error(time: tl.Array, misses: tl.Array) -> float | None:
    errors = misses[(time >= START_UP) & ((time - START_UP) % HOLD_TIME >= HOLD_TIME / 2)]
    return float(np.abs(errors).mean() / GRAM_FORCE) if len(errors) and np.isfinite(errors).all() else None


def _spread(values: Any) -> dict[str, float]:
    return {"min": float(np.min(values)), "median": float(np.median(values)), "max": float(np.max(values))}


def run(job: Job) -> dict[str, Any]:
    """Collect cycles, train, close the loop on springs of the batch, and compare sensors. Squared errors are in gf²."""
    data = training.cycles(job.seed)
    networks = {name: training.train(name, data, job.seed) for name in PAPER_INPUTS}
    for name, network in networks.items():
        network.save(job.out / f"{name}.h5", overwrite=job.overwrite)
    unseen = training.unseen_springs(QUICK_UNSEEN_SPRINGS if job.quick else UNSEEN_SPRINGS)
    figures = _close_loop(job, build(networks["sensor"], networks["model"]), unseen)
    return figures | _on_cycles(job, networks, data, unseen) | _on_steps(job, unseen)


def _close_loop(job: Job, loop: tl.Scenario, unseen: Sequence[BatchSpring]) -> dict[str, Any]:
    loop, initial = apply_settings(loop, job.params)
    coil = loop["spring.coil"]
    assert isinstance(coil, BatchSpring)
    if "preload.value" not in job.params:
        loop = loop.with_params({"preload.value": rest_force(coil)})
    result = job.simulate(loop, UNTIL)
    _plot_run(job, result)
    open_loop = loop.with_params({"controller.gains": 0.0 * loop["controller"].settings["gains"]})
    options: dict[str, Any] = {"initial": initial, "seed": job.seed, "overwrite": job.overwrite}
    uncorrected = tl.simulate(open_loop, result.duration, out=job.out / "uncorrected.h5", **options)
    figures: dict[str, Any] = {
        "force_error_gf": error_gf(result),
        "estimate_error_gf": error_gf(result, "estimate.y"),
        "uncorrected_force_error_gf": error_gf(uncorrected),
        "realtime_factor": result.realtime_factor,
    }
    if figures["uncorrected_force_error_gf"] is None:
        return figures
    springs = [*batch(training.TRAINING_SPRINGS), *unseen]
    coils = [coil.replace(**{name: getattr(each, name) for name in VARIED}) for each in springs]
    vary = {f"spring.coil.{name}": [getattr(each, name) for each in coils] for name in VARIED}
    vary["preload.value"] = [rest_force(each) for each in coils]
    errors = {}
    for prefix, each in (("", loop), ("uncorrected_", open_loop)):
        log, out = ["spring.coil.force", "reference.y"], job.out / f"{prefix}batch.h5"
        study = tl.sweep(each, result.duration, vary=vary, log=log, log_period=CONTROL_PERIOD, out=out, **options)
        if study.failures:
            raise tl.SimulationError(f"A spring of the batch failed. {next(iter(study.failures.values()))}")
        job.warnings += [
            f"In {len(members)} of the {len(coils)} springs of {out.name}, {warning}"
            for warning, members in study.warnings.items()
        ]
        errors[prefix] = np.array([_held_error(study.time, row) for row in study.traces[log[0]] - study.traces[log[1]]])
        trained, others = np.split(errors[prefix], [training.TRAINING_SPRINGS])
        figures[f"{prefix}force_error_gf_trained"] = float(trained.mean())
        figures[f"{prefix}force_error_gf_unseen"] = _spread(others)
    _plot_batch(job, coils, {"with the sensor": errors[""], "without it": errors["uncorrected_"]})
    return figures


def _on_cycles(
    job: Job, networks: Mapping[str, tl.Block], data: Experiments, unseen: Sequence[BatchSpring]
) -> dict[str, Any]:
    """The paper's test, on further cycles of the training springs, and then one cycle of each unseen spring."""
    trained = Experiments([data.runs[number] for number in training.TEST], data.period)
    others = training.collect(unseen, training.full_cycle, data.period, job.seed, first=400)
    found = [
        {name: training.estimates(network, each, PAPER_INPUTS[name]) for name, network in networks.items()}
        for each in (trained, others)
    ]
    _plot_estimates(job, "cycle", "Estimates of the force in a further cycle of a training spring", trained, found[0])
    near, far = _scored(job, "cycles", trained, found[0]), _scored(job, "unseen_cycles", others, found[1])
    figures: dict[str, Any] = {f"{name}_mse": float(each.mean()) for name, each in near.items()}
    return figures | {f"{name}_mse_unseen": _spread(each) for name, each in far.items()}


def _on_steps(job: Job, unseen: Sequence[BatchSpring]) -> dict[str, Any]:
    """Three sensors learn from the same random steps of the training springs, and meet others on the unseen ones."""
    steps, others = (
        training.collect(coils, training.random_steps, training.STEP_PERIOD, job.seed, first)
        for coils, first in ((training.training_springs(job.seed), 200), (unseen, 300))
    )
    networks = {name: training.train_on_steps(name, steps, job.seed) for name in STEP_SENSORS}
    networks["best"].save(job.out / "best.h5", overwrite=job.overwrite)
    found = {name: training.estimates(network, others, *STEP_SENSORS[name][1:]) for name, network in networks.items()}
    _plot_estimates(job, "unseen", "Estimates of the force in random steps of an unseen spring", others, found)
    errors = _scored(job, "unseen_steps", others, found)
    return {f"sensor_mse_{name}": float(each.mean()) for name, each in errors.items()}


def _scored(job: Job, name: str, data: Experiments, estimates: Mapping[str, tl.Array]) -> dict[str, tl.Array]:
    """Each network's mean squared error in each run. What they come from is written to name.csv."""
    cell = data.load_cell
    record, time = np.meshgrid(np.arange(len(cell)), data.time, indexing="ij")
    columns = {"record": record, "time_s": time, "load_cell_gf": cell} | {f"{k}_gf": v for k, v in estimates.items()}
    with (job.out / f"{name}.csv").open("w" if job.overwrite else "x", encoding="utf-8") as file:
        rows = np.column_stack([each.ravel() for each in columns.values()])
        np.savetxt(file, rows, "%.8g", ",", header=",".join(columns), comments="")
    return {network: np.mean((each - cell) ** 2, axis=1) for network, each in estimates.items()}


def _plot_run(job: Job, result: tl.Run) -> None:
    forces = {"estimate.y": "estimate", "spring.force": "true force", "reference.y": "reference"}
    if not np.isfinite(result["spring.force"].values).any():
        del forces["spring.force"]
    figure = result.plot(
        list(forces),
        "controller.command",
        CHANGE,
        units={"N": "gf", "A": "mA"},
        labels=forces | {"controller.command": "current", CHANGE: "change in resistance"},
        title="Force control from resistance",
    )
    for axes in figure.axes:
        axes.axvspan(0.0, min(START_UP, result.duration), color="0.93", zorder=0)
    figure.axes[0].set_title("start-up", loc="left", fontsize=9)
    job.save_plot(figure, "run")


def _plot_batch(job: Job, coils: Sequence[BatchSpring], errors: Mapping[str, tl.Array]) -> None:
    figure, (axes,) = new_figure(title="The loop's error on each spring of the batch")
    drop = [100 * (1 - each.austenite_resistivity / each.martensite_resistivity) for each in coils]
    for (name, values), marker in zip(errors.items(), "ox", strict=True):
        axes.plot(drop, values, marker, label=name)
    trained = slice(training.TRAINING_SPRINGS)
    rings = np.tile(drop[trained], len(errors)), np.concatenate([values[trained] for values in errors.values()])
    axes.plot(*rings, "ko", fillstyle="none", markersize=12, label="training springs")
    axes.set(xlabel="drop in resistivity from martensite to austenite [%]", ylabel=label("force error", "gf"))
    axes.set_ylim(bottom=0)
    legend(axes)
    job.save_plot(figure, "batch")


def _plot_estimates(job: Job, name: str, title: str, data: Experiments, estimates: Mapping[str, tl.Array]) -> None:
    figure, (force, error) = new_figure(2, title=title, sharex=True)
    widest = int(np.argmax(data.load_cell.std(axis=1)))
    cell = data.load_cell[widest]
    for network, rows in estimates.items():
        force.plot(data.time, rows[widest], label=LABELS[network])
        error.plot(data.time, rows[widest] - cell)
    force.plot(data.time, cell, "k--", linewidth=1, label="simulated load cell")
    force.set_ylabel(label("gain in force", "gf"))
    error.set(xlabel=label("time after start-up", "s"), ylabel=label("error", "gf"))
    legend(force)
    job.save_plot(figure, name)
