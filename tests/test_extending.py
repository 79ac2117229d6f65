"""The steps of docs/architecture.md, carried out on a copy of the harness."""

import ast
import shutil
from collections import Counter
from pathlib import Path

import pytest
from real_command import first_on_path, kernelmatch, write_plugin

import kernelmatch as km

HARNESS = Path(km.__file__).parent
BACKEND = """
from kernelmatch.backends.host import HostBackend

class AbacusBackend(HostBackend):
    name = "abacus"

    def open(self, device):
        self.open_cpu(1, {"beads": "7"})

    def run_test_kernel(self, out, x):
        out[:] = 2 * x
"""
IMPLEMENTATION = """
@km.implementation("double", backend="abacus")
def beads(device):
    return lambda out, x: np.add(x, x, out=out)
"""


def add_line(file, after, line):
    text = file.read_text(encoding="utf-8")
    assert text.count(after) == 1
    file.write_text(text.replace(after, f"{after}\n{line}"), encoding="utf-8")


@pytest.mark.slow
def test_a_backend_is_a_file_and_a_line_and_a_scope_is_a_row_and_a_sampler(tmp_path):
    copy = Path(shutil.copytree(HARNESS, tmp_path / "harness/kernelmatch"))
    for folder in ("implementations", "datasets"):
        (tmp_path / folder).mkdir()
    (copy / "backends/abacus_backend.py").write_text(BACKEND)
    row = '"abacus": Library("#123456", is_host=True),'
    add_line(copy / "core/libraries.py", "BACKENDS = {", row)
    add_line(copy / "core/scopes.py", "_TABLE = (", 'Scope("idle", heading="at rest"),')
    sampler = '"idle": lambda buffers, call: _on_host(buffers, lambda: None),'
    add_line(copy / "measuring/samplers.py", "Sampler]] = {", sampler)
    options = "--plugin", write_plugin(tmp_path, IMPLEMENTATION), "--scope=idle", "--scope=kernel"
    env = {"PYTHONPATH": first_on_path(copy.parent)}
    done = kernelmatch("run", *options, "--out=run.json", cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert "abacus/beads" in done.stdout and "rest" in done.stdout
    assert "#123456" in (tmp_path / "run-report/charts/double-speedup.svg").read_text("utf-8")
    frame = km.load(tmp_path / "run.json").to_frame()
    assert set(frame[frame.backend == "abacus"].scope) == {"idle", "kernel"}


def test_a_class_name_has_one_meaning():
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in HARNESS.rglob("*.py"))
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
