"""Makes a copy of a compiled method that reports each comparison, rounding and phase to the `compared` hook."""

import itertools
import re
from typing import Any

import llvmlite.binding as llvm

from twinloop.solvers.engine.resolution import PHASE
from twinloop.solvers.ir import target
from twinloop.solvers.ir.steps import hook_symbol

_HOOK = hook_symbol("compared")
_VALUE = r'(%"[^"]*"|[^\s,()]+)'
_NAME = r'\s*(%"[^"]*"|%\S+) = '
_ORDERING = re.compile(rf"{_NAME}fcmp (?:\w+ )*?[ou][lg][te] double {_VALUE}, {_VALUE}")
_CAST = re.compile(rf"{_NAME}fpto[su]i double {_VALUE} to")
_REMAINDER = re.compile(rf"{_NAME}frem (?:\w+ )*?double {_VALUE}, {_VALUE}")
_CALL = re.compile(
    rf"{_NAME}.*call .*double @(?:llvm\.|numba_)?(\w+?)(?:\.f64)?\(double {_VALUE}(?:, double {_VALUE})?\)"
)
_TO_NEAREST = ("rint", "nearbyint", "round", "roundeven")


def traced(bitcode: bytes, symbol: str, new_symbol: str) -> Any:
    """The module of a method's copy. Its callees are inlined first, since only the method has the buffer's address."""
    module = llvm.parse_assembly(target.all_inlined(str(llvm.parse_bitcode(bitcode))))
    for function in module.functions:
        if not function.is_declaration and function.name != symbol:
            function.add_function_attribute("alwaysinline")
    target.run_passes(module, "always_inliner", "global_dead_code_eliminate")
    method = module.get_function(symbol)
    method.name = new_symbol
    frame = str(list(method.arguments)[2]).rpartition(" ")[2]
    lines, numbers, inside = [], itertools.count(), False
    for line in str(module).splitlines():
        inside = line.startswith("define") and f"@{new_symbol}(" in line if line.startswith(("define", "}")) else inside
        lines += [line, *(_reports(line, f"%traced{next(numbers)}", frame) if inside else ())]
    lines.append(f"declare void @{_HOOK}(ptr, double, double)")
    if not any("@llvm.floor.f64(" in line for line in lines if line.startswith("declare")):
        lines.append("declare double @llvm.floor.f64(double)")
    return llvm.parse_assembly("\n".join(lines))


def _reports(line: str, name: str, frame: str) -> list[str]:
    """The instructions that follow a line. `name` begins the names of their values."""

    def report(margin: str, outcome: str) -> str:
        return f"call void @{_HOOK}(ptr {name}.base, double {margin}, double {outcome})"

    def ordering(left: str, right: str, outcome: str = "") -> list[str]:
        return [
            f"{name}.base = load ptr, ptr {frame}",
            f"{name}.margin = fsub double {left}, {right}",
            f"{name}.below = fcmp olt double {left}, {right}",
            f"{name}.outcome = uitofp i1 {outcome or f'{name}.below'} to double",
            report(f"{name}.margin", f"{name}.outcome"),
        ]

    def rounding(operation: str) -> list[str]:
        return [
            f"{name}.base = load ptr, ptr {frame}",
            f"{name}.value = {operation}",
            f"{name}.whole = call double @llvm.floor.f64(double {name}.value)",
            f"{name}.past = fsub double {name}.value, {name}.whole",
            f"{name}.short = fsub double 1.0, {name}.past",
            report(f"{name}.past", f"{name}.whole"),
            report(f"{name}.short", "0.0"),
        ]

    if match := _ORDERING.match(line):
        return ordering(match[2], match[3], match[1])
    if match := _CAST.match(line):
        return rounding(f"fadd double {match[2]}, 0.0")
    if match := _REMAINDER.match(line):
        return rounding(f"fdiv double {match[2]}, {match[3]}")
    if match := _CALL.match(line):
        _, function, first, second = match.groups()
        if function in ("fabs", "copysign"):
            return ordering(second or first, "0.0")
        if function in ("sin", "cos", "tan"):
            return [f"{name}.base = load ptr, ptr {frame}", report(first, f"{PHASE}")]
        if function in ("minnum", "maxnum", "fmin", "fmax"):
            return ordering(first, second)
        if function in ("floor", "ceil", "trunc", *_TO_NEAREST):
            return rounding(f"fadd double {first}, {0.5 if function in _TO_NEAREST else 0.0}")
        if function == "fmod":
            return rounding(f"fdiv double {first}, {second}")
    return []
