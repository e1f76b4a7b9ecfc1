"""Linear MPC against DAQP, OSQP and do-mpc on one closed loop, and nonlinear MPC against real time.

do-mpc runs in a process of its own: give the path of a Python that has it, if this one has not.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness import best_times, pin_to_one_core, report

pin_to_one_core()

import control
import daqp
import numpy as np
import osqp
from scipy import linalg, sparse

import twinloop as tl
from twinloop.blocks import DiscreteStateSpace, LinearMpc, Playback
from twinloop.scenarios import sma_mpc

PERIOD, HORIZON, STEPS, LIMIT, EFFORT = 0.1, 20, 2000, 0.5, 0.01
# A force on one of two masses that a spring joins; the other mass's position is the output.
MASSES = control.ss(
    [[0, 1, 0, 0], [-1, -0.1, 1, 0.1], [0, 0, 0, 1], [1, 0.1, -1, -0.1]], [[0], [1], [0], [0]], [[0, 0, 1, 0]], 0
).sample(PERIOD)
A, B, C = MASSES.A, MASSES.B, MASSES.C
TERMINAL = linalg.solve_discrete_are(A, B, C.T @ C, EFFORT)
SETPOINTS = np.where(np.arange(STEPS) // 100 % 2, -1.0, 1.0)
RESTS = np.outer(SETPOINTS, [1.0, 0.0, 1.0, 0.0])


def twinloop_loop() -> Callable[[], np.ndarray]:
    loop = tl.Scenario(
        wanted=Playback(time=PERIOD * np.arange(STEPS), values=SETPOINTS, interpolation="previous", period=PERIOD),
        mpc=LinearMpc.of(MASSES, horizon=HORIZON, input_weight=EFFORT, move_weight=0.0, lower=-LIMIT, upper=LIMIT),
        plant=DiscreteStateSpace(A=A, B=B, C=np.eye(4), period=PERIOD),
    )
    loop.connect("wanted", "mpc.setpoint").connect("plant", "mpc.state").connect("mpc.command", "plant")
    return lambda: tl.simulate(loop, PERIOD * (STEPS - 1), log=["mpc.command"])["mpc.command"].values.ravel()


def condensed() -> tuple[np.ndarray, np.ndarray]:
    """The Hessian in the commands, and the matrix that gives the gradient from the state's error."""
    powers = [np.linalg.matrix_power(A, k) for k in range(HORIZON + 1)]
    forced = np.block([[powers[k - j] @ B * (j <= k) for j in range(HORIZON)] for k in range(HORIZON)])
    weights = linalg.block_diag(*[C.T @ C] * (HORIZON - 1), TERMINAL)
    return forced.T @ weights @ forced + EFFORT * np.eye(HORIZON), forced.T @ weights @ np.vstack(powers[1:])


def python_loop(first_command: Callable[[np.ndarray], float]) -> Callable[[], np.ndarray]:
    slopes, push = condensed()[1], B.ravel()

    def run() -> np.ndarray:
        x, commands = np.zeros(4), np.empty(STEPS)
        for k in range(STEPS):
            commands[k] = u = first_command(slopes @ (x - RESTS[k]))
            x = A @ x + push * u
        return commands

    return run


def with_daqp() -> Callable[[np.ndarray], float]:
    """It keeps its factorisation and active set between steps."""
    solver, limits = daqp.Model(), np.full(HORIZON, LIMIT)
    solver.setup(condensed()[0], np.zeros(HORIZON), np.zeros((0, HORIZON)), limits, -limits)

    def first_command(gradient: np.ndarray) -> float:
        solver.update(f=gradient)
        return solver.solve()[0][0]

    return first_command


def with_osqp() -> Callable[[np.ndarray], float]:
    """It is warm-started, at its default tolerance."""
    solver, limits = osqp.OSQP(), np.full(HORIZON, LIMIT)
    hessian, identity = sparse.csc_matrix(np.triu(condensed()[0])), sparse.csc_matrix(np.eye(HORIZON))
    solver.setup(hessian, np.zeros(HORIZON), identity, -limits, limits, verbose=False)

    def first_command(gradient: np.ndarray) -> float:
        solver.update(q=gradient)
        return solver.solve(raise_error=True).x[0]

    return first_command


def linear(python_with_do_mpc: str) -> None:
    loops = {"twinloop": twinloop_loop(), "DAQP": python_loop(with_daqp()), "OSQP": python_loop(with_osqp())}
    steps = {name: seconds / STEPS for name, seconds in best_times(loops, budget=8.0).items()}
    commands = {name: loop() for name, loop in loops.items()}
    problem = {"A": A, "B": B, "stage": C.T @ C, "terminal": TERMINAL, "rests": RESTS[:200]}
    given = {name: each.tolist() for name, each in problem.items()}
    answer = subprocess.check_output(
        [python_with_do_mpc, Path(__file__).with_name("predictive_do_mpc.py")],
        input=json.dumps(given | {"horizon": HORIZON, "limit": LIMIT, "effort": EFFORT}),
        text=True,
    )
    steps["do-mpc"], commands["do-mpc"] = json.loads(answer.splitlines()[-1])
    ours = commands.pop("twinloop")
    limited = np.mean(np.abs(ours) > LIMIT - 1e-9)
    report(
        "Linear MPC, one closed-loop step", f"{steps['twinloop'] * 1e6:.2f} µs; at a limit in {limited:.0%} of steps"
    )
    for name, theirs in commands.items():
        apart = np.abs(ours[: len(theirs)] - theirs).max()
        detail = f"{steps[name] * 1e6:,.1f} µs; commands within {apart:.0e}"
        ratio = steps[name] / steps["twinloop"]
        report(f"Linear MPC against {name}", f"{ratio:,.1f}x ({detail})", "50x" if name == "do-mpc" else "2x")


def nonlinear() -> None:
    loop = sma_mpc.build()
    seconds = best_times({"mpc": lambda: tl.simulate(loop, sma_mpc.UNTIL)}, rounds=3)["mpc"]
    report("Nonlinear MPC of the SMA actuator, whole loop", f"{sma_mpc.UNTIL / seconds:,.0f}x real time", "10x")


if __name__ == "__main__":
    linear(sys.argv[1] if sys.argv[1:] else sys.executable)
    nonlinear()
