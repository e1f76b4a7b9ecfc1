"""Ready-made scenarios. Each is a module here with a `run(job)`, named like its command with underscores."""

import ast
import importlib
from pathlib import Path
from types import ModuleType

from twinloop.errors import ModelError, suggest


def catalogue() -> dict[str, str]:
    """The first line of each scenario's docstring, by name. Nothing is imported, so this is quick."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        module = ast.parse(path.read_bytes())
        if any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in module.body):
            found[path.stem.replace("_", "-")] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def find(name: str) -> ModuleType:
    """The module of a ready-made scenario, such as "sma-bending"."""
    names = catalogue()
    if name.replace("_", "-") not in names:
        raise ModelError(f"There is no ready-made scenario {name!r}. {suggest(name, names)}")
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
