"""Logs which code and data files the gate's base side uses.

The gate reads the log afterwards, to find files that the base side shared with the head side
because they had no old copy (`regression/shared_code.py`).
"""

import atexit
import gc
import json
import os
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import psutil

from kernelmatch.core.plugin_sources import BaseTree

_HARNESS_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class UsedFiles(NamedTuple):
    """The files that the base side's workers used."""

    code: dict[Path, str]
    """Each file that was run, with its module's name if it was imported."""
    data: set[Path]


class UsedFileLog:
    """This process's log. Each file is written down at once, because a worker may be killed."""

    def __init__(self, tree: BaseTree) -> None:
        self._stream = Path(tree.used_files_folder, str(os.getpid())).open("ab", buffering=0)  # noqa: SIM115
        self._logged: set[tuple[str, str]] = set()
        watch_data_reads(tree, lambda file: self._write("data", file))
        atexit.register(self._add_code_in_memory)

    def add_code(self, file: str, module: str = "") -> None:
        self._write("code", real_path(file), module)

    def _write(self, kind: str, file: str, module: str = "") -> None:
        if (kind, file) not in self._logged:
            self._logged.add((kind, file))
            self._stream.write(json.dumps([kind, file, module]).encode() + b"\n")

    def _add_code_in_memory(self) -> None:
        """Add what no import hook saw: early imports, files run by path, and ctypes libraries."""
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and isinstance(file := vars(module).get("__file__"), str):
                self.add_code(file, name)
        functions = (value for value in gc.get_objects() if type(value) is FunctionType)
        for file in {function.__code__.co_filename for function in functions}:
            if not file.startswith("<"):
                self.add_code(file)
        if sys.platform != "darwin":
            for mapping in psutil.Process().memory_maps():
                if ".so" in Path(mapping.path).suffixes:
                    self.add_code(mapping.path)


def read_used_files(tree: BaseTree) -> UsedFiles:
    """Merge the logs of all the base side's workers."""
    code: dict[Path, str] = {}
    data: set[Path] = set()
    for log in Path(tree.used_files_folder).iterdir():
        # A worker that was killed may have left half a line at the end.
        for kind, file, module in map(json.loads, log.read_bytes().split(b"\n")[:-1]):
            if kind == "data":
                data.add(Path(file))
            elif not code.get(Path(file)):
                code[Path(file)] = module
    return UsedFiles(code, data - code.keys())


def watch_data_reads(tree: BaseTree, record: Callable[[str], None]) -> None:
    """Call `record` with each file of the work tree that the user's code opens for reading.

    This lasts for the rest of the process, since an audit hook cannot be removed.
    """

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if event != "open":
            return
        path, _, flags = args
        if isinstance(path, int) or flags & os.O_WRONLY or not tree.folders:
            return
        try:
            folder, name = os.path.split(os.fsdecode(path))
            # If it is a symbolic link, either the link or its target may have changed.
            link = str(Path(os.path.realpath(folder), name))
            files = {file for file in (link, os.path.realpath(link)) if tree.to_base_path(file)}
        except (OSError, ValueError):  # The call that is being audited reports a bad path itself.
            return
        if files and _is_opened_by_user_code(tree):
            for file in files:
                record(file)

    sys.addaudithook(on_event)


def _is_opened_by_user_code(tree: BaseTree) -> bool:
    """Return False for the import system, and for the harness when it reads the input files."""
    stack = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2))]
    if stack[0].startswith("<frozen importlib"):
        return False
    outside = [file for file in stack if not file.startswith(_HARNESS_PREFIX)]
    has_user_frame = any(tree.to_head_path(file) or tree.to_base_path(file) for file in outside)
    return has_user_frame or outside == stack


def real_path(path: str) -> str:
    """Like `os.path.realpath`, but cached by folder so as not to slow the base's first call."""
    folder, name = os.path.split(path)
    if Path(path).is_symlink() or not Path(folder).is_absolute() or name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(_real_folder(folder), name)  # noqa: PTH118


_real_folder = cache(os.path.realpath)
