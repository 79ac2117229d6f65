"""The gate's flags, exit statuses and JSON."""

import shutil
import subprocess

import numpy as np
import pytest
from as_released import SCALE, in_process, read_comparison, values, words
from real_command import kernelmatch

pytestmark = pytest.mark.slow


def gate(text, folder):
    return in_process("gate", *words(text), cwd=folder).exit_code


def test_the_same_code_passes(tmp_path):
    for name in ("old.py", "new.py"):
        shutil.copy(SCALE, tmp_path / name)
    # No noise reaches this threshold, so the outcome does not depend on the times.
    status = gate(
        "scale --plugin new.py --base old.py --threshold 1000000 --backend numpy "
        "--implementation plain --dataset ramp --size 8x9 --param factor=3 --preset quick "
        "--device 0 --timeout 300 --json gate.json --markdown gate.md",
        tmp_path,
    )
    assert status == 0
    document = read_comparison(tmp_path / "gate.json", "gate")
    cases = document["cases"]
    assert document["outcome"] == "passed"
    assert values(cases, "scope") == {"kernel", "resident"}
    assert values(cases, "name", "dataset", "size", "threshold_percent") == {
        ("scale/numpy/plain", "ramp", "8x9", 1e6)
    }
    assert all(case["pair_ratios"] and case["ratio"] > 0 for case in cases)
    assert "plain" in (tmp_path / "gate.md").read_text(encoding="utf-8")


def test_code_that_became_wrong_since_a_commit_exits_1(tmp_path):
    text = SCALE.read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(text, encoding="utf-8")
    git = words("git -c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false")
    for step in ("init", "add mine.py", "commit -m Old"):
        subprocess.run(git + words(step), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "mine.py").write_text(text.replace('"plain": 0.0', '"plain": 1'), encoding="utf-8")
    np.save(tmp_path / "x.npy", np.ones((5, 6), np.float32))
    status = gate(
        "--plugin mine.py --base HEAD --implementation plain --input x.npy --scope roundtrip "
        "--json gate.json",
        tmp_path,
    )
    assert status == 1
    document = read_comparison(tmp_path / "gate.json", "gate")
    assert document["outcome"] == "failed"
    assert values(document["cases"], "verdict", "size", "ratio") == {("broken", "5x6", None)}


def test_a_base_that_does_not_exist_exits_2(tmp_path):
    shutil.copy(SCALE, tmp_path / "new.py")
    done = kernelmatch("gate", "--plugin", "new.py", "--base", "no-such.py", cwd=tmp_path)
    assert done.returncode == 2
