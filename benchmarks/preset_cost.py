"""Prints the time and peak host memory of one `kernelmatch run` with the given arguments.

    python benchmarks/preset_cost.py --preset reference --out reference.json

Memory is the rise in the whole machine's use, plus the run's temporary files, which the workers
map. So keep the machine otherwise idle.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil


def bytes_in_use(folder: Path) -> int:
    memory = psutil.virtual_memory()
    files = 0
    with suppress(FileNotFoundError):  # The run deletes them as it goes.
        files = sum(path.stat().st_size for path in folder.glob("*/*/*.npy"))
    return memory.total - memory.available + files


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        idle = peak = bytes_in_use(Path(folder))
        began = time.perf_counter()
        command = [sys.executable, "-m", "kernelmatch", "run", *sys.argv[1:]]
        with subprocess.Popen(command, env={**os.environ, "TMPDIR": folder}) as run:
            while run.poll() is None:
                peak = max(peak, bytes_in_use(Path(folder)))
                time.sleep(0.25)
    print(f"{time.perf_counter() - began:.0f} s, peak host memory {(peak - idle) / 1e9:.1f} GB")
    return run.returncode


if __name__ == "__main__":
    sys.exit(main())
