"""A profiled script behaves as a plain one, and its calls are kept as they began."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from real_command import first_on_path

from kernelmatch.profiling.script_run import run_script

pytestmark = pytest.mark.slow

HEADER = """\
import time
START = time.perf_counter()
import numpy as np

def take_long():
    time.sleep(time.perf_counter() - START)  # This is half of the time so far, under any load.
"""


@pytest.fixture
def profiled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, *args, memory=10**9):
        Path("script.py").write_text(source)
        Path("kept").mkdir()
        return run_script("script.py", args, tmp_path / "kept", memory)

    return run


def by_name(outcome):
    assert outcome.status == 0
    return {f.name: f for f in outcome.profile.functions if f.definition.file.endswith("script.py")}


def kept(function):
    assert function.kept_call, function.obstacle
    return pickle.loads(Path(function.kept_call).read_bytes())


@pytest.mark.parametrize(
    "ending", ["", "sys.exit(7)", "sys.exit('no')", "fail()", "def broken(:", "import json.no"]
)
def test_output_and_status_are_those_of_a_plain_run(profiled, capfd, ending):
    source = f"""\
import atexit, sys, threading
def fail():
    raise ValueError("bad")
atexit.register(print, "at exit")
print(sys.argv, __name__, __file__, sys.path[0], __spec__, "numpy" in sys.modules)
print(sys.modules["__main__"].__dict__ is globals(), threading.active_count())
{ending}
"""
    outcome = profiled(source, "a b", "--flag")
    got = capfd.readouterr()
    command = [sys.executable, "script.py", "a b", "--flag"]
    plain = subprocess.run(command, capture_output=True, text=True)
    assert (outcome.status, got.out, got.err) == (plain.returncode, plain.stdout, plain.stderr)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_works(profiled, capfd, method):
    outcome = profiled(f"""\
import multiprocessing
def square(x):
    return x * x
def in_pool(values):
    with multiprocessing.get_context("{method}").Pool(1) as pool:
        return pool.map(square, values)
if __name__ == "__main__":
    print(in_pool([1, 2]))
""")
    assert capfd.readouterr().out == "[1, 4]\n"
    assert by_name(outcome)["in_pool"].side_effect


def test_a_killed_script_has_its_status_and_no_profile(profiled):
    assert profiled("import os\nos.kill(os.getpid(), 9)")[:2] == (137, None)


def test_side_effects_mark_every_function_around_them(profiled):
    functions = by_name(
        profiled(f"""{HEADER}
import logging, os, socket, subprocess, threading, warnings
logging.basicConfig(filename="log.txt", level=logging.INFO)
def saves(x): np.save("x.npy", x)
def outer(x): return saves(x)
def reads(x): return np.load("x.npy")
def deletes(x): os.remove("x.npy")
def logs(x): logging.info("hello")
def starts(x): subprocess.run(["true"])
def listens(x): socket.create_server(("127.0.0.1", 0)).close()
def in_thread(x):
    thread = threading.Thread(target=saves, args=(x,))
    thread.start(), thread.join()
def plots(x):
    from matplotlib.figure import Figure
    Figure()
def only_talks(x):
    import fractions
    print(x), warnings.warn("careful")
for function in (outer, reads, deletes, logs, starts, listens, in_thread, plots, only_talks):
    function(np.ones(3))
""")
    )
    assert {name: function.side_effect for name, function in functions.items()} == {
        **dict.fromkeys(("saves", "outer", "deletes", "logs", "in_thread"), "wrote a file"),
        "reads": "read a file",
        "starts": "started a process",
        "listens": "used the network",
        "plots": "drew a plot or a window",
        "only_talks": "",
    }
    assert not any(function.kept_call for function in functions.values() if function.side_effect)


def test_arguments_and_globals_are_kept_as_the_call_found_them(profiled):
    Path("helpers.py").write_text("open('imported', 'a').write('x')\nLOG = open('log', 'w')\nK = 1")
    outcome = profiled(f"""{HEADER}
import functools, helpers
@functools.cache
def weight():
    return WEIGHTS[0]
def make_step(offset):
    def step(u, table, *, scale=2):
        for _ in range(2):
            u += offset
        take_long()
        return weight() * helpers.K
    return step
WEIGHTS, helpers.K, u = np.full(20_000, 3.0), 5, np.zeros((200, 100), order="F")
make_step(1.5)(u, dict(u=u))
WEIGHTS[:], helpers.K = 0, 0
""")
    step, arguments = kept(by_name(outcome)["step"])
    assert not arguments["u"].any() and arguments["u"].flags.f_contiguous
    assert arguments["table"]["u"] is arguments["u"] and arguments["scale"] == 2
    step.__globals__["take_long"] = lambda: None
    assert step(**arguments) == 15 and (arguments["u"] == 3).all()
    assert Path("imported").read_text() == "x"


def test_the_typical_call_is_kept_and_not_a_warm_up(profiled):
    functions = by_name(
        profiled(f"""{HEADER}
def by_size(x):
    return x if len(x) < 100 else take_long()
def by_steps(x, steps):
    return x if steps < 100 else take_long()
by_size(np.ones(4)), by_size(np.ones(400)), by_size(np.ones(4))
by_steps(np.ones(4), 1), by_steps(np.ones(4), 500)
""")
    )
    assert kept(functions["by_size"])[1][0].shape == (400,)
    assert kept(functions["by_steps"])[1][1] == 500
    assert functions["by_size"].calls == 3


def test_the_memory_limit_holds_and_a_shared_array_counts_once(profiled):
    source = f"""{HEADER}
def inner(x): return take_long()
def outer(x): return inner(x)
def too_large(x): return take_long()
outer(np.ones(100_000)), too_large(np.ones(200_000))
"""
    functions = by_name(profiled(source, memory=10**6))
    assert kept(functions["outer"])[1][0].size == kept(functions["inner"])[1][0].size == 100_000
    assert "did not fit in 1.00 MB; raise --memory" in functions["too_large"].obstacle


@pytest.mark.parametrize("body", ["pass", "x += 1"])
def test_a_late_copy_is_made_only_of_unchanged_arrays(profiled, body):
    outcome = profiled(f"""{HEADER}
from kernelmatch.profiling.in_script.call_keeper import CallKeeper
CallKeeper._has_time = lambda self, function, call, extra: call is None or bool(ENDED)
ENDED = []
def work(x):
    {body}
    return take_long(), ENDED.append(1)
work(np.zeros(100_000))
""")
    work = by_name(outcome)["work"]
    if body == "pass":
        np.testing.assert_array_equal(kept(work)[1][0], np.zeros(100_000))
    else:
        assert "changed its arrays" in work.obstacle and not work.kept_call


def test_a_library_outside_site_packages_is_not_the_users(profiled, monkeypatch):
    Path("target/lib-1.0.dist-info").mkdir(parents=True)
    Path("target/lib-1.0.dist-info/RECORD").write_text("theirs.py,,\n")
    for name in ("theirs", "mine"):
        Path(f"target/{name}.py").write_text(f"def {name}(): pass")
    monkeypatch.setenv("PYTHONPATH", first_on_path(Path("target").resolve()))
    outcome = profiled("import theirs, mine\ntheirs.theirs(), mine.mine()")
    assert [function.name for function in outcome.profile.functions] == ["mine"]


def test_recursion_and_errors_leave_the_times_in_order(profiled):
    outcome = profiled(f"""{HEADER}
def recurse(n): return recurse(n - 1) if n else take_long()
def fails(x): raise ValueError
def catches(x):
    try: fails(x)
    except ValueError: return recurse(3)
catches(1)
""")
    functions = by_name(outcome)
    recurse, catches = functions["recurse"], functions["catches"]
    assert recurse.calls == 4 and recurse.seconds <= catches.seconds <= outcome.profile.seconds
    assert [*recurse.seconds_within] == [catches.index]
