"""Run by each of the thousand Python processes that the tests start."""

import atexit
import gc

gc.set_threshold(1_000_000)  # Imports and Numba make millions of objects that live long.
# Python's last collections walk every library's objects, which takes 0.3 s with Numba loaded.
atexit.register(gc.freeze)
