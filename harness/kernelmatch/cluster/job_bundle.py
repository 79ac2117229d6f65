"""A selection and every file that it needs, for a machine that shares no disk with this one.

The Dask worker mirrors this machine's folder tree, and works in its copy of the working folder.
Paths are therefore sent as relative ones, and those inside plug-ins and VRTs keep their meaning.
"""

import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cloudpickle

from kernelmatch.cluster.code_files import CodeFiles
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import PlainFunction, is_text_argument
from kernelmatch.core.selection import Command, Selection
from kernelmatch.formats.locate import resolve_name
from kernelmatch.formats.recognise import detect_format, open_source
from kernelmatch.workloads.object_inputs import PickledInputs

FILES_FOLDER = "files"
MANIFEST_FILE = "manifest.pickle"
_MAX_CHUNK_BYTES = 8 << 20  # Dask warns of a task that is larger than 10 MB.
# A raster's header, projection, world file, overviews and mask add these to its stem or its name.
_SIDECAR = re.compile(r"(?i)(.+)\.(hdr|prj|wld|tfw|tiff?w|jgw|pgw|aux|aux\.xml|ovr|msk|rrd)")

Chunk = list[tuple[str, bytes]]
"""Relative paths, each with the bytes to append to that file."""


@dataclass(frozen=True)
class BundleManifest:
    """What to run. Its folders are relative to the one that the bundle is written to."""

    command: Command
    selection: Selection
    working_folder: str
    import_roots: tuple[str, ...]


class JobBundle:
    """Collects the code and the data that a selection names, and reads them out in chunks."""

    def __init__(self, command: Command, selection: Selection) -> None:
        self._code = CodeFiles()
        self._data_files: set[Path] = set()
        try:
            selection = self._add_selection(selection)
            self.files = sorted(self._code.files | self._data_files)
            self.nbytes = sum(file.stat().st_size for file in self.files)
        except OSError as error:
            raise _unreadable_error(error) from None
        import_roots = tuple(map(_mirror_path, self._code.import_roots))
        manifest = BundleManifest(command, selection, _mirror_path(Path.cwd()), import_roots)
        try:
            self._manifest = cloudpickle.dumps(manifest)
        except (pickle.PicklingError, TypeError) as error:
            raise KernelmatchError(
                f"an input or a parameter cannot be sent to a worker ({error}); "
                "give arrays, numbers, text and file names"
            ) from None

    def chunks(self) -> Iterator[Chunk]:
        """Yield the bundle for `write_chunk`, so that no process need hold a large input whole."""
        chunk: Chunk = []
        nbytes = 0
        for name, piece in self._pieces():
            if nbytes + len(piece) > _MAX_CHUNK_BYTES:
                yield chunk
                chunk, nbytes = [], 0
            chunk.append((name, piece))
            nbytes += len(piece)
        yield chunk

    def _pieces(self) -> Iterator[tuple[str, bytes]]:
        for start in range(0, len(self._manifest), _MAX_CHUNK_BYTES):
            yield MANIFEST_FILE, self._manifest[start : start + _MAX_CHUNK_BYTES]
        for path in self.files:
            try:
                with path.open("rb") as stream:
                    # An empty file has a first piece too, or it would not be created.
                    yield _mirror_path(path), stream.read(_MAX_CHUNK_BYTES)
                    while piece := stream.read(_MAX_CHUNK_BYTES):
                        yield _mirror_path(path), piece
            except OSError as error:
                raise _unreadable_error(error) from None

    def _add_selection(self, selection: Selection) -> Selection:
        """Add the files that the selection names, and return it with relative paths to them."""
        sources = selection.sources
        if sources.pickled:
            self._code.add_pickle(sources.pickled)
        inputs = selection.inputs
        if isinstance(inputs, PickledInputs):
            self._code.add_pickle(inputs.pickled)
        else:
            inputs = tuple(
                value if is_text_argument(value, inputs) else _map_if_path(self._add_input, value)
                for value in inputs
            )
        return replace(
            selection,
            sources=replace(sources, paths=tuple(map(self._add_plugin, sources.paths))),
            functions=tuple(map(self._add_function, selection.functions)),
            maker=selection.maker and self._add_function(selection.maker),
            rivals=tuple(
                replace(rival, function=self._add_function(rival.function))
                for rival in selection.rivals
            ),
            inputs=inputs,
            settings={
                name: _map_if_path(self._add_setting, value)
                for name, value in selection.settings.items()
            },
            varied={
                name: [_map_if_path(self._add_setting, value) for value in values]
                for name, values in selection.varied.items()
            },
        )

    def _add_function(self, function: PlainFunction) -> PlainFunction:
        if function.path:
            return replace(function, path=self._add_plugin(function.path))
        self._code.add_pickle(function.pickled)
        return function

    def _add_plugin(self, name: str) -> str:
        path = Path(name).resolve()
        if not path.exists():
            raise KernelmatchError(f"{name} does not exist; give a .py file or a plug-in's folder")
        self._code.add_plugin(path)
        return _relative_path(path)

    def _add_input(self, name: str) -> str:
        path, selector, entries = resolve_name(name)
        files = [entry for entry in entries or [Path(path)] if entry.is_file()]
        if not files:
            raise KernelmatchError(f"{name} holds no file to send; give a file, folder or pattern")
        by_folder = {folder: _find_sidecars(folder) for folder in {file.parent for file in files}}
        for file in files:
            sidecars = by_folder[file.parent]
            needed = [file, *sidecars.get(file.stem, []), *sidecars.get(file.name, [])]
            self._data_files.update(map(_absolute, [*needed, *_files_from_gdal(file, selector)]))
        relative = _relative_path(Path(path))
        return f"{relative}[{selector}]" if selector else relative

    def _add_setting(self, value: str) -> str:
        """Add any file that the value names, since only the operation knows if it is an input."""
        if value.strip("./\\*~"):
            with suppress(KernelmatchError, OSError, ValueError):
                return self._add_input(value)
        return value


def write_chunk(chunk: Chunk, folder: Path) -> None:
    """Append a chunk to the Dask worker's copy of the bundle."""
    try:
        for name, piece in chunk:
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as stream:
                stream.write(piece)
    except OSError as error:
        raise KernelmatchError(
            f"cannot store the files that were sent: {error.strerror}; "
            "start the worker with TMPDIR on a larger disk"
        ) from None


def _map_if_path(function: Callable[[str], str], value: Any) -> Any:
    return function(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def _find_sidecars(folder: Path) -> dict[str, list[Path]]:
    """Return the folder's side-car files, by the stem or name of the file that they belong to."""
    sidecars: dict[str, list[Path]] = {}
    for path in folder.glob("*"):
        if (match := _SIDECAR.fullmatch(path.name)) and path.is_file():
            sidecars.setdefault(match[1], []).append(path)
    return sidecars


def _files_from_gdal(file: Path, selector: str) -> tuple[Path, ...]:
    """Return the other files that GDAL would read for a raster, such as a VRT's tiles."""
    with suppress(KernelmatchError):  # If the file is bad and is used, the worker reports it.
        if detect_format(file) is None and find_spec("rasterio"):
            return open_source(file, selector, "plane").extra_files
    return ()


def _absolute(path: Path) -> Path:
    """Make a path absolute without following links, since a dataset is named after its file."""
    return Path(os.path.normpath(path.absolute()))


def _mirror_path(path: Path) -> str:
    """Return where an absolute path of this machine lies in the bundle."""
    return "/".join([FILES_FOLDER, *path.parts[1:]])


def _relative_path(path: Path) -> str:
    relative = os.path.relpath(_absolute(path))
    # The worker would take a leading tilde for its home folder.
    return f"./{relative}" if relative.startswith("~") else relative


def _unreadable_error(error: OSError) -> KernelmatchError:
    return KernelmatchError(
        f"cannot read {error.filename} to send it: {error.strerror}; check its permissions"
    )
