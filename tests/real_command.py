"""Running the real command in a subprocess."""

import contextlib
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from kernelmatch import KernelmatchError
from kernelmatch.cli.commands import app

COMMAND = [sys.executable, "-m", "kernelmatch"]


def kernelmatch(*arguments, cwd, env=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert "Traceback" not in done.stderr + done.stdout, done.stderr
    return done


def first_on_path(folder):
    """A PYTHONPATH that keeps the present one, through which the libraries may be installed."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def refusal_of(words, cwd):
    """The error that `main` would print with status 2. It spares a process's start."""
    with contextlib.chdir(cwd), pytest.raises(KernelmatchError) as caught:
        CliRunner().invoke(app, words.split(), catch_exceptions=False)
    return str(caught.value)


DOUBLE = """
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32), reference_size=(64, 64))
def double(x):
    return 2 * x

@km.implementation("double", backend="numpy")
def plain(device):
    return lambda out, x: np.add(x, x, out=out)
"""


def write_plugin(folder, more="", name="mine.py"):
    path = folder / name
    path.write_text(DOUBLE + more, encoding="utf-8")
    return path
