"""The self-sensing spring's loop against real time, and the training of its networks."""

from functools import partial

from harness import best_times, pin_to_one_core, report

pin_to_one_core()

import twinloop as tl
from twinloop.blocks import SmaSpring
from twinloop.scenarios import spring_self_sensing as spring
from twinloop.scenarios.spring_training import PAPER_INPUTS, cycles, train

if __name__ == "__main__":
    loop, helical = spring.build(coil=SmaSpring()), spring.build()
    runs = {
        "everything logged": partial(tl.simulate, loop, spring.UNTIL),
        "force logged": partial(tl.simulate, loop, spring.UNTIL, log=["spring.force"]),
        "helical, force logged": partial(tl.simulate, helical, spring.UNTIL, log=["spring.force"]),
    }
    for name, seconds in best_times(runs, rounds=200, budget=2.0).items():
        report(f"spring loop, {name}", f"{spring.UNTIL / seconds:,.0f}x real time", "20,000x")
    trainings = {name: partial(train, name, cycles(0)) for name in PAPER_INPUTS}
    for name, seconds in best_times(trainings, rounds=5, budget=10.0).items():
        report(f"training the spring's {name} network", f"{seconds:.2f} s", "2 s")
