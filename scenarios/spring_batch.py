"""A batch of helical SMA springs that differ from one another, and the bench that holds one."""

import functools

import numpy as np

import twinloop as tl
from twinloop.blocks import Alloy, Constant, HelicalSmaSpring, ResistanceFilter, SmaSpring, spring_bench
from twinloop.blocks.spring.control import MIN_CURRENT

START_UP = 30.0
READING_NOISE = 0.01
RELATIVE_SPREAD = {
    "force_factor": 0.03,
    "diameter": 0.01,
    "austenite_resistivity": 0.025,
    "convection_factor": 0.1,
    "initial_force": 0.03,
}
KELVIN_SPREAD = {"transition_temperature": 2.0, "ambient_temperature": 0.5}
"""Each value is uniform within this much of the nominal one. The tolerances are assumed, and not measured."""
VARIED = (*RELATIVE_SPREAD, *KELVIN_SPREAD)

Coil = HelicalSmaSpring | SmaSpring


class BatchSpring(HelicalSmaSpring):
    """A `HelicalSmaSpring` that is stronger or weaker than its drawing says."""

    force_factor: tl.Param[float] = tl.Param(1.0, positive=True)

    def loaded_area(self) -> float:
        return self.force_factor * HelicalSmaSpring.loaded_area(self)


@functools.cache
def nominal_spring() -> BatchSpring:
    """It has the paper's austenite finish and force at rest. The rest is chosen so that 250 mA adds about 140 gf."""
    alloy = Alloy.from_temperatures(
        martensite_finish="-23 degC",
        martensite_start="-3 degC",
        austenite_start="-3 degC",
        austenite_finish="17 degC",
        martensite_slope="7 MPa/K",
        alloy="superelastic",
    )
    return BatchSpring(
        alloy=alloy,
        diameter="0.25 mm",
        coil_diameter="0.75 mm",
        turns=64,
        initial_force="200 gf",
        convection_factor=0.3,
        ambient_temperature="25 degC",
    )


def batch(count: int) -> list[BatchSpring]:
    """The first springs of the batch, which are the same whatever a run's seed."""
    nominal, springs = nominal_spring(), []
    for draws in np.random.default_rng(0).uniform(-1.0, 1.0, (count, len(VARIED))):
        off = dict(zip(VARIED, draws, strict=True))
        scaled = {name: getattr(nominal, name) * (1 + most * off[name]) for name, most in RELATIVE_SPREAD.items()}
        moved = {name: getattr(nominal, name) + most * off[name] for name, most in KELVIN_SPREAD.items()}
        springs.append(nominal.replace(**scaled, **moved))
    return springs


def sensed(coil: Coil) -> tl.Scenario:
    """The bench as `spring`, and the `filter` of its readings, which lags by 0.3 s."""
    rig = tl.Scenario(
        spring=spring_bench(coil).with_params({"meter.noise": READING_NOISE}),
        filter=ResistanceFilter(noise=READING_NOISE, drift=READING_NOISE / 30),
    )
    return rig.connect("spring.resistance", "filter.reading")


def rest_force(coil: Coil) -> float:
    """The force of a spring at the end of its start-up, which is gauged once when it is mounted."""
    mounted = tl.Scenario(idle=Constant(value=MIN_CURRENT), spring=spring_bench(coil)).connect("idle", "spring.current")
    return float(tl.simulate(mounted, START_UP, log=[]).final["spring.coil.force"])
