"""Every general block gives one result: compiled or in plain Python, continuous or sampled, added in any order."""

import inspect

import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import general as b
from twinloop.fields import REQUIRED, Kind
from twinloop.scenario import ports_of
from twinloop.solvers import RK4

WINDOW = {"begin": 0.13, "end": 0.41}
MATRICES = {"A": [[-0.5, 0.2], [-0.3, -0.9]], "B": [[1], [0]], "C": [[1, 1]], "D": 0.1}
RATIO = {"numerator": [1, 0.2], "denominator": [1, 0.2, 0.5]}
SETTINGS = {
    b.Step: {"time": 0.21},
    b.Pulse: {"width": 0.11, "interval": 0.3},
    b.PRBS: {"bit_time": 0.15},
    b.Playback: {"time": [0.1, 0.3], "values": [1, 2]},
    b.Saturation: {"upper": 0.5},
    b.LimitedIntegrator: {"upper": 0.1},
    b.Backlash: {"width": 0.6},
    b.Quantiser: {"step": 0.7},
    b.PWM: {"frequency": 5.0},
    b.SlidingMass: {"coulomb": 0.5},
    b.OnDelay: {"delay": 0.1},
    b.Math: {"function": "sin"},
    b.MinMax: {"function": "min"},
    b.Reduce: {"function": "norm"},
    b.Logic: {"gate": "xor"},
    b.Polynomial: {"coefficients": [1, 2, 3]},
    b.MatrixGain: {"matrix": [[1, 2], [3, 4]]},
    b.Select: {"index": [1, 0]},
    b.Lookup: {"points": [-1, 0, 1], "values": [0, 2, 3], "interpolation": "cubic"},
    b.Lookup2D: {"rows": [-1, 1], "columns": [0, 1], "values": [[0, 1], [2, 5]]},
    b.StateSpace: MATRICES,
    b.DiscreteStateSpace: MATRICES,
    b.TransferFunction: RATIO,
    b.DiscreteTransferFunction: RATIO,
    b.Derivative: {"filter_time": 0.2},
    b.PID: {"ki": 2.0, "kd": 0.5, "filter_time": 0.2, "upper": 3.0},
    b.DeadTime: {"delay": 0.17},
    b.VariableDeadTime: {"longest": 1.0},
    b.Function: {"function": lambda t, a: t * a},
    b.PythonFunction: {"function": lambda a: -a},
    b.VectorFunction: {"function": lambda u: 2 * u, "size": 2},
    b.StateMachine: {"states": ("a", "b"), "transitions": ("a -> b: u > 0.6", "b -> a: elapsed > 0.12 and u < 0")},
    b.Dropout: WINDOW | {"probability": 0.5, "interval": 0.1},
    b.Jitter: WINDOW | {"interval": 0.1},
    **dict.fromkeys((b.Bias, b.Scale, b.Drift, b.Stuck, b.Latency, b.Mean, b.IAE), WINDOW),
}
SAMPLED_ONLY = {
    b.Noise,
    b.WhiteNoise,
    b.Hold,
    b.Delay,
    b.MovingAverage,
    b.DiscreteStateSpace,
    b.DiscreteTransferFunction,
}
SOURCES = {
    b.MatrixGain: "pair",
    b.Reduce: "pair",
    b.Select: "pair",
    b.Split: "pair",
    b.VectorFunction: "pair",
    b.Sqrt: "slow",
}
EXPORTED = [each for each in map(vars(b).get, b.__all__) if inspect.isclass(each)]
KINDS = [each for each in EXPORTED if each not in getattr(each, "forms", ())]


def catalogue(period, order):
    blocks = {
        "wave": b.Sine(frequency=1.9, phase=0.3),
        "slow": b.Sine(amplitude=0.1, offset=0.3),
        "pair": b.Sine(amplitude=[1.0, 2.0]),
    }
    for kind in KINDS:
        if period or kind not in SAMPLED_ONLY:
            blocks[kind.__name__] = kind(**SETTINGS.get(kind, {}), period=period)
    scenario = tl.Scenario()
    for name, block in list(blocks.items())[::order]:
        required = [port for port, field in ports_of(block, Kind.INPUT).items() if field.default is REQUIRED]
        # Each block has its own copy of its sources, so that each can give them its own units.
        for k, port in enumerate(required):
            source = blocks[SOURCES.get(type(block), "slow" if k else "wave")]
            scenario.add(**{f"{name}_{port}": source})
        scenario.add(**{name: block})
        for port in required:
            scenario.connect(f"{name}_{port}", f"{name}.{port}")
    return scenario


@pytest.mark.parametrize("period", [None, 0.05], ids=["continuous", "sampled"])
def test_compiled_and_plain_python_agree_in_any_order(period):
    options = {"until": 0.5, "solver": RK4(step=0.025), "log_period": 0.05}
    compiled = tl.simulate(catalogue(period, 1), **options)
    reordered = tl.simulate(catalogue(period, -1), **options)
    plain = tl.simulate(catalogue(period, -1), compiled=False, **options)
    assert len(compiled.signals) > len(KINDS)
    for path in compiled:
        assert np.array_equal(reordered[path].values, compiled[path].values), path
        np.testing.assert_allclose(plain[path].values, compiled[path].values, rtol=1e-9, atol=1e-11, err_msg=path)
