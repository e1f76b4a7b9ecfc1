import math

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import twinloop as tl
from twinloop import blocks
from twinloop.blocks import PID, Constant, DeadTime, Gain, Hold, Lag, Saturation, StateSpace, Step, Sum, from_control
from twinloop.solvers import Auto
from twinloop.solvers.linear.linearisation import linearise, trim

OMEGA = np.array([0.3, 1.0, 4.0])


class Pendulum(tl.Block):
    torque: float = tl.Input("N*m")
    reading: float = tl.Output("rad")
    angle: float = tl.State(0.0, "rad")
    speed: float = tl.State(0.0, "rad/s")

    def output(self, t):
        self.reading = self.angle

    def derivative(self, t, rate):
        rate.angle = self.speed
        rate.speed = self.torque - 10 * math.sin(self.angle) - 0.5 * self.speed - self.speed * abs(self.speed)


class Tank(tl.Block):
    outlet: tl.Param[float] = tl.Param(2e-4, positive=True)
    inflow: float = tl.Input()
    height: float = tl.Output()
    level: float = tl.State(1e-7)

    def output(self, t):
        self.height = self.level

    def derivative(self, t, rate):
        rate.level = self.inflow - self.outlet * math.sqrt(self.level)


def chain(**parts):
    scenario = tl.Scenario(**parts)
    for source, target in zip(parts, list(parts)[1:], strict=False):
        scenario.connect(source, target)
    return scenario


def pid_loop(plant, **options):
    loop = tl.Scenario(reference=Constant(value=1.0), pid=PID(**options), plant=plant)
    return loop.connect("reference", "pid.setpoint").connect("pid", "plant").connect("plant", "pid.measurement")


def assert_same_response(system, expected, rtol=1e-7):
    points = np.exp(1j * OMEGA * system.dt) if system.dt else 1j * OMEGA
    assert system.dt == pytest.approx(getattr(expected, "dt", system.dt) or 0)
    np.testing.assert_allclose(system(points), expected(points), rtol=rtol, atol=1e-9)


def random_graph(seed, period):
    """Stable systems, each fed by a random mix of the input and all outputs; and the same in python-control."""
    random = np.random.default_rng(seed)
    systems = []
    for order in random.integers(1, 4, size=3):
        a = random.normal(size=(order, order))
        a = a / (2 * np.linalg.norm(a, 2)) - (0 if period else np.eye(order))
        b, c = random.normal(size=(order, 1)), random.normal(size=(1, order))
        systems.append(control.ss(a, b, c, random.normal() * (random.random() < 0.6), period or 0))
    mix = random.normal(size=(3, 4)) * [0.2, 0.2, 0.2, 1.0] * (random.random((3, 4)) < [0.6, 0.6, 0.6, 1.0])
    graph = tl.Scenario(drive=Step(), stack=blocks.Stack(count=4)).connect("drive", "stack.u4")
    for k in random.permutation(3):
        graph.add(**{f"mix{k}": blocks.MatrixGain(matrix=mix[k : k + 1]), f"system{k}": from_control(systems[k])})
        graph.connect("stack", f"mix{k}").connect(f"mix{k}", f"system{k}").connect(f"system{k}", f"stack.u{k + 1}")
    closed = control.feedback(control.append(*systems), mix[:, :3], sign=1)
    return graph, closed * control.ss([], [], [], mix[:, 3:], period or 0)


@settings(max_examples=16)
@given(st.integers(0, 10**6), st.sampled_from([None, 0.1]))
def test_random_linear_graphs_agree_with_python_control(seed, period):
    graph, expected = random_graph(seed, period)
    outputs = [f"system{k}.y" for k in range(3)]
    assert_same_response(linearise(graph, "drive", outputs), expected)
    time = np.linspace(0, 1, 11)
    run = tl.simulate(
        graph, 1.0, solver=Auto(max_step=0.5), log=outputs, log_period=None if period else 0.1, compiled=False
    )
    steps = control.step_response(expected, time).outputs[:, 0]
    np.testing.assert_allclose([run[path].values for path in outputs], steps, rtol=1e-5, atol=1e-5)


def test_an_unstable_rest_is_found_and_the_model_is_labelled():
    rig = tl.Scenario(arm=Pendulum())
    point = trim(rig, targets={"arm.angle": "150 deg"}, free="arm.torque")
    assert point.inputs == {"arm.torque": pytest.approx(5.0)}
    system = linearise(rig, "arm.torque", ["arm.reading", "arm.speed"], at=point)
    np.testing.assert_allclose(system.A, [[0, 1], [-10 * math.cos(math.radians(150)), -0.5]], atol=1e-8)
    assert system.input_labels + system.output_labels == ["arm_torque", "arm_reading", "arm_speed"]
    assert system.state_labels == ["arm_angle", "arm_speed"]


def test_an_input_with_no_slope_at_zero_is_found():
    point = trim(tl.Scenario(wire=blocks.SmaThermal()), targets={"wire.temperature": "80 degC"}, free="wire.voltage")
    wire = blocks.SmaThermal()
    assert wire.heating_gain * point["wire.voltage"] ** 2 == pytest.approx(wire.cooling_rate * (353.15 - 295))


def test_tiny_scales_and_parameters_as_unknowns_and_inputs():
    rig = chain(pump=Constant(value=1e-7), tank=Tank())
    assert trim(rig)["tank.level"] == pytest.approx(2.5e-7, rel=1e-9)
    point = trim(rig, targets={"tank.height": 1e-6}, free="tank.outlet")
    assert point.params == {"tank.outlet": pytest.approx(1e-4, rel=1e-9)}
    system = linearise(rig, ["pump", "tank.outlet"], "tank", at=point)
    np.testing.assert_allclose([*system.A[0], *system.B[0]], [-0.05, 1, -1e-3], rtol=1e-7)


@pytest.mark.parametrize("period", [None, 0.01])
def test_a_trimmed_loop_starts_at_rest(period):
    loop = pid_loop(Pendulum(), kp=20.0, ki=30.0, kd=3.0, lower=0.0, upper=12.0, period=period)
    loop = loop.insert("plant.torque", wait=DeadTime(delay=0.02), mean=blocks.MovingAverage(samples=3, period=0.01))
    point = trim(loop)
    assert point["pid.command"] == pytest.approx(10 * math.sin(1.0), rel=1e-9)
    run = tl.simulate(loop, 0.1, params=point.params, initial=point.initial, compiled=False)
    np.testing.assert_allclose(run["plant.reading"].values, 1.0, atol=1e-9)


def test_closed_and_opened_loops():
    loop, s = pid_loop(Lag(time_constant=2.0), kp=3.0, ki=1.5, kd=0.2, filter_time=0.1), control.tf("s")
    plant, direct = 1 / (2 * s + 1), 3 + 1.5 / s
    gain = plant * (direct + 0.2 * s / (0.1 * s + 1))
    assert_same_response(linearise(loop, "reference", "plant"), plant * direct / (1 + gain))
    assert_same_response(linearise(loop, "plant.u", "plant.u"), 1 / (1 + gain))
    assert_same_response(linearise(loop, "plant.u", "plant", opened="plant.u"), plant)
    assert_same_response(linearise(loop, "pid", "pid", opened="pid"), -gain)
    assert_same_response(linearise(loop, "plant.u", "plant.u", opened="plant.u"), -gain)


def test_a_sampled_controller_gives_the_exact_discrete_loop():
    loop, z = pid_loop(Lag(time_constant=2.0), kp=3.0, ki=1.5, period=0.1), control.tf([1, 0], [1], 0.1)
    system = linearise(loop, "reference", "plant")
    assert_same_response(system, control.feedback(control.tf(1, [2, 1]).sample(0.1) * (3 + 0.15 / (z - 1))))
    assert system.state_labels == ["plant_x", "pid_integral"]


def test_several_rates_offsets_and_a_dead_time_behind_a_hold_follow_the_simulation():
    loop = chain(
        error=Sum(signs="+-"),
        slow=Hold(period=0.3, first_hit=0.05),
        wait=DeadTime(delay=0.42),
        plant=Lag(),
        fast=blocks.Delay(samples=2, period=0.2),
    )
    loop.add(drive=Step()).connect("drive", "error.u1").connect("fast", "error.u2")
    system = linearise(loop, "drive", "plant")
    time = 0.6 * np.arange(8)
    run = tl.simulate(loop, time[-1], log_period=0.6, compiled=False)
    assert system.dt == 0.6
    np.testing.assert_allclose(control.step_response(system, time).outputs, run["plant"].at(time), atol=1e-6)


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (blocks.Delay(samples=3, period=0.1), lambda z: z**-3),
        (blocks.MovingAverage(samples=4, period=0.1), lambda z: (1 + 1 / z + z**-2 + z**-3) / 4),
        (DeadTime(delay=0.23, period=0.1), lambda z: 0.7 * z**-2 + 0.3 * z**-3),
        (blocks.RateLimit(period=0.1), lambda z: z**0),
        (blocks.Noise(std=0.1, period=0.1), lambda z: z**0),
        (blocks.Derivative(period=0.1), lambda z: (1 - 1 / z) / 0.1),
    ],
    ids=lambda each: type(each).__name__,
)
def test_sampled_blocks_with_buffers_and_flags(block, expected):
    assert_same_response(linearise(tl.Scenario(block=block), "block.u", "block.y"), expected)


@pytest.mark.parametrize("opened", ["pid.command", "pid.measurement"])
@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("before", ["plant.u", "pid.measurement"])
def test_dead_times_in_a_sampled_loop_are_exact_wherever_it_is_opened(opened, names, before):
    loop = pid_loop(Lag(), kp=3.0, period=0.1)
    loop = loop.insert(before, **dict(zip(names, [DeadTime(delay=0.42), DeadTime(delay=0.31)], strict=True)))
    z, pole, late = np.exp(1j * np.linspace(0.1, 3.0, 7)), math.exp(-0.1), math.exp(-0.07)
    expected = -3.0 * ((1 - late) * z + late - pole) / (z - pole) * z**-8
    np.testing.assert_allclose(linearise(loop, opened, opened, opened=opened)(z), expected, rtol=1e-7)


@pytest.mark.parametrize("pade", [None, 8])
def test_each_element_has_its_own_dead_time(pade):
    delays = np.array([0.7, 1.5])
    rig = chain(source=Constant(value=[0.0, 0.0]), hold=Hold(period=0.5), wait=DeadTime(delay=delays), lag=Lag())
    steps = control.step_response(linearise(rig, "source", "lag", pade=pade), 0.5 * np.arange(9)).outputs
    np.testing.assert_allclose(steps[..., -1], np.diag(1 - np.exp(delays - 4)), atol=1e-4 if pade else 1e-9)


def test_a_continuous_dead_time_is_approximated():
    rig = chain(lag=Lag(), wait=DeadTime(delay=0.25))
    assert_same_response(model := linearise(rig, "lag.u", "wait"), lambda s: np.exp(-0.25 * s) / (s + 1))
    whole_cycle = 2j * math.pi / 0.25
    assert abs(np.angle(model(whole_cycle) * (whole_cycle + 1), deg=True)) < 0.2
    assert linearise(rig, "lag.u", "wait", pade=2).nstates == 3
    assert linearise(rig, "lag.u", "lag.y").nstates == 1


def test_units_vectors_and_nesting():
    inner = chain(lags=Lag(time_constant=[1.0, 2.0]), out=blocks.MatrixGain(matrix=[[1.0, 3.0]]))
    rig = tl.Scenario(inner=inner.expose(drive="lags.u"), source=Constant(value=[0.0, 0.0])).connect("source", "inner")
    system = linearise(rig, "inner.drive", "inner.out")
    assert_same_response(system, control.tf([[[1], [3]]], [[[1, 1], [2, 1]]]))
    assert system.input_labels == ["inner_drive[0]", "inner_drive[1]"]
    rig = chain(motor=Constant(value=0.0, unit="N*mm"), arm=Pendulum())
    assert control.dcgain(linearise(rig, "motor", "arm")) == pytest.approx(1e-4)


def test_the_end_of_a_run_is_a_point_with_the_runs_parameters():
    rig = chain(motor=Constant(value=5.0), gain=Gain(gain=1.0), arm=Pendulum())
    run = tl.simulate(rig, 0.5, params={"gain.gain": 2.0}, compiled=False)
    system = linearise(rig, "motor", "arm", at=run)
    angle, speed = run.final["arm.angle"], run.final["arm.speed"]
    np.testing.assert_allclose([*system.A[1], *system.B[1]], [-10 * math.cos(angle), -0.5 - 2 * speed, 2], rtol=1e-7)
    with pytest.raises(tl.ModelError, match="another scenario"):
        linearise(chain(motor=Constant(), lag=Lag()), "motor", "lag", at=run)


def test_a_long_chain_keeps_every_state():
    system = linearise(chain(**{f"lag{k}": Lag() for k in range(300)}), "lag0.u", "lag299")
    assert system.nstates == 300
    assert control.dcgain(system) == pytest.approx(1.0)


def test_a_saturated_block_is_named():
    rig = chain(source=Constant(value=2.0), limit=Saturation(upper=1.0), lag=Lag())
    with pytest.raises(tl.ModelError, match="No small change passes limit"):
        linearise(rig, "source", "lag")
    with pytest.warns(UserWarning, match="No small change passes limit"):
        assert control.dcgain(linearise(rig, ["source", "lag.u"], "lag")).tolist() == [[0, pytest.approx(1)]]
    assert control.dcgain(linearise(rig, "source", "lag", params={"source.value": 1 - 1e-6})) == pytest.approx(1)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (Saturation(lower=0.0), r"block\.y has a corner or jump at block\.u = 0"),
        (blocks.Backlash(), "depends on its history.*frequency_response"),
        (StateSpace(A=-1.0, B=0.0, C=1.0), "No input reaches an output"),
    ],
)
def test_what_has_no_linear_model_is_refused(block, message):
    with pytest.raises(tl.ModelError, match=message):
        linearise(tl.Scenario(block=block), "block.u", "block.y")


def test_an_sma_actuator_is_refused_at_once():
    with pytest.raises(tl.ModelError, match=r"arm remembers \d+ numbers.*frequency_response"):
        linearise(tl.Scenario(arm=blocks.SmaBendingActuator()), "arm.voltage", "arm.angle")


def test_a_device_is_never_opened():
    class Heater(Lag):
        def open(self):
            pytest.fail("opened")

    with pytest.raises(tl.ModelError, match="heater is a device"):
        linearise(tl.Scenario(heater=Heater()), "heater.u", "heater.y")


class Dice(tl.Block):
    y: float = tl.Output()
    key: int = tl.Random()

    def output(self, t):
        self.y = tl.uniform(self.key, 0)


@pytest.mark.parametrize(
    "sensor",
    [
        blocks.Quantiser(step=0.3),
        blocks.Quantiser(step=0.3, period=0.1),
        blocks.AnalogInput(card="PCI-1711", noise=0.1, period=0.1),
        blocks.WhiteNoise(period=0.1),
        blocks.Dropout(probability=0.5, period=0.1),
    ],
    ids=repr,
)
def test_noise_and_rounding_leave_a_loop_closed(sensor):
    loop = tl.Scenario(wanted=Constant(), error=blocks.Sum(signs="+-"), lag=Lag(), sensor=sensor)
    loop.connect("wanted", "error.u1").connect("error", "lag").connect("lag", "sensor.u").connect("sensor", "error.u2")
    point = trim(loop)
    assert (point["lag.y"], point.params) == (pytest.approx(0.5), {})
    assert control.dcgain(linearise(loop, "wanted", "lag", at=point)) == pytest.approx(0.5)


def test_ideal_blocks_keep_the_units_of_their_quantities():
    rig = chain(
        noise=blocks.Noise(std="1 mm", period=0.1),
        gain=Gain(),
        limit=blocks.Polynomial(coefficients=[1, 0], input_unit="m"),
    )
    assert control.dcgain(linearise(rig, "noise", "limit")) == pytest.approx(1e-3)
    rig = rig.replace(noise=Constant(), gain=blocks.Quantiser(step="1 mm"))
    assert control.dcgain(linearise(rig, "noise", "limit")) == pytest.approx(1e-3)


def test_trim_says_what_cannot_rest():
    with pytest.raises(tl.ModelError, match=r"no point of rest: arm\.(speed|angle)"):
        trim(tl.Scenario(arm=Pendulum()), inputs={"arm.torque": 11.0}, targets={"arm.speed": 0.0})
    motor = chain(drive=Constant(value=3.0), speed=Lag(), angle=blocks.Integrator())
    with pytest.raises(tl.ModelError, match=r"angle\.x.*drifting="):
        trim(motor)
    assert trim(motor, drifting="angle.x")["speed.y"] == pytest.approx(3.0)
    with pytest.raises(tl.ModelError, match="dice is random"):
        trim(chain(dice=Dice(period=0.1), lag=Lag()))
    with pytest.raises(tl.ModelError, match=r"out of reach: tank\.outlet"):
        trim(tl.Scenario(tank=Tank()), inputs={"tank.inflow": -1.0}, targets={"tank.level": 1.0}, free="tank.outlet")


def test_a_users_block_is_no_delay_for_being_named_like_one():
    class BridgeLoss(tl.Block):
        delay: float = tl.Param(0.1)
        u: float = tl.Input()
        y: float = tl.Output()

        def output(self, t):
            self.y = self.u * (1 - self.delay)

        output.__qualname__ = "DeadTime.output"

    assert linearise(tl.Scenario(bridge=BridgeLoss()), "bridge.u", "bridge.y").dcgain() == pytest.approx(0.9)
