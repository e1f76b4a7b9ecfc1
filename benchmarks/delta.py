"""The Delta robot: its closed loop against real time, and its kinematics against vectorised NumPy."""

from harness import best_times, pin_to_one_core, report

pin_to_one_core()

import numpy as np

import twinloop as tl
from twinloop.scenarios import delta_tracking
from twinloop.solvers import RK4
from twinloop.studies.robots import forward_kinematics, inverse_kinematics

RADIUS, ARM, ROD = 0.15, 0.25, 0.6
AZIMUTHS = np.radians([[0.0], [120.0], [240.0]])
COS, SIN = np.cos(AZIMUTHS), np.sin(AZIMUTHS)


def numpy_inverse(points):
    x, y, z = points.T
    outward, sideways = x * COS + y * SIN - RADIUS, y * COS - x * SIN
    square = outward * outward + z * z
    along = (square + sideways * sideways + (ARM**2 - ROD**2)) / (2 * ARM)
    return (np.arctan2(z, outward) - np.arccos(along / np.sqrt(square))).T


def numpy_forward(angles):
    outward = RADIUS + ARM * np.cos(angles.T)
    first, second, third = np.stack([outward * COS, outward * SIN, ARM * np.sin(angles.T)], axis=1)
    e, f = second - first, third - first
    normal = np.cross(e, f, axis=0)
    area = (normal * normal).sum(axis=0)
    centre = np.cross((e * e).sum(axis=0) * f - (f * f).sum(axis=0) * e, normal, axis=0) / (2 * area)
    return (first + centre + np.sign(normal[2]) * np.sqrt((ROD**2 - (centre * centre).sum(axis=0)) / area) * normal).T


def kinematics():
    angles = np.random.default_rng(0).uniform(-0.6, 1.5, (100_000, 3))
    for name, ours, peer, given in (
        ("Inverse", inverse_kinematics, numpy_inverse, forward_kinematics(angles)),
        ("Forward", forward_kinematics, numpy_forward, angles),
    ):
        np.testing.assert_allclose(ours(given), peer(given), rtol=0, atol=1e-10)
        times = best_times({"ours": lambda f=ours, x=given: f(x), "peer": lambda f=peer, x=given: f(x)})
        each = f"{times['ours'] / len(given) * 1e9:.0f} ns a point"
        report(f"{name} Delta kinematics against NumPy", f"{times['peer'] / times['ours']:.1f}x ({each})", "5x")


def loops(until=20.0):
    for feedforward, target in (("exact", "1,000x"), ("blend", "200x")):
        model = feedforward if feedforward == "exact" else delta_tracking.inverse_model(feedforward)
        loop = delta_tracking.tracking_loop(delta_tracking.TEST_PATH, model)  # With no encoders or lag.
        solvers = {"RK4 at 1 ms": RK4(step=1e-3), "default solver": None}
        runs = {name: lambda s=each, x=loop: tl.simulate(x, until, solver=s, log=[]) for name, each in solvers.items()}
        for name, seconds in best_times(runs).items():
            report(
                f"Delta loop at 1 kHz, {feedforward} feedforward, {name}", f"{until / seconds:,.0f}x real time", target
            )


if __name__ == "__main__":
    kinematics()
    loops()
