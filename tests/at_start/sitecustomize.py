"""Run by each Python process that the tests start."""

import atexit
import gc
import subprocess

from fork_client import PopenThatForksWorkers

gc.set_threshold(1_000_000)  # Imports and Numba make millions of objects that live long.
# Python's last collections walk every library's objects, which takes 0.3 s with Numba loaded.
atexit.register(gc.freeze)
subprocess.Popen = PopenThatForksWorkers
