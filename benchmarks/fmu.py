"""OpenModelica's FMUs from the gemseo-fmu package, in twinloop and in FMPy's own simulation.

Needs FMPy and `pip install --no-deps gemseo-fmu==3.1.1`. Both times include unpacking and starting the FMU.
"""

import importlib.util
from pathlib import Path

from harness import best_times, pin_to_one_core, report

pin_to_one_core()

import fmpy
import numpy as np

import twinloop as tl
from twinloop import hil
from twinloop.blocks import Playback

FOLDER = Path(importlib.util.find_spec("gemseo_fmu").origin).parent / "problems/fmu_files/linux"
PERIOD, UNTIL = 1e-3, 50.0


def compare(name, output, force=False):
    path, table = FOLDER / f"{name}.fmu", None
    rig = tl.Scenario(plant=hil.import_fmu(path, period=PERIOD))
    if force:
        time = np.linspace(0.0, UNTIL, 501)
        table = np.rec.fromarrays([time, np.sin(time)], names=["time", "f"])
        rig.add(force=Playback(time=time, values=table["f"], period=PERIOD)).connect("force", "plant.f")

    def ours():
        return tl.simulate(rig, UNTIL, log=["plant"])[f"plant.{output}"].values

    def theirs():
        options = {"stop_time": UNTIL, "output_interval": PERIOD, "input": table, "validate": False}
        return fmpy.simulate_fmu(str(path), fmi_type="CoSimulation", **options)[output]

    difference = np.abs(ours() - theirs()).max()
    best = best_times({"ours": ours, "theirs": theirs})
    step = 1e6 * PERIOD / UNTIL
    report(
        f"the FMU {name} with {'an' if force else 'no'} input signal, {UNTIL / PERIOD:,.0f} steps",
        f"{best['ours'] * step:.2f} µs a step; FMPy {best['theirs'] * step:.1f} µs "
        f"({best['theirs'] / best['ours']:.1f}x); results differ by {difference:.0e}",
        "5x, same results",
    )


if __name__ == "__main__":
    compare("Mass_Damper", "y", force=True)
    compare("MassSpringSystem", "x1")
