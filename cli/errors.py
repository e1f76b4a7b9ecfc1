"""Any error as one message, which names the line if it came from the user's own code."""

import re
import traceback
from pathlib import Path

import twinloop
from twinloop.errors import TwinloopError
from twinloop.pickling import is_installed_file

_READER_OPTION = re.compile(r"(?<= )(time|rate|units|sheet|table|header|decimal|encoding)=(?=([\w']?))")


def explain(error: BaseException) -> str:
    """What to print in place of a traceback."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {error.msg}\n    {(error.text or '').strip()}".rstrip()
    message = str(error) if isinstance(error, TwinloopError) else f"{type(error).__name__}: {error}"
    message = message.replace("overwrite=True", "--overwrite").replace(
        "with tl.read", "with `twinloop show` or tl.read"
    )
    if message.startswith("Cannot read") and not _user_frame(error):
        message = _READER_OPTION.sub(lambda found: f"--{found[1].rstrip('s')}{' ' * bool(found[2])}", message)
    if frame := _user_frame(error):
        if Path(frame.filename).name in message:
            return message
        return f"{frame.filename}, line {frame.lineno}: {message}\n    {frame.line}".rstrip()
    if isinstance(error, TwinloopError | OSError | MemoryError):
        return message
    return f"{message}\nTo see where it came from, run again as: twinloop --traceback ..."


def _user_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The deepest line that is neither twinloop's nor a library's, in the error or in what caused it."""
    if error.__cause__ and (frame := _user_frame(error.__cause__)):
        return frame
    found = None
    frames = traceback.walk_tb(error.__traceback__)
    for (running, _), frame in zip(frames, traceback.extract_tb(error.__traceback__), strict=True):
        package = running.f_globals.get("__name__", "").partition(".")[0]
        if package != twinloop.__name__ and Path(frame.filename).is_file() and not is_installed_file(frame.filename):
            found = frame
    return found
