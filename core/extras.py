"""Optional dependencies."""

import importlib
from typing import Any

from twinloop.errors import TwinloopError


def require(module: str, extra: str) -> Any:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TwinloopError(f'This needs {module}. In twinloop\'s folder, run: pip install ".[{extra}]"') from error
