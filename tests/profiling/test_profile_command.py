"""`profile` compares the outermost function that ports, and repeats no side effect."""

import re

import pytest
from real_command import kernelmatch, refusal_of

import kernelmatch as km

# Only the script's own process is slow, so that the comparisons are quick.
HEADER = """\
import sys, time
START = time.perf_counter()
import numpy as np

spin_until = lambda end: any(iter(lambda: time.perf_counter() > end, True))

class Slow(float):
    __add__ = lambda self, other: spin_until(2 * time.perf_counter() - START) or float(self) + other
    def __reduce__(self):
        return float, (float(self),)
ONE = Slow(1)
"""


def profile(folder, source, *words):
    (folder / "script.py").write_text(HEADER + source)
    done = kernelmatch("profile", "script.py", *words, cwd=folder)
    return done, " ".join(done.stdout.split())


@pytest.mark.slow
def test_the_outermost_function_is_compared_and_saved(tmp_path):
    source = """
def inner(x, gain):
    return x * (ONE + gain)
def outer(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return inner(x, 2.0) + total
def main():
    print("result", outer(np.ones(20_000))[0], sys.argv[1:], file=open("log.txt", "a"))
main()
sys.exit(3)
"""
    ports = "--backend=numba-cpu", "--implementation=ported"
    done, text = profile(tmp_path, source, *ports, "--out=run.json", "--", "-n", "5")
    assert done.returncode == 3
    assert (tmp_path / "log.txt").read_text() == "result 20003.0 ['-n', '5']\n"
    assert re.search(r"outer is \d+% of \S+ s; with numba-cpu/ported the script takes about", text)
    assert "It includes inner" in text and "was not called again: it wrote a file" in text
    cases = km.load(tmp_path / "run.json").cases
    assert {(case.operation, case.size, case.status) for case in cases} == {
        ("outer", "20000", "ok")
    }
    assert (tmp_path / "run-report" / "index.html").is_file()


@pytest.mark.slow
def test_a_branch_that_the_script_did_not_take_has_no_side_effect(tmp_path):
    source = """
import os
DESCRIPTOR = os.open("raw.txt", os.O_WRONLY | os.O_CREAT)
def saves_if_small(x):
    if len(x) < 5000:
        np.save("precious.npy", x)
    return x * (ONE + 1)
def writes_unseen(x):
    os.write(DESCRIPTOR, b"x")
    return x * (ONE + 1)
open("run.json", "w").write("the script's")
saves_if_small(np.ones(5000)), writes_unseen(np.ones(5000))
"""
    (tmp_path / "precious.npy").write_text("mine")
    done, text = profile(tmp_path, source, "--backend=numpy", "--out=run.json", "--no-report")
    assert done.returncode == 0
    assert re.search(r"saves_if_small is \S+ of \S+ s, but no other code for it got a time", text)
    assert "it uses os, whose side effects cannot be seen" in text
    assert (tmp_path / "precious.npy").read_text() == "mine"
    assert (tmp_path / "raw.txt").read_text() == "x"
    assert (tmp_path / "run.json").read_text() == "the script's" and "run-2.json" in text
    files = {"script.py", "precious.npy", "raw.txt", "run.json", "run-2.json"}
    assert {path.name for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("profile missing.py", "missing.py is no file"),
        ("profile script.py:main", "give the script alone, as script.py"),
        ("profile script.py --backend cuda", "there is no backend 'cuda'"),
        ("profile script.py --out result.npy", "put it after --"),
        ("profile script.py --implementation portd", "did you mean ported"),
    ],
)
def test_bad_usage_is_refused_before_the_script_runs(tmp_path, words, message):
    (tmp_path / "script.py").write_text("open('ran', 'w')")
    assert message in refusal_of(words, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_run_points_to_profile_and_does_not_run_the_script(tmp_path):
    (tmp_path / "script.py").write_text("open('ran', 'w')")
    done = kernelmatch("run", "script.py", cwd=tmp_path)
    assert done.returncode == 2 and "kernelmatch profile script.py" in done.stderr
    assert not (tmp_path / "ran").exists()
