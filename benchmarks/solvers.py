"""Events and error-controlled integration, against SciPy at equal error and Jaxonomy.

For Jaxonomy, run this in an environment of its own: `pip install jaxonomy==3.4.1 .`
"""

from harness import best_times, pin_to_one_core, report

pin_to_one_core()

import importlib.util
import logging
import math

import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp

import twinloop as tl
from twinloop.solvers import Auto


class Ball(tl.Block):
    height: float = tl.State(10.0)
    speed: float = tl.State()

    def derivative(self, t, rate):
        rate.height, rate.speed = self.speed, -9.81

    def guard(self, t):
        return self.height

    def reset(self, t):
        self.height, self.speed = 0.0, -0.8 * self.speed


def bouncing_ball():
    exact = math.sqrt(20 / 9.81) * (9 - 8 * 0.8 ** np.arange(10))
    scenario = tl.Scenario(ball=Ball())
    contenders = {"twinloop": lambda: [event.time for event in tl.simulate(scenario, 11.45).events]}
    if importlib.util.find_spec("jaxonomy"):
        import jax.numpy as jnp
        import jaxonomy
        from jaxonomy.models.bouncing_ball import BouncingBall

        logging.disable(logging.INFO)  # Its messages would count against it.
        ball = BouncingBall(g=9.81, e=0.8)
        context = ball.create_context().with_continuous_state(jnp.array([10.0, 0.0]))
        options = jaxonomy.SimulatorOptions(record_event_times=True, max_major_steps=200)
        contenders["Jaxonomy"] = lambda: jaxonomy.simulate(ball, context, (0.0, 11.45), options=options).event_times[0]
    times = best_times(contenders, 200)
    error = np.abs(contenders["twinloop"]() - exact).max()
    ratio = f", {times['Jaxonomy'] / times['twinloop']:.0f}x Jaxonomy" if "Jaxonomy" in times else ""
    report("W4", f"error {error:.0e} s in {times['twinloop'] * 1e6:.0f} µs{ratio}", "1e-9 s, 20x Jaxonomy")


def pendulum(t, x):
    return x[1], math.cos(1.3 * t) - 0.2 * x[1] - 4 * math.sin(x[0])


def van_der_pol(t, x):
    return x[1], 1000 * (1 - x[0] ** 2) * x[1] - x[0]


def robertson(t, x):
    slow, fast = 0.04 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
    return -slow, slow - fast, fast


def small_model(rates, start):
    class Plant(tl.Block):
        x = tl.State(start)

        def derivative(self, t, rate):
            rate.x = rates(t, self.x)

    return Plant()


class Rod(tl.Block):
    """A radiating rod with cold ends."""

    cells = tl.Option(1000)
    x = tl.State(1.0, shape="cells")

    def derivative(self, t, rate):
        for j in range(self.cells):
            left = self.x[j - 1] if j else 0.0
            right = self.x[j + 1] if j + 1 < self.cells else 0.0
            rate.x[j] = (left - 2 * self.x[j] + right) * self.cells**2 - self.x[j] ** 4


def rod(t, x):
    return np.diff(x, 2, prepend=0, append=0) * len(x) ** 2 - x**4


def against_scipy(what, plant, rates, start, until, methods):
    """Each contender gets the loosest of the tolerances 1e-3, 1e-4, ... that brings its error under 1e-6."""
    scenario = tl.Scenario(plant=plant)

    def ours(rtol):
        solver = Auto(rtol=rtol, atol=rtol * 1e-4)
        return lambda: tl.simulate(scenario, until, solver=solver).final["plant.x"]

    def theirs(method, rtol):
        return lambda: solve_ivp(rates, (0, until), start, method, rtol=rtol, atol=rtol * 1e-4, **methods[method]).y[
            :, -1
        ]

    exact = theirs(next(iter(methods)), 1e-12)()

    def loosest(make):
        calls = (make(10.0**-digits) for digits in range(3, 12))
        return next(call for call in calls if np.abs(call() - exact).max() < 1e-6 * np.abs(exact).max())

    contenders = {method: loosest(lambda rtol, method=method: theirs(method, rtol)) for method in methods}
    times = best_times(contenders | {"twinloop": loosest(ours)}, 20, 3)
    ratios = ", ".join(f"{times[method] / times['twinloop']:.0f}x {method}" for method in methods)
    report(what, f"{times['twinloop'] * 1e3:.2f} ms: {ratios}", "20x solve_ivp")


if __name__ == "__main__":
    bouncing_ball()
    explicit, stiff = {"DOP853": {}, "RK45": {}, "LSODA": {}}, {"LSODA": {}, "Radau": {}, "BDF": {}}
    for what, rates, start, until, methods in (
        ("Forced pendulum", pendulum, [1.0, 0.0], 100, explicit),
        ("Van der Pol, μ = 1000", van_der_pol, [2.0, 0.0], 3000, stiff),
        ("Robertson", robertson, [1.0, 0.0, 0.0], 1e5, stiff),
    ):
        against_scipy(what, small_model(rates, start), rates, start, until, methods)
    banded = {"jac_sparsity": sparse.diags([1.0, 1.0, 1.0], [-1, 0, 1], (1000, 1000))}
    methods = {"LSODA": {"lband": 1, "uband": 1}, "Radau": banded, "BDF": banded}
    against_scipy("Rod of 1,000 states (SciPy is told the band)", Rod(), rod, np.ones(1000), 0.5, methods)
    rods = {cells: tl.Scenario(rod=Rod(cells=cells)) for cells in (250, 1000, 4000)}
    times = best_times({cells: lambda each=each: tl.simulate(each, 0.5) for cells, each in rods.items()}, 3)
    report(
        "The rod with 250, 1,000 and 4,000 states",
        ", ".join(f"{time * 1e3:.0f} ms" for time in times.values()),
        "linear",
    )
