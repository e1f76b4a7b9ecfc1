"""Reads optimised scalar LLVM IR into functions, blocks and instructions."""

import re
from typing import NamedTuple

from twinloop.solvers.ir.target import FUNCTION

CASTS = frozenset("trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint inttoptr bitcast".split())  # noqa: SIM905
_ARITHMETIC = re.compile(r"f?(add|sub|mul)|[fsu](div|rem)|shl|[al]shr|and|x?or|[fi]cmp|fneg|freeze")
_NAME = re.compile(r'@"[^"]*"|%("[^"]*"|[-\w.$]+)|^("[^"]*"|[-\w.$]+):.*', re.MULTILINE)
_HEAD = re.compile(r'(void|ptr|double|float|i\d+|\{.*?\}|\[.*?\]) (@"[^"]*"|[@%][-\w.$]+)\((.*)\)')
_TYPE_START = re.compile(r"\b(ptr|double|float|i\d+|label|void)\b|[\[{<]")
_ATTRIBUTE = re.compile(
    r" (noundef|nonnull|noalias|readonly|writeonly|readnone|returned|signext|zeroext|immarg|nofree|writable|dead_on_\w+"
    r"|align \d+|(captures|range|dereferenceable\w*|nofpclass)\([^()]*\)|initializes\(\(.*?\)\))(?= )"
)
_IGNORED = re.compile(r"@llvm\.(lifetime|assume|experimental\.noalias|dbg)")
_FAST_MATH = ("reassoc", "contract", "arcp", "nsz", "afn")


class Unsuited(Exception):
    """The code does something that lanes cannot, so its members run one at a time."""


class Operand(NamedTuple):
    """A value or a constant."""

    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"


class Instruction(NamedTuple):
    """Flags that could make poison of a value are dropped, since idle lanes compute on whatever they hold."""

    name: str
    op: str
    type: str
    """Of its result; for `alloca`, of what it allocates."""
    operands: tuple[Operand, ...] = ()
    detail: str = ""
    """A predicate, the type that an address steps over, the indices into an aggregate, or the function called."""
    flags: str = ""
    labels: tuple[str, ...] = ()
    """Where a branch goes, or where each operand of a phi comes from."""
    alignment: int = 1


class Function(NamedTuple):
    """Its first block is its entry, and each block's last instruction leaves it."""

    returns: str
    parameters: tuple[Operand, ...]
    blocks: dict[str, list[Instruction]]


def parse(text: str) -> tuple[dict[str, Function], str]:
    """The functions of a module in which every value has a name and nothing switches, and the rest of its text."""
    functions = dict(_function(match[0]) for match in FUNCTION.finditer(text))
    return functions, FUNCTION.sub("", text)


def split(text: str) -> list[str]:
    """The parts between those commas that no bracket encloses."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(r'"[^"]*"|[,()\[\]{}<>]', text):
        depth += (match[0] in "([{<") - (match[0] in ")]}>")
        if match[0] == "," and not depth:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [part for part in (*parts, text[start:].strip()) if part]


def plainly_named(function: str) -> str:
    """A function's text with its values and blocks named v0, v1 and so on."""
    numbers: dict[str, int] = {}

    def plain(match: re.Match[str]) -> str:
        if not (name := match[1] or match[2]):
            return match[0]
        number = numbers.setdefault(name, len(numbers))
        return f"%v{number}" if match[1] else f"v{number}:"

    return _NAME.sub(plain, function)


def _function(text: str) -> tuple[str, Function]:
    head, *lines, _ = plainly_named(text).splitlines()
    returns, name, parameters = _call_parts(head)
    blocks: dict[str, list[Instruction]] = {}
    for line in lines:
        if line.endswith(":"):
            block = blocks[f"%{line[:-1]}"] = []
        elif line.strip() and not _IGNORED.search(line):
            block.append(_instruction(line.strip()))
    return name, Function(returns, parameters, blocks)


def _call_parts(text: str) -> tuple[str, str, tuple[Operand, ...]]:
    if not (match := _HEAD.search(_ATTRIBUTE.sub("", text))):
        raise Unsuited(f"it makes the call {text}")
    return match[1], match[2], tuple(map(_operand, split(match[3])))


def _operand(text: str) -> Operand:
    if text[0] == "<":
        raise Unsuited("it has vectors of its own")
    end, depth = 0, 0
    while end < len(text) and (depth or text[end] != " "):
        depth += (text[end] in "[{") - (text[end] in "]}")
        end += 1
    return Operand(text[:end], text[end + 1 :])


def _instruction(line: str) -> Instruction:
    name, line = line.split(" = ", 1) if line.startswith("%") else ("", line)
    op, _, rest = re.sub(r"^(tail|notail|musttail) |, !.*$", "", line).partition(" ")
    aligned = [int(each) for each in re.findall(r"\balign (\d+)", rest)]
    if op == "call":
        returns, callee, arguments = _call_parts(f" {rest}")
        alignment = min(aligned) if len(aligned) == sum(each.type == "ptr" for each in arguments) > 0 else 1
        return Instruction(name, op, returns, arguments, callee, alignment=alignment)
    start = found.start() if (found := _TYPE_START.search(rest)) else 0
    words, parts = rest[:start].split(), [part for part in split(rest[start:]) if not part.startswith("align ")]
    made = Instruction(name, op, "void", flags=" ".join(each for each in words if each in _FAST_MATH))
    if op == "unreachable" or parts == ["void"]:
        return made
    first = _operand(parts[0])
    if op == "phi":
        values, labels = zip(*(split(each[1:-1]) for each in (first.value, *parts[1:])), strict=True)
        return made._replace(type=first.type, operands=tuple(Operand(first.type, v) for v in values), labels=labels)
    if op in CASTS:
        value, _, target = first.value.rpartition(" to ")
        return made._replace(type=target, operands=(Operand(first.type, value),))
    if _ARITHMETIC.fullmatch(op):
        operands = (first, *(Operand(first.type, each) for each in parts[1:]))
        made = made._replace(type=first.type, operands=operands)
        return made._replace(type="i1", detail=words[-1]) if op.endswith("cmp") else made
    if op == "extractvalue" and first.type.startswith("{") and len(parts) == 2:
        return made._replace(type=split(first.type[1:-1])[int(parts[1])], operands=(first,), detail=parts[1])
    if op not in ("br", "ret", "select", "getelementptr", "load", "store", "alloca") or "atomic" in words:
        raise Unsuited(f"it has the instruction {op}")
    operands = tuple(map(_operand, parts))
    if op == "br":
        labels = tuple(each.value for each in operands if each.type == "label")
        return made._replace(operands=operands[: -len(labels)], labels=labels)
    if op == "getelementptr":
        return made._replace(type="ptr", operands=operands[1:], detail=first.type)
    if op in ("load", "alloca"):
        return made._replace(type=first.type, operands=operands[1:], alignment=min(aligned))
    return made._replace(
        type=operands[-1].type if name else "void", operands=operands, alignment=min(aligned, default=1)
    )
