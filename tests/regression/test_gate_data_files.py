"""The gate does not pass when the old side reads today's version of a tracked data file."""

import subprocess

import numpy as np
import pytest
from real_command import kernelmatch
from test_not_compared import CLOCK
from timed_plugins import write

READ = "int(open('settings/n.txt').read())"
BESIDE = "int(open(__file__.replace('mine.py', 'settings/n.txt')).read())"
SHARED = "len(open('same.txt').read() + open('untracked.txt').read())"


@pytest.mark.parametrize(
    ("at_import", "in_call", "status"),
    [(READ, "1", 2), ("1", READ, 2), (BESIDE, "1", 1), (SHARED, "1", 0)],
    ids=["at import", "in the call", "beside the module", "shared"],
)
def test_a_changed_data_file_is_compared_or_named(tmp_path, at_import, in_call, status):
    module = f"{CLOCK}N = {at_import}\ndef f(x):\n    return costing(N * {in_call}, x + 1)\n"
    write(tmp_path, {"mine.py": module, "settings/n.txt": "1", "same.txt": "a"})
    np.save(tmp_path / "x.npy", np.ones((8, 9), np.float32))
    for words in ("init", "add .", "-c user.name=a -c user.email=a@example.com commit -m old"):
        subprocess.run(["git", *words.split()], cwd=tmp_path, check=True, capture_output=True)
    write(tmp_path, {"settings/n.txt": "30", "untracked.txt": "b"})
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((8, 9), np.float32))
    words = "gate mine.py:f --base HEAD --input x.npy --implementation numpy/plain --scope kernel"
    done = kernelmatch(*words.split(), cwd=tmp_path)
    said = done.stdout + done.stderr
    assert done.returncode == status, said
    assert ("settings/n.txt" in said) == (status == 2)
