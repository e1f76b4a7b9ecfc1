"""What charts, disabled scenarios and `Simulation.reset` cost, in CPU time."""

import time

from workloads import thermostat

import twinloop as tl
from twinloop.blocks import PID, Constant, Enable, Lag, Sine


def seconds(action, repeats):
    """The least of five rounds, for one call."""
    action()
    rounds = []
    for _ in range(5):
        began = time.process_time()
        for _ in range(repeats):
            action()
        rounds.append((time.process_time() - began) / repeats)
    return min(rounds)


def loop():
    rig = tl.Scenario(wanted=Sine(), pid=PID(ki=2.0, period=1e-3), plant=Lag())
    return rig.connect("wanted", "pid.setpoint").connect("pid", "plant").connect("plant", "pid.measurement")


def disabled():
    """A sampled loop beside a scenario of 50 sampled controllers, or of 50 lags."""
    for name, block in (("sampled PIDs", PID(ki=1.0, period=1e-3)), ("lags", Lag())):
        part = tl.Scenario(gate=Enable(), source=Sine(), **{f"b{k}": block for k in range(50)})
        ports = ("setpoint", "measurement") if block.sampled else ("u",)
        part.connect("source", *(f"b{k}.{port}" for k in range(50) for port in ports))
        rig = loop().add(part=part, on=Constant()).connect("on", "part.gate")
        cases = {"absent": (loop(), {}), "disabled": (rig, {"on.value": 0.0}), "enabled": (rig, {})}
        for case, (scenario, params) in cases.items():
            took = seconds(lambda: tl.simulate(scenario, 50.0, params=params, log=[]), 1)  # noqa: B023
            print(f"50 {name}, {case}: {took / 5e4 * 1e9:.0f} ns a sample")


def chart():
    rig = thermostat()
    count = len(tl.simulate(rig, 1000.0, log=[]).events)
    print(f"thermostat: {seconds(lambda: tl.simulate(rig, 1000.0, log=[]), 1) / count * 1e6:.1f} µs a transition")


def reset():
    rig = loop()
    simulation = tl.Simulation(rig, log=[])
    step = seconds(lambda: simulation.step(1e-3), 2000)
    again = seconds(simulation.reset, 2000)
    drawn = seconds(lambda: simulation.reset(initial={"plant.x": 0.3}, seed=1), 2000)
    new = seconds(lambda: tl.Simulation(rig, log=[]), 2000)
    for name, took in (("step", step), ("reset", again), ("reset with a state and a seed", drawn), ("new", new)):
        print(f"{name}: {took * 1e6:.1f} µs")


if __name__ == "__main__":
    disabled()
    chart()
    reset()
