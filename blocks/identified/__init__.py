"""Models identified from data."""

from twinloop.blocks.identified.narx import Narx

__all__ = ["Narx"]
