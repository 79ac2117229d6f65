"""What has been installed from a work tree."""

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
    def __init__(self, root: Path, tracked: Collection[Path]) -> None:
        """`tracked` is empty outside a repository."""
        self._root, self._tracked = root, tracked
        projects = [each for each in tracked if each.name == "pyproject.toml"]
        self._names = {_project_name(each) for each in (*projects, root / "pyproject.toml")}

    def libraries(self) -> list[Path]:
        """Folders in the work tree that are not its code: a virtual environment, and ourselves."""
        folders = [sys.prefix, sys.base_prefix, *map(sysconfig.get_path, ("stdlib", "purelib"))]
        folders += [each for each in sys.path if any(Path(each).glob("*.dist-info/RECORD"))]
        inside = {f for each in folders if self._root in (f := Path(each).resolve()).parents}
        return [HARNESS_FOLDER, *(each for each in inside if not self._holds_tracked(each))]

    def copies(self) -> set[Path]:
        """The code that installing the work tree put elsewhere."""
        found = set()
        for each in filter(self._is_own, distributions()):
            is_editable = _origin(each).get("dir_info", {}).get("editable")
            for file in each.files or ():
                is_import_hook = is_editable and len(file.parts) == 1 and file.suffix == ".py"
                if file.name.endswith(tuple(all_suffixes())) and not is_import_hook:
                    found.add(Path(str(each.locate_file(file))).resolve())
        return found

    def plugins(self) -> tuple[str, ...]:
        """The names of its entry points."""
        return tuple(
            e.name for e in entry_points(group=ENTRY_POINT_GROUP) if self._is_own_plugin(e)
        )

    def _is_own_plugin(self, entry: EntryPoint) -> bool:
        if entry.dist and self._is_own(entry.dist):
            return True
        spec = find_spec(entry.module.partition(".")[0])  # A top-level name imports nothing.
        places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
        return any(self._holds_tracked(Path(each).resolve()) for each in places if each)

    def _is_own(self, distribution: Distribution) -> bool:
        name = canonicalize_name(distribution.metadata["Name"] or "")
        if name in ("", "kernelmatch"):
            return False
        url = urlsplit(_origin(distribution).get("url", ""))
        if name in self._names or url.scheme != "file":
            return name in self._names
        source = Path(url2pathname(url.path)).resolve()
        return source == self._root or self._holds_tracked(source)

    def _holds_tracked(self, path: Path) -> bool:
        inside = path.is_relative_to(self._root)
        return inside and any(each.is_relative_to(path) for each in self._tracked)


def _origin(distribution: Distribution) -> dict[str, Any]:
    origin: dict[str, Any] = json.loads(distribution.read_text("direct_url.json") or "{}")
    return origin


def _project_name(pyproject: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError), pyproject.open("rb") as stream:
        return canonicalize_name(str(tomllib.load(stream)["project"]["name"]))
    return ""
