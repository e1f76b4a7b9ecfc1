"""What the templates show beside the plots: the cursors' readings, parameters, and the table of runs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from twinloop import units
from twinloop.block import TIMING
from twinloop.errors import ModelError
from twinloop.results.schematic import Setting, plain
from twinloop.viewer.data.layers import Layer, differing
from twinloop.viewer.data.quantities import Slider, in_unit, number, read_change, shown_unit
from twinloop.viewer.page.pictures import drawn
from twinloop.viewer.page.scopes import Scopes, finite
from twinloop.viewer.subjects.subject import Subject

_MAX_ROWS = 40


class Reading(NamedTuple):
    """One signal in one layer: its values at the two cursors, and their difference."""

    name: str
    unit: str
    layer: Layer
    values: Sequence[float]


def readings(scopes: Scopes) -> list[Reading]:
    """What the cursors read from the samples themselves, however the signal is thinned for drawing."""
    found = []
    for names in scopes.stack if scopes.cursors else ():
        unit = scopes.unit_of(names)[1]
        for name in names:
            for layer, trace, scale, shift in drawn(scopes, name, unit):
                first, second = (trace.at(time) * scale + shift for time in scopes.cursors)
                found.append(Reading(name, unit, layer, (first, second, second - first)))
    return found


class Row(NamedTuple):
    """One setting, with its slider's position if it has one."""

    path: str
    name: str
    text: str
    unit: str
    bounds: str
    doc: str
    choices: Sequence[str]
    editable: bool
    changed: bool
    position: int | None
    error: str


class Inspector:
    """The blocks whose settings are listed, and what the user does to those."""

    def __init__(self, subject: Subject, wanted_units: Mapping[str, str]) -> None:
        self._subject, self._units = subject, wanted_units
        self.selected = subject.usual_blocks()
        self._refused: dict[str, tuple[str, str]] = {}
        """What was typed, and what is wrong with it."""
        self._sliders: dict[tuple[str, str, str], Slider] = {}

    def select(self, name: str, *, also: bool = False) -> None:
        """List a block, alone or with the others."""
        if name not in self._subject.schematic.parts:
            raise ModelError(f"There is no block {name!r:.80}.")
        self.selected = [each for each in self.selected if also and each != name] + [name]
        self.forget_refusals()

    def rows(self, name: str) -> list[Row]:
        """A block's settings."""
        subject, rows = self._subject, []
        for member, setting in subject.schematic.parts[name].settings.items():
            if setting.role == "state" and "state" not in subject.editable:
                continue  # Its value is only the declared default, which the block's `start` may replace.
            path, unit = f"{name}.{member}", shown_unit(setting, self._units)
            own = plain(subject.value_of(path, setting)) if path in subject.changes else subject.value_of(path, setting)
            value, editable = in_unit(own, setting.unit, unit), setting.role in subject.editable
            slider = self._slider(path, setting, value) if editable else None
            text, error = self._refused.get(path, (number(value, 7), ""))
            choices = [number(each) for each in setting.choices or ([False, True] if type(value) is bool else [])]
            label = f"{member} at start" if setting.role == "state" else member
            position = slider.position(value) if slider else None
            described = unit if unit != "1" else "", _bounds(setting, unit), setting.doc
            changed = own != subject.unchanged_value(path, setting)
            rows.append(Row(path, label, text, *described, choices, editable, changed, position, error))
        return [row for row in rows if row.text or row.editable]

    def enter(self, path: str, text: str) -> None:
        """Change a setting to what was typed, or else say beside it what is wrong."""
        self._change(path, text)
        if path not in self._refused:  # Its slider takes its scale from the new value.
            self._sliders = {key: slider for key, slider in self._sliders.items() if key[0] != path}

    def _change(self, path: str, text: str) -> None:
        setting = self._setting(path)
        try:
            change = read_change(path, setting, text, shown_unit(setting, self._units))
        except ModelError as error:
            self._refused[path] = text[:200], str(error)
        else:
            self._refused.pop(path, None)
            self._subject.change(path, change)

    def slide(self, path: str, position: Any) -> None:
        """Change a setting to a position of its slider."""
        setting = self._setting(path)
        value = in_unit(self._subject.value_of(path, setting), setting.unit, shown_unit(setting, self._units))
        if slider := self._slider(path, setting, value):
            self._change(path, repr(slider.value(finite(position))))

    def reset(self, path: str) -> None:
        """Give a setting its first value again."""
        self._refused.pop(path, None)
        if path not in self._subject.changes:
            self._setting(path)
        self._subject.change(path, None)

    def reset_all(self) -> None:
        """The same for all settings."""
        self.forget_refusals()
        self._subject.act("reset_all", None)

    def forget_refusals(self) -> None:
        """Show in each field the value that holds."""
        self._refused = {}

    def _setting(self, path: str) -> Setting:
        setting = self._subject.schematic.setting(path)
        if setting is None or setting.role not in self._subject.editable:
            raise ModelError(f"{path:.80} cannot be changed here.")
        return setting

    def _slider(self, path: str, setting: Setting, value: Any) -> Slider | None:
        """It keeps its range while it is dragged."""
        if type(value) is not float or not math.isfinite(3 * value) or setting.role not in ("parameter", "state"):
            return None
        unit = shown_unit(setting, self._units)
        key = path, unit, repr(setting)
        slider = self._sliders.get(key)
        if slider is None or not slider.low - 1e-9 * abs(value) <= value <= slider.high + 1e-9 * abs(value):
            slider = self._sliders[key] = Slider.around(value, setting, unit, self._reach(path, setting, unit))
        return slider

    def _reach(self, path: str, setting: Setting, unit: str) -> float:
        """A scale for a setting at 0, in `unit`: the smallest of its block's others in the same unit, or else 1."""
        others = self._subject.schematic.parts[path.rpartition(".")[0]].settings.values()
        sizes = [abs(each.value) for each in others if each.unit == setting.unit and type(each.value) is float]
        sizes = [size for size in sizes if 0 < size < 1e300 and setting.unit not in ("", "1")]
        return min(sizes) * abs(units.conversion(setting.unit, unit)[0]) if sizes else 1.0


def _bounds(setting: Setting, unit: str) -> str:
    low, high = (number(in_unit(bound, setting.unit, unit)) for bound in (setting.low, setting.high))
    if math.isfinite(setting.high):
        return f"{low} to {high}" if math.isfinite(setting.low) else f"0 to {high}" if setting.positive else f"≤ {high}"
    return "> 0" if setting.positive and setting.low <= 0 else f"≥ {low}" if math.isfinite(setting.low) else ""


class Comparison(NamedTuple):
    """The layers side by side. Each row has a name, a unit, and a text for each layer."""

    layers: Sequence[Layer]
    scores: list[tuple[str, str, list[str]]]
    settings: list[tuple[str, str, list[str]]]
    hidden: int


def comparison(scopes: Scopes) -> Comparison:
    """The scores of the current run and the pinned ones, and the settings that tell them apart."""
    subject = scopes.subject
    layers = [layer for layer in (subject.current, *subject.pins) if layer.traces or layer.scores]
    scores, settings, paths = [], [], [path for path in differing(layers) if not _is_derived(path, subject, layers)]
    for name in dict.fromkeys(itertools.chain(*(layer.scores for layer in layers))):
        found = [layer.scores.get(name) for layer in layers]
        unit = units.preferred(next(each.unit for each in found if each), scopes.units)
        scores.append((name, unit, [_cell(*each, unit, 4) if each else "–" for each in found]))
    for path in paths[:_MAX_ROWS]:
        setting = subject.schematic.setting(path)
        own = next((layer.units[path] for layer in layers if path in layer.units), "")
        unit = shown_unit(setting or Setting(0.0, own), scopes.units)
        values = [plain(layer.settings.get(path, layer.starts.get(path, "–"))) for layer in layers]
        unit = own if any(isinstance(value, list) for value in values) else unit
        cells = [_cell(value, layer.units.get(path, ""), unit, 6) for value, layer in zip(values, layers, strict=True)]
        settings.append((path, unit, cells))
    return Comparison(layers, scores, settings, max(len(paths) - _MAX_ROWS, 0))


def _is_derived(path: str, subject: Subject, layers: Sequence[Layer]) -> bool:
    """Whether every run records it, though its block offers no such setting."""
    name, _, member = path.rpartition(".")
    part = subject.schematic.parts.get(name)
    if part is None or member in (*part.settings, *TIMING) or any(path in layer.notable for layer in layers):
        return False
    return all(path in layer.settings for layer in layers)


def _cell(value: Any, unit: str, shown: str, digits: int) -> str:
    try:
        if isinstance(value, list):
            return f"[{', '.join(_cell(each, unit, shown, digits) for each in value)}]"
        return number(in_unit(value, unit, shown), digits)
    except ModelError:
        return f"{number(value, digits)} {unit}"
