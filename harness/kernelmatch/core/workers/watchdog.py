"""Outlives a killed parent just long enough to kill its workers and delete their files.

A worker cannot do this for itself: an endless kernel may hold the interpreter lock. This file
runs as a script with the standard library alone, reading "+PID", "-PID" and "*[FOLDER, PATTERN]"
lines until its standard input closes, which happens however the parent ends.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def kill_tree(pid: int) -> None:
    """Kill a worker and whatever it started, such as a compiler."""
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
        else:
            os.killpg(pid, signal.SIGKILL)


def main(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    living: set[int] = set()
    patterns: list[list[str]] = []
    for line in sys.stdin:
        if line[0] == "*":
            patterns.append(json.loads(line[1:]))
        else:
            (living.add if line[0] == "+" else living.discard)(int(line[1:]))
    for pid in living:
        kill_tree(pid)
    for _ in range(20):  # A dying worker may still hold or add files.
        for path in _remains(folder, patterns):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
        if not _remains(folder, patterns):
            break
        time.sleep(0.1)


def _remains(folder: Path, patterns: list[list[str]]) -> list[Path]:
    found = [folder] if folder.exists() else []
    for place, pattern in patterns:
        with suppress(OSError):
            found += Path(place).glob(pattern)
    return found


if __name__ == "__main__":
    main(Path(sys.argv[1]))
