"""The rate-dependent LS-SVM against the KP model on a synthetic MSMA actuator: six cases, then unseen signals.

All models get the same records and about 300 weights, and each tunes itself on a part of those records. They then run
beside the actuator on a current that none has met.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import twinloop as tl
from twinloop.blocks import Constant, MsmaActuator, Noise, Playback
from twinloop.results.figures import COLOURS, new_figure
from twinloop.scenarios.job import Job, apply_settings

PERIOD = 0.001
UNTIL, TEST_TIME = 8.0, 4.0
KP_CELLS = 24  # 300 weights, as the LS-SVM has 300 kernels.
NAMES = {
    "kp_static": "KP without dynamics",
    "kp": "KP",
    "lssvm": "LS-SVM",
    "lssvm_feedback": "LS-SVM with feedback",
}
NOTE = "The actuator is synthetic, and the paper's was a real one: the plants differ, and so do the errors."
_GOLDEN = (5**0.5 - 1) / 2


def swell(time: tl.Array, frequency: float) -> tl.Array:
    """A sine from 0 to 1 that starts at rest."""
    return 0.5 * (1.0 - np.cos(2.0 * np.pi * frequency * time))


class Case(NamedTuple):
    """One of the paper's experiments, with the errors in µm that it reports for KP and for the LS-SVM."""

    waveform: tl.Array
    cycle: float
    load: float
    paper_rmse: tuple[float, float]
    paper_max: tuple[float, float]

    def currents(self) -> list[tl.Array]:
        """Those to train and to test on. Each cycle has a size of its own, from 60% to 100% of the waveform's."""
        samples = np.arange(round((UNTIL + TEST_TIME) / PERIOD))
        sizes = 1.0 - 0.4 * (samples // round(self.cycle / PERIOD) * _GOLDEN % 1.0)
        return np.split(sizes * np.resize(self.waveform, len(samples)), [round(UNTIL / PERIOD)])


TIME = np.arange(round(UNTIL / PERIOD), dtype=np.float64) * PERIOD
MIXED = 4 * swell(TIME, 0.5) + 2.4 * swell(TIME, 1.5) + 1.6 * swell(TIME, 2.5)
TRIANGULAR = np.interp(TIME % 2, np.arange(9) / 4, (0, 6, 0, 4.5, 0, 3, 0, 1.5, 0))
CASES = {
    "1 Hz": Case(5 * swell(TIME, 1), 1.0, 0.0, (1.0898, 0.7368), (6.13, 1.87)),
    "10 Hz": Case(5 * swell(TIME, 10), 0.1, 0.0, (6.0826, 3.9087), (11.36, 4.83)),
    "2 Hz, 100 g": Case(5 * swell(TIME, 2), 0.5, 0.1, (1.5162, 1.1208), (7.13, 2.06)),
    "2 Hz, 300 g": Case(5 * swell(TIME, 2), 0.5, 0.3, (1.6017, 1.4295), (4.87, 2.11)),
    "mixed": Case(MIXED, 2.0, 0.0, (2.2899, 1.7025), (9.10, 4.07)),
    "triangular": Case(TRIANGULAR, 2.0, 0.0, (1.6959, 1.3204), (21.62, 15.41)),
}
UNSEEN = {
    "3 Hz": 4.5 * swell(TIME[:2000], 3),
    "7 Hz": 5.5 * swell(TIME[:2000], 7),
    "0.7 and 1.9 Hz": 4 * swell(TIME, 0.7) + 3 * swell(TIME, 1.9),
}


def build(current: tl.Array = MIXED, load: float = 0.0) -> tl.Scenario:
    """The actuator under a recorded current, read by a noisy sensor."""
    rig = tl.Scenario(
        supply=Playback(time=PERIOD * np.arange(len(current)), values=current, unit="A", period=PERIOD),
        load=Constant(value=load),
        actuator=MsmaActuator(),
        sensor=Noise(std="0.5 um", period=PERIOD),
    )
    return rig.connect("supply", "actuator.current").connect("load", "actuator.load").connect("actuator", "sensor.u")


def measured(result: tl.Run) -> tl.Experiment:
    """Each current with the reading taken at the end of its sample, in µm."""
    current, reading = result["supply.y"], result["sensor.y"].to("um")
    time = current.time[:-1]
    return tl.Experiment(
        tl.Signal(time, reading.values[1:], "um"),
        inputs=tl.Signal(time, current.values[:-1], "A"),
        params={"initial": "low"},
    )


def training_currents(count: int, seed: int) -> list[tl.Array]:
    """Seconds of current from rest, each two swells of random size and of random frequency from 0.5 to 10 Hz."""
    random = np.random.default_rng(seed)
    draws = zip(random.uniform(2, 8, count), random.random(count), 0.5 * 20 ** random.random((count, 2)), strict=True)
    time = TIME[:1000]
    return [peak * (share * swell(time, f[0]) + (1 - share) * swell(time, f[1])) for peak, share, f in draws]


def fitted(job: Job, names: Sequence[str], records: Sequence[tl.Experiment]) -> dict[str, tl.Block]:
    """Some of the models, by their keys in `NAMES`. The paper's baseline is "kp_static"."""
    swarm: dict[str, Any] = {"particles": 6, "iterations": 3} if job.quick else {}
    families = {
        "kp_static": tl.HysteresisModel("kp", cells=KP_CELLS, dynamics="none"),
        "kp": tl.HysteresisModel("kp", cells=KP_CELLS),
        "lssvm": tl.HysteresisModel("lssvm", **swarm),
        "lssvm_feedback": tl.HysteresisModel("lssvm-feedback", **swarm),
    }
    return {name: tl.fit(families[name], records, seed=job.seed).block for name in names}


def tested(job: Job, rig: tl.Scenario, models: Mapping[str, tl.Block], name: str, member: int) -> tl.Run:
    """The actuator with the models beside it, which see only its current."""
    for model, block in models.items():
        rig.add(**{model: block}).connect("supply", model)
    return job.simulate(rig, PERIOD * len(rig["supply"].settings["values"]), name, member=member)


def errors(result: tl.Run) -> dict[str, tl.Array]:
    """Each model's output less the reading at the end of that sample, in µm."""
    reading = result["sensor.y"].to("um").values[1:]
    return {name: result[f"{name}.y"].to("um").values[:-1] - reading for name in NAMES if f"{name}.y" in result}


def rms_errors(result: tl.Run) -> dict[str, float]:
    """For each model in a run."""
    return {name: float(np.sqrt(np.mean(each**2))) for name, each in errors(result).items()}


def max_errors(result: tl.Run) -> dict[str, float]:
    """For each model in a run."""
    return {name: float(np.abs(each).max()) for name, each in errors(result).items()}


def plot_errors(results: Mapping[str, tl.Run], title: str) -> Any:
    """For each signal, the loop with each model's over it, and below it their errors."""
    figure, axes = new_figure(2, len(results), title=title, size=(max(3.0 * len(results), 11.0), 6.5))
    for column, (name, result) in enumerate(results.items()):
        loop, error = axes[column], axes[len(results) + column]
        time, u = result["supply.y"].time[:-1], result["supply.y"].values[:-1]
        y = result["sensor.y"].to("um").values[1:]
        loop.plot(u, y, color="0.75", linewidth=3, label="simulated actuator")
        for colour, (model, miss) in zip(COLOURS, errors(result).items(), strict=False):
            loop.plot(u, y + miss, color=colour, linewidth=0.8, label=NAMES[model])
            error.plot(time, miss, color=colour, linewidth=0.6, alpha=0.8)
        loop.set(title=name, xlabel="current [A]")
        error.set(xlabel="time [s]")
    axes[0].set_ylabel("displacement [µm]")
    axes[len(results)].set_ylabel("model − reading [µm]")
    lines, names = axes[0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside lower center", ncols=len(names), frameon=False)
    return figure


def six_cases(job: Job, report: Callable[[float], None]) -> dict[str, tl.Run]:
    """One fit for each of the paper's cases, tested on cycles of other sizes."""
    results = {}
    for number, (name, case) in enumerate(CASES.items(), start=1):
        train, test = (build(current, case.load) for current in case.currents())
        record = measured(job.simulate(train, UNTIL, f"case_{number}_training", member=100 + number))
        models = fitted(job, ["kp_static", "kp", "lssvm"], [record])
        results[name] = tested(job, test, models, f"case_{number}", 200 + number)
        report(number)
    job.save_plot(plot_errors(results, "Models of an MSMA actuator, on cycles of sizes unlike their training"), "cases")
    return results


def unseen_signals(job: Job) -> dict[str, tl.Run]:
    """One fit to 70 random records, tested on signals unlike any of them."""
    records = []
    for member, current in enumerate(training_currents(70, job.seed)):
        rig, initial = apply_settings(build(current), job.params)
        records.append(measured(tl.simulate(rig, 1.0, initial=initial, seed=job.seed, member=member)))
    models = fitted(job, list(NAMES), records)
    for model, block in models.items():
        block.save(job.out / f"{model}.h5", overwrite=job.overwrite)
    results = {
        name: tested(job, build(current), models, f"unseen_{number}", 300 + number)
        for number, (name, current) in enumerate(UNSEEN.items(), start=1)
    }
    job.save_plot(plot_errors(results, "Models of an MSMA actuator, on signals unlike their training"), "unseen")
    return results


def _beside_paper(found: dict[str, float], paper: tuple[float, float]) -> dict[str, float]:
    """A gain is how far the LS-SVM's error is below KP's."""
    return found | {
        "gain_percent": 100 * (1 - found["lssvm"] / found["kp"]),
        "paper_kp": paper[0],
        "paper_lssvm": paper[1],
        "paper_gain_percent": round(100 * (1 - paper[1] / paper[0]), 1),
    }


def run(job: Job) -> dict[str, Any]:
    """Both comparisons. Errors are in µm against the noisy readings, so no RMSE can be much below 0.5."""
    for path in job.params:
        if not path.startswith(("actuator.", "sensor.")):
            raise tl.ModelError(f"{path} is fixed by the experiment. Only actuator and sensor can be set.")
    job.check_honoured()
    with job.progress("Fitting", len(CASES) + 3) as report:
        cases, unseen = six_cases(job, report), unseen_signals(job)
    rmse = {name: _beside_paper(rms_errors(each), CASES[name].paper_rmse) for name, each in cases.items()}
    unseen_rmse = {name: rms_errors(each) for name, each in unseen.items()}
    return {
        "worst_gain_percent": min(case["gain_percent"] for case in rmse.values()),
        "worst_unseen_ratio": max(each["lssvm_feedback"] / each["kp"] for each in unseen_rmse.values()),
        "rmse_um": rmse,
        "max_um": {name: _beside_paper(max_errors(each), CASES[name].paper_max) for name, each in cases.items()},
        "unseen_rmse_um": unseen_rmse,
        "unseen_max_um": {name: max_errors(each) for name, each in unseen.items()},
        "note": NOTE,
    }
