"""The block protocol: all that twinloop calls on a block or asks of its class. docs/blocks.md explains each."""

import inspect
import math
from typing import Any, ClassVar, NamedTuple

from twinloop.errors import ModelError
from twinloop.fields import Kind


class Method(NamedTuple):
    """A method that the scheduler calls: its arguments after `self`, and the kinds of field it may write."""

    arguments: tuple[str, ...]
    writes: tuple[Kind, ...] = ()
    returns: type | None = None


METHODS = {
    "prepare": Method((), (Kind.DERIVED,)),
    "start": Method((), (Kind.STATE, Kind.MEMORY, Kind.RING)),
    "sense": Method(("t",), (Kind.MEMORY,)),
    "output": Method(("t",), (Kind.OUTPUT,)),
    "update": Method(("t",), (Kind.MEMORY, Kind.RING)),
    "intake": Method(("t",), (Kind.MEMORY,)),
    "derivative": Method(("t", "rate")),
    "guard": Method(("t",), returns=float),
    "reset": Method(("t",), (Kind.STATE, Kind.MEMORY)),
    "record": Method(("t", "node"), (Kind.MEMORY, Kind.RING)),
    "crowded": Method((), returns=bool),
    "next_jump": Method(("t",), returns=float),
    "max_step": Method(("t",), returns=float),
    "advised_step": Method(("t",), returns=float),
    "open": Method((), (Kind.MEMORY,)),
    "close": Method(()),
}
"""The methods that the scheduler calls."""
ARGUMENTS = {name: method.arguments for name, method in METHODS.items()} | {"suspend": (), "resume": (), "ideal": ()}
"""The arguments of every optional method."""


class BlockProtocol:
    """Every method but `check` is optional: twinloop calls only those that a block overrides."""

    python: ClassVar[bool] = False
    """Run the methods as ordinary Python, for devices and libraries that cannot be compiled."""
    elementwise: ClassVar[bool] = False
    """Run the scalar methods once for each element of vector inputs or parameters."""
    holds_outputs: ClassVar[bool] = True
    """If False, the outputs of a sampled block follow its inputs between samples too."""
    between_jumps: ClassVar[str] = ""
    """A promise that spares the engine a search: between the jumps and kinks that `next_jump` and `guard` announce,
    the outputs are "constant", "linear" in the inputs and states or resolved by `advised_step`, or just "smooth"."""
    jumps_only_at_samples: ClassVar[bool] = False
    """A promise that `output` and `next_jump` use the time only to tell the block's own sample instants."""
    records_at_start: ClassVar[bool] = False
    """A promise that `record` acts only at node 0. It may then be called before the step, and for that node alone."""
    hardware: ClassVar[bool] = False
    """The block acts on a real device, so it is refused in snapshots and studies."""

    def check(self) -> None:
        """Raise ValueError for settings that do not fit together. Runs as ordinary Python."""

    def prepare(self) -> None:
        """Compute the `Derived` fields, at the start and after any parameter change."""

    def start(self) -> None:
        """Set the initial state."""

    def sense(self, t: float) -> None:
        """Read from outside the model into `Memory`, at each sample instant and before any output."""

    def output(self, t: float) -> None:
        """Write the outputs. May run more than once at an instant."""

    def update(self, t: float) -> None:
        """Advance the discrete state, once at each sample instant and after all outputs."""

    def intake(self, t: float) -> None:
        """Take in the `averaged` inputs of the period that ends now. Without it, `update` waits for them."""

    def derivative(self, t: float, rate: Any) -> None:
        """Assign each state's time derivative to the field of the same name in `rate`."""

    def guard(self, t: float) -> float:
        """The zero-crossing guard: `reset` runs at the instant when it falls below zero."""
        return math.inf

    def reset(self, t: float) -> None:
        """Change the state or the mode when `guard` has crossed zero."""

    def record(self, t: float, node: int) -> None:
        """Observe the inputs at five even nodes, 0 to 4, of each accepted step."""

    def crowded(self) -> bool:
        """Whether the block's rings must grow before the next step."""
        return False

    def next_jump(self, t: float) -> float:
        """The first time after `t` at which an output jumps or kinks."""
        return math.inf

    def max_step(self, t: float) -> float:
        """The longest step that any solver may take."""
        return math.inf

    def advised_step(self, t: float) -> float:
        """The longest step that resolves the output. Fixed-step solvers ignore it."""
        return math.inf

    def open(self) -> None:
        """Acquire what a run needs. Runs as ordinary Python."""

    def close(self) -> None:
        """Release what `open` acquired, however the run ends."""

    def suspend(self) -> bytes | None:
        """Copy the state of the objects that `open` made into `Memory` before a snapshot, or return it as bytes."""
        return None

    def resume(self) -> None:
        """Match the objects that `open` made to `Memory`, after a snapshot is restored."""

    def ideal(self) -> Any:
        """The block without noise and rounding, for linear models and predictions."""
        return self


def defines(block: object, method: str) -> bool:
    """Whether a block, or a class, overrides one of the optional methods."""
    found = getattr(block if isinstance(block, type) else type(block), method, None)
    return found is not None and found is not getattr(BlockProtocol, method, None)


def adopt_methods(cls: type) -> None:
    """Check a new class's optional methods, and let those of a mixin that is listed after Block take effect."""
    for name, arguments in ARGUMENTS.items():
        mixins = [base for base in cls.__mro__ if base is not BlockProtocol and name in vars(base)]
        if mixins and getattr(cls, name) is getattr(BlockProtocol, name):
            setattr(cls, name, vars(mixins[0])[name])
        try:
            if defines(cls, name):
                inspect.signature(getattr(cls, name)).bind("self", *arguments)
        except TypeError:
            signature = ", ".join(("self", *arguments))
            raise ModelError(f"{cls.__name__}.{name} must be a method that takes ({signature}).") from None
