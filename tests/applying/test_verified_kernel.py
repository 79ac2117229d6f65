"""`apply` remembers a passed verification on disk, and that never lets a wrong result through."""

import logging
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from backend_names import opened

import kernelmatch as km
from kernelmatch.applying import verified_kernel
from kernelmatch.applying.verification_key import verification_key
from kernelmatch.core import disk_cache
from kernelmatch.plugins.loader import load_path
from kernelmatch.verification.shape_inference import with_dtype_options


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELMATCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_damaged_or_misplaced_entry_is_absent(folder):
    disk_cache.write_entry("a", b"content")
    assert disk_cache.read_entry("a") == b"content"
    whole = (folder / "a.kept").read_bytes()
    (folder / "b.kept").write_bytes(whole)
    assert disk_cache.read_entry("b") is None
    for damaged in b"", whole[:-1], whole[:-1] + b"!":
        (folder / "a.kept").write_bytes(damaged)
        assert disk_cache.read_entry("a") is None


def test_the_longest_unused_entries_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 25_000)
    for age, key in enumerate("ab"):
        disk_cache.write_entry(key, bytes(10_000))
        os.utime(folder / f"{key}.kept", (age, age))
    (folder / "mine.npy").write_bytes(bytes(50_000))
    disk_cache.read_entry("a")
    disk_cache.write_entry("c", bytes(10_000))
    assert sorted(path.name for path in folder.iterdir()) == ["a.kept", "c.kept", "mine.npy"]


PLUGIN = """
import os
from pathlib import Path

import numpy as np
import kernelmatch as km

UNIT = 1.0

def images(shape, rng, *, dtype="float32"):
    return rng.uniform(1, 2, shape).astype(dtype)

@km.operation(inputs=images, rtol=1e-6)
def ends(x):
    return x.min() * UNIT, x.max()

@km.implementation("ends", backend="numpy", tune={"group": [1, 2]})
def plain(device, group):
    factor = float(os.environ.get("ENDS_FACTOR", 1)) * float(os.environ.get("unseen".upper(), 1))
    Path(__file__).with_name(f"kernel{group}.cl").exists()

    def kernel(out, x):
        low, high = out
        low[...], high[...] = x.min() * factor, x.max()

    return kernel
"""


class Project:
    """A plug-in file that is loaded afresh for each use, as a new command would load it."""

    def __init__(self, folder, monkeypatch):
        self.file = folder / "plugin" / "ends.py"
        self.file.parent.mkdir()
        self.file.write_text(PLUGIN)
        self.file.with_name("kernel1.cl").write_text("")
        self.full_verifications = 0
        verify_probes = verified_kernel.verify_probes

        def counted(*args):
            self.full_verifications += 1
            return verify_probes(*args)

        monkeypatch.setattr(verified_kernel, "verify_probes", counted)

    def load(self):
        return load_path(self.file)

    def apply(self):
        operation, implementation = self.load()
        x = np.float32([[3, 1], [2, 5]])
        return tuple(km.apply(operation, x, implementation=implementation))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    return Project(tmp_path, monkeypatch)


def test_a_pass_is_remembered_and_the_kind_of_out_is_learnt_again(project):
    assert project.apply() == project.apply() == (1, 5)
    assert project.full_verifications == 1


def test_a_change_that_no_key_sees_is_caught_and_ends_the_pass(project, monkeypatch):
    project.apply()
    monkeypatch.setenv("UNSEEN", "2")
    with pytest.raises(km.KernelmatchError, match="ends/numpy/plain is wrong"):
        project.apply()
    assert project.full_verifications == 1
    monkeypatch.delenv("UNSEEN")
    assert project.apply() == (1, 5)
    assert project.full_verifications == 2


def test_a_failure_is_not_remembered(project, monkeypatch, folder):
    monkeypatch.setenv("ENDS_FACTOR", "2")
    with pytest.raises(km.KernelmatchError, match="is wrong"):
        project.apply()
    assert not folder.exists()


def test_a_cache_that_cannot_be_written_costs_only_time(project, folder):
    folder.write_text("a file")
    assert project.apply() == project.apply() == (1, 5)
    assert project.full_verifications == 2


def test_each_change_needs_a_new_pass(project, monkeypatch):
    backend = opened("numpy")
    operation, implementation = project.load()
    keys = [verification_key(operation, implementation, backend)]
    assert keys == [verification_key(*project.load(), backend)]

    def changed(operation=operation, implementation=implementation):
        keys.append(verification_key(operation, implementation, backend))

    changed(implementation=replace(implementation, configuration={"group": 2}))
    changed(with_dtype_options(operation, {"dtype": "float64"}))
    changed(replace(operation, rtol=1e-7))
    operation.reference.__globals__["UNIT"] = 2.0
    changed()
    for name in "kernel1.cl", "helper.py", "ends.py":
        with project.file.with_name(name).open("a") as file:
            file.write("\n")
        changed()
    for name in "ENDS_FACTOR", "CUPY_TF32":
        monkeypatch.setenv(name, "1")
        changed()
    card = replace(backend.record.device, driver="newer")
    for change in {"device": card}, {"versions": {"numpy": "3"}}:
        monkeypatch.setattr(backend, "record", replace(backend.record, **change))
        changed()
    assert None not in keys
    assert len(set(keys)) == len(keys)


def test_no_pass_is_kept_for_what_has_no_source():
    exec(PLUGIN, scope := {})
    assert verification_key(scope["ends"], scope["plain"], opened("numpy")) is None


@pytest.mark.slow
def test_every_built_in_can_be_remembered(catalog, caplog):
    caplog.set_level(logging.DEBUG, "kernelmatch.cache")
    for implementation in catalog.implementations.values():
        key = verification_key(
            catalog.operations[implementation.operation], implementation, opened("numpy")
        )
        assert key, caplog.text


@pytest.mark.slow
def test_verify_neither_reads_nor_writes_it(project, folder):
    run = km.verify("ends", plugins=[project.file], backends=["numpy"])
    assert {case.status for case in run.cases} == {"ok"}
    assert not folder.exists()
