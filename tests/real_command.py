"""Running the real command in a subprocess."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from fork_client import SERVER_VARIABLE, ForkedProcess
from typer.testing import CliRunner

from kernelmatch import KernelmatchError
from kernelmatch.cli.commands import app
from kernelmatch.core.workers.watchdog import kill_process_group

COMMAND = [sys.executable, "-m", "kernelmatch"]


def kernelmatch(*arguments, cwd, env=None):
    command, variables = [*COMMAND, *map(str, arguments)], {**os.environ, **(env or {})}
    start = ForkedProcess if SERVER_VARIABLE in variables else subprocess.Popen
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = start(command, cwd=cwd, env=variables, start_new_session=True, **pipes)
    process.stdin.close()
    with process.stdout, process.stderr, ThreadPoolExecutor() as readers:
        outputs = readers.map(lambda pipe: pipe.read().decode(), (process.stdout, process.stderr))
        try:
            status = process.wait(timeout=600)
        except BaseException:
            kill_process_group(process.pid)
            raise
    done = subprocess.CompletedProcess(command, status, *outputs)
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
