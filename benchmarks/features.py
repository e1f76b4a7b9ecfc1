"""Every feature in a new process, through Python and through the command: cold, warm, and warm at ten times the size.

Name jobs to time only those. Cold means an empty cache of compiled code.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import report

JOBS = Path(__file__).with_name("jobs.py")
CALIBRATE = (
    "fit drive.csv --model {jobs}:drive --input u=amplifier.u --output y=plant.y --option hold_inputs=true --out out "
    "--free plant.stiffness=50:200 --free amplifier.time_constant=0.002:0.05 --option iterations="
)
BLACK_BOX = " --input u --output y --out out"
# The usual size, and the command that does the same. {0} is nothing, or for ten times the size one more zero.
FEATURES = {
    "simulate": ("15 blocks at 1 kHz for 100 s, to a file", "run {jobs}:servo --until 100{0} --out out"),
    "plot": ("that log", "plot log.h5 plant.y pid.command --out out/run.png"),
    "export": ("that log, as CSV", "export log.h5 --out out/run.csv"),
    "diagram": ("30 blocks", ""),
    "linearise": ("20 states", ""),
    "frequency_response": ("10 frequencies", ""),
    "sweep": (
        "200 members of 2 s, with a report",
        "sweep {jobs}:servo --until 2 --members 200{0} --vary plant.stiffness=+-20% --vary pid.kp=+-20% --out out",
    ),
    "sobol": ("256 members", ""),
    "tune": ("100 candidates on 4 members", ""),
    "calibrate": ("2 parameters, 2,000 rows, with a report", CALIBRATE + "0"),
    "posterior": ("the same and 2,000 iterations", CALIBRATE + "2000"),
    "hysteresis": ("all ten models, 2,000 rows", "fit loops.csv --model hysteresis" + BLACK_BOX),
    "narx": ("the default search, 2,000 rows", "fit drive.csv --model narx" + BLACK_BOX),
    "recurrent": ("a network, 2,000 rows", "fit drive.csv --model recurrent" + BLACK_BOX),
    "predictive": ("500 steps of nonlinear MPC", ""),
    "rehearse": (
        "20 s on the virtual rig in lock-step",
        "run sma-bending --rig rig.toml --lockstep --until 20{0} --out out",
    ),
    "gradient": ("2 parameters on 16 members", ""),
    "margin": ("the gain margins of 16 members", ""),
    "prepare": ("resample, smooth, line up and cut 2,000 rows into cycles, with a plot", ""),
    "next_experiment": ("a fit, and then a proposal of 10 s", ""),
    "size": ("a cycle of 6 s", "size --force 5 --stroke 0.004 --cycle-time 6{0} --supply 5"),
    "constraints": ("a pendulum of index 3 for 10 s", ""),
    "chart": ("a thermostat for 1,000 s", ""),
    "export_c": ("a filter and a PID", "export-c {jobs}:controller{0} --out out"),
    "export_fmu": ("30 blocks, for three systems", "export-fmu {jobs}:plant{0} --out out/plant.fmu"),
    "view": ("15 blocks for 100 s, saved as a page", "view {jobs}:servo --until 100{0} --out out/view.html"),
}


def seconds(command, folder, cache):
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    out.mkdir()
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=os.environ | {"TWINLOOP_CACHE": cache}, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return time.perf_counter() - began


def cold_warm_and_large(usual, large, root):
    """The large job runs twice if it is short, since a new size may need linking."""
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (seconds(usual, root / "1", cache) for _ in range(2))
        tenfold = seconds(large, root / "10", cache)
        tenfold = seconds(large, root / "10", cache) if tenfold < 5 else tenfold
    return f"{cold:.1f}, {warm:.1f}, {tenfold:.1f}"


if __name__ == "__main__":
    twinloop = str(Path(sys.executable).with_name("twinloop"))
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for scale in ("1", "10"):
            (root / scale).mkdir()
            subprocess.check_call([sys.executable, JOBS, "write_inputs", scale], cwd=root / scale)
        for name in sys.argv[1:] or FEATURES:
            size, line = FEATURES[name]
            python = cold_warm_and_large(*([sys.executable, JOBS, name, scale] for scale in ("1", "10")), root)
            commands = ([twinloop, *(word.format(zero, jobs=JOBS) for word in shlex.split(line))] for zero in ("", "0"))
            report(f"{name.replace('_', ' ')}: {size}", python, cold_warm_and_large(*commands, root) if line else "")
