"""From a name or file that the user gives to what `twinloop view` shows."""

import contextlib
import inspect
import linecache
import sys
from pathlib import Path

import twinloop as tl
from twinloop import scenarios
from twinloop.cli.reader import Reader
from twinloop.cli.sources import Source, open_source, split_variable
from twinloop.cli.sweep import with_scores
from twinloop.cli.viewing import as_run, locate
from twinloop.errors import ModelError
from twinloop.pickling import is_users
from twinloop.results.hdf5 import is_foreign
from twinloop.viewer.subjects.choosing import Named
from twinloop.viewer.subjects.scenarios import Loaded, Origin

_imported: dict[Path, list[str]] = {}
"""The modules that each file last brought in. A notebook may have several views of one file."""


def open_target(text: str, reader: Reader | None = None, scores: list[str] | None = None) -> Named:
    """A ready-made scenario, a Python file, one of twinloop's files, a run's folder, or a measured file.

    `scores` are those of `--score`, to add to a scenario.
    """
    path = Path(split_variable(text)[0]).expanduser()
    if path.suffix.lower() == ".py":
        file = _UsersFile(text, path, scores)
        return Named(path.name, Origin(path.name, file.load, lambda: file.files))
    if not path.suffix and path.name == str(path) and (path.name in scenarios.catalogue() or not path.exists()):
        source = open_source(text)
        return Named(source.name, Origin(source.name, lambda: _loaded(source, scores)))
    if scores:
        raise ModelError(f"--score adds a block to a scenario, which {text} is not. For a study, give --scenario too.")
    found = locate(Path(text))
    name = found.resolve().parent.name if found.name == "run.h5" and found.parent.name else found.name
    return Named(name, as_run(found, reader or Reader()) if is_measured(found) else tl.load(found))


def is_measured(path: Path) -> bool:
    """Whether there is a file of data at a path that twinloop did not write."""
    return path.is_file() and path.suffix.lower() != ".py" and is_foreign(path)


def _loaded(source: Source, scores: list[str] | None) -> Loaded:
    figures, scenario = getattr(source.module, "figures", None), source.build()
    takes_a_run = inspect.isfunction(figures) and len(inspect.signature(figures).parameters) == 1
    return Loaded(
        with_scores(scenario, scores, {})[0] if scores else scenario, source.until, figures if takes_a_run else None
    )


class _UsersFile:
    """Imports a file afresh each time, and with it the user's modules that it imports."""

    def __init__(self, text: str, path: Path, scores: list[str] | None) -> None:
        self._path, variable = path.absolute(), split_variable(text)[1]
        self._text = f"{self._path}:{variable}" if variable else str(self._path)
        self._scores = scores
        self.files = [self._path]

    def load(self) -> Loaded:
        for name in (earlier := _imported.get(self._path, [])):
            sys.modules.pop(name, None)
        if earlier:  # Or the file would seem to hide a library of its own name.
            with contextlib.suppress(ValueError):
                sys.path.remove(str(self._path.resolve().parent))
        linecache.checkcache()
        before, writes = set(sys.modules), sys.dont_write_bytecode
        sys.dont_write_bytecode = True  # Cached bytecode misses an edit made within a second of the last.
        try:
            return _loaded(open_source(self._text), self._scores)
        finally:
            sys.dont_write_bytecode = writes
            own = {name: each for name, each in dict(sys.modules).items() if name not in before and is_users(each)}
            _imported[self._path] = list(own)
            files = [Path(file) for each in own.values() if (file := getattr(each, "__file__", None))]
            self.files = list(dict.fromkeys([*self.files, *files]))
