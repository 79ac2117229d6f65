"""Finds out what has been installed from a work tree, as by `pip install .`."""

from __future__ import annotations

import json
import sys
import sysconfig
import tomllib
from collections.abc import Collection
from contextlib import suppress
from importlib.machinery import all_suffixes
from importlib.metadata import Distribution, EntryPoint, distributions, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from kernelmatch.plugins.catalog import ENTRY_POINT_GROUP

HARNESS_FOLDER = Path(__file__).resolve().parents[1]


class InstalledCode:
    """The installed distributions and plug-ins that come from one work tree."""

    def __init__(self, root: Path, tracked: Collection[Path]) -> None:
        """`tracked` holds the files that git tracks, and is empty outside a repository."""
        self._root, self._tracked = root, tracked
        projects = [file for file in tracked if file.name == "pyproject.toml"]
        self._project_names = set(map(_project_name, [*projects, root / "pyproject.toml"]))

    def library_folders(self) -> list[Path]:
        """Return the harness, and the work tree's folders that hold libraries, such as .venv."""
        candidates = [sys.prefix, sys.base_prefix, *map(sysconfig.get_path, ("stdlib", "purelib"))]
        candidates += [entry for entry in sys.path if any(Path(entry).glob("*.dist-info/RECORD"))]
        folders = {Path(candidate).resolve() for candidate in candidates}
        inside = (folder for folder in folders if self._root in folder.parents)
        return [HARNESS_FOLDER, *(folder for folder in inside if not self._holds_tracked(folder))]

    def copied_modules(self) -> set[Path]:
        """Return the module files that installing the work tree has put elsewhere."""
        copies = set()
        for distribution in filter(self._is_from_work_tree, distributions()):
            is_editable = _direct_url(distribution).get("dir_info", {}).get("editable")
            for file in distribution.files or ():
                is_import_hook = is_editable and len(file.parts) == 1 and file.suffix == ".py"
                if file.name.endswith(tuple(all_suffixes())) and not is_import_hook:
                    copies.add(Path(str(distribution.locate_file(file))).resolve())
        return copies

    def plugin_names(self) -> tuple[str, ...]:
        """Return the names of the plug-in entry points that lead into the work tree."""
        entries = entry_points(group=ENTRY_POINT_GROUP)
        return tuple(entry.name for entry in entries if self._is_work_tree_plugin(entry))

    def _is_work_tree_plugin(self, entry: EntryPoint) -> bool:
        if entry.dist and self._is_from_work_tree(entry.dist):
            return True
        spec = find_spec(entry.module.partition(".")[0])  # A top-level name imports nothing.
        paths = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        return any(self._holds_tracked(Path(path).resolve()) for path in paths if path)

    def _is_from_work_tree(self, distribution: Distribution) -> bool:
        name = canonicalize_name(distribution.metadata["Name"] or "")
        if name in ("", "kernelmatch"):
            return False
        if name in self._project_names:
            return True
        url = urlsplit(_direct_url(distribution).get("url", ""))
        if url.scheme != "file":
            return False
        source = Path(url2pathname(url.path)).resolve()
        return source == self._root or self._holds_tracked(source)

    def _holds_tracked(self, path: Path) -> bool:
        is_inside = path.is_relative_to(self._root)
        return is_inside and any(file.is_relative_to(path) for file in self._tracked)


def _direct_url(distribution: Distribution) -> dict[str, Any]:
    """Return the installer's record of where a distribution came from (PEP 610)."""
    record: dict[str, Any] = json.loads(distribution.read_text("direct_url.json") or "{}")
    return record


def _project_name(pyproject: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError), pyproject.open("rb") as stream:
        return canonicalize_name(str(tomllib.load(stream)["project"]["name"]))
    return ""
