"""The parts of a spring's test bench that a real rig replaces."""

from twinloop.blocks.general import Constant
from twinloop.blocks.spring.electronics import PWM_PERIOD, SWITCHED_PERIOD, PwmCurrentDriver, ResistanceMeter
from twinloop.blocks.spring.helix import HelicalSmaSpring
from twinloop.blocks.spring.plant import SmaSpring
from twinloop.scenario import Scenario


def spring_bench(coil: SmaSpring | HelicalSmaSpring | None = None, *, switched: bool = False) -> Scenario:
    """A `driver`, a `coil` and a `meter`, to nest as one block, with periods that suit the kind of PWM.

    Its input is the rms `current`. Its outputs are the noisy `resistance`, whether that is `valid`, and the true
    `force`. The noise is inside, so none is added to the readings of a rig that replaces it. A helical
    spring gets a `clamp`, which holds it at its length at t = 0.
    """
    period = SWITCHED_PERIOD if switched else PWM_PERIOD
    bench = Scenario(
        driver=PwmCurrentDriver(switched=switched, period=period),
        coil=(coil or SmaSpring()).replace(period=period),
        meter=ResistanceMeter(),
    )
    bench.connect("driver.current", "coil.current", "meter.current").connect("coil.resistance", "meter.resistance")
    if isinstance(coil, HelicalSmaSpring):
        bench.add(clamp=Constant(value=0.0, unit="m", period=period)).connect("clamp", "coil.applied_stroke")
    return bench.expose(current="driver.command", resistance="meter.reading", valid="meter.valid", force="coil.force")
