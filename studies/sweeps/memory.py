"""Refuses what cannot fit, before any of it is computed."""

import os

from twinloop.errors import ModelError

_USABLE = 0.5


def check_fits(size: int, what: str, remedy: str) -> None:
    """Refuse `size` bytes if they would take over half of this machine's memory, since analysis needs a copy."""
    if hasattr(os, "sysconf"):
        usable = _USABLE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if size > usable:
            raise ModelError(
                f"{what} would take {size / 1e9:.3g} GB of memory, and {usable / 1e9:.3g} GB is the most. {remedy}"
            )
