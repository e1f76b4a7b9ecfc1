"""Shape memory alloy wires and actuators, and the loads that they pull."""

from twinloop.blocks.sma.heating import SmaThermal
from twinloop.blocks.sma.wires import HemWire, SmaBendingActuator

__all__ = ["HemWire", "SmaBendingActuator", "SmaThermal"]
