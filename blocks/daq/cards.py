"""The data sheets of the simulated cards."""

from typing import NamedTuple

Range = tuple[float, float]


class Card(NamedTuple):
    """What a card can do. Ranges are in volts, and rates in samples a second over all channels."""

    bits: int
    inputs: int
    input_rate: float
    input_ranges: tuple[Range, ...]
    output_ranges: tuple[Range, ...]
    outputs: int = 2
    output_rate: float = float("inf")
    over_range: float = 1.0
    """How much wider than its name each input range is."""


def _bipolar(*spans: float) -> tuple[Range, ...]:
    return tuple((-span, span) for span in spans)


def _unipolar(*spans: float) -> tuple[Range, ...]:
    return tuple((0.0, span) for span in spans)


_ADVANTECH = _bipolar(10.0, 5.0, 2.5, 1.25, 0.625)
USB6212 = Card(16, 16, 400e3, _bipolar(10.0, 5.0, 1.0, 0.2), _bipolar(10.0), output_rate=500e3, over_range=1.05)
PCI1711 = Card(12, 16, 100e3, _ADVANTECH, _unipolar(10.0, 5.0))
PCI1716 = Card(16, 16, 250e3, _ADVANTECH + _unipolar(10.0, 5.0, 2.5, 1.25), _bipolar(10.0, 5.0) + _unipolar(10.0, 5.0))
CARDS = {"USB-6212": USB6212, "PCI-1711": PCI1711, "PCI-1716": PCI1716}
