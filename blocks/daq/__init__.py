"""Simulated data-acquisition cards: USB-6212, PCI-1711 and PCI-1716."""

from twinloop.blocks.daq.converters import AnalogInput, AnalogOutput

__all__ = ["AnalogInput", "AnalogOutput"]
