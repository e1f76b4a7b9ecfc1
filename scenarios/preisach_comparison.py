"""Three Preisach models learn a synthetic SMA beam from 153 points, and predict its minor loops.

Each is fitted with the same numbers of cells, and a validation record chooses among them. Two other records score it.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import Noise, Playback, ReversalCurves, SmaBeam
from twinloop.results.figures import legend, new_figure
from twinloop.scenarios.job import Job
from twinloop.studies.hysteresis.plots import plot_densities, plot_everett, plot_loops, plot_residuals

CURVES = 16
COLD, HOT = 20.0, 100.0
PERIOD = 1.0
UNTIL = CURVES * (CURVES + 1) * PERIOD
TEST_STEP = 0.5
TESTS = {
    "reversal_curves": (20, 82.5, 20, 72.5, 20, 67.5, 20, 62.5, 20, 57.5, 20),
    "minor_loops": (20, 92, 41, 78, 47, 72, 52, 68, 56, 64),
}
VALIDATION = (20, 87, 36, 74, 44, 66, 50, 81, 55, 62, 30)
MODELS = {"table": "preisach", "shirley": "shirley", "ann": "ann"}
CELLS, QUICK_CELLS = (12, 16, 24, 32, 48), (16, 24, 32)
PAPER = "ANN best; the table has about 3 times its mean error; Shirley worst"
NOTE = "The beam is synthetic, and the paper's was a real rig, so only the ranking can be compared."


def build() -> tl.Scenario:
    """The training rig: one noisy reading at each of 17 temperatures, along 16 reversal curves."""
    rig = tl.Scenario(
        temperature=ReversalCurves(
            lower=COLD, upper=HOT, unit="degC", curves=CURVES, sweep_time=CURVES * PERIOD, period=PERIOD
        ),
        beam=SmaBeam(period=PERIOD),
        sensor=Noise(std=0.1, period=PERIOD),
    )
    return rig.connect("temperature", "beam").connect("beam", "sensor.u")


def falling_branches(run: tl.Run) -> list[tl.Experiment]:
    """The readings from each peak down, which are all that the paper's models are given."""
    u, y = run["temperature.y"], run["sensor.y"]
    peaks = 1 + np.flatnonzero(np.diff(np.sign(np.diff(u.values))) < 0)
    spans = [(u.time[peak], u.time[peak + np.argmax(u.values[peak:] < u.values[0] + 1e-9)]) for peak in peaks]
    return [
        tl.Experiment(y.between(*span), inputs=u.between(*span), params={"initial": "low"})
        for span in [(0.0, 0.0), *spans]
    ]


def swept(job: Job, name: str, turns: Sequence[float], member: int, models: Mapping[str, tl.Block]) -> tl.Run:
    """The beam, and any models beside it, taken through some turning points."""
    legs = [np.linspace(a, b, round(abs(b - a) / TEST_STEP), endpoint=False) for a, b in pairwise(turns)]
    values = np.append(np.concatenate(legs), turns[-1])
    time = PERIOD * np.arange(len(values))
    rig = build().replace(temperature=Playback(time=time, values=values, unit="degC", period=PERIOD))
    for model, block in models.items():
        rig.add(**{model: block.replace(period=PERIOD)}).connect("temperature", model)
    return job.simulate(rig, time[-1], name, member=member)


def record_of(run: tl.Run, output: str) -> tl.Experiment:
    """The noisy "sensor.y" or the true "beam.deflection", against the temperature."""
    return tl.Experiment.of(run, {"deflection": output}, inputs={"temperature": "temperature.y"})


def validated(job: Job, training: Sequence[tl.Experiment]) -> tuple[Mapping[str, tl.Block], dict[str, int]]:
    """Each model with the number of cells that best predicts the validation record's readings, and that number."""
    validation = record_of(swept(job, "validation", VALIDATION, 1, {}), "sensor.y")
    counts, models, cells = QUICK_CELLS if job.quick else CELLS, {}, {}
    figure, (axes,) = new_figure(title="Error on the validation record, by the number of cells")
    for (name, model), style in zip(MODELS.items(), ("o-", "x--", "s-"), strict=True):
        tries = [tl.fit(tl.HysteresisModel(model, cells=count), training, seed=job.seed).block for count in counts]
        errors = [tl.predict(each, validation).mean_error["deflection"] for each in tries]
        best = int(np.argmin(errors))
        models[name], cells[name] = tries[best], counts[best]
        axes.plot(counts, errors, style, label=name)
    axes.set(xlabel="cells along each axis", ylabel="mean error [% of travel]", xticks=counts, ylim=(0, None))
    legend(axes)
    job.save_plot(figure, "cells")
    return models, cells


def run(job: Job) -> dict[str, Any]:
    """Choose each model's cells, and score it against the beam's true deflection in both tests."""
    for path in job.params:
        if not path.startswith(("beam.", "sensor.")):
            raise tl.ModelError(f"{path} is fixed by the experiment. Only beam and sensor can be set.")
    job.check_honoured()
    training = falling_branches(job.simulate(build(), UNTIL, "training"))
    models, cells = validated(job, training)
    default = tl.fit(tl.HysteresisModel(), training).block
    for name, model in models.items():
        model.save(job.out / f"{name}.h5", overwrite=job.overwrite)
    figures: dict[str, Any] = {}
    for member, (test, suffix) in enumerate((("minor_loops", ""), ("reversal_curves", "_reversal_curves")), start=2):
        record = record_of(swept(job, test, TESTS[test], member, {**models, "default_fit": default}), "beam.deflection")
        loops = {name: tl.predict(model, record) for name, model in models.items()}
        figures[f"mean_error{suffix}"] = {name: each.mean_error["deflection"] for name, each in loops.items()}
        figures[f"max_error{suffix}"] = {name: each.max_error["deflection"] for name, each in loops.items()}
        figures[f"mean_error{suffix}_default_fit"] = tl.predict(default, record).mean_error["deflection"]
        job.save_plot(plot_loops(loops, "computed test"), test)
        job.save_plot(plot_residuals(loops, "computed test"), f"{test}_residuals")
    job.save_plot(plot_densities(models), "densities")
    job.save_plot(plot_everett(models), "everett")
    ratio = figures["mean_error"]["table"] / figures["mean_error"]["ann"]
    about = {"unit": "percent of travel", "training_points": sum(map(len, training)), "paper": PAPER, "note": NOTE}
    return figures | {"table_over_ann": ratio, "cells": cells} | about
