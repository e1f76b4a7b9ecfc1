"""Sums and products of values with units. A value with no unit counts as a plain number."""

from typing import Any, NamedTuple

from twinloop import units
from twinloop.errors import ModelError


class Amount(NamedTuple):
    """A number or an array, and its unit."""

    values: Any
    unit: str


def summed(left: Amount, right: Amount, sign: int) -> Amount:
    """left + sign·right, in the left's unit."""
    if not (left.unit and right.unit):
        return Amount(left.values + sign * right.values, left.unit or right.unit)
    source, target = right.unit, left.unit
    unit = target
    if units.is_temperature(source) and units.is_temperature(target):
        if units.is_difference(target) and not units.is_difference(source):
            left = Amount(units.convert(left.values, target, units.difference(source)), source)
            unit = target = source
            if sign < 0 and units.has_offset(source):
                raise ModelError("Cannot take a temperature from a temperature difference. Swap the two.")
        elif units.is_difference(source):
            target = units.difference(target)
        elif units.has_offset(target) and not units.has_offset(source):
            # Plain K may be a temperature or a difference, and only an answer in K is right for both.
            left, unit, target = Amount(units.convert(left.values, target, "K"), "K"), "K", "K"
        elif sign < 0 and units.has_offset(source):
            unit = units.difference(target)
    try:
        return Amount(left.values + sign * units.convert(right.values, source, target), unit)
    except ModelError as error:
        raise ModelError(f"Cannot {'add' if sign > 0 else 'subtract'} these: {str(error).rstrip('.')}.") from None


def multiplied(left: Amount, right: Amount, power: int) -> Amount:
    """left·right, or at a `power` of −1, left/right. Units that cancel, as in m/mm or kHz·s, leave a plain number."""
    values = left.values * right.values if power > 0 else left.values / right.values
    if not right.unit or (not left.unit and power > 0):
        return Amount(values, left.unit or right.unit)
    _refuse_offsets(left.unit, right.unit)
    if power < 0 and left.unit not in ("", "1") and right.unit != "1":
        try:
            return Amount(units.convert(values, left.unit, right.unit), "1")
        except ModelError:
            pass
    unit = units.fill("{a}*{b}" if power > 0 else "{a}/{b}", {"a": left.unit or "1", "b": right.unit})
    if units.base_powers(right.unit) and not units.base_powers(unit):
        return Amount(units.convert(values, unit, "1"), "1")
    return Amount(values, unit)


def raised(base: Amount, exponent: float) -> Amount:
    """base to the power of a number."""
    _refuse_offsets(base.unit)
    return Amount(base.values**exponent, units.fill(f"{{a}}^{exponent:.12g}", {"a": base.unit}))


def _refuse_offsets(*given: str) -> None:
    for unit in filter(units.has_offset, given):
        raise ModelError(
            f"A product or ratio of a temperature in {unit} depends on where its zero lies. Convert it with to('K'), "
            f"or subtract a temperature such as '20 {unit}' first."
        )
