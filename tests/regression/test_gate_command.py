"""These tests run the gate with real workers, on plug-ins that state their own times."""

import json
import os
import time

import psutil
import pytest
from real_command import kernelmatch
from timed_plugins import commit, plugin, write

from kernelmatch.core.machine import move_to_core
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.selection import Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.regression import gate
from kernelmatch.regression.thresholds import Thresholds

ONE = "costing(1e-3)"


@pytest.mark.slow
def test_a_git_base_from_a_subfolder_with_every_kind_of_change(tmp_path):
    from_file = "costing(float(Path(__file__).with_name('cost.cl').read_text()))"
    imports = "from pathlib import Path\n"
    old = plugin(slowed=from_file, spoilt=ONE, dropped=ONE)
    commit(tmp_path, {"bench/mine.py": imports + old, "bench/cost.cl": "1e-3"})
    new = plugin(slowed=from_file, spoilt="costing(1e-3, factor=3)", fresh=ONE)
    write(
        tmp_path, {"bench/mine.py": imports + new, "bench/cost.cl": "1.1e-3", "job.md": "Before\n"}
    )
    write(tmp_path, {"pyproject.toml": "[tool.kernelmatch]\nscopes.resident = 20"})
    outputs = "--json", "gate.json", "--markdown", "../job.md"
    done = kernelmatch("gate", "--plugin=mine.py", "--base=HEAD", *outputs, cwd=tmp_path / "bench")
    assert done.returncode == 1, done.stderr
    cases = json.loads((tmp_path / "bench/gate.json").read_text())["cases"]
    assert [(row["implementation"], row["scope"], row["verdict"]) for row in cases] == [
        ("slowed", "kernel", "slower"),
        ("slowed", "resident", "same"),
        ("spoilt", "", "broken"),
        ("fresh", "", "added"),
        ("dropped", "", "removed"),
    ]
    assert cases[0]["pair_ratios"] == pytest.approx([1.1] * 4)
    assert "Failed: 1 broken, 1 slower, 1 same, 1 added, 1 removed." in done.stdout
    summary = (tmp_path / "job.md").read_text()
    assert summary.startswith("Before\n")
    assert "| **slower** | numpy/slowed | kernel | 1.00 ms | 1.10 ms | 1.100 |" in summary


@pytest.mark.slow
def test_both_sides_get_todays_inputs_and_a_speed_up_passes(tmp_path, monkeypatch):
    by_input = "lambda out, x: costing(1e-3 if x.max() < 1 else 2e-3)(out, x)"
    old = plugin(plain=by_input, quick=ONE)
    new = plugin(plain=by_input, quick="costing(5e-4)").replace("rng.random", "1 + rng.random")
    write(tmp_path, {"old.py": old, "new.py": new})
    monkeypatch.setattr(gate, "core_count", lambda: 4)  # Two pairs then start at once.
    selection = Selection(PluginSources((str(tmp_path / "new.py"),)), scopes=("kernel",))
    result = gate.run_gate(selection, str(tmp_path / "old.py"), Thresholds())
    assert result.outcome == "passed"
    assert [(finding.verdict, finding.old_s) for finding in result.findings] == [
        ("same", 2e-3),
        ("faster", 1e-3),
    ]


@pytest.mark.slow
def test_built_in_code_that_both_sides_share_cannot_make_a_pass(tmp_path):
    commit(tmp_path, {"README": "No plug-in yet"})
    added = """
import numpy as np
import kernelmatch as km

@km.implementation("log10", backend="numpy")
def mine(device):
    return lambda out, image: np.log10(image, out=out)
"""
    write(tmp_path, {"mine.py": added})
    done = kernelmatch("gate", "--plugin=mine.py", "--base=HEAD", "--size=64x64", cwd=tmp_path)
    assert done.returncode == 2
    assert "added: log10/numpy/mine" in done.stdout
    assert "nothing was compared (1 added)" in done.stderr


@pytest.mark.slow
def test_a_base_that_does_not_load_is_an_error(tmp_path):
    write(tmp_path, {"old.py": "import not_there", "new.py": plugin(plain=ONE)})
    done = kernelmatch("gate", "--plugin=new.py", "--base=old.py", cwd=tmp_path)
    assert done.returncode == 2
    assert "until old.py loads" in done.stderr
    assert "not_there" in done.stderr


@pytest.mark.slow
def test_a_dataset_that_has_gone_does_not_pass(tmp_path):
    dataset = '@km.dataset("double")\ndef {}(shape, rng):\n    return rng.random(shape, "f")\n'
    kernels = plugin(plain="costing(1e-3)") + dataset.format("kept")
    other = plugin(plain="costing(1e-3)").replace("double", "twice") + dataset.format("lost")
    other = other.replace('"double"', '"twice"')
    write(tmp_path, {"old.py": kernels + dataset.format("lost") + other, "new.py": kernels + other})
    words = "gate --plugin=new.py --base=old.py --dataset=kept --dataset=lost --scope=kernel"
    done = kernelmatch(*words.split(), cwd=tmp_path)
    assert done.returncode == 2, done.stdout
    assert "double/numpy/plain: cannot be compared: it no longer runs on the dataset" in done.stdout


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs processor affinity")
def test_moving_to_a_core_leaves_a_kernel_all_of_them():
    allowed = os.sched_getaffinity(0)
    move_to_core(min(allowed))
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.slow
def test_a_resting_cpu_worker_is_frozen_and_still_answers():
    with WorkerGroup() as workers:
        client = BackendClient(workers, Selection(), "numpy")
        process = psutil.Process(client.call(lambda worker: os.getpid()))
        states = (time.sleep(0.01) or process.status() for _ in range(1000))
        assert psutil.STATUS_STOPPED in states
        assert client.call(BackendWorker.describe).name == "numpy"
        client.stop()
        assert not process.is_running()
