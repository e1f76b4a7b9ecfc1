"""All that the shell knows of a model. It is packed as data, so that no user's text ever goes into C.

The C structures are written from these records. An `offset` counts bytes of the buffer, and a `word` counts words.
"""

import enum
import struct
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

from twinloop.solvers.engine import control
from twinloop.solvers.engine.control import WORD_OF, Control
from twinloop.solvers.schedule.layout import CACHE_LINE, WORD
from twinloop.ticks import LAST_TICK


class Role(enum.IntEnum):
    """What an importer may do with a variable."""

    TIME, INPUT, PARAMETER, CONSTANT, OUTPUT, LOCAL = range(6)


class Number(enum.IntEnum):
    """How a value is stored, by NumPy's names."""

    FLOAT64, FLOAT32, INT64, INT32, INT16, INT8, UINT64, UINT32, UINT16, UINT8, BOOL = range(11)


def number_of(dtype: Any) -> Number:
    """The `Number` for one of NumPy's types."""
    return Number[dtype.name.upper()]


class Operator(enum.IntEnum):
    """The steps of the checks on parameters."""

    LITERAL, LOAD, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, ABSOLUTE, LESS, LESS_EQUAL, EQUAL = range(11)


class Copy(NamedTuple):
    """Another port that an input feeds, perhaps in another unit."""

    offset: int
    number: int
    scale: float
    shift: float


class Variable(NamedTuple):
    """Its place in the list is its value reference."""

    name: str
    role: int
    number: int
    offset: int
    size: int
    low: float
    high: float
    takes_nan: int
    stale_word: int
    """What has its block prepared again, or 0."""
    copies: list[Copy]


class Store(NamedTuple):
    """An array outside the buffer. Its header there is an address and then `rank` lengths."""

    word: int
    rank: int
    item_size: int
    data: bytes


class Patch(NamedTuple):
    """Bytes to write into the buffer."""

    offset: int
    data: bytes


class Stretch(NamedTuple):
    """Bytes of the buffer, and what to say of them."""

    offset: int
    size: int
    text: str = ""


class Flag(NamedTuple):
    """Memory that raises a warning."""

    offset: int
    size: int
    number: int
    is_timed: int
    text: str


class Equipment(NamedTuple):
    """The matrices of the implicit solver for one pattern of the Jacobian."""

    stores: list[Store]
    patches: list[Patch]


class Entry(NamedTuple):
    """A word that holds the address of one of the functions."""

    word: int
    function: int


class Crowder(NamedTuple):
    """A function that says whether a block's rings must grow, and the stretches that are their headers."""

    function: int
    headers: list[Stretch]


class Operation(NamedTuple):
    """Operands are earlier operations, or for LOAD an offset and a `Number`. If it complains, it needs `value`."""

    code: int
    left: int = 0
    right: int = 0
    value: float = 0.0
    complaint: str = ""


class Raise(NamedTuple):
    """An exception as compiled code keeps it, and its message."""

    pickled: bytes
    text: str


class Caller(NamedTuple):
    """The block behind a call number."""

    name: str


class SolverWords(NamedTuple):
    """Where the solver has the fields of these names, or 0 if it has none."""

    x: int
    x_start: int
    not_finite: int
    step_size: int
    rtol: int
    steps_taken: int
    newton_failures: int
    failures_allowed: int
    unstable_state: int


class Image(NamedTuple):
    """The first three functions are `run`, `prepare` and `start`."""

    token: str
    buffer: bytes
    tick_rate: float
    steps_in_a_run: float
    stretches_in_a_run: float
    ends_every_step: int
    """Whether a score has no preview, so that it is only right where a step ends."""
    state_count: int
    solver: SolverWords
    variables: list[Variable]
    tables: list[Store]
    """What all instances share."""
    stores: list[Store]
    """What each has a copy of."""
    equipment: list[Equipment]
    """What to try next, each time that the implicit solver asks."""
    entries: list[Entry]
    rooms: list[Stretch]
    """The plants that blocks embed, in order. They hold addresses, and no state."""
    crowders: list[Crowder]
    stale_flags: list[Stretch]
    initial_values: list[Patch]
    checks: list[Operation]
    warnings: list[Flag]
    loop_failures: list[Stretch]
    outputs: list[Stretch]
    """Those that must be finite, in the order computed."""
    states: list[Stretch]
    callers: list[Caller]
    raises: list[Raise]


_PLAIN = {int: "int64_t", float: "double", str: "Text"}
_STATUSES = "SETTLING LEAVING STEPPING INSIDE STOPPED BUSY CROWDED ATTENTION RESET_LOOP"


def pack(image: Image) -> bytes:
    """The image first, and then all that it refers to by offset and count."""
    data = bytearray(WORD * len(list(_leaves(Image))))
    texts: dict[str, int] = {}

    def place(content: bytes, alignment: int) -> int:
        data.extend(bytes(-len(data) % alignment))
        data.extend(content)
        return len(data) - len(content)

    def encoded(value: Any, kind: Any) -> bytes:
        if kind is str and value not in texts:
            texts[value] = place(value.encode(errors="replace") + b"\0", 1)
        if kind in _PLAIN:
            return struct.pack("<d" if kind is float else "<q", texts[value] if kind is str else value)
        if _is_record(kind):
            return b"".join(map(encoded, value, kind.__annotations__.values()))
        if kind is bytes:
            return struct.pack("<qq", place(value, CACHE_LINE), len(value))
        rows = b"".join([encoded(row, *typing.get_args(kind)) for row in value])
        return struct.pack("<qq", place(rows, WORD), len(value))

    head = encoded(image, Image)
    data[: len(head)] = head
    return bytes(data)


def c_header() -> str:
    """The records, the engine's `Control` and the constants, in C."""
    lines = ["#include <stdint.h>", "typedef int64_t Text;", "typedef struct { int64_t at, count; } Span;"]
    lines += [f"#define {name} {getattr(control, name)}" for name in _STATUSES.split()]
    lines += [f"#define LAST_TICK {LAST_TICK}LL", f"#define CACHE_LINE {CACHE_LINE}"]
    lines += [f"enum {{ {', '.join(f'{each.name} = {each}' for each in kind)} }};" for kind in (Role, Number, Operator)]
    cells: dict[str, Any] = {name: Control.fields[name] for name in WORD_OF}
    members = (
        f"{_PLAIN[float if cell.is_float else int]} {name}{''.join(f'[{length}]' for length in cell.shape)};"
        for name, cell in cells.items()
    )
    lines.append(f"typedef struct {{ {' '.join(members)} }} Control;")
    for record in dict.fromkeys(_records(Image)):
        members = (
            f"{kind.__name__ if _is_record(kind) else _PLAIN.get(kind, 'Span')} {name};"
            for name, kind in record.__annotations__.items()
        )
        lines.append(f"typedef struct {{ {' '.join(members)} }} {record.__name__};")
    return "\n".join(lines) + "\n"


def _is_record(kind: Any) -> bool:
    return hasattr(kind, "_fields")


def _records(kind: Any) -> Iterator[Any]:
    """Each record after those that it holds."""
    for inner in kind.__annotations__.values() if _is_record(kind) else typing.get_args(kind):
        yield from _records(inner)
    if _is_record(kind):
        yield kind


def _leaves(kind: Any) -> Iterator[Any]:
    """One item for each word of a record."""
    for inner in kind.__annotations__.values():
        yield from _leaves(inner) if _is_record(inner) else [inner] * (1 if inner in _PLAIN else 2)
