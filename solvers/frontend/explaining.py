"""Turns numba's error into the user's line, the reason, and a form that compiles."""

import linecache
import re
import traceback
from typing import Any

from twinloop.fingerprint import is_stock
from twinloop.solvers.frontend.primitives import Refusal
from twinloop.solvers.ir.interface import Interface

_LAST_RESORT = "set python = True on the class to run it as ordinary Python"
_AS_LOOP = f"Write it with loops, math and basic NumPy, or {_LAST_RESORT}"
_REASONS = {
    r"setitem\(readonly|Cannot modify readonly|mutate a read-?only": (
        "this writes to an array that the method may only read. Change a copy, as in x = x.copy()"
    ),
    r"LOAD_SUPER_ATTR|global name 'super'": "this form of super() does not compile. Write Base.method(self, ...)",
    r"yield in a closure": "a generator inside another does not compile. Put it in brackets, as in sum([... for ...])",
    r"IMPORT_NAME": "an import does not compile. Move it to the top of the file",
    r"Invalid use of getiter with parameters \(Tuple": (
        "a loop over items of different types does not compile here. Take each by its key or index"
    ),
    r"Unsupported use of cell variable": "nonlocal, or := in a comprehension, does not compile here. Write a loop",
    r"STORE_GLOBAL|STORE_DEREF": "compiled code cannot assign a global. Keep what changes in a Memory field",
    r"DICT_MERGE|CALL_FUNCTION_EX with \*\*kwargs": "** in a call does not compile. Name each argument",
    r"UNPACK_EX": "a starred target does not compile. Use slices, as in first, rest = x[0], x[1:]",
    r"name '(\w+)' is not defined|variable named '(\w+)'": "{0!r} is not defined at this line",
    r"Untyped global name '(\w+)'.*?<class '([\w.]+)'>": "{0} is a {1}, which does not compile. " + _AS_LOOP,
    r"Untyped global name '(\w+)'": "{0} does not compile. " + _AS_LOOP,
    r"Use of unsupported NumPy function '([\w.]+)'": "{0} does not compile. " + _AS_LOOP,
    r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'": "{1}.{0} does not compile. " + _AS_LOOP,
    r"Unknown attribute '(append|extend|pop|insert)' of type (?:Uni)?Tuple": (
        "a tuple, or a list from outside, cannot {0}. Keep what changes in a Memory field"
    ),
    r"Unknown attribute '(round|trace|diagonal)' of type (?:readonly )?array": "write np.{0}(x) in place of x.{0}()",
    r"Unknown attribute 'tolist' of type": "write list(x) in place of x.tolist()",
    r"Unknown attribute '(\w+)' of type ([^\n]+)": "compiled code has no {0!r} for {1}. " + _AS_LOOP,
    r"Cannot unify ([^\n]+?) and ([^\n]+?) for '": (
        "a value is {0} on one path and {1} on another. Give it one type, or use two names"
    ),
    r"Can't unify return type from the following types: ([^\n]+)": (
        "the function returns values of different types: {0}. Return one type on every path"
    ),
    r"Function\(<[^\n]*?'?(\w+)'?(?: at \w+)?>\) found for signature:\s+>>> \w+(\([^\n]*\))": (
        "{0}{1} does not compile for these types. Check its arguments, write it as a loop, or " + _LAST_RESORT
    ),
}


def explain(error: Exception, interface: Interface, block: str) -> str:
    """The message for an error in compiling a method. `block` names it."""
    text = re.sub(r"\x1b\[\d*m", "", str(error))
    file, line = _place(error, text, interface)
    source = linecache.getline(file, line).strip()
    quoted = f"\n    {source}" if source else ""
    reason = re.sub(r"#[0-9a-f]{32,}", "", _reason(text, interface)).rstrip(".")
    reason = reason[0].upper() + reason[1:] if re.match(r"(an?|the|this|there|compiled|write) ", reason) else reason
    ending = "" if reason.endswith("?") else "."
    return f"Cannot compile {block} ({interface.label}) at {file}, line {line}:{quoted}\n{reason}{ending}"


def _place(error: Exception, text: str, interface: Interface) -> tuple[str, int]:
    """The innermost of the user's lines that the error names, or that numba was at."""
    functions = [each for found in interface.fingerprints for each in found.functions]
    theirs = [each for each in functions if not is_stock(each)] or functions
    files = {each.__code__.co_filename for each in theirs}
    places: list[tuple[str, Any]] = re.findall(r'File "(.+?)", line (\d+)', text)
    places += re.findall(r" (?:at|from) (\S+) \((\d+)\)", text)
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for holder in map(frame.f_locals.get, ("inst", "constraint", "statement", "self")):
            if (place := getattr(holder, "__dict__", {}).get("loc")) and hasattr(place, "line"):
                places.append((str(place.filename), place.line))
    matches = [(file, int(line)) for name, line in places for file in files if file.endswith(name.lstrip("./\\"))]
    return matches[0] if matches else (theirs[0].__code__.co_filename, theirs[0].__code__.co_firstlineno)


def _reason(text: str, interface: Interface) -> str:
    if marked := Refusal.MARKED.search(text):
        return marked[1]
    if re.search(r"No conversion from .* to none", text):
        remedy = "Assign each rate, as in rate.x = ..." if interface.rate else "Assign its results to fields of self."
        return f"{interface.method}() must not return a value. {remedy}"
    for pattern, reason in _REASONS.items():
        if match := re.search(pattern, text):
            return reason.format(*(_plain(each) for each in match.groups() if each))
    lines = [each.strip() for each in text.splitlines() if each.strip() and not each.startswith("Failed in nopython")]
    said = " ".join(lines[:2] if lines and lines[0].endswith(":") else lines[:1]).rstrip(".")
    return f"this does not compile{f': {_plain(said)}' if said else ''}. {_AS_LOOP}"


def _plain(text: str) -> str:
    """Types in a reader's words."""
    text = re.sub(r"(?:readonly )?array\((\w+), (\d)d, \w\)", r"\2-D array of \1", text)
    return re.sub(r"Literal\[(\w+)\]\([^)]*\)", r"\1", text).replace("unicode_type", "str")[:300]
