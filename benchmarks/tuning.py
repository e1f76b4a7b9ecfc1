"""Fifty gains by `tl.tune`, against Diffrax's reverse mode with L-BFGS-B, on one core. The optimum is the LQR's."""

import contextlib
import io
import runpy
import sys
import time

from harness import SHARED, best_times, pin_to_one_core, report

pin_to_one_core()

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


if __name__ == "__main__":
    sys.path.append(str(folder := SHARED / "baselines" / "adaptive"))
    with contextlib.redirect_stdout(io.StringIO()):
        peer = runpy.run_path(str(folder / "tune50_jax.py"))
    found, best = tune(), best_times({"ours": tune, "peer": peer["tune"]}, budget=10, clock=time.process_time)
    least = np.trace(solve_continuous_are(A, B, np.eye(10), ONE))
    ours = f"{best['ours']:.2f} s, {found.cost / least - 1:.0e} off, {found.candidates:,} candidates"
    theirs = f"{best['peer']:.2f} s, {np.exp(peer['found'].fun) / least - 1:.0e} off"
    report("50 gains", f"{ours}, {best['peer'] / best['ours']:.2f}× Diffrax ({theirs})", "1e-4, 1×")
