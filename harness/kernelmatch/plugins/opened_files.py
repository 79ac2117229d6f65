"""Watching which data files of the work tree the user's code reads in this process."""

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelmatch.core.plugin_sources import BaseTree

_HARNESS = f"{Path(__file__).parents[1]}{os.sep}"


def watch_reads(past: BaseTree, record: Callable[[str], None]) -> None:
    """For the rest of the process, since an audit hook cannot be removed."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            return
        path, _, flags = arguments
        if isinstance(path, int) or flags & os.O_WRONLY or not past.folders:
            return
        try:
            folder, name = os.path.split(os.fsdecode(path))
            # The link and its target may each have changed.
            link = str(Path(os.path.realpath(folder), name))
            files = {file for file in (link, os.path.realpath(link)) if past.to_base_path(file)}
        except (OSError, ValueError):  # The call that is being audited reports a bad path itself.
            return
        if files and _is_read_by_user(past):
            for file in files:
                record(file)

    sys.addaudithook(on_event)


def _is_read_by_user(past: BaseTree) -> bool:
    """Not by the import system, nor by the harness alone, which reads the shared input files."""
    callers = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2))]
    if callers[0].startswith("<frozen importlib"):
        return False
    others = [file for file in callers if not file.startswith(_HARNESS)]
    return others == callers or any(
        past.to_head_path(file) or past.to_base_path(file) for file in others
    )
