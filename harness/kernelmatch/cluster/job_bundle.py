"""A selection and every file that it needs, for a machine that shares no disk with this one.

A worker lays the files out as they are here, and works in its copy of the working folder. So names
are sent as relative ones, and those inside plug-ins and mosaics keep their meaning.
"""

import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import cloudpickle

from kernelmatch.cluster.code_files import CodeFiles
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.selection import Selection
from kernelmatch.formats.locate import resolve_name
from kernelmatch.formats.recognise import detect_format, open_source

FILES, ORDER = "files", "order.pickle"
_PARCEL_BYTES = 8 << 20  # Dask warns of a task above 10 MB.
# What follows a raster's stem or name: its header, projection, world file, overviews and mask.
_SIDECAR = re.compile(r"(?i)(.+)\.(hdr|prj|wld|tfw|tiff?w|jgw|pgw|aux|aux\.xml|ovr|msk|rrd)")

Command = Literal["run", "verify", "tune"]
Parcel = list[tuple[str, bytes]]
"""What to append to each of some files."""


@dataclass(frozen=True)
class BundleManifest:
    """Its paths are relative to the folder in which the worker keeps the luggage."""

    command: Command
    selection: Selection
    working_folder: str
    import_roots: tuple[str, ...]


class JobBundle:
    def __init__(self, command: Command, selection: Selection) -> None:
        self._code = CodeFiles()
        self._data: set[Path] = set()
        try:
            packed = self._packed(selection)
            self.files = sorted(self._code.files | self._data)
            self.nbytes = sum(each.stat().st_size for each in self.files)
        except OSError as error:
            raise _unreadable(error) from None
        roots = tuple(map(_mirrored, self._code.import_roots))
        try:
            self._order = cloudpickle.dumps(
                BundleManifest(command, packed, _mirrored(Path.cwd()), roots)
            )
        except (pickle.PicklingError, TypeError) as error:
            raise KernelmatchError(
                f"an input or a parameter cannot be sent to a worker ({error}); "
                "give arrays, numbers, text and file names"
            ) from None

    def parcels(self) -> Iterator[Parcel]:
        parcel: Parcel = []
        nbytes = 0
        for name, piece in self._pieces():
            if nbytes + len(piece) > _PARCEL_BYTES:
                yield parcel
                parcel, nbytes = [], 0
            parcel.append((name, piece))
            nbytes += len(piece)
        yield parcel

    def _pieces(self) -> Iterator[tuple[str, bytes]]:
        for start in range(0, len(self._order), _PARCEL_BYTES):
            yield ORDER, self._order[start : start + _PARCEL_BYTES]
        for path in self.files:
            try:
                with path.open("rb") as stream:
                    yield _mirrored(path), stream.read(_PARCEL_BYTES)  # Even if it is empty.
                    while piece := stream.read(_PARCEL_BYTES):
                        yield _mirrored(path), piece
            except OSError as error:
                raise _unreadable(error) from None

    def _packed(self, selection: Selection) -> Selection:
        sources, functions = selection.sources, selection.functions
        for pickled in filter(None, [sources.pickled, *(each.pickled for each in functions)]):
            self._code.add_pickle(pickled)
        return replace(
            selection,
            sources=replace(sources, paths=tuple(map(self._plugin, sources.paths))),
            functions=tuple(replace(f, path=f.path and self._plugin(f.path)) for f in functions),
            inputs=tuple(_if_name(each, self._input) for each in selection.inputs),
            settings={k: _if_name(v, self._setting) for k, v in selection.settings.items()},
            varied={
                name: [_if_name(each, self._setting) for each in values]
                for name, values in selection.varied.items()
            },
        )

    def _plugin(self, name: str) -> str:
        path = Path(name).resolve()
        if not path.exists():
            raise KernelmatchError(f"{name} does not exist; give a .py file or a plug-in's folder")
        self._code.add_plugin(path)
        return _relative(path)

    def _input(self, name: str) -> str:
        place, selector, entries = resolve_name(name)
        files = [each for each in entries or [Path(place)] if each.is_file()]
        if not files:
            raise KernelmatchError(f"{name} holds no file to send; give a file, folder or pattern")
        neighbours = {folder: _sidecars_in(folder) for folder in {each.parent for each in files}}
        for file in files:
            sidecars = neighbours[file.parent]
            own = [file, *sidecars.get(file.stem, []), *sidecars.get(file.name, [])]
            self._data.update(map(_absolute, [*own, *_parts_of(file, selector)]))
        return _relative(Path(place)) + f"[{selector}]" * bool(selector)

    def _setting(self, value: str) -> str:
        """Only the operation knows which of its names are inputs, so any file's name counts."""
        if value.strip("./\\*~"):
            with suppress(KernelmatchError, OSError, ValueError):
                return self._input(value)
        return value


def _if_name(value: Any, pack: Callable[[str], str]) -> Any:
    return pack(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def _sidecars_in(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for each in folder.glob("*"):
        if (match := _SIDECAR.fullmatch(each.name)) and each.is_file():
            found.setdefault(match[1], []).append(each)
    return found


def _parts_of(file: Path, selector: str) -> tuple[Path, ...]:
    """GDAL knows the other files of a raster, such as a mosaic's tiles."""
    with suppress(KernelmatchError):  # The worker says what is wrong with it, if it is used.
        if detect_format(file) is None and find_spec("rasterio"):
            return open_source(file, selector, "plane").extra_files
    return ()


def _absolute(path: Path) -> Path:
    """Links are not followed, since a file's name is its dataset's."""
    return Path(os.path.normpath(path.absolute()))


def _mirrored(path: Path) -> str:
    return "/".join([FILES, *filter(None, [re.sub(r"\W", "", path.drive)]), *path.parts[1:]])


def _relative(path: Path) -> str:
    found = os.path.relpath(_mirrored(_absolute(path)), _mirrored(Path.cwd()))
    return ("./" if found.startswith("~") else "") + Path(found).as_posix()


def _unreadable(error: OSError) -> KernelmatchError:
    return KernelmatchError(
        f"cannot read {error.filename} to send it: {error.strerror}; check its permissions"
    )
