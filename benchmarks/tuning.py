"""Fifty gains by `tl.tune`, against Diffrax's reverse mode with L-BFGS-B, on one core. The optimum is the LQR's."""

import contextlib
import io
import runpy
import sys
import time
from unittest import mock

from harness import SHARED, best_times, pin_to_one_core, report

pin_to_one_core()

import diffrax
import numpy as np
from scipy.linalg import solve_continuous_are

import twinloop as tl

ONE, NONE = np.eye(5), np.zeros((5, 5))
A = np.block([[NONE, ONE], [np.eye(5, k=1) + np.eye(5, k=-1) - 2 * ONE, -0.1 * ONE]])
B = np.vstack([NONE, ONE])


class Masses(tl.Block):
    """Five masses under state feedback, from each unit start, with their quadratic cost."""

    gain = tl.Param(np.hstack([NONE, 0.3 * ONE]), shape=(5, 10))
    x = tl.State(np.eye(10), shape=(10, 10))
    cost = tl.State(0.0)

    def derivative(self, t, rate):
        u = -self.gain @ self.x
        rate.x = A @ self.x + B @ u
        rate.cost = np.sum(self.x**2) + np.sum(u**2)


RIG = tl.Scenario(masses=Masses())


def tune():
    return tl.tune(RIG, 20.0, gains={"masses.gain": (-2, 2)}, cost="masses.cost", workers=1)


def peer_at(rtol):
    """The baseline's names, with its solver at this tolerance."""
    sys.path.append(str(folder := SHARED / "baselines" / "adaptive"))
    controller = diffrax.PIDController(rtol, rtol / 100)
    with contextlib.redirect_stdout(io.StringIO()), mock.patch("diffrax.PIDController", return_value=controller):
        return runpy.run_path(str(folder / "tune50_jax.py"))


if __name__ == "__main__":
    found, peers = tune(), {f"{rtol:.0e}": peer_at(rtol) for rtol in (1e-8, 1e-4)}
    calls = {"ours": tune} | {rtol: peer["tune"] for rtol, peer in peers.items()}
    best = best_times(calls, budget=10, clock=time.process_time)
    least = np.trace(solve_continuous_are(A, B, np.eye(10), ONE))
    report("50 gains", f"{best['ours']:.2f} s, {found.cost / least - 1:.0e} off, {found.candidates:,} runs", "1e-4")
    for rtol, peer in peers.items():
        excess = np.exp(peers["1e-08"]["log_cost"](peer["found"].x)[0]) / least - 1
        ratio = f"{best[rtol] / best['ours']:.2f}× ({best[rtol]:.2f} s, {excess:.0e} off)"
        report(f"against Diffrax at rtol {rtol}", ratio, "1×")
