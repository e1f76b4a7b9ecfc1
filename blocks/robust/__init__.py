"""Controllers for plants that are known only within bounds."""

from twinloop.blocks.robust.limited_controller import LimitedController
from twinloop.blocks.robust.sliding_mode import SlidingMode

__all__ = ["LimitedController", "SlidingMode"]
