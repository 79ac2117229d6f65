"""A process that outlives its parent just long enough to kill the workers and delete their files.

A worker cannot do this for itself, since an endless kernel may hold the GIL. This file runs as a
script with the standard library alone. It reads these lines until its standard input closes, which
happens however the parent ends:

    +PID                  a worker has started
    -PID                  a worker has ended
    *[FOLDER, PATTERN]    delete these files too
"""

import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def kill_process_group(pid: int) -> None:
    """Kill a worker and whatever it started, such as a compiler."""
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def main(temporary_folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    live_pids: set[int] = set()
    patterns: list[list[str]] = []
    for line in sys.stdin:
        command, argument = line[0], line[1:]
        if command == "+":
            live_pids.add(int(argument))
        elif command == "-":
            live_pids.discard(int(argument))
        else:
            patterns.append(json.loads(argument))
    for pid in live_pids:
        kill_process_group(pid)
    for _ in range(20):  # A dying worker may still add files.
        for path in _leftovers(temporary_folder, patterns):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
        if not _leftovers(temporary_folder, patterns):
            break
        time.sleep(0.1)


def _leftovers(temporary_folder: Path, patterns: list[list[str]]) -> list[Path]:
    paths = [temporary_folder] if temporary_folder.exists() else []
    for folder, pattern in patterns:
        with suppress(OSError):
            paths += Path(folder).glob(pattern)
    return paths


if __name__ == "__main__":
    main(Path(sys.argv[1]))
