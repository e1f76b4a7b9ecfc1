"""The SMA bending loop meets a draught and a stuck sensor, and a supervisor keeps the wire from overheating."""

import math
from collections.abc import Generator
from typing import Any

import numpy as np
from scipy import stats

import twinloop as tl
from twinloop.blocks import Noise, Peak, SmaBendingActuator, Stuck
from twinloop.results.figures import COLOURS, legend
from twinloop.results.plots import draw_signal
from twinloop.scenarios import sma_bending, sma_robustness
from twinloop.scenarios.job import Job, apply_settings
from twinloop.scenarios.sma_robustness import TEMPERATURE_LIMIT, overheated

UNTIL = sma_bending.UNTIL
DRAUGHT_BEGIN, DRAUGHT_TIME, DRAUGHT_COOLING = 8.0, 14.0, 1.25
STUCK_BEGIN = 32.0

_NOMINAL = SmaBendingActuator()
_COLD_READING = 0.2
"""Seconds with the power off, in which the gauge reads the cold wire."""
# These four were chosen on the draws of seed 1000.
_SPENT, _RECOVERED, _IMPOSSIBLE = 0.04, 0.07, -0.06
_SAFE_VOLTAGE = 4.3
"""It warms the nominal wire by 59 K, which leaves room for one that warms half as much again."""


class MartensiteGauge(tl.Block):
    """X_M from R/R_cold = (ρ_A + (ρ_M − ρ_A)·X_M)/ρ_M·(1 − a·θ/L_cold)², smoothed. It is 1 while R_cold is read.

    Its constants are the nominal arm's. An angle that reads too low makes X_M too low, which errs on the safe side.
    """

    resistivity_ratio: tl.Param[float] = tl.Param(_NOMINAL.austenite_resistivity / _NOMINAL.martensite_resistivity)
    shortening: tl.Param[float] = tl.Param(_NOMINAL.offset / (_NOMINAL.length * (1.0 + _NOMINAL.prestrain)), "1/rad")
    time_constant: tl.Param[float] = tl.Param(0.05, "s", positive=True)
    resistance: float = tl.Input("ohm")
    angle: float = tl.Input("rad")
    martensite: float = tl.Output()
    estimate: float = tl.Memory(1.0)
    cold: float = tl.Memory(0.0, "ohm")
    readings: int = tl.Memory(0, bounds=(0, None))

    def output(self, t: float) -> None:
        self.martensite = self.estimate

    def update(self, t: float) -> None:
        if t < _COLD_READING:
            self.readings += 1
            self.cold += (self.resistance - self.cold) / self.readings
        else:
            resistivity = self.resistance / (self.cold * (1.0 - self.shortening * self.angle) ** 2)
            share = (resistivity - self.resistivity_ratio) / (1.0 - self.resistivity_ratio)
            self.estimate += (self.estimate - share) * math.expm1(-self.period / self.time_constant)


def draught(env: Any) -> Generator[Any, Any, None]:
    """Air that cools the wire faster for a while."""
    still = env["arm.cooling_rate"]
    yield env.timeout(DRAUGHT_BEGIN)
    env["arm.cooling_rate"] = DRAUGHT_COOLING * still
    env.note("draught begins")
    yield env.timeout(DRAUGHT_TIME)
    env["arm.cooling_rate"] = still
    env.note("draught ends")


def sticking(env: Any) -> Generator[Any, Any, None]:
    """Mark when the sensor sticks."""
    if math.isfinite(begin := env["stuck.begin"]):
        yield env.timeout(max(begin, 0.0))
        env.note("sensor sticks")


def supervisor(env: Any) -> Generator[Any, Any, None]:
    """Lower the voltage while the martensite is nearly spent, and cut the power if the two sensors disagree.

    The wire stays well under the limit while martensite remains, and after that more heat gives no more stroke.
    Less than no martensite means that the arm has bent further than its sensor says.
    """
    full = env["controller.upper"]
    env["controller.upper"] = 0.0
    yield env.timeout(_COLD_READING)
    while env["gauge.martensite"] > _IMPOSSIBLE:
        env["controller.upper"] = full
        yield env.below("gauge.martensite", _SPENT)
        env["controller.upper"] = min(full, _SAFE_VOLTAGE)
        yield env.above("gauge.martensite", _RECOVERED) | env.below("gauge.martensite", _IMPOSSIBLE)
    env["controller.upper"] = 0.0
    env.note("power cut")


def build(*, faulty: bool = True, supervised: bool = True) -> tl.Scenario:
    """The bending loop, with or without its faults and its supervisor."""
    period = sma_bending.PERIOD
    loop = sma_bending.build().insert("sensor.y", stuck=Stuck(begin=STUCK_BEGIN if faulty else math.inf, period=period))
    loop.add(ohmmeter=Noise(std="0.01 ohm", period=period), gauge=MartensiteGauge(period=period))
    loop.connect("arm.resistance", "ohmmeter.u").connect("ohmmeter", "gauge.resistance").connect("stuck", "gauge.angle")
    if faulty:
        loop.process(draught)
        loop.process(sticking)
    if supervised:
        loop.process(supervisor)
    return loop


def trip_time(result: tl.Run) -> float | None:
    """When the supervisor cut the power, if it did."""
    return next((event.time for event in result.events if event.text == "power cut"), None)


def _tripped(study: tl.Study) -> np.ndarray:
    """Which members of a supervised study had their power cut."""
    return np.asarray(study.final["least.y"] <= _IMPOSSIBLE)


def run(job: Job) -> dict[str, Any]:
    """Run the nominal arm with and without its faults and its supervisor, and then the whole spread of arms."""
    result = job.simulate(build(), UNTIL)
    unsupervised = job.simulate(build(supervised=False), UNTIL, "unsupervised")["arm.temperature"]
    healthy = job.simulate(build(faulty=False), UNTIL, "healthy")
    _plot(job, result, unsupervised)
    return {
        "peak_temperature_K": float(result["arm.temperature"].values.max()),
        "temperature_limit_K": TEMPERATURE_LIMIT,
        "peak_unsupervised_K": float(unsupervised.values.max()),
        "trip_time_s": trip_time(result),
        "tripped_without_faults": trip_time(healthy) is not None,
        "spread": _over_the_spread(job),
    }


def _over_the_spread(job: Job) -> dict[str, Any]:
    """Counts of members. Each one's sensor sticks at a time of its own. What `--set` fixes is not drawn."""
    members, until, settings = 40 if job.quick else 300, job.until or UNTIL, job.params

    def study_of(name: str, *, faulty: bool, supervised: bool) -> tl.Study:
        loop, initial = apply_settings(build(faulty=faulty, supervised=supervised), settings)
        loop = sma_robustness.with_scores(loop).add(least=Peak(kind="lowest", period=sma_bending.PERIOD))
        loop.connect("gauge", "least.u")
        vary = sma_robustness.UNCERTAIN | ({"stuck.begin": stats.uniform(0.0, until)} if faulty else {})
        with job.progress(f"Studying the spread: {name.replace('_', ', ')}", members) as progress:
            return tl.sweep(
                loop,
                until,
                vary={path: spread for path, spread in vary.items() if path not in settings},
                members=members,
                initial=initial,
                spec=sma_robustness.SPEC,
                scores=[*sma_robustness.SPEC, "least.y"],
                seed=job.seed,
                workers=1,  # Starting other processes would take as long as these runs.
                out=job.out / f"spread_{name}.h5",
                overwrite=job.overwrite,
                progress=progress,
            )

    healthy = study_of("healthy", faulty=False, supervised=True)
    alone = study_of("healthy_unsupervised", faulty=False, supervised=False)
    faulty = study_of("faulty", faulty=True, supervised=True)
    unsupervised = study_of("faulty_unsupervised", faulty=True, supervised=False)
    return {
        "members": members,
        "false_trips": int(_tripped(healthy).sum()),
        "overheated_with_faults": int(overheated(faulty).sum()),
        "overheated_with_faults_unsupervised": int(overheated(unsupervised).sum()),
        "peak_with_faults_K": float(np.nanmax(faulty.final["hottest.y"])),
        "tripped_with_faults": int(_tripped(faulty).sum()),
        "overheated_healthy": int(overheated(healthy).sum()),
        "overheated_healthy_unsupervised": int(overheated(alone).sum()),
        "passed_healthy": int(healthy.passed().sum()),
        "passed_healthy_unsupervised": int(alone.passed().sum()),
        "failed_to_run": sum(len(each.failures) for each in (healthy, alone, faulty, unsupervised)),
    }


def _plot(job: Job, result: tl.Run, unsupervised: tl.Signal) -> None:
    figure = result.plot(
        ["reference.y", "arm.angle", "stuck.y"],
        "controller.command",
        ["arm.martensite", "gauge.martensite"],
        "arm.temperature",
        units={"rad": "deg"},
        labels=sma_bending.LABELS
        | {"stuck.y": "sensor", "arm.martensite": "martensite", "gauge.martensite": "its estimate"},
        title="Faults in the SMA bending loop",
    )
    heat = figure.axes[3]
    heat.lines[0].set_label("supervised")
    draw_signal(heat, unsupervised, "unsupervised")
    heat.lines[0].set_zorder(heat.lines[1].get_zorder() + 1)
    heat.axhline(TEMPERATURE_LIMIT, color=COLOURS[-1], linestyle="--", label="limit")
    legend(heat)
    job.save_plot(figure, "run")
