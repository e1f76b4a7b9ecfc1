import os
import subprocess
import sys
import threading

import pytest

import twinloop as tl
from twinloop.content_hash import ContentHash
from twinloop.fingerprint import Fingerprint

VALUES = """
import collections, dataclasses, enum, fractions, functools, types, typing
import numba, numpy as np, pandas as pd, pint
from scipy import interpolate, stats
import twinloop as tl
from twinloop.content_hash import ContentHash

@dataclasses.dataclass(frozen=True, slots=True)
class Data:
    k: float

class Pair(typing.NamedTuple):
    k: float

def scaled(k):
    return lambda u: k * u

def callable_object(k):
    class Curve:
        def __call__(self, u):
            return k * u
    return Curve()

def with_attribute(k):
    def function(): ...
    function.gain = k
    return function

def cyclic(k):
    found = [k]
    found.append({"self": found})
    return found

MAKERS = {
    "dataclass": Data,
    "named tuple": Pair,
    "dict": lambda k: {"a": [k]},
    "order of a dict": lambda k: dict.fromkeys("ab" if k < 2 else "ba"),
    "set": lambda k: {"a", "b", "c", Data(k)},
    "deque": lambda k: collections.deque([k]),
    "default dict": lambda k: collections.defaultdict(list, a=k),
    "bound method": lambda k: {"a": k}.get,
    "fraction": fractions.Fraction,
    "enum": lambda k: enum.Enum("Mode", {"ON": k}).ON,
    "partial": lambda k: functools.partial(np.interp, xp=[0, 1], fp=[0, k]),
    "namespace": lambda k: types.SimpleNamespace(k=k),
    "closure": scaled,
    "cached": lambda k: functools.cache(scaled(k)),
    "decorated": lambda k: np.errstate(all="ignore")(scaled(k)),
    "jitted": lambda k: numba.njit(scaled(k)),
    "vectorised": lambda k: np.vectorize(scaled(k)),
    "__call__": callable_object,
    "attribute": with_attribute,
    "cycle": cyclic,
    "mask": lambda k: np.ma.array([1.0, 2.0], mask=[k < 2, False]),
    "object array": lambda k: np.array([Data(k)]),
    "polynomial": lambda k: np.poly1d([k, 0]),
    "generator": lambda k: np.random.default_rng(int(k)),
    "spline": lambda k: interpolate.CubicSpline([0, 1, 2], [0, k, 0]),
    "B-spline": lambda k: interpolate.make_interp_spline([0, 1, 2], [0, k, 0], 2),
    "interp1d": lambda k: interpolate.interp1d([0, 1], [0, k]),
    "distribution": lambda k: stats.norm(k),
    "table": lambda k: pd.DataFrame({"a": [k], "b": ["text"]}),
    "quantity": lambda k: (registry := pint.get_application_registry(), k * registry.mm),
    "block": lambda k: tl.blocks.Gain(gain=k),
    "scenario": lambda k: tl.Scenario(f=tl.blocks.PythonFunction(function=scaled(k))),
}
for name, make in MAKERS.items():
    found = [ContentHash(make(k)) for k in (1.0, 1.0, 2.0)]
    assert not found[0].unhashable, (name, found[0].unhashable)
    assert found[0].digest == found[1].digest != found[2].digest, name
    print(name, found[0].digest)
"""


def test_objects_are_hashed_by_value_and_alike_in_every_process_and_file(tmp_path):
    printed = []
    for seed in (1, 2):
        (script := tmp_path / f"script_{seed}.py").write_text("\n" * seed + VALUES, "utf-8")
        printed.append(
            subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": str(seed)})
        )
    assert printed[0].splitlines() == printed[1].splitlines()


def test_sharing_equal_values_makes_no_difference_and_costs_nothing():
    assert ContentHash([[1.0]] * 2).digest == ContentHash([[1.0], [1.0]]).digest
    shared = [1.0]
    for _ in range(60):
        shared = [shared, shared]
    assert ContentHash(shared).cacheable


def test_what_cannot_be_hashed_is_named():
    assert ContentHash({"rows": (each for each in "ab")}).unhashable == ["generator"]
    assert ContentHash([threading.Lock(), sys.stdout]).cacheable
    nested = []
    for _ in range(5000):
        nested = [nested]
    assert ContentHash(nested).unhashable == ["structure nested too deeply"]


@pytest.mark.parametrize("mutable", [bytearray(1), [0.0] * 1001])
def test_the_compiler_caches_nothing_that_reaches_an_object_which_it_cannot_freeze(mutable):
    assert Fingerprint(lambda: mutable).unhashable == [type(mutable).__name__]


def test_all_that_a_field_declares_counts_but_its_description():
    def digest(field):
        return ContentHash(type("Mine", (tl.Block,), {"x": field, "__module__": "mine"})).digest

    states = tl.State(), tl.Algebraic(), tl.State(mass="m")
    inputs = tl.Input(), tl.Input(averaged="mean"), tl.Input(averaged="rms")
    assert len({digest(each) for each in (*states, *inputs)}) == 6
    assert digest(tl.State(doc="the position")) == digest(tl.State())
