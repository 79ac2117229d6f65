"""The gate does not pass when the base side reads the head's version of a tracked data file."""

import json

import numpy as np
import pytest
from real_command import kernelmatch
from timed_plugins import FUNCTION_CLOCK, NO_SLOWDOWN_FAILS, commit, write

pytestmark = pytest.mark.slow

CHANGED = ["settings/at_import.txt", "settings/in_call.txt", "settings/beside.txt"]


def gate(folder, at_import, in_call):
    """Gate a function whose time is the product of two expressions, after its data changed."""
    module = f"N = {at_import}\ndef f(x):\n    return costing(N * {in_call}, x + 1)\n"
    np.save(folder / "x.npy", np.ones((8, 9), np.float32))
    files = {"mine.py": FUNCTION_CLOCK + module, "same.txt": "a"}
    commit(folder, files | dict.fromkeys(CHANGED, "1"))
    write(folder, {"untracked.txt": "b"} | dict.fromkeys(CHANGED, "30"))
    np.save(folder / "x.npy", np.random.default_rng(0).random((8, 9), np.float32))
    words = "gate mine.py:f --base HEAD --input x.npy --scope kernel --json gate.json"
    numpy_only = "--backend=numpy", "--implementation=plain"
    return kernelmatch(*words.split(), *numpy_only, NO_SLOWDOWN_FAILS, cwd=folder)


def test_a_changed_file_that_is_read_at_import_or_in_a_call_is_named(tmp_path):
    at_import, in_call = (f"int(open({name!r}).read())" for name in CHANGED[:2])
    done = gate(tmp_path, at_import, in_call)
    assert done.returncode == 2
    assert "add --unchanged settings/at_import.txt --unchanged settings/in_call.txt" in done.stderr


def test_a_file_beside_the_module_is_compared_and_other_files_are_shared(tmp_path):
    beside = "int(open(__file__.replace('mine.py', 'settings/beside.txt')).read())"
    shared = "len(open('same.txt').read() + open('untracked.txt').read())"
    done = gate(tmp_path, f"{beside} * {shared}", "1")
    assert done.returncode == 0, done.stderr
    assert ".txt" not in done.stdout + done.stderr
    (case,) = json.loads((tmp_path / "gate.json").read_text())["cases"]
    assert round(case["ratio"], 6) == 30
