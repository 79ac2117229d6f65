"""How the Dask workers of one host keep out of each other's timings."""

import fcntl
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from local_cluster import until

from kernelmatch.core.host_lock import shared_host_lock
from kernelmatch.core.selection import Selection
from kernelmatch.measuring import runner


@pytest.fixture(autouse=True)
def lock_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELMATCH_LOCKS", str(tmp_path))


NEIGHBOUR = """
import sys
from pathlib import Path
from kernelmatch.core.host_lock import exclusive_host_lock, shared_host_lock

name, card = sys.argv[1:]
Path(f"{name}.began").touch()
with shared_host_lock([card]):
    Path(f"{name}.in").touch()
    input()
    with exclusive_host_lock():
        Path(f"{name}.alone").touch()
        input()
"""


@pytest.mark.slow
def test_neighbours_compile_together_but_time_alone_and_never_share_a_card():
    processes = {}

    def start(name, card):
        command = [sys.executable, "-c", NEIGHBOUR, name, card]
        processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
        until(Path(f"{name}.began").exists)

    def is_kept_from(state):
        return not threading.Event().wait(0.3) and not Path(state).exists()

    try:
        start("a", "card 0")
        start("b", "card 1")
        until(lambda: Path("a.in").exists() and Path("b.in").exists())
        start("c", "card 0")
        assert is_kept_from("c.in")
        processes["a"].stdin.write(b"\n")
        assert is_kept_from("a.alone")
        processes["b"].kill()
        until(Path("a.alone").exists)
        start("d", "card 2")
        assert is_kept_from("d.in")
        processes["a"].kill()
        until(lambda: Path("c.in").exists() and Path("d.in").exists())
    finally:
        for process in processes.values():
            process.kill()
            process.communicate()


def is_host_held_exclusively():
    for path in Path().glob("*.lock"):
        with path.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False


def test_compiling_by_a_neighbour_is_not_blamed_on_other_programs(monkeypatch):
    was_alone = []
    monkeypatch.setattr(runner, "is_busy", lambda _: was_alone.append(is_host_held_exclusively()))
    run = SimpleNamespace(command="run", notes=[])
    with shared_host_lock():
        assert not is_host_held_exclusively()
        runner.Runner._note_if_busy(SimpleNamespace(_run=run, _selection=Selection()))
    assert was_alone == [True]
