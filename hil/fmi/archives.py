"""Reads an FMU's file, once it is sure to be whole and safe to unpack."""

import functools
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from twinloop.extras import require

Edition = tuple[int, int]

_MAX_BYTES, _MAX_XML_BYTES, _MAX_FILES = 2**33, 2**29, 200_000
_MAX_KEPT_BYTES = 2**25
_LEAVES_FOLDER = re.compile(r"^[/\\]|:|(^|[/\\])\.\.([/\\]|$)")
_DESCRIPTION = "modelDescription.xml"
_GET_IT_AGAIN = "Copy or export it again"


def unpack(file: str, edition: Edition, folder: str) -> None:
    """Write what a run needs into a folder. Each instance gets its own, since many FMUs keep state in globals."""
    if (contents := _small_contents(file, edition)) is None:
        with _opened(file, edition) as archive:
            archive.extractall(folder, _needed(archive))
    for name, data in contents or ():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.mkdir(exist_ok=True) if name.endswith("/") else path.write_bytes(data)


def edition_of(file: str) -> Edition:
    """What changes when a file is written."""
    status = Path(file).stat()
    return status.st_mtime_ns, status.st_size


def _opened(file: str, edition: Edition) -> zipfile.ZipFile:
    if edition_of(file) != edition:
        raise ValueError("the file has changed since it was imported. Import it again.")
    return zipfile.ZipFile(file)


@functools.lru_cache(maxsize=8)
def _small_contents(file: str, edition: Edition) -> list[tuple[str, bytes]] | None:
    """Unpacking would take a third of a short run."""
    with _opened(file, edition) as archive:
        if sum(each.file_size for each in _needed(archive)) > _MAX_KEPT_BYTES:
            return None
        return [(each.filename, archive.read(each)) for each in _needed(archive)]


def _needed(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [each for each in archive.infolist() if not each.filename.startswith(("sources/", "documentation/"))]


def read_description(file: str) -> Any:
    """FMPy's model description. A ValueError says what is wrong with the file."""
    fmpy = require("fmpy", "fmu")
    try:
        with zipfile.ZipFile(file) as archive:
            _check(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise ValueError(f"it is damaged, or not a zip archive ({error}). {_GET_IT_AGAIN}") from None
    try:
        description = fmpy.read_model_description(file, validate=False)
    except Exception as error:  # FMPy and its XML parser raise many unrelated types.
        raise ValueError(f"its {_DESCRIPTION} cannot be read ({error!s:.200}). {_GET_IT_AGAIN}") from None
    if description.fmiVersion[0] not in "23" or not (description.coSimulation or description.modelExchange):
        raise ValueError("it is not FMI 2 or 3, for co-simulation or model exchange. Export it again as one of those")
    return description


def check_binary(file: str, description: Any, interface: Any) -> None:
    """Refuse an FMU that has no library for this system."""
    fmpy = require("fmpy", "fmu")
    here = fmpy.platform if description.fmiVersion[0] == "2" else fmpy.platform_tuple
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    if f"binaries/{here}/{interface.modelIdentifier}{fmpy.sharedLibraryExtension}" not in names:
        others = {match[1] for name in names if (match := re.match(r"binaries/([^/]+)/.", name))} - {here}
        only = f", only for {', '.join(sorted(others))}" if others else ""
        raise ValueError(f"it has no binary for {here}{only}. Export it again for this system")


def structural_parameters(file: str, description: Any) -> list[Any]:
    """The variables that may set the sizes of others, with the bounds that FMPy drops from unsigned ones."""
    found = {each.name: each for each in description.modelVariables if each.causality == "structuralParameter"}
    for element in description_tree(file).iterfind("ModelVariables/*") if found else ():
        if variable := found.get(element.get("name")):
            variable.min = element.get("min", "0" if variable.type.startswith("UInt") else None)
            variable.max = element.get("max")
    return [each for each in found.values() if not each.alias]


def description_tree(file: str) -> ElementTree.Element:
    """The model description's XML, for what FMPy leaves out."""
    with zipfile.ZipFile(file) as archive:
        return ElementTree.fromstring(archive.read(_DESCRIPTION))


def resize(description: Any, values: Mapping[str, Any]) -> None:
    """Give the description's arrays the shapes that follow from some structural parameters, by the FMU's names."""
    for variable in description.modelVariables:
        variable.shape = tuple(
            int(values.get(each.variable.name, each.variable.start) if each.variable else each.start)
            for each in variable.dimensions
        )
    if description.fmiVersion[0] == "3":
        description.numberOfContinuousStates, description.numberOfEventIndicators = (
            sum(math.prod(each.variable.shape) for each in unknowns)
            for unknowns in (description.derivatives, description.eventIndicators)
        )


def _check(archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    if len(members) > _MAX_FILES or sum(each.file_size for each in members) > _MAX_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {_MAX_FILES:,} files or {_MAX_BYTES // 2**30} GB")
    for name in (each.orig_filename for each in members):
        if _LEAVES_FOLDER.search(name):
            raise ValueError(f"its path {name!r:.100} leads out of its folder. Do not trust this file")
        if "\\" in name:
            raise ValueError(f"its path {name!r:.100} has a backslash. Pack it again, with forward slashes")
    if _DESCRIPTION not in archive.namelist():
        raise ValueError(f"it has no {_DESCRIPTION} at its top. Pack a folder's contents, and not the folder")
    if archive.getinfo(_DESCRIPTION).file_size > _MAX_XML_BYTES:
        raise ValueError(f"its {_DESCRIPTION} is larger than the limit of {_MAX_XML_BYTES // 2**20} MB")
    for member in _needed(archive):
        with archive.open(member) as stream:
            while stream.read(2**20):  # At its end, the checksum is compared.
                pass
