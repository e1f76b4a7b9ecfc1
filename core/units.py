"""Units as strings. Pint is loaded only when two different units meet.

The empty string means "not stated", and "1" means dimensionless. A template such as
"{y}/{x}" names variables that a generic block takes from its wires.
"""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

from twinloop.errors import ModelError

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+(?:[eE][-+]?\d+)?|inf\b))\s*(.*?)\s*")
_VARIABLE = re.compile(r"\{(\w+)\}")
_LONGEST_UNIT = 100


@functools.cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry()
    registry.define("gf = gram_force")
    return registry


@functools.cache
def _parse(unit: str) -> Any:
    problem = ModelError(f"{unit!r} is not a unit. Write it like 'mm', 'degC' or 'N*m/rad', with a decimal point.")
    # Pint drops commas and evaluates towers of powers.
    if len(unit) > _LONGEST_UNIT or re.search(
        r",|\d[\s.]*(\*\*|\^)|(^|[(*/^])[\s\d.+*-]*\(+[\s\d.+*/()-]+\)\s*(\*\*|\^)", unit
    ):
        raise problem
    try:
        return _registry().parse_units(unit)
    except Exception as error:  # Pint's parser raises half a dozen unrelated types.
        raise problem from error


def split(value: Any) -> tuple[Any, str]:
    """The magnitude and unit of a number, a string such as "20 degC", or a Pint quantity."""
    if isinstance(value, str):
        match = _QUANTITY.fullmatch(value)
        if match is None or match[2].startswith(","):
            raise ModelError(f"{value!r} is not a number with an optional unit, such as '1.5' or '1.5 mm'.")
        unit = match[2]
        return float(match[1]), "1" + unit if unit.startswith("/") else unit
    if hasattr(value, "magnitude") and hasattr(value, "units"):
        return value.magnitude, f"{value.units:~C}" or "1"
    return value, ""


@functools.cache
def conversion(source: str, target: str) -> tuple[float, float]:
    """The scale and shift that take a value from one unit to another."""
    if source == target or not source or not target:
        return 1.0, 0.0
    import pint

    quantity, old, new = _registry().Quantity, _parse(source), _parse(target)
    try:
        shift = quantity(0.0, old).to(new).magnitude
        scale = quantity(1.0, _parse(difference(source))).to(_parse(difference(target))).magnitude
    except pint.PintError as error:
        raise ModelError(f"the units {source} and {target} measure different things") from error
    # Pint counts a hertz as one radian a second; an engineer counts it as one turn.
    angles = _power(_registry().get_root_units(new)[1], "radian") - _power(_registry().get_root_units(old)[1], "radian")
    if angles and angles == _power(old, "hertz") - _power(new, "hertz"):
        scale *= math.tau**angles
    return float(scale), float(shift)


def _power(unit: Any, name: str) -> float:
    return float(sum(power for each, power in (1 * unit).unit_items() if each.endswith(name)))


def convert(value: Any, source: str, target: str) -> Any:
    """A number or array in `source`, expressed in `target`."""
    scale, shift = conversion(source, target)
    return value if (scale, shift) == (1.0, 0.0) else value * scale + shift


def has_offset(unit: str) -> bool:
    """Whether zero in this unit is not zero in SI, as with degC."""
    if not re.search("deg[^r]|degree_|°|celsius|fahrenheit", unit, re.IGNORECASE):
        return False
    return bool(_registry().Quantity(0.0, _parse(unit)).to_base_units().magnitude)


def difference(unit: str) -> str:
    """The unit of a difference between two values in `unit`."""
    return f"delta_{_parse(unit)}" if has_offset(unit) else unit


@functools.cache
def variables(template: str) -> tuple[str, ...]:
    """The variables that a unit template names."""
    return tuple(_VARIABLE.findall(template))


@functools.cache
def sole_variable(template: str) -> str:
    """The variable that is the whole template, or ""."""
    match = _VARIABLE.fullmatch(template)
    return match[1] if match else ""


def fill(template: str, bound: Mapping[str, str]) -> str:
    """The unit that a template stands for, or "" while one of its variables is unknown."""
    names = variables(template)
    if not names:
        return template
    if not all(bound.get(name) for name in names):
        return ""
    if sole_variable(template):
        return bound[names[0]]
    return _simplify(_VARIABLE.sub(lambda match: f"({difference(bound[match[1]])})", template))


@functools.cache
def _simplify(expression: str) -> str:
    plain = re.fullmatch(r"(?:1\*)?\(([^()]*)\)(?:[*/]\(1\))*", expression)
    return plain[1] if plain else f"{_parse(expression):~C}" or "1"
