"""The SMA blocks fitted to measured data, and scored in free run on the records that each data set holds out.

Run it with any of: flexinol, niti, hoist, flexinol-posterior, hoist-posterior, tanks-posterior.
"""

import functools
import sys
import time

import numpy as np
from grey_boxes import MODELS
from harness import SHARED, report
from public_records import cascaded_tanks

import twinloop as tl
from twinloop.blocks import Constant, Gain, HeatedSmaWire, HemWire, Lag, Lookup, Sum
from twinloop.studies.calibration import Experiment, Fit

DATA = SHARED / "data"


def isobaric(megapascals: int) -> Experiment:
    """The file has no times, so rows count as seconds and the wire is given no lag."""
    path = DATA / f"flexinol-isobaric/filtered_data_{megapascals}MPa.txt"
    data = tl.read(path, rate=1, units={0: "degC", 1: "1", 2: "MPa"})
    return Experiment(
        {"wire.strain": data[1]},
        inputs={"wire.temperature": data[0], "wire.applied_stress": data[2]},
        transform={"wire.strain": lambda strain: strain - strain.min()},
        name=f"{megapascals} MPa",
    )


@functools.cache
def flexinol() -> Fit:
    wire = HemWire(
        period=1.0,
        relaxation_time=0.05,
        transition_stress="100 MPa",
        recoverable_strain=0.045,
        prestrain=0.1,
        loop_medians=[120e6],
        interaction_deviations=[20e6, 100e6],
        interaction_weights=[0.5, 0.5],
    )
    free = {
        "wire.loop_medians": (20e6, 600e6),
        "wire.loop_shapes": (0.02, 0.5),
        "wire.interaction_deviations": (2e6, 400e6),
        "wire.interaction_weights": ([0, 0.5], [1, 0.5]),
        "wire.transition_stress": (0, 600e6),
        "wire.stress_slope": (3e6, 15e6),
        "wire.recoverable_strain": (0.02, 0.08),
        "wire.martensite_modulus": (10e9, 90e9),
    }
    fit = tl.fit(tl.Scenario(wire=wire), [isobaric(each) for each in (50, 100, 200)], free, test=isobaric(150))
    report("Flexinol at 150 MPa, strain rms", f"{fit.test_rms['wire.strain']:.4f}", "0.0025")
    return fit


def tensile(celsius: int) -> Experiment:
    """The loop alone, without the temperature ramp before it. One file's clock restarts, so rows count as seconds."""
    data = tl.read(DATA / f"niti-tensile/pseudoelastic_{celsius}C.xlsx", rate=1)
    strain, stress = data.values("Laser") / 239.46, data.values("Load") / 0.132026
    peak = np.flatnonzero((strain > 0.035) & (strain < 0.05))[0]
    rows = slice(np.flatnonzero(strain[:peak] < 0.002)[-1], None, 2)
    # The 100 °C loop ends with a permanent set, which the HEM lacks, so the last of the unloading is left out.
    stress[peak:][strain[peak:] < 0.016] = np.nan
    time = 2.0 * np.arange(len(strain[rows]))
    return Experiment(
        {"wire.stress": tl.Signal(time, stress[rows], "MPa")},
        inputs={
            "wire.applied_strain": tl.Signal(time, strain[rows], "1"),
            "wire.temperature": tl.Signal(time, data.values("Temperature")[rows], "degC"),
        },
        name=f"{celsius} degC",
    )


def niti() -> Fit:
    wire = HemWire(
        period=2.0,
        relaxation_time=0.1,
        initial_martensite=0.0,
        prestrain=0.0,
        austenite_modulus="50 GPa",
        transition_stress="700 MPa",
        stress_slope="6 MPa/K",
        layer_volume=1e-23,
        recoverable_strain=0.03,
        loop_medians=[300e6],
        loop_shapes=[0.03],
        interaction_deviations=[10e6],
    )
    free = {
        "wire.loop_medians": (100e6, 600e6),
        "wire.interaction_deviations": (2e6, 100e6),
        "wire.austenite_modulus": (20e9, 100e9),
        "wire.martensite_modulus": (10e9, 100e9),
        "wire.transition_stress": (400e6, 1000e6),
        "wire.stress_slope": (3e6, 12e6),
        "wire.recoverable_strain": (0.02, 0.08),
    }
    fit = tl.fit(tl.Scenario(wire=wire), [tensile(0), tensile(100)], free, test=(unseen := tensile(40)))
    (stress,) = fit.held_out
    strain = unseen.inputs["wire.applied_strain"].at(stress.time)
    loading = np.arange(len(strain)) < strain.argmax()
    for name, branch, target in (("loading", loading, 15), ("unloading", ~loading, 60)):
        plateau = branch & (strain >= 0.02) & (strain <= 0.03)
        predicted, measured = np.median(stress.predicted[plateau]), np.median(stress.measured[plateau])
        report(f"NiTi at 40 °C, {name} plateau", f"{predicted:.0f} for {measured:.0f} MPa", f"within {target} MPa")
    return fit


def lift(frequency: float, kilograms: float) -> Experiment:
    """The command averaged over blocks of 0.2 s, and the position at the start of each."""
    name = f"{frequency}f_{kilograms:.2f}kg"
    command, position = tl.read(DATA / f"sma-hoist/{name}.mat").aligned("CONTROL", "POSICION")
    rows = slice(0, len(command) // 20 * 20, 20)
    averaged = command.values[: rows.stop].reshape(-1, 20).mean(axis=1)
    return Experiment(
        {"pulley.y": tl.Signal(position.time[rows], 0.48e-3 * position.values[rows], "mm")},
        inputs={"driver.u": tl.Signal(command.time[rows], averaged, held=True)},
        params={"load.value": 9.81 * kilograms * 3 / 8},
        transform={"pulley.y": lambda height: height - height[0]},
        name=name,
    )


def hoist() -> Fit:
    """One of eight wires of 0.38 mm and 30 cm, on a pulley of three turns, in surroundings that warm slowly."""
    commands = np.array([0.0, 5.0, 25.0, 100.0])
    rig = tl.Scenario(
        driver=Lookup(points=commands, values=0.1 * commands, unit="W"),
        surroundings=Lag(time_constant=100.0),
        returned=Gain(gain=0.1),
        heat=Sum(signs="++"),
        load=Constant(value=0.0, unit="N"),
        wire=HeatedSmaWire(
            period=0.2,
            alloy="0.2.0",
            thermal="material",
            length=0.3,
            diameter=0.38e-3,
            convection=50.0,
            relaxation_time=0.1,
            recoverable_strain=0.04,
            prestrain=0.04,
            interaction_points=32,
            loop_points=7,
        ),
        pulley=Gain(gain=3.0),
    )
    rig.connect("driver", "heat.u1", "surroundings").connect("surroundings", "returned").connect("returned", "heat.u2")
    rig.connect("heat", "wire.power").connect("load", "wire.applied_force").connect("wire.stroke", "pulley")
    # Records at one load cannot say how load matters, so the alloy's constants come from the isobaric wire's fit.
    alloy = ("transition_stress", "stress_slope", "martensite_modulus", "loop_medians", "loop_shapes")
    known = flexinol().params
    rig = rig.with_params({f"wire.{name}": known[f"wire.{name}"] for name in alloy})
    free = {
        "wire.interaction_deviations": (2e6, 400e6),
        "driver.values": (np.where(commands > 0, 0.01, 0), np.where(commands > 0, 100, 0)),
        "surroundings.time_constant": (10, 3000),
        "returned.gain": (0, 2),
        "wire.convection": (5, 300),
        "wire.specific_latent_heat": (1e3, 100e3),
        "wire.recoverable_strain": (0.025, 0.08),
        "wire.prestrain": (0.01, 0.08),
    }
    fit = tl.fit(rig, [lift(0.1, 1.5), lift(0.3, 1.5)], free, test=[lift(0.2, 1.5), lift(0.2, 2.0)], starts=2)
    for series, target in zip(fit.held_out, (1.65, 2.4), strict=True):
        report(f"Hoist, {series.experiment}, rms", f"{series.rms:.2f} mm", f"{target} mm")
    return fit


def sampled(name: str, fit: Fit) -> tl.Posterior:
    began = time.perf_counter(), time.process_time()
    posterior = tl.sample_posterior(fit)
    seconds = f"{time.perf_counter() - began[0]:.0f} s, {time.process_time() - began[1]:.0f} s of processor time"
    state = f"R-hat {max(posterior.rhat.values()):.3f}, {min(posterior.ess.values()):.0f} effective samples"
    report(f"{name}, chains", f"{posterior.iterations:,} iterations, {state}, {seconds}", "converged in 300 s")
    return posterior


def judge(name: str, fit: Fit) -> None:
    """The default posterior on each held-out run: its median, its limits, and values fitted afresh to that run."""
    posterior = sampled(name, fit)
    sources = {"": posterior, " for another run": posterior.another_run()}
    for run, plain in zip(fit.source.held_out, fit.held_out, strict=True):
        where = f"{name}, {run.name}"
        for kind, source in sources.items():
            (limits,) = source.predict(run)
            report(f"{where}, the median's error over the fit's{kind}", f"{limits.rms / plain.rms:.2f}", "1.1")
            covered = f"cover {limits.coverage:.0%}, {limits.width / plain.rms:.1f} errors wide"
            report(f"{where}, 95% limits{kind}", covered, "90%, 6 errors")
        judge_refit(where, fit, run, sources)
        if name == "Flexinol":
            # These two say how the loop changes with stress, and a loop is at one stress.
            held = ("wire.stress_slope", "wire.martensite_modulus")
            judge_refit(f"{where} with the stress slope and modulus held", fit, run, sources, held)


def judge_refit(where: str, fit: Fit, run: Experiment, sources: dict[str, tl.Posterior], held: tuple = ()) -> None:
    free = {each.path: (each.low, each.high) for each in fit.space.unknowns if each.path not in held}
    refit = tl.fit(fit.scenario, run, free, starts=1)
    ((output, error),) = tl.predict(refit, list(fit.source.fitted)).rms.items()
    report(f"{where}, the refit's error on the fitted runs over the fit's", f"{error / fit.rms[output]:.1f}", "")
    values = dict(zip(refit.space.names, refit.space.natural(refit.x), strict=True))
    for kind, source in sources.items():
        missed = [each for each, value in values.items() if np.searchsorted(source.interval(each), value) != 1]
        named = ", ".join(each + " (on a bound)" * (each in refit.at_bounds) for each in missed)
        inside = f"{len(values) - len(missed)} of {len(values)}" + f"; not {named}" * bool(missed)
        report(f"{where}, refitted values in their intervals{kind}", inside, "75%")


def tanks_posterior() -> None:
    """From one run. The test run starts from the levels that fit its first samples, which are not scored."""
    benchmark, (plant, parameters, states, _) = cascaded_tanks(SHARED), MODELS["cascaded-tanks"]

    def run_of(record: Experiment, **options: object) -> Experiment:
        drive = tl.Signal(record.inputs["u"].time, record.inputs["u"].values, held=True)
        return Experiment({"plant.y": record.measured["y"]}, inputs={"plant.u": drive}, **options)

    free, levels = ({f"plant.{name}": bounds for name, bounds in each.items()} for each in (parameters, states))
    fit = tl.fit(tl.Scenario(plant=plant), run_of(benchmark.train, free=levels), free)
    posterior, (test,) = sampled("Tanks", fit), benchmark.tests
    initial = tl.fit(fit.scenario, run_of(test[:50]), levels, starts=1).initial
    unseen = run_of(test, initial=initial)[50:]
    (limits,), (plain,) = posterior.predict(unseen), tl.predict(fit, unseen)
    report("Tanks, the median's error over the fit's", f"{limits.rms / plain.rms:.2f}", "")
    report("Tanks, 95% limits", f"cover {limits.coverage:.0%}, {limits.width / plain.rms:.1f} errors wide", "80%")


if __name__ == "__main__":
    jobs = {"flexinol": flexinol, "niti": niti, "hoist": hoist}
    for chosen in sys.argv[1:] or jobs:
        if chosen == "tanks-posterior":
            tanks_posterior()
        elif (fitted := jobs[chosen.removesuffix("-posterior")]()) and chosen.endswith("-posterior"):
            judge(chosen.partition("-")[0].title(), fitted)
