"""Plug-ins whose calls report a stated time, so that no verdict depends on the real clock."""

import subprocess

CLOCK = """
import numpy as np
import kernelmatch as km
from kernelmatch.measuring.clocks import HostSampler

spent = [0.0]

def stated_time(sampler):
    sampler._action()
    return spent[0]

HostSampler.__call__ = stated_time

def costing(seconds, factor=2):
    def kernel(out, x, **parameters):
        spent[0] = seconds
        np.multiply(x, np.float32(factor), out=out)
    return kernel

@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32), reference_size=(64, 64))
def double(x):
    return 2 * x
"""


def plugin(**kernels):
    """Return a plug-in with a NumPy implementation of `double` for each name and expression."""
    return CLOCK + "".join(
        f'\n@km.implementation("double", backend="numpy")\ndef {name}(device):\n    return {code}\n'
        for name, code in kernels.items()
    )


# With this, a plain function states its own time, so a time shows which args it got.
FUNCTION_CLOCK = """
import builtins
import numpy as np
from kernelmatch.measuring.clocks import HostSampler

HostSampler.__call__ = lambda sampler: (sampler._action(), builtins.stated)[1]

def costing(seconds, result):
    builtins.stated = seconds
    return result
"""

NO_SLOWDOWN_FAILS = "--threshold=100000"
"""A verdict of `same` takes half as many workers as `slower`, and gives the same ratio."""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *args]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-q", "-m", "A version")
