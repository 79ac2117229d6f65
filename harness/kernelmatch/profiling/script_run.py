"""Runs the user's script once, in a process that shares this one's streams and terminal."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.profiling.records import PROFILE_FILE, ScriptProfile

_MAIN_MODULE = "kernelmatch.profiling.in_script.main"
_SIGNAL_STATUS = 128


class ScriptOutcome(NamedTuple):
    """How the script's run ended."""

    status: int
    """Its exit status, as a shell would give it."""
    profile: ScriptProfile | None
    """It is None if the script did not compile, or ended without Python's shutdown."""
    was_interrupted: bool


def require_script(script: str) -> None:
    if Path(script).suffix == ".ipynb":
        raise KernelmatchError(
            f"{script} is a notebook; export it as a script, or use km.run in it"
        )
    if not Path(script).is_file() and script.startswith("python"):
        raise KernelmatchError(f"leave {script} out, and write: kernelmatch profile SCRIPT.py")
    if not Path(script).is_file():
        name = script.rpartition(":")[0]
        fix = (
            f"give the script alone, as {name}" if Path(name).is_file() else "give a Python script"
        )
        raise KernelmatchError(f"{script} is no file; {fix}")


def run_script(script: str, args: Sequence[str], folder: Path, memory_limit: int) -> ScriptOutcome:
    """The kept calls are left in the folder."""
    signals: list[int] = []

    def on_signal(number: int, _frame: object) -> None:
        signals.append(number)
        if number != signal.SIGINT:  # A terminal sends Ctrl-C to the script as well.
            process.send_signal(number)

    command = [sys.executable, "-P", "-m", _MAIN_MODULE, str(folder), str(memory_limit)]
    # The shell may have opened files for the script, as it does for <(...).
    process = subprocess.Popen([*command, script, *args], close_fds=False)
    handlers = {n: signal.signal(n, on_signal) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        status = process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    path = folder / PROFILE_FILE
    profile = pickle.loads(path.read_bytes()) if path.exists() and path.stat().st_size else None
    return ScriptOutcome(status if status >= 0 else _SIGNAL_STATUS - status, profile, bool(signals))
