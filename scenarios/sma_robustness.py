"""Does the SMA bending loop meet its specification on every plausible actuator, and can tuning fix it?"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import Peak, Playback
from twinloop.results.reports import Report
from twinloop.scenarios import sma_bending
from twinloop.scenarios.job import Job, apply_settings
from twinloop.studies import sweeps
from twinloop.studies.sweeps import PlusMinus, Study

UNTIL = sma_bending.UNTIL
UNCERTAIN = {
    "arm.cooling_rate": PlusMinus("20%"),
    "arm.heating_gain": PlusMinus("20%"),
    "arm.prestrain": PlusMinus("20%"),
    "arm.bending_stiffness": PlusMinus("20%"),
    "arm.ambient_temperature": PlusMinus("5 K"),
}
TEMPERATURE_LIMIT = 390.0
TRACKING = {"tracking.rms": math.radians(0.65), "tracking.peak": math.radians(2.5), "tracking.chatter": 0.5}
SPEC = TRACKING | {"hottest.y": TEMPERATURE_LIMIT}
GAINS = {
    "controller.kp": ("0.2 V/deg", "6 V/deg"),
    "controller.ki": ("0.3 V/(deg*s)", "30 V/(deg*s)"),
    "controller.upper": ("4 V", "6 V"),
}
_HIGHEST_HOLD = int(np.argmax(sma_bending.HOLDS_DEG))
_HIGHEST_SCORED_FROM = (_HIGHEST_HOLD + 1) * sma_bending.HOLD_TIME - 1.0
_WORST_MISS_TUNED_FOR = 2.0
_HEADROOM = 5.0
"""Tuning keeps its members this many kelvin under the limit, since others of the spread will run hotter."""
_DEGREES = {"rad": "deg"}


class Tracking(tl.Block):
    """The RMS and the peak of angle − reference, and the RMS change of the voltage between samples, while `counts`.

    All three are 0 until then. They judge the true angle, which the controller never sees.
    """

    angle: float = tl.Input("rad")
    reference: float = tl.Input("rad")
    voltage: float = tl.Input("V")
    counts: float = tl.Input()
    error: float = tl.Output("rad")
    rms: float = tl.Output("rad")
    peak: float = tl.Output("rad")
    chatter: float = tl.Output("V")
    samples: int = tl.Memory(0, bounds=(0, None))
    error_squares: float = tl.Memory()
    change_squares: float = tl.Memory()
    largest: float = tl.Memory()
    last_voltage: float = tl.Memory()

    def output(self, t: float) -> None:
        self.error = self.angle - self.reference
        self.rms = math.sqrt(self.error_squares / max(self.samples, 1))
        self.peak = self.largest
        self.chatter = math.sqrt(self.change_squares / max(self.samples, 1))

    def update(self, t: float) -> None:
        if self.counts > 0.0:
            error = self.angle - self.reference
            self.samples += 1
            self.error_squares += error**2
            self.change_squares += (self.voltage - self.last_voltage) ** 2
            self.largest = max(abs(error), self.largest)
        self.last_voltage = self.voltage


def build() -> tl.Scenario:
    """The whole of sma-bending, with its scores."""
    return with_scores(sma_bending.build())


def with_scores(loop: tl.Scenario) -> tl.Scenario:
    """A bending loop, with the blocks that `SPEC` names added."""
    period = sma_bending.PERIOD
    time = np.arange(round(UNTIL / period) + 1) / round(1.0 / period)
    loop = loop.copy().add(
        scored=Playback(time=time, values=sma_bending.scored(time) * 1.0, interpolation="previous", period=period),
        tracking=Tracking(period=period),
        hottest=Peak(kind="highest", period=period),
    )
    loop.connect("arm.angle", "tracking.angle").connect("reference", "tracking.reference")
    loop.connect("arm.temperature", "hottest.u")
    return loop.connect("controller", "tracking.voltage").connect("scored", "tracking.counts")


def overheated(study: Study) -> np.ndarray:
    """Which members passed the temperature limit."""
    return np.asarray(study.final["hottest.y"] > TEMPERATURE_LIMIT)


def out_of_reach(loop: tl.Scenario, draws: Mapping[str, tl.Array], **options: Any) -> np.ndarray:
    """Which members miss the highest hold by more than the peak limit, even when kept as hot as they may be."""
    rise = TEMPERATURE_LIMIT - draws["arm.ambient_temperature"]
    volts = np.minimum(
        np.sqrt(rise * draws["arm.cooling_rate"] / draws["arm.heating_gain"]), loop["controller"].settings["upper"]
    )
    flat_out = {"controller.kp": 0.0, "controller.ki": 0.0, "controller.kd": 0.0, "controller.initial": 1e6}
    vary = {**draws, "controller.upper": volts}
    study = tl.sweep(loop, _HIGHEST_SCORED_FROM, vary=vary, params=flat_out, scores="arm.angle", **options)
    shortfall = math.radians(sma_bending.HOLDS_DEG[_HIGHEST_HOLD]) - study.final["arm.angle"]
    return np.asarray(shortfall > SPEC["tracking.peak"])


def run(job: Job) -> dict[str, Any]:
    """Study the default gains, tune on other draws, and study the tuned gains on the first draws."""
    loop, initial = apply_settings(build(), job.params)
    job.check_honoured()
    members, tuning_members, candidates, samples = (64, 16, 30, 0) if job.quick else (1000, 32, 60, 128)
    common: dict[str, Any] = {"vary": UNCERTAIN, "initial": initial, "seed": job.seed}

    def saved(name: str) -> dict[str, Any]:
        return {"out": job.out / f"{name}.h5", "overwrite": job.overwrite}

    def study_of(name: str, gains: dict[str, Any]) -> Study:
        with job.progress(f"Studying the {name} gains", members) as progress:
            return tl.sweep(
                loop,
                UNTIL,
                members=members,
                params=gains,
                spec=SPEC,
                log=["arm.angle", "tracking.error", "arm.temperature"],
                log_period=0.1,
                progress=progress,
                **saved(name),
                **common,
            )

    default = study_of("default", {})
    with job.progress("Tuning on other draws", candidates) as progress:
        tuning = sweeps.tune(
            loop,
            UNTIL,
            gains=GAINS,
            cost=_miss,
            members=tuning_members,
            candidates=candidates,
            progress=progress,
            **common,
        )
    tuned = study_of("tuned", tuning.params)
    with job.progress("Finding what is out of reach", members) as progress:
        unreachable = out_of_reach(loop, default.draws, initial=initial, progress=progress, **saved("reach"))
    indices = None
    if samples:  # From the few that a quick run affords, the indices would be noise.
        with job.progress("Sensitivity", samples * (len(UNCERTAIN) + 2)) as progress:
            indices = sweeps.sobol(loop, UNTIL, samples=samples, progress=progress, **common)

    gains = {"kp_V_per_deg": tuning.params["controller.kp"], "ki_V_per_deg_s": tuning.params["controller.ki"]}
    gains = {name: math.radians(per_radian) for name, per_radian in gains.items()}
    gains["upper_V"] = tuning.params["controller.upper"]
    report = sweeps.study_report(
        default, title="SMA bending loop: the default gains", sensitivity=indices, units=_DEGREES
    )
    _add_tuning(report, default, tuned, unreachable, gains, tuning_members)
    report.save(job.out / "report.html", overwrite=job.overwrite)
    envelopes = sweeps.plot_envelopes(tuned, units=_DEGREES)
    envelopes.suptitle("With the tuned gains and voltage limit", fontsize=10)
    job.save_plot(envelopes, "envelopes_tuned")
    before, after = default.pass_rate(), tuned.pass_rate()
    return {
        "members": members,
        "pass_rate": before.rate,
        "pass_rate_interval": [before.low, before.high],
        "pass_rate_tuned": after.rate,
        "pass_rate_tuned_interval": [after.low, after.high],
        "overheated": float(overheated(default).mean()),
        "overheated_tuned": float(overheated(tuned).mean()),
        "peak_temperature_K": float(np.nanmax(default.final["hottest.y"])),
        "peak_temperature_tuned_K": float(np.nanmax(tuned.final["hottest.y"])),
        "out_of_reach": float(unreachable.mean()),
        "failing_within_reach_tuned": float((~tuned.passed() & ~unreachable).mean()),
        "failed_to_run": len(default.failures) + len(tuned.failures),
        "tuned_gains": gains,
        "study_seconds": default.wall_time,
        "report": str(job.out / "report.html"),
    }


def _miss(final: Any) -> tl.Array:
    """The highest tracking score as a share of its limit, plus 1 for each kelvin too hot.

    The share is capped so that hopeless members do not steer the gains. The heat is not, so it outweighs tracking.
    """
    worst: tl.Array = np.max([final[path] / limit for path, limit in TRACKING.items()], axis=0)
    too_hot: tl.Array = np.maximum(final["hottest.y"] - (TEMPERATURE_LIMIT - _HEADROOM), 0.0)
    return np.minimum(worst, _WORST_MISS_TUNED_FOR) + too_hot


def _add_tuning(
    report: Report, default: Study, tuned: Study, unreachable: np.ndarray, gains: dict[str, float], members: int
) -> None:
    from twinloop.results.figures import COLOURS, legend, new_figure

    report.heading("What tuning fixes, and what no gains can").text(
        f"Tuning on {members} other draws gave kp = {gains['kp_V_per_deg']:.3g} V/deg, "
        f"ki = {gains['ki_V_per_deg_s']:.3g} V/(deg·s) and a limit of {gains['upper_V']:.3g} V. A member above "
        f"{TEMPERATURE_LIMIT:g} K fails, however well it tracks. A member is out of reach if it stays more than the "
        f"peak limit short of the {max(sma_bending.HOLDS_DEG):g}° hold, even when kept as hot as the supply and "
        "that temperature allow. It needs more prestrain or a smaller reference, not other gains."
    )
    report.table(
        ["gains", "pass rate", "fail, within reach", "fail, out of reach", "of all these, overheated"],
        [
            [
                name,
                str(study.pass_rate()),
                *(int((~study.passed() & each).sum()) for each in (~unreachable, unreachable)),
                int(overheated(study).sum()),
            ]
            for name, study in (("default", default), ("tuned", tuned))
        ],
    )
    kinds = {
        "passes with both": default.passed() & tuned.passed(),
        "fails with the tuned gains": ~tuned.passed() & ~unreachable,
        "fixed by tuning": ~default.passed() & tuned.passed(),
        "out of reach": unreachable,
    }
    draws = default.draws
    figure, (axes,) = new_figure()
    for (name, chosen), colour in zip(kinds.items(), (*COLOURS[:3], "black"), strict=True):
        axes.scatter(
            1e3 * draws["arm.bending_stiffness"][chosen],
            100 * draws["arm.prestrain"][chosen],
            s=9,
            color=colour,
            label=f"{name} ({chosen.sum():,})",
        )
    axes.set(xlabel="bending stiffness [mN·m²]", ylabel="prestrain [%]")
    legend(axes)
    report.figure(figure, "Every member, by the two parameters that decide how far it can bend.")
    report.figure(sweeps.plot_histograms(tuned, units=_DEGREES), "The scores with the tuned gains.")
