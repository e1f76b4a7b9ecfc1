"""`Unit`: the definitions that one C file may need. Only those that its entries reach are written."""

import itertools
import math
import re
import struct
import textwrap
from collections.abc import Hashable, Iterable
from importlib import resources
from typing import Any

import numpy as np

from twinloop.solvers.backends.c import names
from twinloop.solvers.backends.c.values import Array, Refusal, Type, strides_of
from twinloop.solvers.ir.graphs import reachable

MOST_TABLE_ENTRIES = 2_000_000
STATUSES = {
    "OK": "",
    "NOT_FINITE": "an input, an output or a state is NaN or infinite",
    "RING_FULL": "a block's history is full; export with more ring_rows",
    "BLOCK_ERROR": "a block raised an error, or used an index or an integer that Python would refuse",
    "RESET_LOOP": "guards kept resetting each other at one instant",
}
_SMALLEST_SINGLE, _LARGEST_SINGLE = 1e-37, float(np.finfo(np.float32).max)


def literal(value: Any, kind: Type) -> str:
    """A number as C writes it. In single precision, no constant becomes zero or infinite."""
    if kind is Type.BOOL:
        return "true" if value else "false"
    if kind is Type.BITS:
        return f"UINT64_C({int(value) % 2**64:#x})"
    if not kind.is_real:
        if not -(2**63) <= value < 2**63:
            raise Refusal(f"the integer {value} needs more than 64 bits")
        return "INT64_MIN" if value == -(2**63) else str(int(value)) if abs(value) < 2**31 else f"INT64_C({int(value)})"
    value = float(value)
    if kind is Type.SOFT:
        return f"UINT64_C({struct.unpack('Q', struct.pack('d', value))[0]:#x}) /* {value!r} */"
    if not math.isfinite(value):
        word = "NAN" if value != value else "INFINITY" if value > 0 else "-INFINITY"
        return word if kind is Type.FLOAT else f"(double){word}"
    if kind is Type.DOUBLE:
        return repr(value)
    value = math.copysign(min(max(abs(value), _SMALLEST_SINGLE), _LARGEST_SINGLE), value) if value else value
    return str(np.float32(value)) + "f"


class Unit:
    """Definitions by placeholder, each after those that it uses."""

    def __init__(self, prefix: str, *, avr: bool = False, sites: dict[str, int] | None = None) -> None:
        self.prefix, self.avr = prefix, avr
        self.sites = sites
        """If decisions are traced, the number of each by its place in the source."""
        self.flash = f"{prefix.upper()}_FLASH " if avr else ""
        self.made: dict[Hashable, Any] = {}
        """Whatever has been defined, by what it was made from."""
        self.translating: list[Any] = []
        self.definitions: dict[str, list[str]] = {}
        self._numbers = itertools.count()

    def local(self, name: str) -> str:
        """A new placeholder for a variable."""
        return f"{names.identifier(name)}${next(self._numbers)}"

    def symbol(self, name: str) -> str:
        """A new placeholder for a function, type or table."""
        return f"{self.prefix}_{names.identifier(name).strip('_')}$g{next(self._numbers)}"

    def status(self, name: str) -> str:
        """The constant for one of STATUSES."""
        return f"{self.prefix.upper()}_{name}"

    def table(self, name: str, data: np.ndarray, real: Type, doc: str = "") -> Array:
        """A constant array in flash. Equal ones are stored once."""
        if data.dtype.kind not in "biuf":
            raise Refusal(f"the constant {name} holds {data.dtype}, and C has only real numbers")
        if data.size > MOST_TABLE_ENTRIES:
            raise Refusal(
                f"the table {name} has {data.size:,} entries, and at most {MOST_TABLE_ENTRIES:,} are exported"
            )
        kind = real if data.dtype.kind == "f" else Type.BOOL if data.dtype.kind == "b" else Type.INT
        if kind is Type.INT and np.abs(data.astype(float)).max(initial=0) > kind.limit:
            kind = Type.LONG
        kind, flat = Type.BITS if data.dtype == np.uint64 else kind, data.ravel()
        key = "table", kind, data.dtype, flat.tobytes()
        if key not in self.made:
            self.made[key] = symbol = self.symbol(name)
            entries = [literal(each, kind).partition(" /*")[0] for each in flat.tolist() or [0]]
            row = data.shape[-1] if data.ndim > 1 and data.size else len(entries)
            rows = (", ".join(entries[at : at + row]) + "," for at in range(0, len(entries), row))
            self.definitions[symbol] = [
                *names.long_comment(doc),
                f"static const {self.flash}{kind.c} {symbol}[{len(entries)}] = {{",
                *(
                    f"    {line}"
                    for each in rows
                    for line in textwrap.wrap(each, names.WIDTH - 4, break_on_hyphens=False)
                ),
                "};",
            ]
        return Array(
            data.shape,
            kind,
            base=self.made[key],
            strides=strides_of(data.shape),
            in_flash=True,
            data=flat,
            read_only=f"{name} is a constant",
        )

    def soft(self, name: str) -> str:
        """One of the functions of soft_double.c."""
        if "soft" not in self.made:
            text = (resources.files(__package__) / "soft_double.c").read_text(encoding="utf-8")
            symbols = self.made["soft"] = {each: self.symbol(each) for each in re.findall(r"\b(f64_\w+)\(", text)}
            for part in text.strip().split("\n\n")[1:]:
                symbol = symbols[re.findall(r"\b(f64_\w+)\(", part)[0]]
                self.definitions[symbol] = names.renamed(part, symbols).splitlines()
        return str(self.made["soft"][f"f64_{name}"])

    def reached(self, lines: Iterable[str]) -> list[str]:
        """The definitions that some code needs, in an order that C accepts."""

        def used_in(code: Iterable[str]) -> set[str]:
            return self.definitions.keys() & set(names.tokens("\n".join(code)))

        found = reachable(used_in(lines), lambda each: used_in(self.definitions[each]))
        return [each for each in self.definitions if each in found]

    def members_used(self, functions: Iterable[str]) -> set[str]:
        """The members of `self` that some functions touch, themselves or in those that they call."""
        lines = (line for each in self.reached(functions) for line in self.definitions[each])
        return {name for line in lines for name in re.findall(r"\bself->(\w+)", line)}
