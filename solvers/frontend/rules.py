"""What both compilers hold to: which code is checked, what its errors say, and which arithmetic may be reordered."""

from typing import Any

from twinloop.fingerprint import is_stock
from twinloop.solvers.ir.cache import checks_stock_bounds
from twinloop.solvers.ir.interface import Interface, View

# Never nnan or ninf: the scheduler must be able to see NaN.
STRICT = {"contract"}
SMOOTH = {"contract", "arcp", "reassoc", "nsz"}

PASSES_BETWEEN_POLLS = 2**16
SMALL_STEP = 2**16
"""Adding a smaller constant to an integer is not checked, as no loop lives to see it overflow."""

TOO_LARGE = "an integer exceeds 64 bits. Use a float, or np.uint64 to wrap around"
NOT_INTEGER = "NaN, infinity or too large a number cannot be made an integer"
ZERO_DIVISOR = "an integer is divided by zero"
SHIFT_RANGE = "a shift must be by 0 to 63 bits"
EMPTY = "an empty array has no minimum or maximum"
OUT_OF_BOUNDS = "index is out of bounds"
WRONG_SHAPE = "the value assigned to an array field has the wrong shape"


def unassigned(name: str) -> str:
    """The message for a local variable without a value."""
    return f"the local variable {name!r} has no value on this path"


def is_smooth(interface: Interface) -> bool:
    """Whether a method's own arithmetic may be reordered."""
    return interface.method in ("derivative", "absorb")


def checks_indices(function: Any, view: View | None, inherited: bool) -> bool:
    """Stock code is trusted only with the indices that stock code gives it. `view` is its `self`, if it has one."""
    if not is_stock(function):
        return True
    if str(function.__module__).startswith("twinloop.solvers."):
        return False
    if checks_stock_bounds() or function.__dict__.get("smooth"):
        return checks_stock_bounds()
    return inherited or bool(view and not is_stock(view.owner))
